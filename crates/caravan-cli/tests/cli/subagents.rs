//! `delegate`: a scripted parent, with scripted workers and with the real embedded model.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::steps::{Scene, Sleeper, bash, holds, lacks, write};
use crate::support::{Pty, Received, Response, Server, call, eventually, finish};

/// The task of a worker's request.
fn task(request: &Received) -> String {
    request.messages()[1]["content"].as_str().unwrap().to_owned()
}

/// Workers that take one step, which depends on their task, and answer with its result.
fn workers(step: impl Fn(&str) -> Response + Send + Sync + 'static) -> Server {
    Server::serve(move |request| match request.method.as_str() {
        "POST" => {
            request.results().last().map_or_else(|| step(&task(request)), |last| finish(last))
        }
        _ => Response::json(404, &json!({})),
    })
}

fn entry(name: &str, rest: &str) -> String {
    format!("[[subagents]]\nname = '{name}'\nprovider = 'lab'\nmodel = 'gpt-4o'\n{rest}\n")
}

fn scene(workers: &Server, entries: &str) -> Scene {
    Scene::configured(&format!("[providers.lab]\nbase_url = '{}/v1'\n{entries}", workers.url()))
}

fn delegate(subagent: &str, task: &str) -> Response {
    call("delegate", json!({"subagent": subagent, "task": task}))
}

fn batch(tasks: &[(&str, &str)]) -> Response {
    let tasks = tasks.iter().map(|(subagent, task)| json!({"subagent": subagent, "task": task}));
    call("delegate", json!({"tasks": tasks.collect::<Value>().to_string()}))
}

#[test]
fn a_worker_has_its_own_model_tools_and_history_and_counts_in_the_total() {
    let lab = workers(|task| write("a.txt", task));
    let own = "tools = ['write', 'nope']\nsystem_prompt = 'Writes files.'\ntemperature = 0.5";
    let scene = scene(&lab, &entry("scribe", own));
    let ran = scene.attempt(&["--json"], [delegate("scribe", "Hello")]).success();
    let report = ran.says("the subagent scribe does without nope").json();

    assert!(scene.results::<1>()[0].starts_with("[Subagent 'scribe']:\n"));
    assert_eq!(scene.read("a.txt"), "Hello");
    holds(&scene.model.requests()[0].body, "scribe (write, nope): Writes files.");
    let first = &lab.requests()[0];
    assert_eq!(first.tools(), ["write_file", "finish"]);
    assert_eq!((first.messages().len(), &first.json()["temperature"]), (2, &json!(0.5)));
    holds(first.messages()[0]["content"].as_str().unwrap(), "Writes files.");
    assert_eq!(report["usage"]["completion_tokens"], 4 * 7);

    let events = scene.transcript();
    let own = events.iter().filter(|event| event["agent"] == "scribe");
    let kinds: Vec<_> = own.map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!([kinds[0], kinds[kinds.len() - 1]], ["subagent_start", "subagent_end"]);
    assert!(events.iter().all(|event| event["name"] != "write_file" || event["agent"] == "scribe"));
    scene.caravan(&["undo"]).success();
    assert!(!scene.has("a.txt"));
}

#[test]
fn tasks_run_four_at_a_time_and_return_in_order_though_one_fails() {
    let (together, busy) = (Barrier::new(4), AtomicUsize::new(0));
    let most = Arc::new(AtomicUsize::new(0));
    let seen = most.clone();
    let lab = workers(move |task| {
        seen.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        together.wait();
        std::thread::sleep(std::time::Duration::from_millis(100));
        busy.fetch_sub(1, SeqCst);
        if task == "2" { call("ls", json!({})) } else { finish(&format!("did {task}")) }
    });
    let scene = scene(&lab, &entry("w", "max_turns = 1"));
    let tasks = ["1", "2", "3", "4", "5", "6", "7", "8"].map(|task| ("w", task));
    let [result] = scene.run(&[], [batch(&tasks)]);

    let answers: Vec<_> = result.split("[Subagent 'w']:\n").skip(1).map(str::trim).collect();
    assert!(answers[1].starts_with("Failed: the task was not finished in 1 turn:"), "{result}");
    assert_eq!([answers[0], answers[2], answers[7]], ["did 1", "did 3", "did 8"]);
    assert_eq!(most.load(SeqCst), 4);
    assert!(scene.transcript().iter().any(|event| event["agent"] == "w#8"));
}

#[test]
fn a_bad_call_starts_no_worker_and_says_what_is_valid() {
    let lab = workers(finish);
    let scene = scene(&lab, &(entry("a", "") + &entry("b", "")));
    let [unknown, none, many, blank, neither] = scene.run(
        &[],
        [
            batch(&[("a", "x"), ("c", "y")]),
            batch(&[]),
            batch(&[("a", "x"); 17]),
            delegate("a", " "),
            call("delegate", json!({"task": "x"})),
        ],
    );
    holds(&unknown, r#"["a","b"]"#);
    [none, many].iter().for_each(|result| holds(result, "SCHEMA_MISMATCH"));
    assert_eq!([blank, neither], ["a task is empty", "give either subagent and task, or tasks"]);
    assert!(lab.requests().is_empty());
}

#[test]
fn a_worker_can_do_nothing_that_its_parent_could_not() {
    let lab = workers(|task| match task {
        "again" => delegate("w", "again"),
        "remove" => bash("rm kept"),
        path => write(path, "x"),
    });
    let scene = scene(&lab, &entry("w", "tools = ['write_file', 'bash', 'delegate']"));
    let tasks = ["../outside/a", "remove", "again"].map(|task| delegate("w", task));
    let [outside, denied, deeper] = scene.run(&["--set=deny=rm"], tasks);
    holds(&outside, "ERR_APPROVAL_REQUIRED");
    holds(&denied, "deny rules forbid `rm`");
    holds(&deeper, "there is no tool named \"delegate\"");

    let [readonly] = scene.run(&["--permissions=readonly"], [delegate("w", "a")]);
    holds(&readonly, "the permission mode is readonly");
    assert!(!scene.has("a") && !scene.has("../outside/a"));
}

#[test]
fn a_worker_asks_the_user_by_name_and_stopping_there_ends_the_run() {
    let lab = workers(|path| write(path, "x"));
    let scene = scene(&lab, &entry("w", "tools = ['write_file']"));
    let steps = [delegate("w", "made")];
    let mut pty = Pty::spawn(&scene.agent(&["--permissions=ask"], steps));
    pty.expect("it changes made (for the subagent w)").expect("Allow?").send("q");
    assert_eq!(pty.wait(), 1);
    assert!(!scene.has("made"));
    assert_eq!(scene.model.requests().len(), 1);
}

#[test]
fn interrupting_the_parent_ends_its_workers() {
    let (lab, sleepers) = (workers(bash), [Sleeper::new(), Sleeper::new()]);
    let scene = scene(&lab, &entry("w", "tools = ['bash']"));
    let [a, b] = sleepers.each_ref().map(ToString::to_string);
    let mut agent = scene.agent(&[], [batch(&[("w", &a), ("w", &b)])]).spawn().unwrap();
    eventually("both commands", || sleepers.iter().all(Sleeper::is_running));
    kill_process(Pid::from_child(&agent), Signal::INT).unwrap();

    assert_eq!(agent.wait().unwrap().code(), Some(130));
    eventually("their end", || !sleepers.iter().any(Sleeper::is_running));
    let ends = scene.transcript().into_iter().filter(|event| event["event"] == "subagent_end");
    assert_eq!(ends.map(|event| event["summary"].clone()).collect::<Vec<_>>(), ["interrupted"; 2]);
}

#[test]
fn a_realm_gives_its_tools_to_its_workers_alone() {
    let lab = workers(finish);
    let plugins = "[[plugins]]\nplugin = 'tools.builtin'\nexclude = ['bash']\n\
                   [[plugins]]\nplugin = 'tools.builtin'\nid = 'all'\nrealm = 'r'\n";
    let scene =
        scene(&lab, &(entry("in", "realm = 'r'") + &entry("out", "tools = ['bash']") + plugins));
    scene.run(&[], [delegate("in", "x"), delegate("out", "x")]);
    let requests = [&scene.model.requests()[..1], &lab.requests()].concat();
    let has_bash: Vec<_> = requests.iter().map(|it| it.tools().contains(&"bash".into())).collect();
    assert_eq!(has_bash, [false, true, false]);
}

#[test]
fn with_no_usable_worker_there_is_no_tool_and_the_doctor_says_why() {
    let other = |name, provider| entry(name, "").replace("'lab'", provider);
    let entries = other("lost", "'nowhere'") + &other("keyless", "'groq'");
    let scene = Scene::configured(&entries);
    let ran = scene.attempt(&[], []).success().says("lost is skipped: unknown provider");
    ran.says("keyless is skipped: no API key");
    lacks(&scene.model.requests()[0].body, "delegate");

    let scene = Scene::configured(&format!(
        "enable_subagents = false\n{entries}{}",
        other("fine", "'vllm'")
    ));
    scene.attempt(&[], []).success();
    lacks(&scene.model.requests()[0].body, "delegate");
    let severities = |flags: &[&str]| {
        let report = scene.caravan(&[&["doctor", "--json"], flags].concat()).exits(1).json();
        let checks = report["checks"].as_array().unwrap().iter();
        let own = checks.filter(|check| check["label"].as_str().unwrap().starts_with("Subagent"));
        own.map(|check| check["severity"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(severities(&[]), ["warn", "fail", "warn", "pass"]);
    assert_eq!(severities(&["--fix"]), ["fail", "warn", "pass"]);
}

#[cfg(all(feature = "embedded", target_os = "linux"))]
#[test]
fn workers_on_the_embedded_model_share_one_copy_of_it() {
    let Some(model) = crate::embedded::tiny_model() else { return };
    let (pid, engines) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (process, counted) = (pid.clone(), engines.clone());
    let parent = Server::serve(move |request| match request.method.as_str() {
        "POST" if request.results().is_empty() => batch(&[
            ("one", "Switch the theme to dark in site.cfg."),
            ("two", "Switch the theme to dark in blog.cfg."),
        ]),
        "POST" => {
            let maps = std::fs::read_to_string(format!("/proc/{}/maps", process.load(SeqCst)));
            counted.store(maps.unwrap().matches(".gguf").count(), SeqCst);
            finish("done")
        }
        _ => Response::json(404, &json!({})),
    });
    let worker = |name: &str, model: &std::path::Path| {
        let own = "provider = 'embedded'\ntools = ['read_file', 'patch']\nmax_turns = 1";
        format!("[[subagents]]\nname = '{name}'\nmodel = {model:?}\n{own}\n")
    };
    let respelled = model.parent().unwrap().join(".").join(model.file_name().unwrap());
    let home = crate::support::Home::new(&parent)
        .config(&format!("threads = 1\n{}{}", worker("one", &model), worker("two", &respelled)))
        .file("site.cfg", "title = Home\ntheme = light\n")
        .file("blog.cfg", "title = Home\ntheme = light\n");
    let agent = home.command(&["agent", "Go dark."]).spawn().unwrap();
    pid.store(agent.id() as usize, SeqCst);
    let ran = crate::support::Ran::from(agent.wait_with_output().unwrap()).success();

    // Whether a model this small gets it right varies with the CPU.
    let transcript = home.transcript();
    let has_worked = |agent: &str| {
        let is_its = |event: &&serde_json::Value| {
            event["agent"].as_str().is_some_and(|it| it.starts_with(agent))
        };
        transcript.iter().filter(is_its).any(|event| event["event"] == "model_call_end")
    };
    assert!(has_worked("one") && has_worked("two"), "{ran:?}");
    assert_eq!(engines.load(SeqCst), 1);
}
