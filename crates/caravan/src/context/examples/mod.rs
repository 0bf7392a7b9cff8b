//! Worked examples for a small model, as real turns: it imitates what it has seen done far better
//! than it follows what it is told.
//!
//! No answer starts with "I": the model would then tell what it did, and not what it found.

mod recipes;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::recipes::Recipes;
use super::Window;
use crate::message::{Message, Role, ToolCall};
use crate::tool::Offer;

const HABITS: &str = include_str!("habits.yaml");
const CATALOGUE: &str = include_str!("catalogue.yaml");

#[derive(Deserialize)]
struct Example {
    #[serde(default)]
    topic: String,
    files: String,
    task: String,
    /// Each is a tool, its arguments and its result.
    steps: Vec<(String, Value, String)>,
    answer: String,
}

impl Example {
    /// Those of `yaml` that use only tools on offer.
    fn usable(yaml: &'static str, offer: &Offer) -> impl Iterator<Item = Self> {
        let all: Vec<Self> = serde_saphyr::from_str(yaml).expect("it is ours, and tested");
        all.into_iter().filter(|example| {
            offer.has("finish") && example.steps.iter().all(|(tool, ..)| offer.has(tool))
        })
    }

    /// Its calls are numbered from `first`.
    fn turns(&self, first: usize) -> Vec<Arc<Message>> {
        let finish = ("finish".into(), json!({"summary": self.answer}), String::new());
        let mut turns = vec![Message::new(Role::Note, &self.files), Message::user(&self.task)];
        for (tool, arguments, result) in self.steps.iter().chain([&finish]) {
            // Mistral's templates take no id but nine letters and digits.
            let id = format!("ex{:07}", first + turns.len());
            let call = ToolCall::new(&id, tool, arguments.to_string());
            turns.extend([Message::assistant("", vec![call]), Message::result(id, result)]);
        }
        turns.into_iter().map(Arc::new).collect()
    }
}

/// The examples that come ahead of every task: as many as fit a quarter of the window.
pub(crate) fn worked_examples(offer: &Offer, window: Window) -> Vec<Arc<Message>> {
    let (mut messages, mut tokens) = (Vec::new(), 0);
    for example in Example::usable(HABITS, offer) {
        let turns = example.turns(messages.len());
        tokens += turns.iter().map(|turn| turn.estimated_tokens()).sum::<usize>();
        if tokens > window.0 / 4 {
            break;
        }
        messages.extend(turns);
    }
    messages
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::{Profile, builtin};

    #[test]
    fn every_example_makes_calls_that_its_tools_would_take() {
        let offer = builtin::with_forms(builtin::all()).offer(Profile::Full);
        for yaml in [HABITS, CATALOGUE] {
            let examples: Vec<_> = Example::usable(yaml, &offer).collect();
            assert_eq!(examples.len(), yaml.lines().filter(|line| line.starts_with("- ")).count());
            for (tool, arguments, _) in examples.iter().flat_map(|example| &example.steps) {
                let spec = offer.specs.iter().find(|spec| spec.name == *tool).unwrap();
                let mut schema = spec.parameters.clone();
                schema["additionalProperties"] = json!(false);
                assert!(jsonschema::is_valid(&schema, arguments), "{tool} {arguments}");
            }
        }
    }
}
