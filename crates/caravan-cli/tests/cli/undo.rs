//! `caravan diff` and `caravan undo`, after runs that do their damage through the shell.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::resume::{HANG, bash, start_hanging};
use crate::sessions::{DAY, backdate, copy_tree, fixture, stored, user};
use crate::support::steps::{Scene, holds, write};
use crate::support::{Home, Pty, Ran, Server, finish, require};

/// A workspace, and a model that runs whatever command it is given.
struct Project {
    home: Home,
    command: Arc<Mutex<Option<String>>>,
}

pub(crate) type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

impl Project {
    fn new(setup: &str) -> Self {
        let command: Arc<Mutex<Option<String>>> = Arc::default();
        let next = command.clone();
        let server = Server::serve(move |request| {
            let command = next.lock().unwrap().take_if(|_| request.method == "POST");
            command.map_or_else(|| finish("done"), |command| bash(&command))
        });
        let project = Self { home: user(&server), command };
        project.sh(setup);
        project
    }

    /// Runs `script` as the user, outside any run.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut sh = Command::new("bash");
        sh.args(["-ec", &format!("{GIT}{script}")]).current_dir(self.home.workspace());
        sh.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.home());
        Ran::from(sh.output().unwrap()).success().stdout
    }

    fn order(&self, script: &str) {
        *self.command.lock().unwrap() = Some(format!("{GIT}(set -e\n{script}\n) && touch ../ok"));
    }

    #[track_caller]
    fn run(&self, script: &str) -> Ran {
        self.order(script);
        let ran = self.caravan(&["agent", "go"]).success();
        assert!(fs::remove_file(self.home.workspace().join("../ok")).is_ok(), "{ran:?}");
        ran
    }

    fn caravan(&self, args: &[&str]) -> Ran {
        self.home.caravan(args)
    }

    #[track_caller]
    fn undo(&self) -> Ran {
        self.caravan(&["undo"]).success()
    }

    fn tree(&self) -> Tree {
        tree(&self.home.workspace())
    }

    fn store_holds(&self, text: &str) -> bool {
        let store = tree(&self.home.state().join("snapshots"));
        store.values().any(|(_, bytes)| String::from_utf8_lossy(bytes).contains(text))
    }
}

pub(crate) const GIT: &str = "git() { command git -c user.name=t -c user.email=t@example.org \
                   -c maintenance.auto=false \"$@\"; }\n";
const REPOSITORY: &str = "git init -q; echo one > a; git add a; git commit -qm one\n";

/// The type, mode and bytes of everything in `path`.
pub(crate) fn tree(path: &Path) -> Tree {
    let found = fs::symlink_metadata(path).unwrap();
    let bytes = match fs::read_link(path) {
        Ok(target) => target.into_os_string().into_encoded_bytes(),
        Err(_) if found.is_file() => fs::read(path).unwrap(),
        Err(_) => Vec::new(),
    };
    let mut all = Tree::from([(path.to_owned(), (found.mode(), bytes))]);
    if found.is_dir() {
        all.extend(fs::read_dir(path).unwrap().flat_map(|entry| tree(&entry.unwrap().path())));
    }
    all
}

#[test]
fn a_destructive_run_is_undone_byte_for_byte_and_redone() {
    let Some(_) = require("git") else { return };
    let project = Project::new(&format!(
        r#"{REPOSITORY}
        mkdir -p src/deep empty was-dir sealed; echo code > src/deep/b; echo x > was-dir/x
        printf '\0\1\377' > binary; printf 'a\r\nb' > crlf; echo odd > $'n\377\n"me'
        echo run > tool; chmod 750 tool; echo key > private; chmod 400 private; chmod 2770 empty
        echo s > sealed/s; chmod 555 sealed; ln -s a link; ln -s nowhere dangling; echo f > was-file"#
    ));
    let before = project.tree();
    project.run(
        r#"rm -rf .git empty was-dir was-file dangling private n*me
        mv src lib; echo new > a; printf '\2' >> binary; echo > crlf; chmod 644 tool
        ln -sf tool link; echo now-a-file > was-dir; mkdir -p was-file/sub made/empty
        chmod 755 sealed; rm sealed/s; echo t > sealed/t; chmod 555 sealed
        echo r > made/r; chmod 500 made; git init -q"#,
    );
    let after = project.tree();

    project.undo();
    assert_eq!(project.tree(), before);
    assert_eq!(project.sh("git fsck --strict; git log --format=%s"), "one\n");
    project.caravan(&["redo"]).success();
    assert_eq!(project.tree(), after);
    project.sh("chmod -R u+w .");
}

#[test]
fn a_run_that_changes_nothing_touches_and_stores_nothing() {
    let Some(_) = require("git") else { return };
    let project = Project::new(REPOSITORY);
    let times = || {
        let times = project.tree().into_keys().map(|path| path.symlink_metadata().unwrap());
        times.map(|found| (found.ino(), found.ctime(), found.ctime_nsec())).collect::<Vec<_>>()
    };
    let before = times();
    project.run("true");
    assert!(!project.home.state().join("snapshots").exists());
    assert_eq!(times(), before);
}

#[test]
fn diff_shows_a_patch_that_applies_and_sums_up_git() {
    let Some(_) = require("git") else { return };
    let project = Project::new(&format!(
        r"{REPOSITORY} printf 'x\ry\nz' > 'no end'; echo bye > gone; echo run > tool; chmod 644 tool"
    ));
    project.run(
        r"echo two >> a; printf 'x\rY\nz' > 'no end'; rm gone; chmod 755 tool
        mkdir new; echo hi > new/$'t\tab'; git branch topic",
    );
    let diff = project.caravan(&["diff"]).success().says("6 paths changed").stdout;
    assert!(diff.contains("--- a/a\n+++ b/a\n@@ -1 +1,2 @@\n one\n+two\n"), "{diff}");
    assert_eq!(diff.lines().filter(|line| line.contains(".git")).count(), 1, "{diff}");
    let stat = project.caravan(&["diff", "--stat"]).success().stdout;
    let expected = [
        "changed  a  +1 -0",
        "deleted  gone  +0 -1",
        r#"added    "new/t\011ab"  +1 -0"#,
        "changed  no end  +1 -1",
        "changed  tool  +0 -0",
    ];
    assert_eq!(stat.lines().skip(1).collect::<Vec<_>>(), expected);

    let files = || project.sh("cat a 'no end' new/*; ls; test -x tool");
    let after = files();
    project.undo();
    fs::write(project.home.outside().join("patch"), diff).unwrap();
    project.sh("git apply ../outside/patch");
    assert_eq!(files(), after);
}

#[test]
fn a_file_edited_since_is_overwritten_only_by_force_and_even_then_not_lost() {
    let project = Project::new("echo old > a; echo old > b; echo old > c");
    project.run("echo run > a; echo run > b");
    project.sh("echo mine > b; echo mine > c; echo mine > d");
    let undone = project.caravan(&["undo"]).exits(1).says("b: somebody else").says("--force");
    holds(&undone.stdout, "restored a");
    assert_eq!(project.sh("cat a b c d"), "old\nmine\nmine\nmine\n");

    project.caravan(&["undo", "--force"]).success();
    assert_eq!(project.sh("cat a b c d"), "old\nold\nmine\nmine\n");
    project.caravan(&["redo"]).success();
    assert_eq!(project.sh("cat a b c d"), "run\nmine\nmine\nmine\n");
}

#[test]
fn force_goes_to_the_run_whose_paths_were_just_left_however_often_it_was_tried() {
    let project = Project::new("echo old | tee a b");
    project.run("echo first > a");
    project.run("echo second > b");
    project.sh("echo mine > b");
    project.caravan(&["undo"]).exits(1);
    project.caravan(&["undo"]).exits(1).says("--force").says("moves on to another run");
    project.caravan(&["undo", "--force"]).success();
    assert_eq!(project.sh("cat a b"), "first\nold\n");

    project.sh("echo again > b");
    project.caravan(&["redo"]).exits(1);
    project.caravan(&["redo"]).exits(1);
    project.caravan(&["redo", "--force"]).success();
    assert_eq!(project.sh("cat a b"), "first\nmine\n");
}

#[test]
fn a_run_that_cannot_be_undone_further_does_not_hide_the_one_before() {
    let project = Project::new("echo old | tee a b");
    project.run("echo first > a");
    project.run("echo second > b");
    project.sh("echo mine > b");
    project.caravan(&["undo"]).exits(1).says("at this run again");
    project.caravan(&["undo"]).exits(1);
    assert_eq!(project.sh("cat a b"), "first\nmine\n");
    project.undo();
    assert_eq!(project.sh("cat a b"), "old\nmine\n");
}

#[test]
fn undo_and_diff_take_paths() {
    let project = Project::new("mkdir -p dir/deep; echo old | tee a dir/deep/b dir/c");
    project.run("echo new > a; rm -r dir");
    assert_eq!(project.caravan(&["diff", "--stat", "a"]).success().stdout, "changed  a  +1 -1\n");
    project.caravan(&["undo", "nothing"]).exits(1).says("did not change nothing");
    project.caravan(&["undo", "dir/deep/b"]).success();
    assert_eq!(project.sh("cat a dir/deep/b; ls dir"), "new\nold\ndeep\n");
    project.undo();
    assert_eq!(project.sh("cat a dir/c"), "old\nold\n");
}

#[test]
fn a_repository_that_moved_on_is_never_half_undone() {
    let Some(_) = require("git") else { return };
    let project = Project::new(REPOSITORY);
    project.run("echo two > b; git add b; git commit -qm two");
    project.sh("git commit --allow-empty -qm three");
    project.caravan(&["undo"]).exits(1).says(".git: somebody else");
    assert_eq!(project.sh("git fsck --strict; git log --format=%s"), "three\ntwo\none\n");
    project.caravan(&["undo", "--force"]).success();
    assert_eq!(
        project.sh("git fsck --strict --no-dangling; git status --short; git log --format=%s"),
        "one\n"
    );

    // The user's commit needs the object that the run made.
    project.run("echo staged > c; git add c");
    project.sh("git commit -qm staged");
    project.undo();
    assert_eq!(project.sh("git show HEAD:c; git reset -q --hard HEAD~"), "staged\n");

    // Looking at a run's work rewrites the index, which is no edit.
    project.run("echo two > b; git add b; git commit -qm two");
    project.sh("touch -d 2020-01-01 a; git status");
    project.undo();
    assert_eq!(
        project.sh("git fsck --strict --no-dangling; git status --short; git log --format=%s"),
        "one\n"
    );

    // Nor is committing work that the run did not stage.
    project.run("echo three > a");
    project.sh("git commit -qam three");
    project.undo();
    assert_eq!(project.sh("cat a; git log --format=%s"), "one\nthree\none\n");
}

#[test]
fn a_run_that_changed_nothing_hides_no_other_and_back_reaches_earlier_ones() {
    let project = Project::new("echo old > a; echo old > b");
    project.caravan(&["diff"]).success().says("No run has changed anything");
    project.caravan(&["undo"]).exits(1).says("no run has changed anything");
    project.run("echo first > a");
    project.run("echo second > b");
    project.run("touch a; cat b");
    assert!(project.caravan(&["diff"]).success().stdout.contains("+second"));
    assert!(project.caravan(&["diff", "--back", "2"]).success().stdout.contains("+first"));
    project.caravan(&["diff", "--back", "3"]).exits(1).says("no further than 2");

    project.caravan(&["undo", "--back", "2"]).success();
    assert_eq!(project.sh("cat a b"), "old\nsecond\n");
}

#[test]
fn auto_mode_never_asks_and_names_what_it_could_not_save() {
    let mut project = Project::new("head -c 2M /dev/urandom > table; echo old > a");
    project.home = project.home.env("CARAVAN_UNDO_MAX_MB", "1");
    project.run("echo new | tee table a").says("undo cannot put back table");
    holds(&project.caravan(&["diff"]).stdout, "Changed for good");
    project.caravan(&["undo"]).exits(1).says("table: it was not saved");
    assert_eq!(project.sh("cat a table"), "old\nnew\n");
}

#[test]
fn a_change_that_cannot_be_saved_waits_for_the_users_answer() {
    for (key, size) in [("n", 2_000_000), ("y", 4)] {
        let scene = Scene::new(|home| {
            home.env("CARAVAN_UNDO_MAX_MB", "1").file("table", vec![1; 2_000_000])
        });
        let mut terminal = Pty::spawn(&scene.agent(&["--quiet"], [bash("echo new > table")]));
        terminal.expect("cannot be saved").expect("│ echo new > table\n");
        assert_eq!(scene.bytes("table").len(), 2_000_000);
        assert_eq!(terminal.send(key).wait(), 0);
        assert_eq!(scene.bytes("table").len(), size);
    }
}

#[test]
fn a_file_that_changes_while_its_diff_awaits_approval_is_not_written() {
    let scene = Scene::new(|home| home.file("plan.md", "one\n"));
    let agent = scene.agent(&["--quiet", "--permissions", "ask"], [write("plan.md", "ONE\n")]);
    let mut terminal = Pty::spawn(&agent);
    terminal.expect("│ +ONE\n");
    fs::write(scene.workspace().join("plan.md"), "one\nmine\n").unwrap();
    assert_eq!(terminal.send("y").wait(), 0);
    holds(&scene.results::<1>()[0], "it has changed meanwhile");
    assert_eq!(scene.read("plan.md"), "one\nmine\n");
}

#[test]
fn older_runs_go_once_the_store_is_over_its_size_but_the_latest_stays() {
    let mut project = Project::new("head -c 2M /dev/urandom | tee a > b");
    project.home = project.home.env("CARAVAN_UNDO_MAX_MB", "1");
    project.run("rm a");
    project.run("rm b");
    project.undo();
    project.caravan(&["undo"]).exits(1);
    assert_eq!(project.sh("ls"), "b\n");
}

#[test]
fn secrets_and_caravans_own_state_are_never_copied() {
    let project = Project::new(
        "cd ~; mkdir .ssh .caravan; echo hush-ssh > .ssh/id; echo hush-netrc > .netrc
        echo '# hush-config' > .caravan/config.toml; echo old > notes; sleep 0.02",
    );
    let home = project.home.home().display().to_string();
    project.order("echo new > notes; mv .netrc moved");
    project.caravan(&["-C", &home, "agent", "hush-task"]).success();
    project.caravan(&["-C", &home, "undo"]).success();

    assert_eq!(project.sh("cat ~/notes ~/.netrc"), "old\nhush-netrc\n");

    project.order("echo newer > notes; echo > .ssh/id; rm .netrc");
    project.caravan(&["-C", &home, "agent", "hush-task"]).success().says("secret_paths");
    assert!(project.store_holds("old\n") && !project.store_holds("hush-"));
}

#[test]
fn undo_never_writes_through_a_link_that_the_run_planted() {
    let project = Project::new(
        "mkdir dir; echo old | tee dir/a soft hard; chmod 700 dir
        echo theirs | tee ../outside/a ../outside/soft ../outside/hard",
    );
    let (before, outside) = (project.tree(), tree(&project.home.outside()));
    project.run(
        "rm -r dir; ln -s ../outside dir; ln -sf ../outside/soft soft; ln -f ../outside/hard hard",
    );
    project.undo();
    assert_eq!(tree(&project.home.outside()), outside);
    assert_eq!(project.tree(), before);

    // Nor through one that was planted since.
    project.run("rm dir/a");
    project.sh("rmdir dir; ln -s ../outside dir");
    project.caravan(&["undo", "--force"]).exits(1).says("dir/a: ");
    assert_eq!(tree(&project.home.outside()), outside);
}

#[test]
fn a_run_that_locks_the_user_out_is_undone() {
    let project = Project::new("mkdir -p src/deep; echo old | tee a src/b src/deep/c");
    let before = project.tree();
    project.run("echo new | tee a src/b src/deep/d; chmod 000 a src/deep; chmod 644 src");
    project.undo();
    assert_eq!(project.tree(), before);
}

#[test]
fn a_run_that_is_interrupted_or_killed_can_be_shown_and_undone() {
    for signal in [Signal::INT, Signal::KILL] {
        let project = Project::new("echo old | tee a b");
        let before = project.tree();
        project.order(&format!("rm a; echo new > b; {HANG}"));
        let run = start_hanging(&project.home, &["agent", "go"]);
        project.caravan(&["diff"]).success().says("2 paths").says("still at work");
        project.caravan(&["undo"]).exits(1).says("still at work, as pid");
        run.signal(signal);
        run.wait();

        assert!(project.caravan(&["diff"]).success().stdout.contains("-old\n+new\n"));
        project.undo();
        assert_eq!(project.tree(), before);
    }
}

#[test]
fn an_edit_made_well_after_a_kill_is_not_taken_for_the_runs() {
    let project = Project::new("echo old | tee a b");
    project.order(&format!("exec 3> b; {HANG}"));
    drop(start_hanging(&project.home, &["agent", "go"]));
    project.sh("echo mine > b");
    let edited = fs::File::open(project.home.workspace().join("b")).unwrap();
    edited.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();

    project.caravan(&["undo"]).exits(1).says("b: somebody else");
}

#[test]
fn with_undo_off_nothing_is_copied_and_undo_says_why() {
    let mut project = Project::new("echo old > a");
    project.home = project.home.env("CARAVAN_UNDO", "false");
    project.run("rm a");
    assert!(!project.home.state().join("snapshots").exists());
    project.caravan(&["undo"]).exits(1).says("`undo` is off");
}

#[test]
fn runs_older_than_a_month_are_pruned() {
    let project = Project::new("echo old > a");
    project.run("rm a");
    let (store, elsewhere) = (stored(&project.home, "snapshots"), project.home.outside());
    for (days, is_kept) in [(29, true), (31, false)] {
        for path in ["steps", "steps/1/applied", "steps/1/journal.jsonl"] {
            backdate(&store.join(path), DAY * days);
        }
        let _ = fs::remove_file(store.with_file_name("pruned"));
        project.caravan(&["-C", elsewhere.to_str().unwrap(), "agent", "go"]).success();
        assert_eq!(store.exists(), is_kept);
    }
}

#[test]
fn a_version_1_store_is_shown_and_undone() {
    let project = Project::new("echo new > a; echo made > made; chmod 644 a made");
    copy_tree(&fixture("snapshots-v1"), &stored(&project.home, "snapshots"));
    assert!(project.caravan(&["diff"]).success().stdout.contains("-old\n+new\n"));
    project.undo();
    let restored = project.sh(r"cat a dir/n$'\377'; readlink link; ls");
    assert_eq!(restored, "old\nodd\na\na\ndir\nlink\n");
    project.caravan(&["redo"]).success();
    assert_eq!(project.sh("cat *"), "new\nmade\n");
}

#[test]
fn a_version_2_store_is_shown_and_undone_and_a_newer_one_is_refused() {
    let project = Project::new("echo new > a; echo made > made; chmod 644 a made");
    let store = stored(&project.home, "snapshots");
    copy_tree(&fixture("snapshots-v2"), &store);
    let (journal, workspace) = (store.join("steps/1/journal.jsonl"), project.home.workspace());
    let text = fs::read_to_string(&journal).unwrap();
    fs::write(journal, text.replace("/work", workspace.canonicalize().unwrap().to_str().unwrap()))
        .unwrap();
    assert!(project.caravan(&["diff"]).success().stdout.contains("-old\n+new\n"));
    project.undo();
    assert_eq!(project.sh("cat a dir/b; readlink link; ls"), "old\nold\na\na\ndir\nlink\n");

    fs::write(store.join("index.json"), r#"{"v":3}"#).unwrap();
    project.caravan(&["redo"]).exits(1).says("a newer Caravan");
}
