//! Replies that end badly or never, and models that are gone. The error quotes what the server sent.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use super::*;
use crate::support::say;
use crate::support::steps::lacks;

#[test]
fn an_empty_reply_with_an_unknown_reason_is_tried_again_and_then_quoted() {
    for (dialect, reply) in [
        (
            Dialect::Chat,
            json!({"choices": [{"message": {"content": ""}, "finish_reason": "gpu_lost"}]}),
        ),
        (Dialect::Anthropic, json!({"content": [], "stop_reason": "gpu_lost"})),
        (
            Dialect::Ollama,
            json!({"message": {"content": ""}, "done": true, "done_reason": "gpu_lost"}),
        ),
        (Dialect::Gemini, json!({"candidates": [{"finishReason": "gpu_lost"}]})),
        (
            Dialect::Responses,
            json!({"output": [], "status": "incomplete", "incomplete_details": {"reason": "gpu_lost"}}),
        ),
    ] {
        let wire = Wire::of(dialect);
        let server = wire.serve(vec![Step::Send(Response::json(200, &reply)); 4]);
        wire.home(&server).caravan(&["run", "-q", "Go."]).exits(1).says("gpu_lost");
        assert_eq!(server.requests().len(), 4, "{dialect:?}");
    }
}

#[test]
fn a_web_page_is_named_by_its_type_and_title() {
    let page = "<!DOCTYPE html>\n<html>\n<head>\n<title>Sign in to the VPN</title>\n</head></html>";
    let server = Server::script([Response::new(200, "text/html", page)]);
    Home::new(&server)
        .caravan(&["run", "Go."])
        .exits(1)
        .says("text/html")
        .says("Sign in to the VPN");
}

#[test]
fn gemini_is_asked_again_unless_it_refused() {
    let wire = Wire::of(Dialect::Gemini);
    for (reason, code) in [("MALFORMED_RESPONSE", 0), ("CONTINUATION", 0), ("IMAGE_SAFETY", 1)] {
        let ending = Response::events([json!({"candidates": [{"finishReason": reason}]})]);
        let server = wire.serve([Step::Send(ending), Step::Say(answer())]);
        let ran = wire.home(&server).caravan(&["run", "Go."]).exits(code);
        ran.says(if code == 0 { reason } else { "refused" });
    }
}

#[test]
fn signs_of_life_alone_do_not_hold_off_the_timeout() {
    for ping in [": ping\n\n", "\n", "event: ping\ndata: {\"type\": \"ping\"}\n\n"] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        std::thread::spawn(move || -> std::io::Result<()> {
            let (mut stream, _) = listener.accept()?;
            stream.peek(&mut [0])?;
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")?;
            // Had the timeout not fired by the end, the error would be of a cut reply.
            (0..300).try_for_each(|_| {
                std::thread::sleep(Duration::from_millis(100));
                stream.write_all(ping.as_bytes())
            })
        });
        let config = format!(
            "provider = 'openai'\nprovider_retry = 'off'\n[providers.openai]\nbase_url = '{url}'\ntimeout_seconds = 1"
        );
        Home::empty()
            .config(&config)
            .caravan(&["complete", "Hi"])
            .exits(1)
            .says("timed out after 1s");
    }
}

#[test]
fn a_model_that_the_provider_has_dropped_is_answered_with_names_from_its_list() {
    let names = (0..20).map(|n| format!("acme/m{n}")).chain(["nvidia/nemotron-9".into()]);
    let list = json!({"data": names.map(|id| json!({"id": id})).collect::<Value>()});
    for (status, message) in [(410, "Gone"), (404, "Not found"), (400, "Model Not Exist")] {
        let server = with_pages([("/v1/models", list.clone())], [refusal(status, message)]);
        let home = Home::empty().env("NVIDIA_API_KEY", KEY);
        let ran = home.caravan(&[
            "run",
            "-p",
            "nvidia",
            "--base-url",
            &format!("{}/v1", server.url()),
            "Go.",
        ]);
        let ran = ran.exits(1).says(message).says("one that it does: nvidia/nemotron-9, acme/m0");
        lacks(&ran.stderr, "acme/m19");
    }
}

#[test]
fn a_closed_provider_is_offered_nowhere_and_a_config_that_names_it_still_loads() {
    let server = Server::script([say("Hi")]);
    let config = "fallback_models = ['github/openai/gpt-4o']\n[providers.github_models]\nmodel = 'm'\n\
                  [api_keys]\ngithub_models = 'ghp-0123456789'";
    let home = Home::new(&server).config(config).env("GITHUB_TOKEN", KEY);
    lacks(&home.caravan(&["providers"]).success().stdout, "github");
    home.caravan(&["config", "check"]).success();
    home.caravan(&["complete", "Hi"]).success().says("GitHub Models closed");
    let home = Home::empty().env("GITHUB_TOKEN", KEY);
    home.caravan(&["complete", "-p", "gh", "Hi"]).exits(2).says("GitHub Models closed");
}
