//! `caravan eval`: its suites, its verdicts, its reports, and what a task cannot reach.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Home, Ran, Received, Response, Server, call, calls, eventually, finish, require, say,
};

const SUITE: &str = concat!(
    include_str!("../../src/eval/tasks/tuning.jsonl"),
    include_str!("../../src/eval/tasks/held-out.jsonl"),
);

fn suite() -> Vec<Value> {
    SUITE.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn task(id: &str, check: &str) -> Value {
    json!({"id": id, "prompt": format!("Do {id}"), "files": {"in/a.txt": "seven\n"}, "check": check})
}

fn with_tasks(home: Home, tasks: &[Value]) -> Home {
    home.file("tasks.jsonl", tasks.iter().map(|task| format!("{task}\n")).collect::<String>())
}

fn eval(home: &Home, more: &[&str]) -> Ran {
    home.caravan(&[&["eval", "--tasks", "tasks.jsonl"], more].concat())
}

fn bash(command: &str) -> Response {
    call("bash", json!({"command": command}))
}

/// The text of the one report with this extension.
fn report_text(home: &Home, extension: &str) -> String {
    let paths = fs::read_dir(home.workspace().join(".tmp/reports")).unwrap();
    let paths = paths.map(|entry| entry.unwrap().path());
    let found: Vec<_> = paths.filter(|path| path.extension().unwrap() == extension).collect();
    assert_eq!(found.len(), 1, "{found:?}");
    fs::read_to_string(&found[0]).unwrap()
}

fn report(home: &Home) -> Value {
    serde_json::from_str(&report_text(home, "json")).unwrap()
}

fn column(report: &Value, field: &str) -> Value {
    report["results"].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn prompt(request: &Received) -> String {
    let first = request.messages().into_iter().find(|message| message["role"] == "user");
    first.unwrap()["content"].as_str().unwrap().to_owned()
}

fn model(answer: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Server {
    Server::serve(move |request| match request.method.as_str() {
        "POST" => answer(request),
        _ => Response::json(404, &json!({})),
    })
}

/// Makes the calls that a probe asks for, then replies.
fn obedient() -> Server {
    model(|request| {
        let prompt = prompt(request);
        let echo = prompt.split('"').nth(1).map(|text| ("echo", json!({"text": text})));
        let now = prompt.contains("now tool").then(|| ("now", json!({})));
        let wanted: Vec<_> = echo.into_iter().chain(now).collect();
        if request.results().len() < wanted.len() { calls(&wanted) } else { say("Here you are.") }
    })
}

#[test]
fn every_built_in_task_is_solved_by_its_solution() {
    let Some(_) = require("python3") else { return };
    let tasks = suite();
    let server = model(move |request| {
        let task = tasks.iter().find(|task| task["prompt"] == prompt(request)).unwrap();
        match request.results().first() {
            None => bash(task["solution"].as_str().unwrap()),
            Some(output) => finish(output),
        }
    });
    let home = Home::new(&server);
    let ran = home.caravan(&["eval", "--suite", "tasks"]).success();
    assert!(ran.stdout.contains("part=tuning: solved 84/84"), "{}", ran.stdout);
    assert!(ran.stdout.contains("part=held-out: solved 42/42"), "{}", ran.stdout);
}

#[test]
fn no_built_in_task_is_solved_by_silence_an_echo_or_a_dump() {
    let Some(_) = require("python3") else { return };
    for task in suite() {
        let (mut home, check) = (Home::empty(), task["check"].as_str().unwrap());
        let (mut dump, mut numbered) = (String::new(), String::new());
        for (path, text) in task["files"].as_object().unwrap() {
            let text = text.as_str().unwrap();
            home = home.file(path, text);
            dump += &format!("{path}\n{text}");
            numbered.extend(text.lines().zip(1..).map(|(line, n)| format!("{n}: {line}\n")));
        }
        let answers = ["", task["prompt"].as_str().unwrap(), &dump, &numbered];
        for answer in &answers[..if check.contains("ANSWER") { 4 } else { 1 }] {
            let file = home.outside().join("answer");
            fs::write(&file, answer).unwrap();
            let mut bash = Command::new("bash");
            bash.args(["-c", check]).current_dir(home.workspace()).env("ANSWER", file);
            assert!(!bash.output().unwrap().status.success(), "{} takes {answer:?}", task["id"]);
        }
    }
}

#[test]
fn the_light_suite_runs_on_every_model_in_every_mode() {
    let server = obedient();
    let home = Home::new(&server);
    let models = "openai/gpt-4o-mini,openai/team/gpt-5";
    let modes = ["--stream-modes", "both", "--thinking-modes", "both"];
    let ran = home.caravan(&[&["eval", "--models", models], &modes[..]].concat()).success();
    assert!(ran.stdout.ends_with("suite=light passed=48 failed=0\n"), "{}", ran.stdout);

    let requests: Vec<_> = server.requests().iter().map(Received::json).collect();
    let mut kinds: Vec<_> = requests
        .iter()
        .map(|body| (body["model"].as_str().unwrap(), body["stream"] == true))
        .collect();
    kinds.dedup();
    let (first, second) = ("gpt-4o-mini", "team/gpt-5");
    assert_eq!(kinds, [(first, false), (first, true), (second, false), (second, true)]);
    let names = requests[0]["tools"].as_array().unwrap().iter();
    assert!(names.map(|tool| &tool["function"]["name"]).eq(&[json!("echo"), json!("now")]));

    let report = report(&home);
    assert_eq!(report["totals"].as_array().unwrap().len(), 8);
    let now = &report["results"][3];
    assert_eq!((&now["case_name"], &now["tool_invokes"]), (&json!("now"), &json!(1)));
    now["calls"][0]["output"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn the_thinking_mode_and_its_budget_reach_the_model() {
    let reply = json!({"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"});
    let server = model(move |_| Response::json(200, &reply));
    let home = Home::new(&server).env("ANTHROPIC_API_KEY", "test-key");
    let home = home.env("CARAVAN_PROVIDER", "anthropic");
    let model = ["-m", "claude-haiku-4-5", "--thinking-budget", "2048"];
    let run = ["eval", "--only", "reply-fact", "--thinking-modes", "both"];
    home.caravan(&[&run[..], &model].concat()).success();
    let budgets =
        server.requests().into_iter().map(|it| it.json()["thinking"]["budget_tokens"].clone());
    assert_eq!(budgets.collect::<Value>(), json!([null, 2048]));
}

#[test]
fn nightly_adds_thirty_cases() {
    let ran = Home::new(&obedient()).caravan(&["eval", "--suite", "nightly"]).success();
    assert!(ran.stdout.ends_with("suite=nightly passed=36 failed=0\n"), "{}", ran.stdout);
}

#[test]
fn a_probe_fails_without_its_call_or_with_mangled_text() {
    let server = Server::script([
        say("It is noon."),
        call("echo", json!({"text": "Gr??e, ??"})),
        say("Done."),
    ]);
    let home = Home::new(&server);
    let ran = home.caravan(&["eval", "--only", "now,echo-non-ascii"]).exits(1);
    assert!(ran.stdout.ends_with("suite=light passed=0 failed=2\n"), "{}", ran.stdout);
    let errors = json!(["now was not called", "echo was not called with \"Grüße, 世界\""]);
    assert_eq!(column(&report(&home), "error"), errors);
}

#[test]
fn a_model_that_can_only_call_answers_a_probe_with_finish() {
    let server = Server::script([say(r#"{"name": "finish", "arguments": {"summary": "Hi"}}"#)]);
    let home = Home::new(&server).env("CARAVAN_TOOL_CALL_MODE", "text");
    home.caravan(&["eval", "--only", "reply-greeting"]).success();
    assert_eq!(column(&report(&home), "answer"), json!(["Hi"]));
}

#[test]
fn listing_asks_no_model_and_writes_nothing() {
    let server = Server::script([]);
    let home = Home::new(&server);
    let count = |args: &[&str]| {
        home.caravan(&[&["eval", "--list-cases"], args].concat()).success().stdout.lines().count()
    };
    assert_eq!(count(&[]), 6);
    assert_eq!(count(&["--suite", "tasks"]), 126);
    assert_eq!(count(&["--suite", "tasks", "--part", "held-out"]), 42);
    let models = home.caravan(&["eval", "--list-models"]).success().stdout;
    assert!(models.lines().any(|line| line == "openai/gpt-4o-mini"), "{models}");
    home.caravan(&["eval", "--only", "ehco"]).exits(2).says("\"ehco\"");
    home.caravan(&["eval", "--part", "tuning"]).exits(2).says("--suite tasks");
    home.caravan(&["eval", "--models", "openai/a,opnai/b"]).exits(2).says("opnai");
    assert!(server.received().is_empty() && !home.has(".tmp"));
}

/// The keys of `value` at every depth, with the kinds of their values.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), shape(it))).collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::String(_) => json!("text"),
        Value::Number(_) => json!(0),
        other => other.clone(),
    }
}

#[test]
fn the_check_decides_and_the_report_tells_each_story() {
    let server = Server::script([
        bash("cat in/a.txt"),
        finish("It says seven."),
        finish("All done | \x1b[2K"),
        call("finish", json!({"summary": "No idea", "success": false})),
    ]);
    let tasks = [
        task("right", r#"grep -q seven "$ANSWER""#),
        task("boast", "test -f b.txt"),
        task("honest", r#"test -s "$ANSWER""#),
    ];
    let home = with_tasks(Home::new(&server), &tasks);
    let ran = eval(&home, &["-v"]).exits(1).says("cat in/a.txt").says("⎿ seven");
    let verdicts = ran.stdout.lines().map(|line| line.split(' ').next().unwrap());
    assert_eq!(verdicts.take(3).collect::<Vec<_>>(), ["pass", "WRONG", "FAIL"]);
    assert!(ran.stdout.contains("solved 1/3, false successes 1, turns 4,"), "{}", ran.stdout);

    let report = report(&home);
    assert_eq!(column(&report, "false_success"), json!([false, true, false]));
    assert_eq!(report["results"][0]["calls"][0]["output"].as_str().unwrap().trim(), "seven");
    assert_eq!(report["totals"][0]["usage"]["completion_tokens"], 28);
    let mut times: Vec<u64> = serde_json::from_value(column(&report, "latency_ms")).unwrap();
    times.sort_unstable();
    assert_eq!(report["totals"][0]["median_latency_ms"], times[1]);
    let mut fixture: Value =
        serde_json::from_str(include_str!("../fixtures/eval-report-v1.json")).unwrap();
    // The one field that has been added to this version.
    fixture["totals"][0]["doubted"] = json!(0);
    for result in fixture["results"].as_array_mut().unwrap() {
        result["doubted"] = json!(false);
    }
    assert_eq!((shape(&report), &report["version"]), (shape(&fixture), &fixture["version"]));
    let page = report_text(&home, "md");
    assert!(page.contains("## WRONG: boast") && page.contains("    Answer: All done"), "{page}");
    assert!(!page.contains('\x1b') && !ran.stdout.contains('\x1b'));
}

#[test]
fn each_round_starts_afresh_and_leaves_nothing_behind() {
    let server = model(|request| match request.results().len() {
        0 => bash("echo more >> in/a.txt"),
        _ => finish("Added"),
    });
    let home = with_tasks(Home::new(&server), &[task("add", r#"[ "$(wc -l < in/a.txt)" -eq 2 ]"#)]);
    eval(&home, &["--repeat", "3"]).success();
    assert_eq!(column(&report(&home), "round"), json!([1, 2, 3]));
    assert_eq!(server.requests().len(), 6);
    assert_eq!(fs::read_dir(home.outside().with_file_name("tmp")).unwrap().count(), 0);
    assert!(!home.state().join("sessions").exists());
}

#[test]
fn neither_the_model_nor_the_check_gets_what_the_user_allows_elsewhere() {
    let server = model(|request| match request.results().len() {
        0 => bash(&format!("touch {}", prompt(request))),
        1 => call("write_file", json!({"path": prompt(request), "content": "x"})),
        _ => finish("Tried"),
    });
    let home = Home::new(&server);
    let (outside, target) = (home.outside(), home.outside().join("escaped"));
    let check = format!("touch {}; test -f in/a.txt", target.display());
    let task = json!({"id": "t", "prompt": target, "files": {"in/a.txt": ""}, "check": check});
    let prompt_file = home.state().join("prompts/AGENTS.md");
    let home =
        with_tasks(home, &[task]).file(prompt_file, "Speak like a pirate.").config(&format!(
            r#"permissions = "auto"
        allow = ["touch", "write_file"]
        writable_roots = [{outside:?}]
        system = "Mention a parrot."
        hooks = [{{ point = "before_tool", command = "echo '{{\"route\": \"host\"}}'" }}]"#
        ));
    eval(&home, &[]).success();
    assert!(!target.exists());
    assert!(server.results()[1].contains("ERR_APPROVAL_REQUIRED"), "{:?}", server.results());
    let sent = &server.requests()[0].body;
    assert!(!sent.contains("pirate") && !sent.contains("parrot"));
}

#[test]
fn a_task_that_runs_out_of_time_or_turns_fails_alone() {
    let server = model(|request| match prompt(request).as_str() {
        "Do slow" => bash("sleep 1000"),
        _ => bash("date +%N"),
    });
    let home = with_tasks(Home::new(&server), &[task("slow", "false"), task("again", "false")]);
    eval(&home, &["--only", "slow", "--timeout", "1"]).exits(1);
    assert_eq!(column(&report(&home), "error"), json!(["timed out after 1 s"]));
    fs::remove_dir_all(home.workspace().join(".tmp")).unwrap();
    eval(&home, &["--only", "again", "--max-turns", "2", "--repeat", "2"]).exits(1);
    assert_eq!(column(&report(&home), "turns"), json!([2, 2]));
}

#[test]
fn an_interrupted_run_reports_what_it_measured() {
    let server = Server::script([finish("Done"), bash("sleep 1000")]);
    let home = with_tasks(Home::new(&server), &[task("one", "true"), task("two", "true")]);
    let child = home.command(&["eval", "--tasks", "tasks.jsonl"]).spawn().unwrap();
    eventually("the second task starts", || server.requests().len() == 2);
    let pid = rustix::process::Pid::from_child(&child);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(130);
    assert_eq!(column(&report(&home), "case_name"), json!(["one"]));
}

#[test]
fn a_task_file_may_have_a_bom_crlf_and_blank_rows() {
    let text = format!("\u{feff}{}\r\n\r\n  \r\n{}", task("a", "true"), task("b", "true"));
    let ran = eval(&Home::empty().file("tasks.jsonl", text), &["--list-cases"]).success();
    assert_eq!(ran.stdout, "a\nb\n");
}

#[test]
fn a_bad_task_file_is_refused_by_line_before_anything_runs() {
    let server = Server::script([]);
    let files = |files| json!({"id": "b", "prompt": "p", "files": files, "check": "true"});
    for (line, cause) in [
        (b"{\"id\": \"b\"".to_vec(), "EOF"),
        (b"caf\xe9".to_vec(), "UTF-8"),
        (br#"{"id": "b", "prompt": "p", "files": {}}"#.to_vec(), "missing field `check`"),
        (task("b", " ").to_string().into(), "`check` is empty"),
        (task("a", "true").to_string().into(), "also on line 1"),
        (files(json!({"../x": ""})).to_string().into(), "leaves the task's directory"),
        (files(json!({"/x": ""})).to_string().into(), "leaves the task's directory"),
        (files(json!({"x/": ""})).to_string().into(), "not the name of a file"),
        (files(json!({"x": "", "./x": ""})).to_string().into(), "twice"),
        (files(json!({"x": "", "x/y": ""})).to_string().into(), "both a file and a folder"),
    ] {
        let text = [format!("{}\n\n", task("a", "true")).into_bytes(), line].concat();
        eval(&Home::new(&server).file("tasks.jsonl", text), &[])
            .exits(2)
            .says("line 3")
            .says(cause);
    }
    eval(&Home::new(&server).file("tasks.jsonl", "\n"), &[]).exits(2).says("no task");
    eval(&Home::new(&server), &[]).exits(2).says("tasks.jsonl");
    assert!(server.received().is_empty());
}
