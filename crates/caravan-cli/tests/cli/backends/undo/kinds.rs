//! Every kind of change, and every kind of place.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;

use super::{Project, turn};
use crate::sessions::stored;
use crate::support::steps::{bash, holds, patch, read, write};
use crate::support::{call, eventually, finish, skip};

pub(super) fn every_way_of_changing_a_file_is_undone(project: Project) {
    project.lab.write("change.c", include_str!("change.c"));
    project.sh(
        "cc -pthread -o ../outside/change change.c; mkdir -p dir/deep empty; ln -s a link; mkfifo pipe
        echo alpha > a; echo beta > b; echo gamma > dir/deep/c; truncate -s 5M big",
    );
    let calls = "exchange truncate dirfd append-then-truncate append-then-seek mmap openat2 proc tmpfile thread";
    for way in calls.split(' ') {
        project.round_trip(&format!("../outside/change {way}"));
    }
    for script in [
        "../outside/change io_uring; mv a b",
        ": > a; echo more >> b",
        "exec 3< a; echo x > /dev/fd/3",
        "sed -i s/a/A/ a; ln -sfn dir link; rm pipe; chmod 600 b; chmod 500 dir",
        "mv a t; mv b a; mv t b",
        "mv a c; echo more >> c; gzip c",
        "mv dir moved; echo new > moved/deep/c; touch moved/d; mv empty dir",
        "mv dir $TMPDIR/d; echo new > $TMPDIR/d/deep/c; rm -r $TMPDIR/d",
        "rm -r dir a; echo file > dir; mkdir -p a/b",
        "touch -r big $TMPDIR/t; printf X | dd of=big conv=notrunc; touch -r $TMPDIR/t big",
        "cp a b2; mv b2 b; cp b a2; mv a a2",
    ] {
        project.round_trip(script);
    }
}

pub(super) fn hard_links_come_back_as_links(project: Project) {
    project.sh("echo old > one; ln one two; echo alone > a");
    for script in [
        "echo new > one",
        "echo new > one; echo newer > two",
        "rm one",
        "rm one two",
        "mv one moved; echo new > moved",
        "rm one; echo new > two",
        "ln a b; echo new > b",
    ] {
        project.round_trip(script);
        project.sh("test one -ef two");
    }
    project.run("echo new > one; rm one");
    project.undo();
    assert_eq!(project.sh("test one -ef two; cat two"), "old\n");
}

pub(super) fn a_store_on_another_file_system_keeps_large_files_beside_them(mut project: Project) {
    let Ok(state) = tempfile::tempdir_in("/dev/shm") else { return skip("/dev/shm") };
    std::fs::set_permissions(&state, std::fs::Permissions::from_mode(0o777)).unwrap();
    project.lab.set("CARAVAN_STATE_DIR", state.path().join("state"));
    project.sh("echo old > small; head -c 5M /dev/urandom > large");
    project.round_trip("rm small; echo new > made");

    let identity = project.sh("stat -c %i large");
    project.run("rm large; rm -rf .caravan-undo");
    project.undo();
    assert_eq!(project.sh("stat -c %i large"), identity);
    project.caravan(&["undo", "--clear"]).success();
    assert_eq!(project.sh("ls -A"), "large\nsmall\n");
}

pub(super) fn adding_to_a_large_log_copies_nothing(mut project: Project) {
    project.lab.set("CARAVAN_UNDO_MAX_MB", "1");
    project.sh("head -c 5M /dev/urandom > log");
    project.round_trip("echo more >> log");

    let before = project.tree();
    project.agent([turn(bash("echo gone > log"))]);
    // A file system with reflinks makes the copy for nothing.
    if project.tree() == before {
        holds(&project.last_result(), "would pass the limit in undo_max_mb");
    }
}

pub(super) fn build_folders_are_free_unless_the_run_marked_them(project: Project) {
    project.sh(
        "mkdir -p target/debug .venv/lib web/node_modules data; touch target/CACHEDIR.TAG .venv/pyvenv.cfg
        echo x | tee target/debug/a .venv/lib/b web/node_modules/c data/set",
    );
    project.run("echo y > target/debug/a; rm .venv/pyvenv.cfg; rm -r .venv web/node_modules; mkdir __pycache__");
    project.caravan(&["undo"]).exits(1).says("no run has changed anything");
    project.round_trip("touch data/CACHEDIR.TAG; rm -r data");
    project.round_trip("mv data web/node_modules; rm -r web/node_modules");
}

pub(super) fn what_no_build_remakes_is_recorded_in_a_marked_folder(project: Project) {
    project.sh("mkdir -p study/lib node_modules; touch study/pyvenv.cfg
        echo old | tee study/results.csv node_modules/patched.js");
    project.round_trip("rm -r study");
    project.agent([turn(write("node_modules/patched.js", "new\n"))]);
    project.undo();
    assert_eq!(project.sh("cat node_modules/patched.js"), "old\n");
}

pub(super) fn a_write_through_one_link_is_told_from_other_work_on_the_rest(project: Project) {
    project.sh("mkdir node_modules; echo old | tee a one; ln one two");
    project.agent([turn(bash("ln a node_modules/a")), turn(bash("echo new > node_modules/a"))]);
    project.undo();
    assert_eq!(project.sh("cat a"), "old\n");

    project.run("mv a node_modules/moved");
    project.run("echo new > node_modules/moved");
    project.undo();
    project.undo();
    assert_eq!(project.sh("cat a"), "old\n");

    project.agent([
        turn(bash("touch two")),
        project.meanwhile("echo mine > draft; mv draft two", bash("echo new > one")),
    ]);
    project.undo();
    assert_eq!(project.sh("cat one two"), "old\nmine\n");
}

pub(super) fn a_file_that_another_writer_had_open_is_not_taken_for_the_runs(project: Project) {
    project.sh("echo old > db");
    let script = "exec >> db; echo open; until [ -e opened ]; do sleep 0.05; done; echo theirs";
    let mut writer = project.shell(script).stdout(Stdio::null()).spawn().unwrap();
    eventually("the file is open", || project.lab.home.read("db").contains("open"));
    // A database is opened like this even for a query.
    project.run("exec 3<> db; touch opened; until grep -q theirs db; do sleep 0.05; done");
    writer.wait().unwrap();
    project.caravan(&["undo"]).exits(1).says("db: somebody else");
    assert_eq!(project.sh("cat db"), "old\nopen\ntheirs\n");
}

pub(super) fn what_a_hook_does_to_a_written_file_is_undone_with_it(project: Project) {
    let hook = "cd ../../work; echo called >> audit; sed -i s/new/NEW/ a";
    let config = format!("[[hooks]]\npoint = 'after_tool'\ncommand = '{hook}'\n");
    project.lab.write(project.lab.home.state().join("config.toml"), config);
    project.sh("echo old > a");
    project.agent([turn(write("a", "new\n")), turn(patch("a", "NEW", "newer"))]);
    assert_eq!(project.sh("cat a"), "NEWer\n");
    project.undo();
    assert_eq!(project.sh("cat a; sort -u audit"), "old\ncalled\n");
}

pub(super) fn a_resumed_session_overwrites_no_edit_from_its_pause(project: Project) {
    project.sh("echo one | tee plan.md other");
    project.agent([turn(read("plan.md"))]);
    project.sh("sleep 0.05; echo mine >> plan.md");
    project.plan([
        turn(write("other", "new\n")),
        turn(patch("plan.md", "one", "uno")),
        turn(write("plan.md", "ONE\n")),
    ]);
    project.caravan(&["agent", "--continue", "go on"]).success();
    holds(&project.last_result(), "has changed since you last saw it");
    assert_eq!(project.sh("cat other plan.md"), "new\nuno\nmine\n");
}

pub(super) fn a_resumed_session_overwrites_no_edit_from_before_its_pause(project: Project) {
    project.sh("echo one > plan.md");
    let edit = "sleep 0.05; echo mine >> plan.md; sleep 0.05";
    project.agent([turn(read("plan.md")), project.meanwhile(edit, finish("done"))]);
    project.plan([turn(write("plan.md", "ONE\n"))]);
    project.caravan(&["agent", "--continue", "go on"]).success();
    assert_eq!(project.sh("cat plan.md"), "one\nmine\n");

    project.plan([turn(read("plan.md")), turn(write("plan.md", "ONE\nmine\n"))]);
    project.caravan(&["agent", "--continue", "go on"]).success();
    assert_eq!(project.sh("cat plan.md"), "ONE\nmine\n");
}

pub(super) fn a_path_past_the_systems_limit_is_not_lost_unasked(project: Project) {
    let descend = |top: &str, last: &str| {
        let name = "d".repeat(200);
        format!(
            "(mkdir -p {top}; cd {top}; for i in $(seq 25); do mkdir -p {name}; cd -P {name}; done; {last})"
        )
    };
    project.sh(&descend("old", "echo precious > f"));
    for script in [&descend("old", "echo new > f"), "rm -rf old", "mv old new"] {
        project.agent([turn(bash(script))]);
        holds(&project.last_result(), "longer than the system's limit");
        assert_eq!(project.sh(&descend("old", "cat f")), "precious\n");
    }
    project.run(&format!("{}; rm -r own", descend("own", "echo test > f")));

    project.plan([turn(bash("rm -rf old"))]);
    project.caravan(&["agent", "--permissions=auto", "go"]).success().says("cannot put back");
    project.caravan(&["undo"]).exits(1).says("longer than the system's limit");
}

pub(super) fn a_move_is_undone_whole_or_not_at_all(project: Project) {
    project.sh("echo moved > a; echo old > other");
    project.run("mv a b; echo new > other");
    project.caravan(&["undo", "b"]).success();
    assert_eq!(project.sh("ls; cat a other"), "a\nother\nmoved\nnew\n");
    project.caravan(&["redo"]).success();

    project.sh("echo mine > a");
    project.caravan(&["undo"]).exits(1).says("b: it was moved");
    assert_eq!(project.sh("cat a b other"), "mine\nmoved\nold\n");
}

pub(super) fn an_edit_during_a_long_command_is_not_taken_for_its_work(project: Project) {
    project.sh("echo old > a");
    project.plan([turn(bash("echo run > a; until [ -e ../go ]; do sleep 0.05; done"))]);
    let mut agent = project.start(&["agent", "go"]);
    let journal = stored(&project.lab.home, "snapshots").join("steps/1/journal.jsonl");
    let is_settled = || std::fs::read_to_string(&journal).is_ok_and(|it| it.contains(r#"{"new""#));
    eventually("the command has finished with the file", is_settled);
    project.sh("echo mine >> a; touch ../go");
    assert!(agent.wait().unwrap().success());
    project.caravan(&["undo"]).exits(1).says("a: somebody else");
    assert_eq!(project.sh("cat a"), "run\nmine\n");
}

pub(super) fn unwatched_commands_are_undone_from_a_copy_or_refused(mut project: Project) {
    if project.lab.backend.is_container() {
        // The image has no `bash`, so only the refusals can be tried in it.
        holds(&project.caravan(&["sandbox"]).success().stdout, "copied before a command");
    } else {
        project.lab.set("CARAVAN_UNDO_WATCH", "false");
        project.sh("mkdir dir; echo old | tee a b dir/c");
        project.round_trip("echo new > a; mv dir moved; rm b; mkdir made; echo new > made/d");
        project.agent([
            turn(bash("echo new > a")),
            project.meanwhile("echo mine | tee b notes; rm dir/c", bash("echo newer > a")),
        ]);
        project.undo();
        assert_eq!(project.sh("cat a b notes; ls dir"), "old\nmine\nmine\n");
    }
    project.agent([turn(call("job", json!({"action": "start", "command": "true"})))]);
    holds(&project.last_result(), "cannot be recorded for undo");
    project.sh("truncate -s 1G data");
    project.agent([turn(bash("rm data"))]);
    holds(&project.last_result(), "too large to copy");
    assert!(project.lab.home.has("data"));
}
