//! The forms of an edit: which file it is of, and what it may quote as the text to replace.

use serde_json::{Value, json};

use super::Guide;
use super::moves::on_paths;
use super::opening::Shown;
use crate::message::ToolSpec;

/// The most lines of a file that are offered as the text to replace.
const MAX_CHOICES: usize = 200;
/// How many lines before a line may be needed to tell it from its like.
const MAX_CONTEXT: usize = 4;
/// Any text that does not start with `def`. A decoder's patterns cannot look ahead.
const NO_DEFINITION: &str = r"^([^d]|d[^e]|de[^f])(.|\n)*$";

impl Guide {
    /// `patch` on the files that the model has seen, now or before this run.
    pub(super) fn edits(&self, patch: &ToolSpec) -> Vec<ToolSpec> {
        let has_looked = self.has_data || self.steps.iter().any(|step| !step.is_fruitless);
        if has_looked && (self.stumbles == 0 || self.shown.is_empty()) {
            return vec![patch.clone()];
        }
        let form = |file: &Shown| {
            let mut form = on_paths(patch.clone(), Some([file.path.as_str()].into_iter()))?;
            if let Some(old) = form.parameters["properties"].get_mut("old")
                && let Some(choices) = self.quotations(file)
            {
                *old = choices;
            }
            Some(form)
        };
        self.shown.iter().filter_map(form).collect()
    }

    /// The schema of the text to replace, unless it may be any.
    ///
    /// A model that starts to quote a function stops at its first line, and then breaks it. Lines
    /// are listed only after a stumble, since one that wants more than a line would be held to the first.
    fn quotations(&self, file: &Shown) -> Option<Value> {
        let whole = file.lines.join("\n");
        let is_unique = |text: &String| whole.matches(text.as_str()).count() == 1;
        let paragraphs: Vec<_> = paragraphs(file).filter(is_unique).collect();
        if self.stumbles == 0 {
            let functions: Vec<_> = paragraphs.iter().filter(|it| it.starts_with("def")).collect();
            let other = json!({"type": "string", "pattern": NO_DEFINITION});
            return (!functions.is_empty()).then(|| json!({"anyOf": [{"enum": functions}, other]}));
        }
        if !paragraphs.is_empty() {
            return Some(json!({"enum": paragraphs}));
        }
        let is_listable = file.is_complete && file.lines.len() <= MAX_CHOICES;
        let ends =
            (0..file.lines.len()).filter(|&end| is_listable && !file.lines[end].trim().is_empty());
        let spans = ends.filter_map(|end| {
            let starts = (end.saturating_sub(MAX_CONTEXT)..=end).rev();
            starts.map(|start| file.lines[start..=end].join("\n").trim().to_owned()).find(is_unique)
        });
        let spans: Vec<_> = spans.collect();
        (!spans.is_empty()).then(|| json!({"enum": spans}))
    }
}

/// The paragraphs of a short Python file, each with what is indented below it.
fn paragraphs(file: &Shown) -> impl Iterator<Item = String> {
    let is_short_code = file.is_seen_whole && file.path.ends_with(".py");
    let lines = if is_short_code { &file.lines[..] } else { &[] };
    let goes_on = |line: &String, next: &String| {
        !line.is_empty() || next.is_empty() || next.starts_with([' ', '\t'])
    };
    lines.chunk_by(goes_on).map(|lines| lines.join("\n").trim().to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_definition_is_ruled_out() {
        let pattern = regex::Regex::new(super::NO_DEFINITION).unwrap();
        let quoted = ["def f():", "x = 1\ny", "del x"];
        assert_eq!(quoted.map(|old| pattern.is_match(old)), [false, true, true]);
    }
}
