//! Naming, continuing, listing, exchanging and removing sessions.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use caravan::session::workspace_key;
use serde_json::{Value, json};

use crate::resume::{assert_paired, bash, start_hanging};
use crate::support::{Home, Server, call, finish};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A user whose model may do anything, so that no sandbox is needed.
pub(crate) fn user(server: &Server) -> Home {
    Home::new(server).env("CARAVAN_PERMISSIONS", "auto")
}

pub(crate) fn finisher() -> Server {
    Server::serve(|_| finish("done"))
}

/// The workspace's folder among the `sessions` or the `snapshots`.
pub(crate) fn stored(home: &Home, sort: &str) -> PathBuf {
    home.state().join(sort).join(workspace_key(&home.workspace().canonicalize().unwrap()))
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub(crate) fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &copy);
        } else {
            fs::copy(entry.path(), copy).unwrap();
        }
    }
}

pub(crate) fn backdate(path: &Path, age: Duration) {
    File::open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

/// Installs the fixture as the session `id`, last used `age` ago.
fn install(home: &Home, id: &str, age: Duration) -> PathBuf {
    let dir = stored(home, "sessions").join(id);
    copy_tree(&fixture("session-v1"), &dir);
    backdate(&dir.join("events.jsonl"), age);
    backdate(&dir.join("lease.2"), age);
    dir
}

pub(crate) fn listed(home: &Home, field: &str) -> Vec<Value> {
    let list = home.caravan(&["sessions", "list", "--json"]).success().json();
    list["sessions"].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn last_request(server: &Server) -> String {
    server.requests().pop().unwrap().body
}

#[test]
fn each_start_is_a_new_session_unless_one_is_named_or_continued() {
    let server = finisher();
    let home = user(&server);
    let first = home.caravan(&["agent", "--json", "apples"]).success().json();
    let first = first["session"].as_str().unwrap();
    home.caravan(&["agent", "--session", "named", "pears"]).success();
    assert!(!last_request(&server).contains("apples"));

    home.caravan(&["agent", "--continue", "plums"]).success();
    assert!(last_request(&server).contains("pears"));
    home.caravan(&["agent", "--session", first, "figs"]).success();
    assert!(last_request(&server).contains("apples") && !last_request(&server).contains("pears"));

    assert_eq!(listed(&home, "id"), [first, "named"]);
    assert_eq!(listed(&home, "preview"), ["apples", "pears"]);
    assert_eq!(listed(&home, "state"), ["completed", "completed"]);
    let mode = |path: PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let dir = stored(&home, "sessions").join("named");
    assert_eq!((mode(dir.join("events.jsonl")), mode(dir)), (0o600, 0o700));
}

#[test]
fn a_workspace_sees_only_its_own_sessions() {
    let home = user(&finisher());
    install(&home, "here", DAY);
    let elsewhere = home.outside().join("work");
    fs::create_dir(&elsewhere).unwrap();
    let elsewhere = elsewhere.to_str().unwrap();

    home.caravan(&["-C", elsewhere, "sessions"]).success().says("no sessions");
    home.caravan(&["-C", elsewhere, "agent", "--continue", "go"]).exits(2).says("no session yet");
}

#[test]
fn an_id_never_leads_out_of_the_store() {
    let home = user(&finisher());
    install(&home, "kept", DAY);
    let outside = home.outside().display().to_string();
    for id in ["..", ".", "", "../..", "kept/..", &outside, &"x".repeat(300), "a\nb"] {
        home.caravan(&["sessions", "rm", id]).exits(2).says("cannot name a session");
        home.caravan(&["agent", "--session", id, "go"]).exits(2).says("cannot name a session");
        let shown = home.caravan(&["sessions", "show", "--json", id]).exits(2).json();
        assert_eq!(shown["code"], "ERR_CONFIG");
    }
    assert!(home.outside().exists());
    assert_eq!(listed(&home, "id"), ["kept"]);
}

#[test]
fn a_version_1_log_is_shown_and_resumed() {
    let server = finisher();
    let home = user(&server);
    install(&home, "old", DAY);

    let text = home.caravan(&["sessions", "show"]).success().stdout;
    assert!(text.contains("state    interrupted") && text.contains("loss.png is drawn."), "{text}");
    assert!(!text.contains("Compacted away") && !text.contains("after the takeover"), "{text}");
    let shown = home.caravan(&["sessions", "show", "old", "--json"]).success().json();
    assert_eq!(shown["messages"][2]["reasoning"]["opaque"][0]["signature"], "c2VhbGVk");
    assert_eq!(shown["messages"][3]["images"][0]["media_type"], "image/gif");
    assert_eq!(listed(&home, "events"), [11]);

    home.caravan(&["agent", "--continue"]).success();
    let results = server.results();
    assert!(results[1].contains("interrupted") && results[2].contains("not run"), "{results:?}");
    assert!(!home.has("first") && !home.has("second"));
}

#[test]
fn a_log_from_a_newer_caravan_is_left_alone_and_hides_no_other() {
    let home = user(&finisher());
    install(&home, "old", DAY * 2);
    let log = install(&home, "new", DAY).join("events.2.jsonl");
    fs::write(&log, "{\"v\":2,\"shape\":\"unknown\"}").unwrap();

    home.caravan(&["agent", "--session", "new", "go"]).exits(1).says("a newer Caravan");
    assert_eq!(fs::read_to_string(log).unwrap(), "{\"v\":2,\"shape\":\"unknown\"}");
    assert_eq!(listed(&home, "id"), ["new", "old"]);
}

#[test]
fn a_log_that_an_editor_saved_reads_the_same() {
    let home = Home::empty();
    let dir = install(&home, "s", DAY);
    let clean = home.caravan(&["sessions", "show"]).success().stdout;
    for log in ["events.jsonl", "events.2.jsonl"].map(|name| dir.join(name)) {
        let text = fs::read_to_string(&log).unwrap();
        fs::write(log, format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n\r\n"))).unwrap();
    }
    let edited = home.caravan(&["sessions", "show"]).success();
    assert_eq!((edited.stdout, edited.stderr), (clean, String::new()));
}

#[test]
fn a_listing_opens_only_the_logs_it_shows() {
    let home = Home::empty();
    for day in 1..=3 {
        install(&home, &format!("day{day}"), DAY * day);
    }
    let long_ago = SystemTime::now() - DAY * 9;
    let logs = ["day2", "day3"].map(|id| stored(&home, "sessions").join(id).join("events.2.jsonl"));
    for log in &logs {
        File::open(log).unwrap().set_times(fs::FileTimes::new().set_accessed(long_ago)).unwrap();
    }
    let table = home.caravan(&["sessions", "list", "-n", "2"]).success().stdout;
    let ids: Vec<_> = table.lines().map(|row| row.split(' ').next().unwrap()).collect();
    assert_eq!(ids, ["ID", "day1", "day2"]);

    let was_read = logs.map(|log| log.metadata().unwrap().accessed().unwrap() > long_ago + DAY);
    assert!(!was_read[1]);
    if !was_read[0] {
        crate::support::skip("a file system that records access times");
    }
}

#[test]
fn an_exported_session_continues_elsewhere() {
    let home = user(&Server::script([bash("echo 42"), finish("done")]));
    home.caravan(&["agent", "find the answer"]).success();
    let file = home.outside().join("talk.json");
    home.caravan(&["sessions", "export", "-o", file.to_str().unwrap()]).success();

    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let exported = home.caravan(&["sessions", "export"]).success();
    assert_eq!(exported.stdout, fs::read_to_string(&file).unwrap());
    let exported = exported.json();
    let fields: Vec<_> = exported.as_object().unwrap().keys().collect();
    assert_eq!(fields, ["config", "turn_idx", "history"]);
    assert_eq!(
        (&exported["config"]["model"], &exported["turn_idx"]),
        (&json!("gpt-4o-mini"), &json!(2))
    );
    let history = exported["history"].as_array().unwrap();
    assert!(history.iter().all(|message| message["timestamp"].as_f64().unwrap() > 1e9));
    assert_paired(history);

    let server = finisher();
    user(&server).caravan(&["agent", "--checkpoint", file.to_str().unwrap(), "again"]).success();
    assert!(
        server.results()[0].contains("42") && last_request(&server).contains("find the answer")
    );
}

#[test]
fn checkpoints_in_the_ocaml_caravans_format_load() {
    let server = finisher();
    let home = user(&server);
    let load = |name: &str| {
        let file = fixture(name);
        home.caravan(&["agent", "--checkpoint", file.to_str().unwrap(), "go on"]).success();
        assert_paired(&server.requests().pop().unwrap().messages());
        last_request(&server)
    };
    let request = load("checkpoint-v1.json");
    assert!(request.contains("The data is in a.csv.") && request.contains("Count the rows"));
    assert!(!request.contains("an orphan") && !request.contains("f.bash:0"));
    let results = server.results();
    assert!(results[0] == "12 a.csv" && results[1].contains("interrupted"), "{results:?}");
    assert!(!home.has("rerun"));

    let request = load("checkpoint-flat.json");
    assert!(request.contains("Remember 42") && !request.contains("the old prompt"));
}

#[test]
fn a_bad_checkpoint_is_refused_with_its_cause() {
    let server = finisher();
    let home = user(&server)
        .file("cut.json", "{\"history\": [")
        .file("other.json", "{}")
        .file("role.json", r#"{"history": [{"role": "wizard"}]}"#)
        .file("newer.json", r#"{"version": 2, "history": []}"#);
    for (file, cause) in [
        ("cut.json", "line 1"),
        ("other.json", "`history`"),
        ("role.json", "wizard"),
        ("newer.json", "newer Caravan"),
        ("absent.json", "No such file"),
        (".", "directory"),
    ] {
        home.caravan(&["agent", "--checkpoint", file, "go"]).exits(2).says(file).says(cause);
    }
    install(&home, "used", DAY);
    let file = fixture("checkpoint-flat.json");
    home.caravan(&["agent", "--session", "used", "--checkpoint", file.to_str().unwrap(), "go"])
        .exits(2)
        .says("already has a history");
    assert!(server.requests().is_empty());
}

#[test]
fn rm_removes_by_id_or_by_age() {
    let home = Home::empty();
    for (id, days) in [("a", 1), ("b", 2), ("c", 8), ("d", 9)] {
        install(&home, id, DAY * days);
    }
    home.caravan(&["sessions", "rm", "typo", "b"]).exits(2).says("no session typo");
    assert_eq!(listed(&home, "id"), ["a", "c", "d"]);

    let elsewhere = home.outside().display().to_string();
    let old = ["-C", &elsewhere, "sessions", "rm", "--older-than", "7", "--all-workspaces"];
    assert_eq!(home.caravan(&old[..6]).success().stdout, "Removed 0 sessions\n");
    assert_eq!(home.caravan(&old).success().stdout, "Removed 2 sessions\n");
    assert_eq!(listed(&home, "id"), ["a"]);
}

#[test]
fn rm_refuses_a_session_that_is_running() {
    let home = user(&Server::script([bash(crate::resume::HANG)]));
    let run = start_hanging(&home, &["agent", "--session", "s", "go"]);
    assert_eq!(listed(&home, "state"), ["running"]);
    home.caravan(&["sessions", "rm", "s"]).exits(1).says("in use");
    home.caravan(&["sessions", "rm", "--older-than", "0"]).success().says("Kept s");

    drop(run);
    home.caravan(&["sessions", "rm", "s"]).success();
    assert!(listed(&home, "id").is_empty());
}

#[test]
fn rm_refuses_a_session_with_a_running_job() {
    let command = "for _ in $(seq 1200); do [ -e stop ] && break; sleep 0.1; done";
    let start = call("job", json!({"action": "start", "command": command}));
    let server = Server::serve(move |request| {
        match request.method == "POST" && request.results().is_empty() {
            true => start.clone(),
            false => finish("started"),
        }
    });
    let home = user(&server);
    home.caravan(&["agent", "--session", "s", "go"]).success();
    home.caravan(&["sessions", "rm", "s"]).exits(1).says("job");

    let home = home.file("stop", "");
    let is_removed = || home.caravan(&["sessions", "rm", "s"]).code == Some(0);
    crate::support::eventually("the session is removed once its job ends", is_removed);
}

#[test]
fn keep_days_prunes_old_sessions_and_transcripts_once_a_day() {
    let home = user(&finisher()).env("CARAVAN_KEEP_DAYS", "7");
    let logs = home.state().join("logs");
    let files = ["session-1.jsonl", "session-2.jsonl", "notes.txt"].map(|name| logs.join(name));
    let home = files.iter().fold(home, |home, file| home.file(file, ""));
    backdate(&files[0], DAY * 8);
    backdate(&files[2], DAY * 8);
    for (id, days) in [("recent", 6), ("old", 8), ("resumed", 9)] {
        install(&home, id, DAY * days);
    }
    home.caravan(&["agent", "--session", "resumed", "go"]).success();
    assert_eq!(listed(&home, "id"), ["resumed", "recent"]);
    assert_eq!(files.map(|file| file.exists()), [false, true, true]);

    let old = install(&home, "old", DAY * 8);
    home.caravan(&["agent", "go"]).success();
    assert!(old.exists());
    backdate(&home.state().join("pruned"), DAY);
    home.caravan(&["agent", "go"]).success();
    assert!(!old.exists());
}

#[test]
fn a_session_of_a_renamed_folder_is_not_started_blank() {
    let server = finisher();
    let home = user(&server).file("old/a", "").file("other/a", "");
    let run = |dir, task| home.caravan(&["-C", dir, "agent", "--session", "nightly", task]);
    run("old", "Remember plums").success();
    // A name may be used in several projects.
    run("other", "Pears").success();
    fs::rename(home.workspace().join("old"), home.workspace().join("new")).unwrap();
    let refused = run("new", "Go on").exits(2).says("work/old, which has been renamed or removed");
    assert_eq!(server.requests().len(), 2);

    let way_out = refused.stderr.split('`').nth(1).unwrap();
    assert!(std::process::Command::new("sh").args(["-c", way_out]).status().unwrap().success());
    run("new", "Go on").success();
    assert!(server.requests()[2].body.contains("Remember plums"));
}

#[test]
fn an_id_that_caravan_made_is_never_taken_for_a_new_name() {
    let (server, id) = (finisher(), "20260102-030405-89abcdef");
    let home = user(&server);
    copy_tree(&fixture("session-v1"), &home.state().join("sessions/project-0123").join(id));
    let run = || home.caravan(&["agent", "--session", id, "Go on"]).exits(2);
    run().says("is in another workspace");
    let note = home.state().join("workspaces/project-0123.json");
    fs::create_dir_all(note.parent().unwrap()).unwrap();
    fs::copy(fixture("workspace-v1.json"), note).unwrap();
    run().says("was in /no/such/project");
}
