//! A thought is neither cut by the cap on a reply nor taken for the answer.

use super::*;
use crate::support::steps::bash;
use crate::support::{finish, say};

fn caps(server: &Server) -> Vec<u64> {
    server.requests().iter().map(|request| request.json()["max_tokens"].as_u64().unwrap()).collect()
}

/// A small model with the one aid that caps its replies.
fn capped(provider: &'static str, server: &Server) -> Home {
    user_of(provider, "qwen3:4b", server).env("CARAVAN_AIDS", "moves")
}

#[test]
fn a_model_that_is_said_or_told_to_think_has_room_for_it_at_once() {
    let reply = Response::json(200, &Dialect::Ollama.script(&answer()).whole);
    let server = with_pages(ollama_pages(4_022_468_096, &["tools", "thinking"]), [reply]);
    capped("ollama", &server).caravan(&["run", "Go."]).success();
    let cap = server.requests().pop().unwrap().json()["options"]["num_predict"].as_u64().unwrap();
    assert!(cap > 10_000, "{cap}");

    let server = with_pages([], [finish("done")]);
    capped("vllm", &server).env("CARAVAN_THINKING_MODE", "on").caravan(&["run", "Go."]).success();
    assert_eq!(caps(&server), [512 + 16_384]);
}

#[test]
fn a_model_that_thinks_unasked_is_asked_again_with_room_and_keeps_it() {
    for thinking in ["auto", "off"] {
        let cut = chunks([json!({"reasoning_content": "Let me see"})], "length");
        let server = with_pages([], [cut, bash("echo a"), finish("done")]);
        let home = capped("vllm", &server).env("CARAVAN_THINKING_MODE", thinking);
        home.caravan(&["run", "Go."]).success();
        assert_eq!(caps(&server), [512, 512 + 16_384, 512 + 16_384]);
        assert_eq!(server.requests()[0].messages(), server.requests()[1].messages());
    }
}

#[test]
fn the_answer_after_a_thought_is_still_held_to_the_cap() {
    let long = "on and ".repeat(1000);
    let reply = |text| {
        chunks([dribbled("reasoning_content", &long), dribbled("content", text)].concat(), "stop")
    };
    let server = with_pages([], [reply(&long), reply("Short.")]);
    let home = capped("vllm", &server).env("CARAVAN_THINKING_MODE", "on");
    assert_eq!(home.caravan(&["run", "Go."]).success().stdout, "Short.\n");
    assert_has(&server.requests()[1].body, "cut off at the length limit");
}

#[test]
fn what_comes_before_a_lone_closing_tag_is_thought_unless_the_tag_is_spoken_of() {
    for (text, answer) in [
        ("Perhaps 17?</think>42", Some("42")),
        ("Perhaps 17?\n</think>\n\nIt ends with </think>", Some("It ends with </think>")),
        ("It ends with </think> there.", None),
        ("It ends with `</think>`.", None),
        ("It ends with **</think>**.", None),
        ("The closing tag (</think>) is missing.", None),
        ("结束标签是</think>。", None),
        ("也许是17。</think>42", Some("42")),
        ("```\nhm\n</think>\n```", None),
        (r#"{"text": "a</think>b"}"#, None),
    ] {
        let server = with_pages([], [say(text), chunks(dribbled("content", text), "stop")]);
        for _ in 0..2 {
            let ran = Home::new(&server).caravan(&["complete", "Well?"]).success();
            assert_eq!(ran.stdout.trim_end(), answer.unwrap_or(text));
        }
    }
}
