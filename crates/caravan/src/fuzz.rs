//! Mutation tests of our parsers. Each test's name starts with `mutated_`, by which `scripts/fuzz.sh`
//! finds it. Those that need a module's private parts are in that module.

use std::sync::Arc;

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::message::{Events, Message, ToolSpec};
use crate::model::{CallMode, Description, Model, Request, Scripted, TextCalls, ToolCalling};
use crate::plugin::manifest::{Manifest, Trust};
use crate::slip;

/// Values that mostly leave JSON valid, and marks that do not.
const SCRAPS: &str = "null|true|0|-1|2.5|1e999|18446744073709551615|-9223372036854775808|\"\"|\"é😀\"|\
    \"\\u0000\"|[]|[7]|{}|\"|\\|\n|\r|\u{feff}|é|<|>|{|}|(|)|'|,|:";

/// Quick and repeatable, unless `PROPTEST_CASES` and `PROPTEST_RNG_SEED` say otherwise.
pub(crate) fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// One of `samples` after a few edits. An edit takes whole tokens, so that it often gets past the syntax.
pub(crate) fn mutated(samples: &[&str]) -> impl Strategy<Value = Vec<u8>> + use<> {
    let token = regex::Regex::new(r#"(?s)"(\\.|[^"\\\n])*"|[\w.-]+|."#).unwrap();
    let split = |text: &&str| -> Vec<Vec<u8>> {
        token.find_iter(text).map(|found| found.as_str().into()).collect()
    };
    let samples: Vec<_> = samples.iter().map(split).collect();
    let known = samples.concat();
    let scraps: Vec<Vec<u8>> = SCRAPS.split('|').map(Into::into).collect();
    let new = prop_oneof![4 => select(scraps), 2 => select(known), 1 => any::<u8>().prop_map(|byte| vec![byte])];
    let edits = prop::collection::vec((0..10, any::<Index>(), 1..40_usize, new), 0..4);
    (select(samples), edits).prop_map(|(mut tokens, edits)| {
        for (kind, at, length, new) in edits {
            let at = at.index(tokens.len());
            let end = tokens.len().min(at + length);
            match kind {
                0 => tokens[at..end].fill(Vec::new()),
                1 => tokens[at] = tokens[at..end].concat().repeat(2),
                2 => tokens.truncate(at + 1),
                3 | 4 => {
                    let inside = length % (tokens[at].len() + 1);
                    tokens[at].splice(inside..inside, new);
                }
                _ => tokens[at] = new,
            }
        }
        tokens.concat()
    })
}

fn mutated_text(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    mutated(samples).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

const CALLS: &[&str] = &[
    r#"{"name": "ls", "arguments": {"path": "é"}}"#,
    "```json\n[{\"name\": \"ls\", \"arguments\": \"{}\"}]\n```",
    r#"First. <tool_call>{"name": "ls", "arguments": {"path": "a"}}</tool_call> Then more."#,
    "<tool_call>\n<function=ls>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>",
    r#"<｜DSML｜tool_calls><｜DSML｜invoke name="ls"><｜DSML｜parameter name="path">a</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜tool_calls>"#,
    r#"fs.ls {"path": "a"}"#,
];

const PROGRAMS: &[&str] = &[
    r#"(sum (map (fn (row) (get "n" row)) (where "k" "a" data))) ; total"#,
    "(define f (fn (n) (if (< n 1) 1 (* n (f (- n 1)))))) (let ((x (f 5))) (list x (/ x 7) (mod x 7)))",
    r#"(join (sort (split (upper "b,é,a") ",")) (str (round 2.5) (nth 1 (range 0 3))))"#,
    r#"(eval (read (show '(reduce + 0 (parse-json "[1, 2e3]")))))"#,
    r#"(to-json (select "k" (sort-by "n" (append data (list (put "n" -1 (first data)))))))"#,
];

const MANIFEST: &str = r#"{"schemaVersion":1,"id":"org.example.echo","version":"1.2.3",
"kind":"tool.provider.v1","entrypoint":{"type":"process","command":"echo","args":["a"]},
"protocol":"jsonrpc-2","capabilities":["echo"],"permissions":{"filesystem":[],
"network":[{"host":"example.org","port":443}],"env":["LANG"]},"limits":{"memoryMB":64},
"health":{"method":"ping","intervalMs":5},"isolation":"process",
"signature":{"algorithm":"ed25519","keyId":"k"},"sbom":"sbom.json"}"#;

#[test]
fn the_samples_are_valid() {
    Manifest::parse(MANIFEST, Trust::Signed).unwrap();
    for program in PROGRAMS {
        run(program).unwrap();
    }
    for reply in CALLS {
        assert_eq!(read_calls(reply, true).calls.len(), 1, "{reply}");
    }
}

fn run(program: &str) -> Result<slip::Answer, slip::Error> {
    slip::eval_with_budget(program, Some(&json!([{"k": "a", "n": 2}, {"k": "b", "n": 0.5}])), 2000)
}

fn read_calls(reply: &str, anywhere: bool) -> Message {
    let mut description = Description::new("test", "small", 8192);
    description.tool_calling = ToolCalling::Text;
    let script = Scripted::new().described(description).say(reply);
    let model = TextCalls::new(Arc::new(script), CallMode::Auto);
    let model = if anywhere { model.anywhere() } else { model };
    let mut request = Request::new("", [Message::user("List.")]);
    let parameters = json!({"type": "object", "properties": {"path": {"type": "string"}}});
    request.tools = vec![ToolSpec {
        name: "ls".into(),
        description: String::new(),
        parameters,
        aliases: vec!["fs.ls".into()],
    }]
    .into();
    model.complete(&request, &Events::default()).now_or_never().unwrap().unwrap().message
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn mutated_text_calls_give_json_arguments_or_stay_text(reply in mutated_text(CALLS), anywhere: bool) {
        let message = read_calls(&reply, anywhere);
        prop_assert!(!message.calls.is_empty() || message.content == reply);
        for call in &message.calls {
            prop_assert!(serde_json::from_str::<serde_json::Value>(&call.arguments).is_ok());
        }
    }

    #[test]
    fn mutated_slip_gives_json_or_a_short_error(program in mutated_text(PROGRAMS)) {
        match run(&program) {
            Ok(answer) => prop_assert!(serde_json::to_value(answer).is_ok()),
            Err(error) => prop_assert!(error.to_string().len() < 400, "{}", error),
        }
    }

    #[test]
    fn mutated_manifests_are_refused_or_survive_being_written(text in mutated_text(&[MANIFEST])) {
        if let Ok(manifest) = Manifest::parse(&text, Trust::Signed) {
            let written = serde_json::to_string(&manifest).unwrap();
            prop_assert_eq!(Manifest::parse(&written, Trust::Signed).unwrap(), manifest);
        }
    }
}
