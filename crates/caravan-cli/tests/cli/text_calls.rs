//! Calls that a model writes as text, and the modes in which tools reach it.

use serde_json::json;

use crate::support::steps::{Scene, holds, lacks};
use crate::support::{Received, call, finish, say};

const TOUCH: &str = r#"{"name": "bash", "arguments": {"command": "touch made"}}"#;
const DONE: &str = r#"{"name": "finish", "arguments": {"summary": "done"}}"#;

fn first_request(scene: &Scene) -> Received {
    scene.model.requests().remove(0)
}

#[test]
fn a_call_written_as_text_runs_in_any_format() {
    let function = "<function=bash><parameter=command>touch made</parameter></function>";
    for reply in [
        TOUCH.to_owned(),
        format!("```json\n{TOUCH}\n```"),
        format!("I will make it.\n<tool_call>{TOUCH}</tool_call>"),
        function.to_owned(),
        format!("{function}</tool_call>"),
        r#"[TOOL_CALLS]bash[ARGS]{"command": "touch made"}"#.to_owned(),
        "<tool_call>bash<arg_key>command</arg_key><arg_value>touch made</arg_value></tool_call>"
            .into(),
        r#"{"tool": "shell", "args": "{\"command\": \"touch made\"}"}"#.to_owned(),
    ] {
        let scene = Scene::empty();
        scene.run(&[], [say(&reply)]);
        assert!(scene.has("made"), "{reply}");
    }
}

#[test]
fn a_call_that_is_quoted_cut_or_beside_an_unknown_one_never_runs() {
    for reply in [
        format!("You would write:\n```\n<tool_call>{TOUCH}</tool_call>\n```\nand it runs."),
        format!("You would write:\n```\n<tool_call>{TOUCH}</tool_call>\n```"),
        format!("You could send {TOUCH}"),
        TOUCH.replace("\"}}", ""),
        format!(r#"[{TOUCH}, {{"name": "teleport"}}]"#),
    ] {
        let scene = Scene::empty();
        scene.attempt(&[], [say(&reply)]).success();
        assert!(!scene.has("made") && scene.model.results().is_empty(), "{reply}");
    }
}

#[test]
fn call_markup_that_cannot_run_is_never_the_answer() {
    for reply in [
        r#"<|tool_call>call:bash{command:<|"|>touch made<|"|>}<tool_call|>"#.to_owned(),
        r#"<|tool_call_start|>[bash(command="touch made")]<|tool_call_end|>"#.to_owned(),
        r#"Off we go. <tool_call>{"name": "teleport"}</tool_call>"#.to_owned(),
        format!("<tool_call>{}", &TOUCH[..40]),
    ] {
        let scene = Scene::configured("require_finish = false");
        let ran = scene.attempt(&[], [say(&reply), say(&reply), say(&reply)]);
        assert_eq!(ran.exits(1).says("tool calls that could not be read").stdout, "");
        assert!(!scene.has("made"), "{reply}");
    }
}

#[test]
fn an_answer_that_quotes_markup_is_the_result_and_nothing_runs() {
    let call = format!("<tool_call>{TOUCH}</tool_call>");
    for answer in [
        "<tool_call> is what Qwen opens a call with.".to_owned(),
        "Qwen puts it between <tool_call> and </tool_call>".into(),
        "<tool_call>是Qwen的标签。".into(),
        r#"{"finding": "the parser skips <tool_call> tags"}"#.into(),
        format!("The log has:\n\n    {call}"),
        format!("The log has:\n> {call}"),
        format!("The log has ``{call}``, see [1]"),
        format!("The log has:\n~~~\n{call}\n~~~"),
        format!("The page has:\n````\n```xml\n{call}\n```\n````"),
        format!("It is in a ``` fence:\n```\n{call}\n```"),
    ] {
        let scene = Scene::configured("require_finish = false");
        assert_eq!(scene.attempt(&[], [say(&answer)]).success().stdout.trim_end(), answer);
        assert!(!scene.has("made"), "{answer}");
    }
}

#[test]
fn an_answer_that_speaks_of_markup_is_streamed_whole() {
    let answer = "Qwen opens a call with <tool_call> and [this] is a link.";
    let scene = Scene::configured("require_finish = false");
    let ran = scene.attempt(&["--events"], [say(answer)]).success();
    let events =
        ran.stdout.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let deltas = events.filter(|event| event["event"] == "text_delta");
    assert_eq!(
        deltas.map(|event| event["text"].as_str().unwrap().to_owned()).collect::<String>(),
        answer
    );
}

#[test]
fn markup_that_a_server_left_in_a_name_is_dropped() {
    for name in ["bash<|channel|>commentary", "functions.bash", "functions.bash:0"] {
        let scene = Scene::empty();
        scene.run(&[], [call(name, json!({"command": "touch made"}))]);
        assert!(scene.has("made"), "{name}");
    }
}

#[test]
fn a_text_call_is_judged_like_any_other() {
    let scene = Scene::empty();
    let [result] = scene.run(&["--permissions", "readonly"], [say(TOUCH)]);
    holds(&result, "readonly");
    assert!(!scene.has("made"));
}

#[test]
fn native_mode_takes_no_text_for_a_call() {
    let scene = Scene::configured("tool_call_mode = 'native'");
    scene.attempt(&[], [say(TOUCH), finish("done")]).success();
    assert!(!scene.has("made"));
}

#[test]
fn text_mode_describes_the_tools_in_the_prompt_and_sends_results_as_text() {
    let scene = Scene::configured("tool_call_mode = 'text'");
    scene.attempt(&[], [say(TOUCH), say(DONE)]).success();
    assert!(scene.has("made"));
    for request in scene.model.requests() {
        let body = request.json();
        assert_eq!((&body["tools"], &body["response_format"]), (&json!(null), &json!(null)));
        holds(body["messages"][0]["content"].as_str().unwrap(), "- bash(command");
        assert!(request.results().is_empty());
    }
}

#[test]
fn a_weak_model_is_constrained_where_the_server_can_do_that() {
    let scene = Scene::configured("[capabilities.gpt]\ntool_calling = 'flaky'");
    scene.attempt(&["-p", "vllm"], [say(TOUCH), say(DONE)]).success();
    assert!(scene.has("made"));
    let body = first_request(&scene).json();
    assert_eq!(body["tools"], json!(null));
    holds(&body["response_format"]["json_schema"]["schema"].to_string(), r#"{"const":"bash"}"#);
}

#[test]
fn a_mode_that_the_model_lacks_is_refused_with_the_way_out() {
    for config in [
        "tool_call_mode = 'constrained'",
        "tool_call_mode = 'native'\n[capabilities.gpt]\ntool_calling = 'text'",
    ] {
        let scene = Scene::configured(config);
        scene.attempt(&[], []).exits(2).says("set tool_call_mode to auto");
        assert!(scene.model.requests().is_empty());
    }
}

#[test]
fn a_capable_model_gets_no_scaffolding_even_where_it_could() {
    let config = "[capabilities.gpt]\ntool_calling = 'native'";
    let scene = Scene::new(|home| home.config(config).file("notes.txt", "a private line"));
    scene.attempt(&["-p", "vllm"], [finish("There are 42.")]).success();
    let [request] = scene.model.requests().try_into().unwrap();
    let body = request.json();
    assert_eq!(request.messages().len(), 2);
    assert_eq!(body["messages"][1]["content"], "Do it.");
    assert_eq!((&body["response_format"], &body["temperature"]), (&json!(null), &json!(null)));
    holds(&body["tools"].to_string(), r#""name":"job""#);
    lacks(&request.body, "a private line");
}
