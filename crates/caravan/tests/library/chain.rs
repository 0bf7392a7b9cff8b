//! Chains and templates.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use caravan::Agent;
use caravan::chain::parse::{self, ParseError};
use caravan::chain::{Ask, Chain, ChainError, Template};
use caravan::memory::{Memory, Ring};
use caravan::message::{EventKind, Message};
use caravan::model::{Request, Scripted};
use serde_json::json;
use tokio::sync::Barrier;

use crate::{contents, recorded};

fn failing(name: &'static str) -> Chain<i64, i64> {
    Chain::lift(move |_| Err(ParseError::expected(name, "")))
}

fn adding(n: i64) -> Chain<i64, i64> {
    Chain::lift(move |input: i64| Ok::<_, ChainError>(input + n))
}

#[test]
fn a_template_is_filled_in_one_pass() {
    let template = Template::new("{{a}} {{ b_1 }} {{a}} {{not a name}} {x}");
    let filled = template.render(&json!({"a": "{{b_1}} $0", "b_1": [1], "extra": 0})).unwrap();
    assert_eq!(filled, "{{b_1}} $0 [1] {{b_1}} $0 {{not a name}} {x}");
    assert_eq!(
        template.render(&()).unwrap_err().to_string(),
        "the template needs a value for a, b_1"
    );
}

#[tokio::test]
async fn a_chain_streams_and_retries_what_does_not_parse() {
    let model = Arc::new(Scripted::new().say("no idea").say("about 42"));
    let chain = Chain::chat_template("You are {{who}}.", "{{question}}")
        .then(Ask::new(model.clone()).text());
    let (chain, (events, seen)) = (chain.parse(parse::int).retry(1), recorded());

    assert_eq!(
        chain.run(json!({})).await.unwrap_err().to_string(),
        "the template needs a value for who, question"
    );
    assert_eq!(
        chain.run_with(json!({"who": "wise", "question": "Well?"}), &events).await.unwrap(),
        42
    );
    assert_eq!(&*model.requests()[1].system, "You are wise.");
    let deltas = seen
        .lock()
        .unwrap()
        .iter()
        .filter(|event| matches!(event.kind, EventKind::TextDelta { .. }))
        .count();
    assert_eq!(deltas, 4);
}

#[tokio::test]
async fn composition_stops_at_the_first_error() {
    let tries = Arc::new(AtomicU32::new(0));
    let counter = tries.clone();
    let counted = adding(0).tap(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
    let broken = Chain::sequence([counted.clone(), failing("this"), counted]);

    assert!(broken.clone().retry(2).run(0).await.is_err());
    assert_eq!(tries.load(Ordering::Relaxed), 3);
    assert_eq!(broken.clone().or_else(adding(1)).pair(broken.or(7)).run(1).await.unwrap(), (2, 7));
    assert_eq!(Chain::sequence([adding(1), adding(2)]).map(|n| n * 2).run(0).await.unwrap(), 6);
}

#[tokio::test]
async fn parallel_chains_overlap_and_report_every_error() {
    let barrier = Arc::new(Barrier::new(2));
    let meet = Chain::new(move |input: i64, _| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            Ok(input)
        }
    });
    assert_eq!(Chain::parallel([meet.clone().then(adding(1)), meet]).run(1).await.unwrap(), [2, 1]);

    let error =
        Chain::parallel([failing("one"), adding(1), failing("two")]).run(0).await.unwrap_err();
    assert_eq!(error.to_string(), r#"expected one, got ""; expected two, got """#);
}

#[tokio::test]
async fn a_model_and_an_agent_share_a_memory_that_a_failure_leaves_alone() {
    let model = Arc::new(Scripted::new().say("Hello, Ada.").say("Ada.").say("three").say("[3]"));
    let memory = Arc::new(Ring::default());
    let ask = Ask::new(model.clone()).memory(memory.clone());
    let agent = Chain::agent_with_memory(
        Arc::new(Agent::bare(model.clone()).unwrap().build()),
        memory.clone(),
    );

    ask.clone().text().run("I am Ada.").await.unwrap();
    agent.run("Who am I?").await.unwrap();
    assert_eq!(ask.clone().json::<_, Vec<u8>>().run("Letters?").await.unwrap(), [3]);
    assert!(ask.text().run("Anything else?").await.is_err());

    let all = ["I am Ada.", "Hello, Ada.", "Who am I?", "Ada.", "Letters?", "[3]"];
    assert_eq!(contents(&model.requests()[1].messages), all[..3]);
    assert_eq!(contents(&memory.messages().await.unwrap()), all);
}

#[tokio::test]
async fn fixed_messages_stay_ahead_of_a_memory_and_out_of_it() {
    let model = Arc::new(Scripted::new().say("one").say("two"));
    let ask = Ask::new(model.clone()).memory(Arc::new(Ring::default())).text();
    for question in ["1?", "2?"] {
        let mut request = Request::new("", ["example", question].map(Message::user));
        request.fixed = 1;
        ask.run(request).await.unwrap();
    }
    assert_eq!(contents(&model.requests()[1].messages), ["example", "1?", "one", "2?"]);
}
