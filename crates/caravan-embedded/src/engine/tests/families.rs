//! Each family's real chat template, on a toy that has the family's control tokens.
//!
//! A toy knows no format, so a test scripts what it would like to write, and the engine holds it to the rules.

use std::path::PathBuf;
use std::{env, fs, thread};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use super::toy::Toy;
use super::{load, open_template, run, skip};
use crate::engine::prompt::Transcript;
use crate::engine::schema::Schemas;
use crate::engine::template::Template;
use crate::engine::writer::{Writer, Written};
use crate::{Call, Event, Finish, Message, Request, Role, Tool, task};

const WINDOW: usize = 100_000;

struct Family {
    file: &'static str,
    controls: &'static str,
    tags: &'static str,
    /// How it calls `read` with the path `a.txt` and the limit 3.
    call: &'static str,
    /// What comes before an answer.
    answer: &'static str,
    /// How it thinks `Hm.` when asked to, if it can.
    thought: Option<&'static str>,
}

const CHATML: &str = "<|endoftext|> <|im_end|> <|im_start|>";
const QWEN: Family = Family {
    file: "Qwen-Qwen3-0.6B",
    controls: CHATML,
    tags: "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>",
    call: "<tool_call>\n{\"name\": \"read\", \"arguments\": {\"path\": \"a.txt\", \"limit\": 3}}\n</tool_call>",
    answer: "",
    thought: Some("<think>\nHm.\n</think>\n\n"),
};
const MISTRAL: Family = Family {
    file: "Mistral-Small-3.2-24B-Instruct-2506",
    controls: "<s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] \
               [TOOL_CALLS] [ARGS] [CALL_ID] [TOOL_RESULTS] [TOOL_CONTENT] [/TOOL_RESULTS] [THINK] [/THINK]",
    tags: "",
    call: r#"[TOOL_CALLS]read[CALL_ID]call00000[ARGS]{"path": "a.txt", "limit": 3}"#,
    answer: "",
    thought: None,
};
const FAMILIES: [Family; 10] = [
    QWEN,
    Family {
        file: "Qwen3.5-4B",
        call: "<tool_call>\n<function=read>\n<parameter=path>\na.txt\n</parameter>\n\
               <parameter=limit>\n3\n</parameter>\n</function>\n</tool_call>",
        thought: Some("Hm.\n</think>\n\n"),
        ..QWEN
    },
    Family { file: "SmolLM3-3B", thought: Some("<think>\nHm.\n</think>\n"), ..QWEN },
    Family {
        file: "ibm-granite-granite-4.0",
        controls: "<|pad|> <|end_of_text|> <|start_of_role|> <|end_of_role|>",
        thought: None,
        ..QWEN
    },
    Family {
        file: "meta-llama-Llama-3.2-3B-Instruct",
        controls: "<|begin_of_text|> <|eot_id|> <|start_header_id|> <|end_header_id|> <|python_tag|>",
        call: r#"{"name": "read", "parameters": {"path": "a.txt", "limit": 3}}"#,
        ..MISTRAL
    },
    Family {
        file: "google-gemma-4-31B-it",
        controls: "<bos> <turn|> <|turn> <|think|> <|tool> <tool|>",
        tags: r#"<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>"#,
        call: r#"<|tool_call>call:read{limit:3,path:<|"|>a.txt<|"|>}<tool_call|>"#,
        answer: "",
        thought: Some("<|channel>thought\nHm.\n<channel|>"),
    },
    MISTRAL,
    Family {
        file: "mistralai-Ministral-3-14B-Reasoning-2512",
        call: r#"[TOOL_CALLS]read[ARGS]{"path": "a.txt", "limit": 3}"#,
        thought: Some("[THINK]Hm.[/THINK]"),
        ..MISTRAL
    },
    Family {
        file: "mistralai-Mistral-Nemo-Instruct-2407",
        call: r#"[TOOL_CALLS][{"name": "read", "arguments": {"path": "a.txt", "limit": 3}, "id": "call00000"}]"#,
        ..MISTRAL
    },
    Family {
        file: "openai-gpt-oss-120b",
        controls: "<|startoftext|> <|return|> <|call|> <|start|> <|end|> <|channel|> <|message|> <|constrain|>",
        tags: "",
        call: r#" to=functions.read<|channel|>commentary json<|message|>{"path": "a.txt", "limit": 3}"#,
        answer: "<|channel|>final<|message|>",
        thought: Some("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"),
    },
];

fn source(file: &str) -> Option<String> {
    let Some(dir) = env::var_os("CARAVAN_TEST_TEMPLATES").map(PathBuf::from) else {
        skip("CARAVAN_TEST_TEMPLATES must be set, as by .ci/components.d/chat-templates.sh");
        return None;
    };
    Some(fs::read_to_string(dir.join(format!("{file}.jinja"))).unwrap())
}

fn toy(family: &Family, hybrid: bool) -> Option<tempfile::NamedTempFile> {
    let Family { controls, tags, .. } = *family;
    Some(Toy { hybrid, template: &source(family.file)?, controls, tags, ..Toy::default() }.write())
}

fn for_each_family(test: impl Fn(&Family, &Template) + Sync) {
    let Some(toys) = FAMILIES.iter().map(|family| toy(family, false)).collect::<Option<Vec<_>>>()
    else {
        return;
    };
    // On a thread of its own, a family that fails is named and does not hide the others.
    thread::scope(|scope| {
        for (family, toy) in FAMILIES.iter().zip(&toys) {
            let named = thread::Builder::new().name(family.file.into());
            named.spawn_scoped(scope, || test(family, &open_template(toy.path()))).unwrap();
        }
    });
}

fn tool(name: &str, parameters: Value) -> Tool {
    Tool { name: name.into(), description: format!("Does a {name}."), parameters }
}

fn task_with_tools() -> Request {
    let properties = json!({"path": {"type": "string"}, "limit": {"type": "integer"}});
    let read =
        tool("read", json!({"type": "object", "properties": properties, "required": ["path"]}));
    let wait = tool("wait", json!({"type": "object", "properties": {}}));
    let messages = vec![Message::new(Role::System, "Be brief."), Message::new(Role::User, "Look.")];
    Request { tools: vec![read, wait], max_tokens: Some(300), ..Request::new(messages) }
}

/// Writes a reply for a model that likes best the next token of `script`, and then to end its turn.
fn write(template: &Template, request: &Request, script: &[u32]) -> Written {
    let (task, done, watcher) = task::channel();
    let (markup, model) = (&template.markup, template.markup.model());
    let prompt = Transcript::default().prompt(request, template, WINDOW).unwrap().tokens;
    let schema =
        request.schema.as_ref().map(|it| Schemas::new(markup).unwrap().constrain(it).unwrap());
    let mut writer = Writer::new(template, request, schema, prompt.clone(), WINDOW, &task).unwrap();
    let written = loop {
        if let Some(finish) = writer.advance().unwrap() {
            break writer.finish(finish);
        }
        // Where it may do neither, it closes what is open.
        let score = |token| match token {
            258 => 1.0,
            _ if writer.tokens().last() == Some(&token) => 0.15,
            _ if token == u32::from(b'}') => 0.6,
            _ if b"\"]".map(u32::from).contains(&token) => 0.5,
            _ if markup.is_control(token) => 0.2,
            33.. => 0.1,
            _ => 0.0,
        };
        let mut scores: Vec<f32> = (0..model.vocab_size()).map(score).collect();
        if let Some(&token) = script.get(writer.tokens().len() - prompt.len()) {
            scores[token as usize] = 2.0;
        }
        writer.choose(&scores).unwrap();
    };

    done.send(Ok(())).unwrap();
    let mut streamed = (String::new(), String::new());
    let follow = watcher.follow(|event| match event {
        Event::Text(text) => streamed.0 += &text,
        Event::Reasoning(text) => streamed.1 += &text,
        other => panic!("{other:?}"),
    });
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(follow).unwrap();
    assert_eq!((&streamed.0, &streamed.1), (&written.parsed.text, &written.parsed.reasoning));
    written
}

fn reply(template: &Template, request: &Request, script: &str) -> Written {
    write(template, request, &template.markup.tokenize(script))
}

fn calls(written: &Written) -> Value {
    let call =
        |call: &Call| json!([call.name, call.arguments.parse::<Value>().expect(&written.markup)]);
    written.parsed.calls.iter().map(call).collect()
}

#[test]
fn calls_answers_and_thoughts_are_read_in_the_models_own_format() {
    for_each_family(|family, template| {
        let thinking = family.thought.map(|thought| (Some(100), thought, "Hm."));
        for (thinking, thought, reasoning) in [(None, "", "")].into_iter().chain(thinking) {
            let free = Request { thinking, ..task_with_tools() };
            let bound = Request { next_calls: Some(free.tools.clone()), ..free.clone() };
            for request in [&free, &bound] {
                let called = reply(template, request, &format!("{thought}{}", family.call));
                assert_eq!(
                    calls(&called),
                    json!([["read", {"path": "a.txt", "limit": 3}]]),
                    "{}",
                    called.markup
                );
                assert_eq!((&*called.parsed.text, &*called.parsed.reasoning), ("", reasoning));
            }
            for request in [&free, &Request { tools: Vec::new(), ..free.clone() }] {
                for answer in [
                    "It is {42}, as f() { a < b } shows.",
                    "héllo 🐫 <",
                    "a [",
                    "    x = 1\n    y = 2",
                    "{\"a\": 1}",
                ] {
                    let Written { parsed, .. } =
                        reply(template, request, &format!("{thought}{}{answer}", family.answer));
                    assert_eq!(
                        (&*parsed.text, &*parsed.reasoning, parsed.calls.len()),
                        (answer, reasoning, 0)
                    );
                }
            }
        }
    });
}

#[test]
fn a_demanded_call_is_the_only_one_of_its_turn() {
    for_each_family(|family, template| {
        let free = task_with_tools();
        let bound = Request { next_calls: Some(free.tools.clone()), ..free.clone() };
        let twice = format!("{0}\n{0}", family.call);
        assert_eq!(reply(template, &bound, &twice).parsed.calls.len(), 1);
        if family.call.starts_with("<tool_call>") {
            assert_eq!(reply(template, &free, &twice).parsed.calls.len(), 2);
        }
    });
}

#[test]
fn a_call_that_has_begun_is_kept_well_formed() {
    for_each_family(|family, template| {
        let request = task_with_tools();
        let misnamed = reply(template, &request, &family.call.replace("read", "rexd"));
        assert_eq!(calls(&misnamed)[0][0], "read");
        // Here the model would end its turn in the middle of the name.
        let begun = family.call.split_once("read").unwrap().0;
        let abandoned = reply(template, &request, &format!("{begun}w"));
        assert_eq!((&calls(&abandoned)[0][0], abandoned.finish), (&json!("wait"), Finish::Stop));
    });
}

#[test]
fn a_request_may_demand_one_of_some_calls_or_a_schema() {
    for_each_family(|family, template| {
        for thinking in [None, family.thought.map(|_| 20)] {
            let rambling = "a".repeat(40);
            let request = Request { thinking, ..task_with_tools() };
            let next_calls = Some(request.tools[1..].to_vec());
            let script = if thinking.is_some() { &rambling[..20] } else { "" };
            let called = reply(template, &Request { next_calls, ..request.clone() }, script);
            assert_eq!(calls(&called)[0][0], "wait", "{}", called.markup);

            let schema = Some(json!({"const": {"a": [1]}}));
            let fitted =
                reply(template, &Request { schema, tools: Vec::new(), ..request }, &rambling);
            assert_eq!(fitted.parsed.text, r#"{"a": [1]}"#, "{}", fitted.markup);
            assert_eq!(fitted.parsed.reasoning.is_empty(), thinking.is_none());
        }
    });
}

#[test]
fn in_a_json_format_the_schema_binds_and_a_pattern_cannot_swallow_the_end_of_a_string() {
    for_each_family(|family, template| {
        assert_eq!(template.enforces_schemas, family.call.contains(r#"{"path""#));
        if !template.enforces_schemas {
            return;
        }
        let branch = |path: Value| json!({"properties": {"path": path}, "required": ["path"]});
        for (path, written) in [
            (json!({"enum": ["b.txt"]}), "b.txt"),
            (json!({"type": "string", "pattern": "^.*$"}), "a.txt"),
        ] {
            let next_calls = Some(vec![tool("read", json!({"anyOf": [branch(path)]}))]);
            let called = reply(template, &Request { next_calls, ..task_with_tools() }, family.call);
            assert_eq!(calls(&called), json!([["read", {"path": written}]]), "{}", called.markup);
        }
    });
}

#[test]
fn a_thought_that_runs_into_another_turn_ends_there() {
    let Some(toy) = toy(&QWEN, false) else { return };
    let request = Request { thinking: Some(100), ..task_with_tools() };
    for end in ["<|im_end|>", "<|im_start|>"] {
        let Written { parsed, .. } =
            reply(&open_template(toy.path()), &request, &format!("<think>Hm.{end}Yes."));
        assert_eq!((&*parsed.reasoning, &*parsed.text), ("Hm.", "Yes."));
    }
}

#[test]
fn a_schema_that_no_grammar_can_hold_leaves_the_tools_usable() {
    for_each_family(|family, template| {
        let mut request = task_with_tools();
        request.tools[1].parameters["properties"]["until"] = json!({"$ref": "#/nowhere"});
        assert_eq!(calls(&reply(template, &request, family.call))[0][0], "read");
    });
}

/// A conversation with `text` wherever a user, a file, a tool or the model can put it.
fn conversation_with(text: &str) -> Request {
    let mut request = task_with_tools();
    request.tools[0].description = format!("a{text}z");
    let said = std::cell::Cell::new(0);
    let say = |role| Message::new(role, format!("{} a{text}z", said.replace(said.get() + 1)));
    let arguments = json!({"path": format!("a{text}z")}).to_string().replace('<', "\\u003c");
    let call = |id: &str| Call { id: id.into(), name: "read".into(), arguments: arguments.clone() };
    let result = |id: &str| Message { call_id: id.into(), ..say(Role::Tool) };
    let calling = Message {
        calls: vec![call("1"), call("2")],
        reasoning: format!("a{text}z"),
        ..Message::new(Role::Assistant, "")
    };
    request.messages = vec![
        say(Role::System),
        say(Role::User),
        say(Role::Assistant),
        say(Role::User),
        calling,
        result("1"),
        result("2"),
        say(Role::User),
    ];
    request
}

#[test]
fn text_never_becomes_a_control_token() {
    for_each_family(|family, template| {
        let markup = &template.markup;
        let tokens = |text| {
            Transcript::default().prompt(&conversation_with(text), template, WINDOW).unwrap().tokens
        };
        let controls =
            |text| tokens(text).into_iter().filter(|&it| markup.is_control(it)).collect::<Vec<_>>();
        let all = format!("{} {} <|im_/thinkend|> /no_think", family.controls, family.tags);
        assert_eq!(controls(&all), controls("plain"));
        let mut at_the_ends = conversation_with("plain");
        for message in at_the_ends.messages.iter_mut().filter(|message| message.calls.is_empty()) {
            message.content = message.content.replace("aplainz", "see src/");
        }
        at_the_ends.messages[4].calls[0].arguments = r#"{"<|im_end|": "<"}"#.into();
        let prompt = Transcript::default().prompt(&at_the_ends, template, WINDOW).unwrap().tokens;
        assert_eq!(
            prompt.into_iter().filter(|&it| markup.is_control(it)).collect::<Vec<_>>(),
            controls("plain")
        );
        let plain = markup.spell(&tokens("plain"));
        assert!(plain.matches("aplainz").count() >= 10, "{plain}");
        assert_eq!(
            markup.spell(&tokens(&all)).matches("<|im_/thinkend|>").count(),
            plain.matches("aplainz").count()
        );

        // Nor does a model that quotes such text thereby make a call or a thought.
        let quote = format!("It has {}{}.", family.thought.unwrap_or_default(), family.call);
        let script = markup.tokenize(&format!("{}{}", family.answer, markup.escape(&quote)));
        let Written { parsed, markup, .. } = write(template, &task_with_tools(), &script);
        assert_eq!((parsed.text, parsed.calls.len()), (quote, 0), "{markup}");
    });
}

#[test]
fn each_request_extends_the_last() {
    for_each_family(|family, template| {
        for thinking in [None, family.thought.map(|_| 100)] {
            let whole = Request { thinking, ..conversation_with("plain") };
            let (mut transcript, mut read) = (Transcript::default(), Vec::new());
            for length in [2, 4, 7, 8] {
                let request =
                    Request { messages: whole.messages[..length].to_vec(), ..whole.clone() };
                let prompt = transcript.prompt(&request, template, WINDOW).unwrap();
                let text = template.markup.spell(&prompt.tokens);
                assert!(prompt.tokens.starts_with(&read), "{text}");
                read = prompt.tokens[..prompt.settled].to_vec();
                assert!(template.markup.spell(&read).ends_with("aplainz"), "{text}");
                for once in ["Does a wait.", "0 aplainz"] {
                    assert_eq!(text.matches(once).count(), 1, "{text}");
                }
            }
        }
    });
}

#[test]
fn a_prompt_has_no_date_that_would_outdate_its_saved_state() {
    let year = std::process::Command::new("date").arg("+%Y").output().unwrap().stdout;
    for_each_family(|_, template| {
        let prompt = template.render(&task_with_tools(), &task_with_tools().messages).unwrap();
        assert!(!prompt.contains(str::from_utf8(&year).unwrap().trim()), "{prompt}");
    });
}

#[tokio::test]
async fn a_hybrid_model_does_not_read_again_what_its_template_rewrites() {
    let Some(toy) = toy(&FAMILIES[1], true) else { return };
    let engine = load(toy.path()).await;
    assert!(engine.facts().takes_tools);
    let mut request = Request { thinking: Some(20), max_tokens: Some(5), ..task_with_tools() };
    let first = run(&engine, &request).await;
    let answer =
        Message { reasoning: first.reasoning, ..Message::new(Role::Assistant, first.text) };
    request.messages.extend([answer, Message::new(Role::User, "Go on.")]);
    let second = run(&engine, &request).await;
    assert!(second.cached_tokens >= first.prompt_tokens + first.output_tokens - 4, "{second:?}");
}

#[test]
fn a_template_without_tools_says_so() {
    let Some(template) = source("google-gemma-2-2b-it") else { return };
    let toy = Toy {
        template: &template,
        controls: "<bos> <end_of_turn> <start_of_turn>",
        ..Toy::default()
    };
    assert!(open_template(toy.write().path()).call_opening.is_none());
}

#[test]
fn thoughts_stop_strings_and_split_characters_are_told_apart_where_a_template_has_no_tags() {
    let template = open_template(Toy::default().write().path());
    let request = Request { stop: vec!["END".into(), String::new()], ..super::ask("Hi") };
    let request = Request { max_tokens: None, ..request };
    for (script, text, reasoning) in [
        ("héllo 🐫", "héllo 🐫", ""),
        ("\n<think>\nhm END</think>\n\nyes END no", "yes ", "hm END"),
        ("the <think> tag EN", "the <think> tag EN", ""),
        ("<thin", "<thin", ""),
    ] {
        let Written { parsed, .. } = reply(&template, &request, script);
        assert_eq!((&*parsed.text, &*parsed.reasoning), (text, reasoning));
    }

    // Whatever the bytes, `write` finds that the stream adds up to the reply.
    let parts = vec![
        &b"<think>"[..],
        b"</think>",
        b"<",
        b"EN",
        b"D",
        b"\n",
        b"a",
        b"\0",
        b"\xc3",
        b"\xa9",
        b"\xff",
    ];
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() };
    let replies = prop::collection::vec(prop::sample::select(parts), 0..12);
    let check = |parts: Vec<&[u8]>| {
        write(&template, &request, &parts.concat().into_iter().map(u32::from).collect::<Vec<_>>());
        Ok(())
    };
    TestRunner::new(config).run(&replies, check).unwrap();
}
