//! Ways in which users have lost work.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use rustix::fs::XattrFlags;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::super::lab::{has, run};
use super::{Project, turn};
use crate::support::steps::{bash, holds, lacks, patch, read, write};
use crate::support::{call, eventually, finish, require};

const REPOSITORY: &str = "git init -q; echo one > a; git add a; git commit -qm one\n";

pub(super) fn ignored_data_comes_back(project: Project) {
    let Some(_) = require("git") else { return };
    project.sh(&format!(
        "{REPOSITORY} echo data/ > .gitignore; mkdir -p data/raw; echo 1 > data/raw/x; echo 2 > data/y"
    ));
    project.round_trip("rm -rf data");
    project.round_trip("git clean -fdx");
}

pub(super) fn the_latest_run_is_undone_even_if_it_changed_only_an_ignored_file(project: Project) {
    project.sh("echo .env > .gitignore; echo A=1 > .env; echo old > a.py");
    project.run("echo new > a.py");
    project.agent([turn(write(".env", "A=2\n"))]);
    holds(&project.undo(), "restored .env");
    assert_eq!(project.sh("cat .env a.py"), "A=1\nnew\n");
}

pub(super) fn large_files_come_back_and_removing_one_copies_nothing(project: Project) {
    project.sh("base64 -w 4000 /dev/urandom | head -c 36M > table; truncate -s 10G checkpoint");
    let identities = || project.sh("stat -c '%i %s %h %Y' table checkpoint");
    let before = identities();
    project
        .agent([turn(write("table", "x")), turn(bash("rm checkpoint"))])
        .says("caravan undo --clear");
    assert_eq!(project.sh("cat *"), "x");
    holds(&project.caravan(&["undo", "--list"]).success().stdout, "36.0 MiB  2 paths");
    project.undo();
    assert_eq!(identities(), before);
}

/// Runs `script` where `mount` has put a small file system, or does nothing if that is not allowed.
fn with_small_disk(project: &Project, mount: &str, script: &str) -> Option<String> {
    has(project.lab.may_make_namespaces(), "user namespaces")?;
    let mut command = project.lab.command("unshare");
    command.args(["-Urm", "bash", "-ec", &format!("mount -t tmpfs none {mount}\n{script}")]);
    Some(run(command.env("caravan", project.lab.binary())).success().stdout)
}

pub(super) fn what_a_full_store_cannot_save_is_not_changed(project: Project) {
    project.sh("mkdir -p d ~/.caravan/snapshots; for i in $(seq 200); do echo $i > d/$i; done");
    let before = project.tree();
    for limit in ["size=4k", "nr_inodes=3"] {
        project.plan([turn(bash("rm -r d; echo > d/1; true")), turn(write("d/2", "x"))]);
        let mount = format!("-o {limit} ~/.caravan/snapshots");
        let script =
            "head -c 8k /dev/zero > ~/.caravan/snapshots/filler || true; $caravan agent go";
        let Some(_) = with_small_disk(&project, &mount, script) else { return };
        project.model.results().iter().for_each(|result| holds(result, "cannot be saved for undo"));
        assert_eq!(project.tree(), before);
    }
}

pub(super) fn a_live_log_stays_with_its_writer(project: Project) {
    project.sh("echo old > code.py; echo first > slurm-9.out");
    let script = "exec >> slurm-9.out; while read line; do echo $line; done";
    let mut job = project.shell(script).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = job.stdin.take().unwrap();
    let mut log = |line: &str| {
        std::io::Write::write_all(&mut input, format!("{line}\n").as_bytes()).unwrap();
        eventually("the line is logged", || project.lab.home.read("slurm-9.out").contains(line));
    };
    log("second");
    project.agent([
        turn(bash("echo new > code.py")),
        project.meanwhile("echo third >> slurm-9.out", finish("done")),
    ]);
    lacks(&project.undo(), "slurm");

    project.run("echo run >> slurm-9.out");
    project
        .caravan(&["undo", "--force"])
        .exits(1)
        .says("slurm-9.out: a process has it open for writing");
    log("last");
    drop(input);
    job.wait().unwrap();
    assert_eq!(project.sh("cat code.py slurm-9.out"), "old\nfirst\nsecond\nthird\nrun\nlast\n");
}

pub(super) fn what_the_user_saves_during_a_run_stays(project: Project) {
    project.sh("echo old | tee paper.tex code.py both between");
    project.agent([
        turn(bash("echo run | tee code.py both between; mkdir made; echo run > made/r")),
        project.meanwhile(
            "sleep 0.3; echo mine | tee paper.tex notes.txt both made/m; echo mine >> between",
            bash("echo again >> between"),
        ),
    ]);
    let undone = project.caravan(&["undo"]).exits(1);
    holds(&undone.stdout, "restored code.py\n  removed  made/r\n");
    undone.says("between: somebody else changed it too\n  both: somebody else");
    assert_eq!(
        project.sh("cat code.py paper.tex notes.txt both made/*"),
        "old\nmine\nmine\nmine\nmine\n"
    );
    assert_eq!(project.sh("cat between"), "run\nmine\nagain\n");
}

pub(super) fn a_write_from_a_stale_copy_is_refused(project: Project) {
    project.sh("echo one > plan.md");
    project.agent([
        turn(read("plan.md")),
        project.meanwhile("echo mine >> plan.md", write("plan.md", "ONE\n")),
        turn(patch("plan.md", "one", "uno")),
        turn(write("plan.md", "ONE\n")),
    ]);
    let results = project.model.results();
    [&results[1], &results[3]]
        .into_iter()
        .for_each(|it| holds(it, "has changed since you last saw it"));
    assert_eq!(project.sh("cat plan.md"), "uno\nmine\n");

    project.agent([
        turn(read("plan.md")),
        turn(write("plan.md", "1\n")),
        turn(write("plan.md", "2\n")),
    ]);
    assert_eq!(project.sh("cat plan.md"), "2\n");
}

pub(super) fn a_job_that_outlives_the_run_is_undone_with_it(project: Project) {
    project.sh("echo old | tee a d.txt e.txt");
    let wait = "for _ in $(seq 600); do [ -e ../go ] && break; sleep 0.05; done";
    project.agent([
        turn(write("a", "new")),
        turn(call(
            "job",
            json!({"action": "start", "command": format!("{wait}; echo gone > d.txt")}),
        )),
        turn(call("bash", json!({"command": format!("{wait}; rm e.txt"), "timeout_ms": 300}))),
    ]);
    holds(&project.last_result(), "goes on as job");
    project.caravan(&["undo"]).exits(1).says("still at work");
    project.sh("touch ../go");
    eventually("the jobs end", || !project.caravan(&["undo", "--list"]).stdout.contains("at work"));
    assert_eq!(project.sh("cat *"), "newgone\n");
    project.undo();
    assert_eq!(project.sh("cat *"), "old\nold\nold\n");
}

pub(super) fn an_interrupted_undo_finishes_when_run_again(project: Project) {
    project.sh("mkdir d; for i in $(seq 1000 2500); do echo $i > d/$i; done");
    project.run("echo first > a");
    let before = project.tree();
    for signal in [Signal::INT, Signal::KILL] {
        project.run("rm -r d");
        let mut undo = project.start(&["undo"]);
        while !project.lab.home.has("d/1010") && undo.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        let _ = kill_process(Pid::from_child(&undo), signal);
        undo.wait().unwrap();
        if project.caravan(&["undo", "--list"]).stdout.contains("partly undone") {
            project.undo();
        }
        assert_eq!(project.tree(), before);
    }
}

pub(super) fn undo_works_on_a_full_disk(project: Project) {
    project.sh("mkdir ../disk");
    project.plan([turn(bash("rm -r dir; echo new > a; head -c 20M /dev/zero > big"))]);
    let script = "mkdir ../disk/work; cd ../disk/work; export CARAVAN_STATE_DIR=$PWD/../state
        mkdir dir; echo old | tee a dir/b > /dev/null
        $caravan agent go >&2 || true
        head -c 20M /dev/zero >> ../rest || true
        df --output=avail . | tail -1 | tr -d ' '
        $caravan undo >&2; cat a dir/b; ls";
    let Some(printed) = with_small_disk(&project, "-o size=4m ../disk", script) else { return };
    assert_eq!(printed, "0\nold\nold\na\ndir\n");
}

pub(super) fn what_a_move_replaces_is_named_and_comes_back(project: Project) {
    project.sh("mkdir out; echo new > n.txt; echo old > out/n.txt");
    project.run("mv n.txt out");
    holds(&project.caravan(&["diff", "--stat"]).success().stdout, "changed  out/n.txt");
    project.undo();
    assert_eq!(project.sh("cat n.txt out/n.txt"), "new\nold\n");
}

pub(super) fn a_commit_in_a_linked_worktree_is_undone(mut project: Project) {
    let Some(_) = require("git") else { return };
    project.sh(&format!("cd ../outside; {REPOSITORY} git worktree add -q ../work -b topic"));
    project.lab.set("CARAVAN_WRITABLE_ROOTS", project.lab.home.outside().join(".git"));
    project.run("echo two > a; git commit -qam two");
    holds(&project.undo(), "outside/.git/");
    assert_eq!(project.sh("git fsck --strict; git status --short; git log --format=%s"), "one\n");
}

pub(super) fn an_edit_keeps_an_acl_and_a_hard_link(project: Project) {
    project.sh("echo old | tee private linked; ln linked other");
    let private = project.lab.home.workspace().join("private");
    // The owner and user 1234 may read and write, and the group may not.
    let entries: [(u16, u16, u32); 5] =
        [(1, 6, !0), (2, 6, 1234), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
    let entries = entries.map(|(tag, rights, id)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    });
    let acl = [2_u32.to_le_bytes().to_vec(), entries.concat()].concat();
    const NAME: &str = "system.posix_acl_access";
    let is_set = rustix::fs::setxattr(&private, NAME, &acl, XattrFlags::empty()).is_ok();
    let Some(()) = has(is_set, "ACLs") else { return };
    let check = |text: &str| {
        assert_eq!(project.sh("cat private linked other"), text.repeat(3));
        let mut found = [0; 44];
        rustix::fs::getxattr(&private, NAME, &mut found).unwrap();
        assert_eq!(found[..], acl);
        assert_eq!(private.with_file_name("other").metadata().unwrap().nlink(), 2);
    };
    project.agent([turn(patch("private", "old", "new")), turn(patch("linked", "old", "new"))]);
    check("new\n");
    project.run("echo newer | tee private other");
    project.undo();
    check("new\n");
    project.undo();
    check("old\n");
}

pub(super) fn a_task_that_went_on_is_one_step(project: Project) {
    project.run("echo earlier > a");
    let before = project.tree();
    project.plan([turn(bash("echo first > a; touch half; sleep 30"))]);
    let mut stopped = project.start(&["agent", "go"]);
    eventually("the first half is done", || project.lab.home.has("half"));
    kill_process(Pid::from_child(&stopped), Signal::INT).unwrap();
    stopped.wait().unwrap();
    project.plan([turn(bash("echo second >> a; echo second > b"))]);
    let result = project.caravan(&["agent", "--continue", "--json"]).success().json();
    assert_eq!(result["changed"], json!(["a", "b", "half"]));
    project.undo();
    assert_eq!(project.tree(), before);
}

pub(super) fn each_undo_goes_back_one_run_and_each_redo_forward(project: Project) {
    project.sh("echo 0 > a");
    project.run("echo 1 > a");
    project.agent([turn(write("a", "2\n"))]);
    project.run("mv a b; echo 3 > a; rm b");
    for (command, text) in
        [("undo", 2), ("undo", 1), ("undo", 0), ("redo", 1), ("redo", 2), ("redo", 3)]
    {
        project.caravan(&[command]).success();
        assert_eq!(project.sh("cat *"), format!("{text}\n"));
    }
    project.caravan(&["redo"]).exits(1).says("no run has been undone");
}
