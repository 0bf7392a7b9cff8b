//! `llama-server`: its router, and a template that takes tools but knows no calls, as SmolLM3's.

use super::*;
use crate::support::steps::lacks;
use crate::support::{finish, say};

const PATCH: &str = r#"<tool_call>
{"name": "patch", "arguments": {"path": "a.txt", "old": "apple", "new": "pear"}}
</tool_call>"#;
const FINISH: &str = r#"<tool_call>
{"name": "finish", "arguments": {"summary": "It is now pear."}}
</tool_call>"#;

fn smollm3(replies: impl IntoIterator<Item = Response>) -> Server {
    let meta = json!({"n_ctx": 16_384, "n_params": 3_075_098_624_u64});
    let list = json!({"data": [{"id": "model.gguf", "owned_by": "llamacpp", "meta": meta}]});
    let props = json!({
        "default_generation_settings": {"n_ctx": 16_384},
        "chat_template": "{% if enable_thinking %}/think{% endif %} {{ tools }} within <tool_call></tool_call>",
        "chat_template_caps": {"supports_tools": true, "supports_tool_calls": false},
    });
    with_pages([("/v1/models", list), ("/props", props)], replies)
}

#[test]
fn a_model_whose_calls_the_server_cannot_read_works_in_its_own_format() {
    for (provider, thinking, thought, cap) in [
        ("llama_cpp", "off", "", 512),
        ("llama_cpp", "on", "A patch will do.", 512 + 16_384),
        ("cluster", "off", "", 512),
    ] {
        let reply = |text: &str| {
            chunks(
                [dribbled("reasoning_content", thought), dribbled("content", text)].concat(),
                "stop",
            )
        };
        let server =
            smollm3([reply(&format!("I will edit it.\n{PATCH}\nIt worked!")), reply(FINISH)]);
        let home = user_of(provider, "default", &server).env("CARAVAN_THINKING_MODE", thinking);
        let home = home.env("CARAVAN_AIDS", "moves");
        let ran = home.caravan(&["run", "--events", "Change apple to pear in a.txt"]).success();
        assert_eq!(home.read("a.txt"), "pear");
        assert_eq!(streamed_text(&ran), "I will edit it.\n");

        let [first, second] = server.requests().try_into().unwrap();
        let (body, history) = (second.json(), second.messages());
        assert!(history.starts_with(&first.messages()) && second.tools().contains(&"patch".into()));
        assert_eq!(history[history.len() - 2]["content"], format!("I will edit it.\n{PATCH}"));
        assert_has(history.last().unwrap()["content"].as_str().unwrap(), "Changed a.txt");
        // The template would drop these.
        lacks(&second.body, "tool_calls");
        lacks(&second.body, "Reply with one tool call");
        assert_eq!(body.get("response_format"), None);
        // The cap is lowered to what the window leaves.
        assert!((cap.min(10_000)..=cap).contains(&body["max_tokens"].as_u64().unwrap()));
        if provider == "llama_cpp" {
            assert_eq!(body["chat_template_kwargs"]["enable_thinking"], thinking == "on");
        }
    }
}

#[test]
fn a_small_model_that_only_talks_is_asked_again_under_a_schema_with_the_same_prompt() {
    let bare = PATCH.lines().nth(1).unwrap();
    let server = smollm3([say("I will retry the edit."), say(bare), say(FINISH)]);
    let home = user_of("llama_cpp", "default", &server).env("CARAVAN_AIDS", "moves");
    home.caravan(&["run", "Change apple to pear in a.txt"]).success();
    assert_eq!(home.read("a.txt"), "pear");
    let [first, second, third] = server.requests().try_into().unwrap();
    assert_eq!((first.messages(), first.tools()), (second.messages(), second.tools()));
    assert_has(&second.json()["response_format"].to_string(), "patch");
    assert!(third.messages().iter().any(|message| message["content"] == PATCH));
}

#[test]
fn a_call_within_a_sentence_does_not_run() {
    let answer = format!("Sending {} would change it.", PATCH.replace('\n', ""));
    let server = smollm3([say(&answer)]);
    let home = user_of("llama_cpp", "default", &server).env("CARAVAN_MODEL_CLASS", "capable");
    assert_eq!(home.caravan(&["run", "How would I?"]).success().stdout.trim_end(), answer);
    assert_eq!(home.read("a.txt"), "apple");
}

#[test]
fn a_router_is_asked_about_the_model_in_use_and_made_to_load_none() {
    let entry = |id, status| json!({"id": id, "owned_by": "llamacpp", "context_length": 262_144, "status": {"value": status}});
    let list = json!({"data": [entry("cold", "unloaded"), entry("org/warm", "loaded")]});
    let props = |window| json!({"default_generation_settings": {"n_ctx": window}});
    let server = Server::serve(move |request| match &*request.path {
        "/v1/models" => Response::json(200, &list),
        "/props" => Response::json(200, &props(0)),
        "/props?model=org%2Fwarm&autoload=false" => Response::json(200, &props(24_576)),
        "/props?model=cold&autoload=false" => refusal(400, "model is not loaded"),
        _ => finish("done"),
    });
    for (model, said) in [
        ("org/warm", "a window of 24576 tokens"),
        ("default", "a window of 24576 tokens"),
        ("cold", "an assumed window"),
    ] {
        user_of("llama_cpp", model, &server).caravan(&["run", "-v", "Go."]).success().says(said);
    }
}
