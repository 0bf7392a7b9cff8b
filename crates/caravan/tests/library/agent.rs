//! An agent as a program puts it together.

use std::sync::{Arc, Mutex};

use caravan::agent::{CancellationToken, RunError, Subagent};
use caravan::message::{Budget, Limit, Limits, Usage};
use caravan::model::{self, CallMode, Description, Prices, Scripted, TextCalls, ToolCalling};
use caravan::policy::{Answer, Approver, Question, Redact};
use caravan::session::Session;
use caravan::tool::{self, Tool, builtin};
use caravan::{Agent, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{answer, contents, counted, echo, recorded};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Pair {
    /// The dividend.
    a: i32,
    b: i32,
}

fn divide() -> impl Tool {
    tool::from_fn("divide", "Divide a by b.", async |Pair { a, b }| {
        Ok(a.checked_div(b).ok_or("b is zero")?)
    })
}

#[tokio::test]
async fn a_function_is_a_typed_tool() {
    let calls = [json!({"a": "6", "b": 3}), json!({"a": 1, "b": 0}), json!({"a": 1})];
    let model = Arc::new(
        calls.into_iter().fold(Scripted::new(), |model, args| model.call("divide", args)).say("2"),
    );
    let agent = Agent::bare(model.clone()).unwrap().system("Be brief.").tool(divide()).build();

    assert_eq!(agent.ask("6/3?").await.unwrap(), "2");
    let request = model.requests().pop().unwrap();
    assert_eq!((&*request.system, request.tools.len()), ("Be brief.", 1));
    assert_eq!(request.tools[0].parameters["properties"]["a"]["description"], "The dividend.");
    let seen = contents(&request.messages);
    assert_eq!((&*seen[2], &*seen[4]), ("2", "b is zero"));
    assert!(seen[6].starts_with("SCHEMA_MISMATCH"), "{seen:?}");
}

#[tokio::test]
async fn a_small_model_that_repeats_its_call_is_left_only_the_answer() {
    let mut description = Description::new("test", "small-1B", 8192);
    (description.tool_calling, description.constrains) = (ToolCalling::Text, true);
    let call = r#"{"name": "divide", "arguments": {"a": 6, "b": 3}}"#;
    let script = Scripted::new().described(description).say(call).say(call);
    let script = Arc::new(script.say(r#"{"name": "finish", "arguments": {"summary": "2"}}"#));
    let agent = Agent::bare(Arc::new(TextCalls::new(script.clone(), CallMode::Auto)))
        .unwrap()
        .tool(divide())
        .build();

    assert_eq!(agent.ask("6/3?").await.unwrap(), "2");
    let allowed = script.requests().into_iter().map(|request| {
        let calls = request.schema.unwrap()["anyOf"].as_array().unwrap().clone();
        calls
            .iter()
            .map(|call| call["properties"]["name"]["const"].clone())
            .collect::<serde_json::Value>()
    });
    assert_eq!(
        allowed.collect::<Vec<_>>(),
        [json!(["divide"]), json!(["divide", "finish"]), json!(["finish"])]
    );
}

#[tokio::test]
async fn an_answer_can_be_a_type() {
    let model = Arc::new(Scripted::new().say("Six and three.").say(r#"{"a": 6, "b": 3}"#));
    let agent = Agent::bare(model).unwrap().build();
    assert_eq!(agent.extract::<Pair>("Two numbers?").await.unwrap(), Pair { a: 6, b: 3 });
}

#[tokio::test]
async fn the_program_approves_calls_and_words_the_reminder() {
    #[derive(Default)]
    struct Refuser(Mutex<Vec<String>>);

    #[async_trait]
    impl Approver for Refuser {
        async fn ask(&self, question: &Question) -> Answer {
            self.0.lock().unwrap().push(question.detail.clone());
            Answer::Refuse(Some("not today".into()))
        }
    }

    let model = Arc::new(
        Scripted::new().call("bash", json!({"command": "true"})).say("Hm.").finish("done"),
    );
    let approver = Arc::new(Refuser::default());
    let agent =
        Agent::bare(model.clone()).unwrap().tools(builtin::all()).approver(approver.clone());
    agent
        .configure(|config| config.continue_prompt = "Onward!".into())
        .build()
        .ask("Go.")
        .await
        .unwrap();

    assert_eq!(*approver.0.lock().unwrap(), ["true"]);
    let seen = contents(&model.requests()[2].messages);
    assert!(seen[2].contains("not today"), "{seen:?}");
    assert_eq!(seen[4], "Onward!");
}

#[tokio::test]
async fn one_budget_holds_several_runs() {
    let (mut description, mut prices) =
        (Description::new("test", "dear", 100_000), Prices::default());
    prices.output = 1e6;
    description.prices = Some(prices);
    let reply = |model: Scripted, _| model.then(counted(answer("ok"), Usage::new(10, 2)));
    let model = Arc::new((0..9).fold(Scripted::new().described(description), reply));
    let mut limits = Limits::default();
    limits.cost = Some(5.0);
    let (agent, budget) = (Agent::bare(model.clone()).unwrap().build(), Budget::new(limits));
    let events = recorded().0.charging(&budget);
    let run = async || {
        agent.run(&mut Session::ephemeral(), "Go.".into(), &events, &CancellationToken::new()).await
    };

    for _ in 0..2 {
        assert_eq!(run().await.unwrap().cost, Some(2.0));
    }
    for _ in 0..2 {
        assert!(matches!(run().await, Err(RunError::Limit(error)) if error.limit() == Limit::Cost));
    }
    assert_eq!((model.requests().len(), budget.usage()), (3, Some(Usage::new(30, 6))));
}

#[tokio::test]
async fn tokens_that_no_provider_counts_are_estimated() {
    let model = Arc::new(Scripted::new().say("word ".repeat(200)));
    let agent =
        Agent::bare(model).unwrap().configure(|config| config.limits.total_tokens = Some(100));
    assert!(matches!(agent.build().ask("Go.").await, Err(RunError::Limit(_))));
}

#[tokio::test]
async fn personal_data_reaches_the_tool_but_not_the_model() {
    let model =
        Arc::new(Scripted::new().call("echo", json!({"to": "line\nbo@example.org"})).say("sent"));
    let agent =
        Agent::bare(model.clone()).unwrap().system("I am al@example.org").tool(echo("echo", ""));
    agent.hook(Redact::default()).build().ask("Call 555-010-4477.").await.unwrap();

    let request = model.requests().pop().unwrap();
    assert_eq!(&*request.system, "I am [REDACTED:email]");
    assert_eq!(request.messages[0].content, "Call [REDACTED:phone].");
    assert_eq!(request.messages[1].calls[0].arguments, r#"{"to":"line\n[REDACTED:email]"}"#);
    assert!(!request.messages[2].content.contains('@'));
}

#[test]
fn a_run_can_move_between_threads() {
    fn is_send(_: impl Send) {}
    let agent = Agent::bare(Arc::new(Scripted::new())).unwrap().build();
    is_send(agent.extract::<Pair>("Go."));
}

#[test]
fn a_model_is_found_by_name() {
    assert!(model::named("Ollama/qwen3:4b").is_ok());
    let error = model::named("olama/qwen3").err().unwrap().to_string();
    assert!(error.contains("\"olama\"") && error.contains("ollama"), "{error}");
}

#[tokio::test]
async fn the_subagent_of_a_chat_is_told_to_finish_and_not_to_address_the_user() {
    let worker = Arc::new(Scripted::new().finish("4"));
    let lead = Scripted::new().call("delegate", json!({"task": "Add 2 and 2."})).say("4");
    let builder =
        Agent::bare(Arc::new(lead)).unwrap().configure(|config| config.prompt.chat = true);
    let agent = builder.subagents([Subagent::new("worker", worker.clone())]).build();
    agent.ask("What is 2 + 2?").await.unwrap();
    assert!(worker.requests()[0].system.contains("call finish with the answer"));
}

#[tokio::test]
async fn a_new_config_reaches_the_subagents() {
    let worker = Arc::new(Scripted::new().say("Hm.").finish("4"));
    let lead = Arc::new(Scripted::new().call("delegate", json!({"task": "Add."})).say("4"));
    let builder = Agent::bare(lead.clone()).unwrap();
    let mut agent = builder.subagents([Subagent::new("worker", worker.clone())]).build();
    let mut config = caravan::agent::Config::default();
    config.continue_prompt = "Go on, please.".into();
    agent.reconfigure(lead, config);
    agent.ask("What is 2 + 2?").await.unwrap();
    let seen = contents(&worker.requests().pop().unwrap().messages);
    assert!(seen.last().unwrap().contains("Go on, please."), "{seen:?}");
}
