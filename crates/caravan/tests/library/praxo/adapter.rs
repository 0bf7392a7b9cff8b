//! Turns a vector's input into calls of the public API, and the outcome into the vector's words.
//!
//! It decides nothing, and never sees what is expected.

use std::sync::{Arc, Mutex};

use caravan::Agent;
use caravan::agent::{CancellationToken, RunError};
use caravan::context::{KeepRecent, SelectTools};
use caravan::memory::Journal;
use caravan::message::{
    Budget, Dialect, ErrorCode, Event, EventKind, Events, Limit, Limits, Message, Role, Schema,
    Sink, StreamKind, ToolCall, ToolSpec, Usage, filtered,
};
use caravan::model::{
    CallMode, Fallback, Model, ModelError, ModelErrorKind, Request, Scripted, Structured, TextCalls,
};
use caravan::plugin::manifest::{Manifest, Trust};
use caravan::policy::{Grants, Redact};
use caravan::session::{EnvelopeError, Envelopes, Session};
use serde_json::{Value, json};

use crate::{counted, echo, recorded};

pub(super) async fn run(group: &str, input: &Value) -> Value {
    match (group, text(&input["operation"])) {
        ("agent-loop", _) => agent_loop(input).await,
        ("checkpoint", _) => checkpoint(input),
        ("context", _) => context(input),
        ("event", _) => event(input),
        ("jsonschema", _) => jsonschema(input),
        ("memory", _) => memory(input),
        ("middleware", "pii") => json!({"text": Redact::default().text(text(&input["text"]))}),
        ("middleware", "pii-value") => {
            let mut value = input["value"].clone();
            Redact::default().value(&mut value);
            json!({"value": value})
        }
        ("middleware", "structured") => structured(input).await,
        ("middleware", "call-limit") => call_limit(input),
        ("middleware", "tool-selection") => tool_selection(input).await,
        ("middleware", "fallback") => fallback(input).await,
        ("plugin", _) => plugin(input),
        ("policy", _) => policy(input),
        ("stream", _) => {
            json!({"kinds": StreamKind::ALL.iter().map(|kind| kind.name()).collect::<Value>()})
        }
        ("toolcall", _) => toolcall(input).await,
        unknown => panic!("no adapter for {unknown:?}"),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// What is absent or negative is 0.
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn limit(value: &Value) -> Option<u64> {
    Some(number(value)).filter(|&max| max > 0)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn calls(message: &Value) -> Vec<ToolCall> {
    let call = |call: &Value| {
        ToolCall::new(text(&call["id"]), text(&call["name"]), call["arguments"].to_string())
    };
    list(&message["toolCalls"]).map(call).collect()
}

fn event_type(event: &Event) -> Option<&'static str> {
    match event.kind {
        EventKind::SessionStart { .. } => Some("run.started"),
        EventKind::ToolCallStart { .. } => Some("tool.call"),
        EventKind::RunCompleted { .. } => Some("run.completed"),
        EventKind::Error { .. } => Some("run.failed"),
        _ => None,
    }
}

fn limit_code(limit: Limit) -> &'static str {
    match limit {
        Limit::TotalTokens => "AGENT_MAX_TOKENS",
        Limit::ModelCalls => "AGENT_MODEL_CALL_LIMIT",
        Limit::ToolCalls => "AGENT_TOOL_CALL_LIMIT",
        _ => "no code",
    }
}

async fn agent_loop(input: &Value) -> Value {
    let model = list(&input["script"]).fold(Scripted::new(), |model, reply| {
        let usage = Usage::new(number(&reply["inputTokens"]), number(&reply["outputTokens"]));
        model.then(counted(Message::assistant(text(&reply["content"]), calls(reply)), usage))
    });
    let agent = Agent::bare(Arc::new(model)).unwrap().configure(|config| {
        config.max_turns = limit(&input["maxSteps"]).unwrap_or(8) as u32;
        config.limits.total_tokens = limit(&input["maxTokens"]);
        config.nudge = false;
    });
    let agent = list(&input["tools"]).fold(agent, |agent, tool| {
        agent.tool(echo(text(&tool["name"]), text(&tool["description"])))
    });
    let ((events, seen), task) = (recorded(), text(&input["prompt"]).into());
    let result = agent
        .build()
        .run(&mut Session::ephemeral(), task, &events, &CancellationToken::new())
        .await;
    let mut got = match result {
        Ok(outcome) => json!({"output": outcome.result, "steps": outcome.turns}),
        Err(RunError::OutOfTurns(_)) => json!({"error": true, "errorCode": "AGENT_MAX_STEPS"}),
        Err(RunError::Limit(error)) => {
            json!({"error": true, "errorCode": limit_code(error.limit())})
        }
        Err(error) => json!({"error": true, "errorCode": error.to_string()}),
    };
    let seen = seen.lock().unwrap();
    let ran = seen
        .iter()
        .filter(|event| matches!(event.kind, EventKind::ToolCallEnd { failed: false, .. }));
    got["toolInvocations"] = ran.count().into();
    got["events"] = seen.iter().filter_map(event_type).collect();
    got
}

fn checkpoint(input: &Value) -> Value {
    let (envelopes, name) =
        (Envelopes::new(list(&input["registered"]).map(text)), text(&input["type"]));
    let sealed = match text(&input["operation"]) {
        "unmarshal" => Ok(json!({"type": name, "data": input["value"]})),
        _ => envelopes.seal(name, &input["value"]),
    };
    let result = match text(&input["operation"]) {
        "marshal" => sealed.map(|_| Value::Null),
        _ => sealed.and_then(|envelope| envelopes.open(envelope)).map(|(_, value)| value),
    };
    match result {
        Ok(value) => json!({"value": value}),
        Err(EnvelopeError::TypeNotAllowed(_)) => {
            json!({"errorCode": "CHECKPOINT_TYPE_NOT_ALLOWED"})
        }
        Err(error) => json!({"errorCode": error.to_string()}),
    }
}

/// The first system message is the request's system prompt, and any other is a summary.
fn context(input: &Value) -> Value {
    let mut messages = list(&input["messages"]).peekable();
    let system = messages.next_if(|message| message["role"] == "system");
    let messages =
        messages.map(|message| match (text(&message["role"]), text(&message["content"])) {
            ("system", content) => Message::new(Role::Summary, content),
            ("assistant", content) => Message::assistant(content, calls(message)),
            ("tool", content) => Message::result(text(&message["toolId"]), content),
            (_, content) => Message::user(content),
        });
    let request = Request::new(system.map_or("", |system| text(&system["content"])), messages);
    if input["operation"] == "estimate" {
        return json!({"tokens": KeepRecent::tokens(&request)});
    }
    let size = |name: &str| number(&input["budget"][name]) as usize;
    let Some(request) = KeepRecent::new(size("maxTokens"), size("keepRecent")).fit(&request) else {
        return json!({"ok": false});
    };
    let system =
        (!request.system.is_empty()).then(|| json!({"role": "system", "content": request.system}));
    let messages = request.messages.iter().map(|message| {
        let role =
            if message.role == Role::Summary { json!("system") } else { json!(message.role) };
        json!({"role": role, "content": message.content})
    });
    let messages: Value = system.into_iter().chain(messages).collect();
    json!({"ok": true, "tokens": KeepRecent::tokens(&request), "messages": messages})
}

fn event(input: &Value) -> Value {
    let received: Vec<Arc<Mutex<Vec<_>>>> =
        (0..number(&input["sinkCount"]).max(1)).map(|_| Arc::default()).collect();
    let sinks = received.iter().cloned().map(|received| {
        let sink: Arc<dyn Sink> =
            Arc::new(move |event: &Event| received.lock().unwrap().extend(event_type(event)));
        match input["predicateTypes"].as_array().cloned() {
            Some(types) => filtered(sink, move |event| types.contains(&json!(event_type(event)))),
            None => sink,
        }
    });
    let events = Events::new(sinks.collect());
    for name in list(&input["events"]) {
        events.emit(match text(name) {
            "run.started" => EventKind::session_start("", ""),
            "tool.call" => EventKind::tool_call_start("", ""),
            "run.completed" => EventKind::run_completed("", 0, &Budget::default()),
            other => panic!("no adapter for the event {other}"),
        });
    }
    if input["sink"] == "multi" {
        json!({"perSink": received})
    } else {
        json!({"delivered": received[0]})
    }
}

fn jsonschema(input: &Value) -> Value {
    let violations =
        Schema::new(input["schema"].clone(), Dialect::Praxo).unwrap().check(&input["data"]);
    let mut paths: Vec<_> = violations.into_iter().map(|violation| violation.path).collect();
    paths.sort();
    json!({"valid": paths.is_empty(), "errorPaths": paths})
}

fn memory(input: &Value) -> Value {
    let journal = Journal::default();
    for put in list(&input["puts"]) {
        journal.put(text(&put["session"]), serde_json::from_value(put["record"].clone()).unwrap());
    }
    let found = journal.search(
        text(&input["session"]),
        text(&input["query"]),
        number(&input["limit"]) as usize,
    );
    let (ids, contents): (Vec<_>, Vec<_>) =
        found.into_iter().map(|record| (record.id, record.content)).unzip();
    json!({"ids": ids, "contents": contents})
}

async fn structured(input: &Value) -> Value {
    let repairs = number(&input["maxRepairs"]) as u32;
    let model = Scripted::new().say(text(&input["output"]));
    let model = (0..repairs).fold(model, |model, _| model.say(text(&input["repairOutput"])));
    let output = Structured::new(Schema::new(input["schema"].clone(), Dialect::Praxo).unwrap());
    match output.max_repairs(repairs).complete(&model, "Go.".into(), &Events::default()).await {
        Ok(output) => json!({"ok": true, "output": output}),
        Err(error) if error.code() == ErrorCode::StructuredOutput => {
            json!({"errorCode": "AGENT_STRUCTURED_OUTPUT"})
        }
        Err(error) => json!({"errorCode": error.to_string()}),
    }
}

fn call_limit(input: &Value) -> Value {
    let mut limits = Limits::default();
    (limits.model_calls, limits.tool_calls) =
        (limit(&input["modelLimit"]), limit(&input["toolLimit"]));
    let budget = Budget::new(limits);
    let outcomes = list(&input["calls"]).map(|call| {
        let admitted =
            if call == "model" { budget.admit_model_call() } else { budget.admit_tool_call() };
        admitted.map_or_else(|error| limit_code(error.limit()), |()| "ok")
    });
    json!({"outcomes": outcomes.collect::<Value>()})
}

async fn tool_selection(input: &Value) -> Value {
    let model = Arc::new(Scripted::new().call(text(&input["requested"]), json!({})).say("done"));
    let selected: Vec<_> = list(&input["selected"]).map(|name| text(name).to_owned()).collect();
    let agent =
        Agent::bare(model.clone()).unwrap().hook(SelectTools::with(move |_, _| selected.clone()));
    let agent = list(&input["tools"]).fold(agent, |agent, name| agent.tool(echo(text(name), "")));
    agent.build().ask("Go.").await.unwrap();
    let requests = model.requests();
    let result = &requests[1].messages.last().unwrap().content;
    json!({
        "advertised": requests[0].tools.iter().map(|tool| tool.name.clone()).collect::<Value>(),
        "reject": result.starts_with(&ErrorCode::ToolNotSelected.to_string()).then_some("AGENT_TOOL_NOT_SELECTED"),
    })
}

async fn fallback(input: &Value) -> Value {
    let down = Scripted::new().then(Err(ModelError::new(ModelErrorKind::Unavailable, "down")));
    let spare: Arc<dyn Model> = Arc::new(Scripted::new().say(text(&input["fallbackContent"])));
    let agent = Agent::bare(Arc::new(Fallback::new(Arc::new(down), [spare]))).unwrap().build();
    json!({"output": agent.ask("Go.").await.ok()})
}

fn plugin(input: &Value) -> Value {
    let raw = input["raw"].as_str().map_or_else(|| input["manifest"].to_string(), str::to_owned);
    match Manifest::parse(&raw, Trust::Unsigned) {
        Ok(manifest) => json!({"valid": true, "id": manifest.id, "kind": manifest.kind}),
        Err(_) => json!({"valid": false}),
    }
}

fn policy(input: &Value) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let at = |path: &Value| dir.path().join(text(path));
    list(&input["makeDirs"]).for_each(|path| std::fs::create_dir_all(at(path)).unwrap());
    let grants = list(&input["grants"]).try_fold(Grants::default(), |grants, grant| {
        grants.with(at(&grant["root"]), text(&grant["access"]).parse()?)
    });
    match grants
        .and_then(|grants| grants.allows(at(&input["target"]), text(&input["need"]).parse()?))
    {
        Ok(allowed) => json!({"allowed": allowed}),
        Err(_) => json!({"error": true}),
    }
}

/// Only registered tools are called, so every word of the text is registered.
async fn toolcall(input: &Value) -> Value {
    let content = text(&input["content"]);
    let words = content.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
    let mut request = Request::from("Go.");
    request.tools =
        words.map(|word| ToolSpec::new(word.replace("todo_", "todo."), "", json!({}))).collect();
    let model = TextCalls::new(Arc::new(Scripted::new().say(content)), CallMode::Text).anywhere();
    let message = model.complete(&request, &Events::default()).await.unwrap().message;
    match (text(&input["operation"]), message.calls.as_slice()) {
        ("strip", _) => json!({"text": message.content}),
        (_, []) => json!({"nil": true}),
        (_, [call]) => {
            json!({"name": call.name, "input": serde_json::from_str::<Value>(&call.arguments).unwrap()})
        }
        (_, calls) => json!({"calls": calls}),
    }
}
