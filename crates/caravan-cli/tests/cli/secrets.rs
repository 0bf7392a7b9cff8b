//! Masked values, and where keys are stored and sent. What commands can reach is in `backends`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::steps::{Scene, bash, files_under, holds, lacks, patch, read, write};
use crate::support::{Home, Server, call, finish, say};

const ENV: &str = "API_KEY=HUSH-api-key\nPORT=1\nDB_URL=postgres://ada:HUSH-pw@db/a\n";

#[test]
fn hashes_ids_sequences_and_code_are_left_alone() {
    let text = include_str!("../fixtures/no-secrets.txt");
    let [shown] = Scene::new(|home| home.file("out.txt", text)).run(&[], [bash("cat out.txt")]);
    assert_eq!(shown.lines().count(), text.lines().count());
    shown.lines().zip(text.lines()).for_each(|(shown, line)| assert_eq!(shown, line));
}

#[test]
fn an_edit_around_a_masked_value_keeps_the_real_one() {
    let scene = Scene::new(|home| home.file(".env", ENV.replace('\n', "\r\n")));
    let whole = "DB_URL=postgres://ada:[REDACTED:key]@db/b\nAPI_KEY=[REDACTED:key]\nPORT=2\n";
    let sed = json!({"path": ".env", "pattern": "^API_KEY=.*", "replacement": "# API_KEY=[REDACTED:key]"});
    let results = scene.run(
        &["--verbose"],
        [
            read(".env"),
            write(".env", whole),
            patch(".env", "API_KEY=[REDACTED:key]\nPORT=2", "API_KEY=[REDACTED:key]\nPORT=3"),
            call("sed", sed),
        ],
    );
    let expected = "DB_URL=postgres://ada:HUSH-pw@db/b\r\n# API_KEY=HUSH-api-key\r\nPORT=3\r\n";
    assert_eq!(scene.read(".env"), expected, "{results:?}");
    lacks(&results.concat(), "HUSH");
    lacks(&json!(scene.transcript()).to_string(), "HUSH");
}

#[test]
fn a_marker_that_would_replace_a_value_is_refused_in_every_mode() {
    for mode in ["sandbox", "auto"] {
        let scene = Scene::new(|home| home.file(".env", ENV));
        let results = scene.run(
            &["--permissions", mode],
            [
                bash("cat > .env <<'END'\nAPI_KEY=[REDACTED:key]\nPORT=2\nEND"),
                bash(r"sed -i s/^API_KEY=.*/API_KEY=\[REDACTED:key\]/ .env"),
                call("job", json!({"action": "start", "command": "echo [REDACTED:key] > .env"})),
                write(".env", "OTHER_KEY=[REDACTED:key]\n"),
                write(".env", "API_KEY=[REDACTED]\n"),
                write(".env.new", "API_KEY=[REDACTED:key]\n"),
            ],
        );
        results.iter().for_each(|result| holds(result, "stands for a key"));
        assert_eq!(scene.read(".env"), ENV);
        assert!(!scene.has(".env.new"));
    }
}

#[test]
fn an_edit_of_a_long_line_shows_no_part_of_a_key() {
    let line = format!("old {} HUSH-across-the-cut", "x".repeat(185));
    let scene = Scene::new(|home| home.env("LAB_TOKEN", "HUSH-across-the-cut").file("a", line));
    let [changed] = scene.run(&[], [patch("a", "old", "new")]);
    holds(&changed, "bytes omitted");
    lacks(&changed, "HUSH");
}

#[test]
fn a_file_that_is_about_markers_can_be_edited() {
    let scene = Scene::new(|home| home.file("notes.md", "It prints [REDACTED:key].\n"));
    scene.run(&[], [patch("notes.md", "prints [REDACTED:key]", "shows [REDACTED:key]")]);
    assert_eq!(scene.read("notes.md"), "It shows [REDACTED:key].\n");
}

#[test]
fn what_is_attached_or_added_by_a_hook_is_masked_and_the_models_own_example_is_not() {
    const ANSWER: &str = "Set DB_PASSWORD=example123 there.";
    let model = Server::script([bash("true"), finish(ANSWER), say(ANSWER)]);
    let hook = r#"printf '{"result": "%s"}' "$CHAT_TOKEN""#;
    let config = format!("[[hooks]]\npoint = 'after_tool'\ncommand = {hook:?}");
    let home = Home::new(&model).env("CHAT_TOKEN", "HUSH-chat").config(&config).file(".env", ENV);
    for command in ["agent", "complete"] {
        let input = fs::File::open(home.workspace().join(".env")).unwrap();
        let output = home.command(&[command, "Explain.", "--stdin"]).stdin(input).output().unwrap();
        holds(&crate::support::Ran::from(output).success().stdout, ANSWER);
    }
    let requests = model.requests();
    assert_eq!(requests[1].results(), ["[REDACTED:key]"]);
    for request in requests {
        holds(&request.body, "API_KEY=[REDACTED:key]");
        lacks(&request.body, "HUSH");
    }
}

#[test]
fn a_batch_is_as_private_as_any_task_file_and_holds_no_key() {
    let model = Server::script([bash("cat .env"), finish("done")]);
    let home = Home::new(&model)
        .file("tasks.jsonl", "{\"prompt\": \"A private plan\"}\n")
        .file(".env", ENV);
    fs::set_permissions(home.workspace().join("tasks.jsonl"), fs::Permissions::from_mode(0o600))
        .unwrap();
    // The directory is there already, and open to all.
    fs::set_permissions(home.outside(), fs::Permissions::from_mode(0o755)).unwrap();
    home.caravan(&["batch", "tasks.jsonl", "--out", "../outside"]).success();
    holds(&model.results()[0], "API_KEY=[REDACTED:key]");
    let mut files = files_under(&home.outside());
    files.retain(|path| path.extension().is_some_and(|end| end == "json" || end == "jsonl"));
    assert!(files.len() >= 3, "the plan, a result and a session: {files:?}");
    for path in files.iter().chain([&home.outside().join("tasks")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    files.iter().for_each(|path| lacks(&home.read(path), "HUSH"));
}

#[test]
fn a_saved_address_does_not_pass_to_the_next_provider() {
    let config = "provider = 'openai'\nbase_url = 'http://old.example/v1'\n";
    let saved = |commands: &[&[&str]]| {
        let home = Home::empty().config(config);
        let ran =
            commands.iter().map(|args| home.caravan(&[&["config"], *args].concat()).success());
        let notes: String = ran.map(|ran| ran.stderr).collect();
        (home.read(home.state().join("config.toml")), notes)
    };
    let (file, notes) = saved(&[&["set", "provider", "anthropic"]]);
    assert_eq!(file, "provider = \"anthropic\"\n");
    holds(&notes, "base_url is removed, since http://old.example/v1");
    lacks(&saved(&[&["unset", "provider"], &["set", "provider", "anthropic"]]).0, "base_url");
    holds(&saved(&[&["set", "provider", "OpenAI"]]).0, "base_url");
}

#[test]
fn a_key_does_not_go_to_the_address_that_variables_give_for_another_provider() {
    let model = Server::script([]);
    let home = Home::new(&model).env("GROQ_API_KEY", "for-groq");
    home.caravan(&["complete", "Hi", "-p", "groq"]).exits(2).says("is the address of openai");
    assert!(model.received().is_empty());
}

#[test]
fn a_key_in_an_address_is_sent_and_never_shown() {
    let model = Server::script([read("url.txt"), finish("done")]);
    let url = format!("{}/v1?key=HUSH-in-the-query", model.url());
    let config = format!("provider = 'openai'\nmodel = 'gpt-4o-mini'\nbase_url = '{url}'\n");
    let home = Home::empty().config(&config).file("url.txt", &url);
    for args in
        ["config show", "config get base_url", "config keys --json", "providers", "agent Go -v"]
    {
        let ran = home.caravan(&args.split(' ').collect::<Vec<_>>()).success();
        lacks(&(ran.stdout + &ran.stderr), "HUSH");
    }
    holds(&model.requests()[0].path, "key=HUSH-in-the-query");
    holds(&model.results()[0], "?key=[REDACTED:key]");
}

#[test]
fn an_older_spelling_of_a_key_goes_where_credential_store_says() {
    let home = Home::empty().config("credential_store = 'file'\nopenai_api_key = 'HUSH-old'\n");
    home.caravan(&["config", "set", "api_key", "HUSH-new"]).success();
    lacks(&home.read(home.state().join("config.toml")), "HUSH");
    holds(&home.read(home.state().join("credentials.json")), "HUSH-new");
}
