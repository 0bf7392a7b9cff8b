//! Whatever is wrong, a run ends with its cause, the right exit code and one JSON object.

use std::fs::File;
use std::process::Command;

use serde_json::{Value, json};

use crate::agent::{fails, named, piped, reply, transcript};
use crate::support::{Home, Ran, Response, Server, call, finish, require, skip};

const RUN: [&str; 3] = ["agent", "Count", "--json"];

#[test]
fn under_json_every_command_fails_with_one_object() {
    let home = Home::empty().config("max_turns = 'many'");
    let commands = ["run task", "batch status none", "config keys", "mcp", "prompt", "sessions"];
    let misuses = ["--no-config sessions rm a", "--no-config mcp add a --no-probe --url http://a"];
    for command in commands.into_iter().chain(misuses) {
        let words: Vec<_> = command.split(' ').chain(["--json"]).collect();
        let report = home.caravan(&words).exits(2).json();
        assert!(report["ok"] == false && report["code"] == "ERR_CONFIG", "{command}: {report}");
        assert_eq!(
            report["error"].as_str().unwrap().contains("--json"),
            misuses.contains(&command)
        );
    }
}

#[test]
fn bad_usage_and_settings_exit_2_before_any_request() {
    let server = Server::script([]);
    let home = Home::new(&server).file("fake.png", "oops");
    let cases: [(&[&str], &str); 12] = [
        (&[], "give a task"),
        (&[" "], "give a task"),
        (&["Count", "the", "fruit"], "unexpected argument"),
        (&["Count", "--max-turns", "many"], "many"),
        (&["Count", "--set", "max_trns=3"], "max_trns"),
        (&["Count", "--set", "max_turns=-1"], "max_turns"),
        (&["Count", "-p", "nowhere"], "nowhere"),
        (&["Count", "-C", "missing"], "missing"),
        (&["Count", "--image", "fake.png"], "fake.png"),
        (&["-"], "empty"),
        (&["-", "--stdin"], "not both"),
        (&["--session", "new", "--stdin"], "need a task"),
    ];
    for (args, cause) in cases {
        fails(home.caravan(&[&["agent", "--json"], args].concat()), 2, "ERR_CONFIG", cause);
    }
    fails(home.caravan(&["agent", "--json", "--session", "new"]), 2, "ERR_CONFIG", "no task");
    fails(home.config("max_turns = [").caravan(&RUN), 2, "ERR_CONFIG", "config.toml");
    assert!(server.requests().is_empty());
}

#[test]
fn input_that_is_not_text_or_never_ends_is_refused() {
    let home = Home::new(&Server::script([]));
    let args = ["agent", "Count", "--json", "--stdin"];
    fails(piped(&home, &args, b"\xff\xfea\0b\0"), 2, "ERR_CONFIG", "UTF-16");
    for (path, cause) in [("/dev/zero", "64 MB"), ("/", "cannot read standard input")] {
        let output = home.command(&args).stdin(File::open(path).unwrap()).output().unwrap();
        fails(output.into(), 2, "ERR_CONFIG", cause);
    }
}

#[test]
fn a_task_too_large_for_the_window_is_refused_and_leaves_the_session_usable() {
    let server = Server::script([finish("Done")]);
    let home = Home::new(&server).env("CARAVAN_CONTEXT_WINDOW", "4096");
    let ran = home.caravan(&["agent", &"word ".repeat(5000), "--json", "--session", "s"]);
    fails(ran, 2, "ERR_CONFIG", "window of 4096");
    home.caravan(&["agent", "Count", "--session", "s"]).success();
    assert!(!server.requests()[0].body.contains("word word"));
}

#[test]
fn an_unreachable_server_is_named() {
    // Bound but not listening: it refuses connections, and no other test can be given its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let home =
        Home::new(&Server::script([])).env("CARAVAN_BASE_URL", &format!("http://{address}/v1"));
    fails(home.caravan(&RUN), 1, "ERR_PROVIDER", &address);
    assert_eq!(home.caravan(&["complete", "Count"]).exits(1).says(&address).stdout, "");
}

#[test]
fn a_bad_key_or_an_unusable_reply_fails_the_run_on_the_record() {
    let refusal =
        |status, message: &str| Response::json(status, &json!({"error": {"message": message}}));
    let cases = [
        (refusal(401, "Incorrect API key"), "ERR_AUTH", "key"),
        (refusal(500, "the GPU fell off"), "ERR_PROVIDER", "the GPU fell off"),
        (Response::new(200, "text/html", "<h1>Log in</h1>"), "ERR_PROVIDER", "Log in"),
        (Response::json(200, &json!({"choices": []})), "ERR_PROVIDER", "choices"),
        (Response::new(200, "text/event-stream", ""), "ERR_PROVIDER", "openai"),
        (
            reply(json!({"content": "No"}), "content_filter", Value::Null),
            "ERR_PROVIDER",
            "filtered",
        ),
    ];
    for (response, code, cause) in cases {
        let home = Home::new(&Server::serve(move |_| response.clone()));
        let events = transcript(&fails(home.caravan(&RUN), 1, code, cause));
        let [error] = named(&events, "error")[..] else { panic!("{events:?}") };
        assert_eq!((&error["origin"], &error["code"]), (&json!("agent"), &json!(code)));
        assert_eq!(home.caravan(&["complete", "Count"]).exits(1).says(cause).stdout, "");
    }
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let Ok(full) = File::options().write(true).open("/dev/full") else { return skip("/dev/full") };
    let home = Home::new(&Server::script([finish("Done")]));
    let output = home.command(&["agent", "Count"]).stdout(full).output().unwrap();
    Ran::from(output).exits(1).says("No space left");
}

/// Runs the binary with its home on a file system that has these mount options.
fn with_mounted_home(home: &Home, options: &str, args: &[&str]) -> Option<Ran> {
    let unshare = require("unshare")?;
    let caravan = home.command(args);
    let mut command = Command::new(unshare);
    let script =
        format!("mount -t tmpfs -o {options} none \"$HOME\" && echo mounted >&2 && exec \"$@\"");
    command.args(["-rm", "sh", "-c", &script, "sh"]).arg(caravan.get_program()).args(args);
    command.env_clear().envs(caravan.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ran = Ran::from(command.current_dir(home.workspace()).output().unwrap());
    if !ran.stderr.starts_with("mounted") {
        skip("user namespaces");
        return None;
    }
    Some(ran)
}

#[test]
fn a_disk_that_fills_up_ends_the_run() {
    let reads = (0..20).map(|offset| call("read_file", json!({"path": "long", "offset": offset})));
    let server = Server::script(reads);
    let home = Home::new(&server).file("long", "a line of it\n".repeat(1000));
    let Some(ran) = with_mounted_home(&home, "size=128k", &RUN) else { return };
    fails(ran, 1, "ERR_STORAGE", "No space left");
    assert!((1..20).contains(&server.requests().len()));
}

#[test]
fn a_read_only_home_names_the_way_out() {
    let server = Server::script([call("bash", json!({"command": "touch made"})), finish("Done")]);
    let home = Home::new(&server);
    let Some(ran) = with_mounted_home(&home, "ro", &RUN) else { return };
    fails(ran, 1, "ERR_STORAGE", "Read-only").says("state_dir");
    assert!(server.requests().is_empty());

    let home = home.env("CARAVAN_STATE_DIR", "../outside");
    with_mounted_home(&home, "ro", &RUN).unwrap().success();
    assert!(home.has("made"));
}

#[test]
fn a_home_that_is_missing_is_made_or_named() {
    let home = Home::new(&Server::script([finish("Done")]));
    std::fs::remove_dir(home.home()).unwrap();
    home.caravan(&RUN).success();
    fails(home.env("HOME", "relative").caravan(&RUN), 2, "ERR_CONFIG", "HOME");
}

#[test]
fn a_missing_temporary_directory_is_named() {
    let home = Home::new(&Server::script([]));
    let gone = home.outside().join("gone");
    fails(home.env("TMPDIR", gone.to_str().unwrap()).caravan(&RUN), 2, "ERR_CONFIG", "TMPDIR");
}

#[test]
fn a_run_goes_on_without_a_transcript_that_cannot_be_written() {
    let home = Home::new(&Server::script([finish("Done")])).file("../home/.caravan/logs", "a file");
    let ran = home.caravan(&RUN).success().says("no transcript is kept");
    assert_eq!(ran.json()["transcript"], Value::Null);
}

#[cfg(feature = "embedded")]
#[test]
fn a_corrupt_model_file_is_named() {
    for bytes in [&b""[..], b"<html>Not found</html>", b"GGUF\x03\0\0\0\xff\xff\xff\xff\xff"] {
        let home = Home::empty().file("broken.gguf", bytes);
        let ran = home.caravan(&[&RUN[..], &["-m", "broken.gguf"]].concat());
        fails(ran, 1, "ERR_PROVIDER", "broken.gguf");
    }
}

#[test]
fn a_certificate_file_that_never_ends_is_refused() {
    let server = Server::script([]);
    let url = server.url().replace("http:", "https:");
    let home = Home::new(&server).env("CARAVAN_BASE_URL", &url).env("SSL_CERT_FILE", "/dev/zero");
    assert_ne!(home.caravan(&RUN).says("not a regular file").code, Some(0));
}
