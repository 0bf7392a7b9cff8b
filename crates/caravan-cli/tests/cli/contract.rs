//! What a script can demand of `agent` and `complete`: limits, a schema, events and redaction.

use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::{fails, last, named, reply};
use crate::support::steps::{Scene, Sleeper, bash, holds, lacks, read, write};
use crate::support::{Home, Ran, Response, Server, calls, eventually, finish, say};

const SCHEMA: &str = "\u{feff}{\"type\": \"object\", \"required\": [\"count\"], \"not\": {\"const\": 1},\r\n\"properties\": {\"count\": {\"type\": \"integer\", \"minimum\": 0, \"maximum\": 99}}}";
const SHAPED: [&str; 2] = ["--output-schema", "schema.json"];

fn with_schema() -> Scene {
    Scene::new(|home| home.file("schema.json", SCHEMA))
}

fn complete(server: &Server, flags: &[&str]) -> Ran {
    Home::new(server)
        .file("schema.json", SCHEMA)
        .caravan(&[&["complete", "Count."], flags].concat())
}

fn events(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A call of `ls` that takes 1000 tokens.
fn dear(path: &str) -> Response {
    let call = crate::agent::calling(&[(path, "ls", &json!({"path": path}).to_string())]);
    reply(call, "tool_calls", json!({"prompt_tokens": 900, "completion_tokens": 100}))
}

#[test]
fn a_result_that_fits_costs_no_further_request() {
    let scene = with_schema();
    let ran = scene.attempt(&SHAPED, [finish("```json\n{\"count\": 3}\n```")]).success();
    assert_eq!(ran.stdout, "{\"count\": 3}\n");
    assert_eq!(scene.model.requests().len(), 1);
    holds(&last(&scene.model.requests()[0]), "\"maximum\":99");
}

#[test]
fn a_result_is_repaired_from_the_conversation_and_counted() {
    let scene = Scene::new(|home| home.file("schema.json", SCHEMA).file("n", "three apples"));
    let steps =
        [read("n"), finish("Counted."), say("{\"count\": -3}"), say("Here: {\"count\": 3}")];
    let report = scene.attempt(&[&SHAPED[..], &["--json"]].concat(), steps).success().json();

    assert_eq!(
        (&report["result"], &report["usage"]["completion_tokens"]),
        (&json!("{\"count\": 3}"), &json!(28))
    );
    let repair = scene.model.requests().pop().unwrap();
    holds(&repair.body, "three apples");
    lacks(&repair.body, "tool_calls");
    holds(&last(&repair), "$.count: ");
}

#[test]
fn repairs_are_bounded() {
    for (repairs, requests) in [("0", 1), ("2", 3)] {
        let scene = with_schema();
        let flags = [&SHAPED[..], &["--json", "--max-repairs", repairs]].concat();
        let ran =
            scene.attempt(&flags, [finish("{}"), say("{}"), say("{}"), say("{\"count\": 3}")]);
        fails(ran, 1, "ERR_STRUCTURED_OUTPUT", "$.count");
        assert_eq!(scene.model.requests().len(), requests);
    }
    let ran = complete(&Server::script([say("no"), say("no"), say("no")]), &SHAPED)
        .exits(1)
        .says("not valid JSON");
    assert_eq!(ran.stdout, "");
}

#[test]
fn a_server_that_takes_a_grammar_gets_one_until_it_refuses() {
    let refusal = Response::json(400, &json!({"error": {"message": "no such keyword"}}));
    let server = Server::script([refusal, say("{\"count\": 3}")]);
    let ran = complete(&server, &[&SHAPED[..], &["--provider", "vllm"]].concat()).success();

    assert_eq!(ran.json(), json!({"count": 3}));
    let sent: Vec<_> =
        server.requests().iter().map(|request| request.json()["response_format"].clone()).collect();
    assert_eq!(
        (&sent[0]["json_schema"]["schema"]["required"], &sent[1]),
        (&json!(["count"]), &Value::Null)
    );
}

#[test]
#[cfg(feature = "embedded")]
fn the_embedded_model_is_held_to_the_schema_by_grammar() {
    let Some(model) = crate::embedded::tiny_model() else { return };
    let home =
        Home::empty().file("schema.json", SCHEMA).env("CARAVAN_MODEL", model.to_str().unwrap());
    let ran = home.caravan(
        &[&["complete", "Write a poem.", "--max-repairs", "0", "--max-cost", "1"], &SHAPED[..]]
            .concat(),
    );
    let answer = ran.success().json();
    assert!(answer["count"].as_u64().is_some_and(|count| count < 100), "{answer}");
}

#[test]
fn a_bad_schema_or_limit_is_refused_before_any_request() {
    let server = Server::script([]);
    let remote = json!({"$ref": format!("{}/schema", server.url())}).to_string();
    let home = Home::new(&server)
        .file("cut", "{")
        .file("odd", "{\"type\": 3}")
        .file("remote", remote)
        .file("sample", r#"{"cause": "time"}"#);
    for (flag, cause) in [
        ("--output-schema=missing", "No such file"),
        ("--output-schema=cut", "not valid JSON"),
        ("--output-schema=odd", "/type 3 is not one of object, array"),
        ("--output-schema=sample", "would check nothing"),
        ("--output-schema=remote", "not a JSON schema"),
        ("--max-cost=nan", "a number from 0"),
        ("--max-cost=1", "input_price"),
        ("--max-time=soon", "1h30m"),
        ("--max-time=1e99", "1h30m"),
        ("--events", "cannot be used with"),
    ] {
        fails(home.caravan(&["agent", "--json", "Go.", flag]), 2, "ERR_CONFIG", cause);
    }
    assert!(server.received().is_empty());
}

#[test]
fn tokens_and_cost_end_a_run_at_the_reply_that_passes_them() {
    let prices = "[capabilities.gpt]\ninput_price = 100.0\noutput_price = 100.0";
    for (flag, cause) in [
        ("--max-total-tokens=2500", "2500 tokens, with 3000 spent"),
        ("--max-cost=0.25", "0.3000 spent"),
    ] {
        let scene = Scene::configured(prices);
        fails(
            scene.attempt(&["--json", flag], ["a", "b", "c", "d"].map(dear)),
            1,
            "ERR_BUDGET",
            cause,
        );
        assert_eq!(scene.model.requests().len(), 3);
    }
    complete(&Server::script([say("1 2 3")]), &["--max-total-tokens", "5"])
        .exits(1)
        .says("limit of 5 tokens");
}

#[test]
fn only_so_many_calls_run_and_the_session_can_go_on() {
    let scene = Scene::empty();
    let touch = |name| ("write_file", json!({"path": name, "content": ""}));
    let ran = scene.attempt(&["--max-tool-calls", "2"], [calls(&["a", "b", "c"].map(touch))]);
    ran.exits(1).says("limit of 2 tool calls").says("--max-tool-calls 2");
    assert_eq!(["a", "b", "c"].map(|name| scene.has(name)), [true, true, false]);

    scene
        .attempt(&["--continue", "--max-tool-calls", "1"], [write("c", ""), finish("done")])
        .success();
    holds(&scene.model.results()[2], "not run");
}

#[test]
fn time_ends_a_command_or_a_request_under_way() {
    let (scene, sleeper) = (Scene::empty(), Sleeper::new());
    let ran = scene.attempt(&["--json", "--max-time", "2s"], [bash(&sleeper.to_string())]);
    fails(ran, 1, "ERR_BUDGET", "limit of 2 seconds");
    eventually("the command ends", || !sleeper.is_running());

    let slow = Server::script([say("late").after(Duration::from_secs(300))]);
    complete(&slow, &["--max-time", "0.2"]).exits(1).says("limit of 0.2 seconds");
}

#[test]
fn events_are_all_that_stdout_holds() {
    let scene = Scene::empty();
    let all = events(&scene.attempt(&["--events"], [write("a", "x"), finish("done")]).success());
    assert!(
        all.iter().zip(1..).all(|(event, seq)| event["seq"] == seq && event["v"] == 1),
        "{all:?}"
    );
    assert_eq!(named(&all, "run_completed")[0]["result"], "done");

    let some =
        events(&scene.attempt(&["--events=tasks,values", "--max-turns=1"], [read("a")]).exits(1));
    let names: Vec<_> = some.iter().map(|event| &event["event"]).collect();
    assert_eq!(names, ["tool_call_start", "tool_call_end", "error"]);

    let streamed = events(&complete(&Server::script([say("1 2 3")]), &["--events"]).success());
    assert_eq!(named(&streamed, "text_delta")[0]["text"], "1 2 3");
    assert_eq!(streamed.last().unwrap()["result"], "1 2 3");

    for command in ["agent", "complete"] {
        assert_eq!(
            scene.caravan(&[command, "--events", " "]).exits(2).json()["code"],
            "ERR_CONFIG"
        );
    }
}

#[test]
fn personal_data_is_not_sent_and_not_overwritten() {
    let plugin = "[[plugins]]\nplugin = \"policy.redact\"\nrules = [\"email\"]\npatterns = { patient = 'P-\\d+' }";
    let row = "P-17,ada@example.org,1700000000";
    let scene = Scene::new(|home| home.config(plugin).file("rows", row));
    let [shown, refusal] = scene.run(&[], [read("rows"), write("rows", "[REDACTED:patient]")]);
    assert_eq!(shown, "1: [REDACTED:patient],[REDACTED:email],1700000000");
    holds(&refusal, "Not run");
    assert_eq!(scene.read("rows"), row);

    scene.caravan(&["complete", row]);
    holds(&last(&scene.model.requests()[3]), "[REDACTED:patient],[REDACTED:email]");
}

#[test]
fn nothing_is_sent_if_a_redaction_rule_is_wrong() {
    for (line, cause) in [
        ("rules = ['emails']", "no rule `emails`"),
        ("patterns.a = '('", "no regex"),
        ("pattern = 'a'", "unknown field"),
    ] {
        let scene = Scene::configured(&format!("[[plugins]]\nplugin = 'policy.redact'\n{line}"));
        for command in ["agent", "complete"] {
            scene.caravan(&[command, "Go."]).exits(2).says(cause);
        }
        assert!(scene.model.requests().is_empty());
    }
}
