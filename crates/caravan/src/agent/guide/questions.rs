//! The forms of `query` and `save` that fit a file which the model was shown: its columns, and text that is in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Value, json};

use super::opening::Shown;
use crate::context::wording;
use crate::message::ToolSpec;
use crate::tool::builtin::header_of;

const MAX_TASK_WORDS: usize = 100;
const MAX_PHRASE_WORDS: usize = 3;
/// The task may call a thing by another name than the file does.
const COMMON_WORDS: usize = 12;
const MIN_STEM: usize = 4;

/// The figures that `query` works out, and the words by which people ask for each.
const FIGURES: [(&str, &str); 7] = [
    ("count", "many count number often times total long length"),
    ("count_distinct", "many number distinct unique different"),
    ("most_common", "most commonest frequent common popular top favourite favorite busiest"),
    ("sum", "many sum total add altogether combined overall together"),
    ("average", "average mean avg typical"),
    ("first", "first earliest oldest initial start started begin began"),
    ("last", "last latest newest final finally recent recently end ended current finish finished"),
];
const RANKS: &str = "most least max maximum min minimum peak best worst top";

/// The values that the arguments can take, for one file and one task.
pub(super) struct Choices<'a> {
    file: &'a Shown,
    rows: &'a [String],
    is_table: bool,
    columns: Vec<String>,
    /// Of a table's columns, those that hold numbers, and those that the task names.
    numeric: Vec<String>,
    named: Vec<String>,
    containing: BTreeSet<String>,
    /// Asked for it, the model takes the filter that the task names. Left to itself, it forgets it.
    is_filtered: bool,
    /// The task's own, as bounds.
    numbers: Vec<Value>,
}

impl<'a> Choices<'a> {
    pub(super) fn new(file: &'a Shown, task: &str) -> Self {
        // The name of another file may be what is looked for, as in a log of requests.
        let names_file = |word: &str| {
            word == file.path
                || wording::is_file_name(word) && !file.lines.iter().any(|line| line.contains(word))
        };
        let header = file.lines.first().and_then(|line| header_of(Path::new(&file.path), line));
        let is_table = header.is_some();
        let rows = &file.lines[usize::from(is_table)..];
        let task = words(task).filter(|word| *word != "a" && !names_file(word));
        let task: Vec<_> = task.take(MAX_TASK_WORDS).collect();
        let mut containing = phrases(&task, rows);
        let is_filtered = !containing.is_empty() && file.is_complete;
        if is_filtered {
            containing.insert(String::new());
        } else if !is_table {
            containing.extend(common_words(rows));
        }
        let numbers = task.iter().filter_map(|word| word.parse().ok().filter(Value::is_number));
        let numbers = numbers.filter(|_| is_table).collect();
        let numeric = header.as_ref().map(|header| header.numeric(rows)).unwrap_or_default();
        let columns = header.map_or_else(|| positions(rows), |header| header.names);
        let is_named = |column: &&String| {
            let mut parts =
                column.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty());
            parts.any(|part| {
                task.iter().any(|word| is_alike(part, word) || is_alike(word, "column"))
            })
        };
        let named = columns.iter().filter(is_named).filter(|_| is_table).cloned().collect();
        Self { file, rows, is_table, columns, numeric, named, containing, is_filtered, numbers }
    }

    /// With a `question`, a figure is offered only if the question has a word for it.
    pub(super) fn queries(&self, query: &ToolSpec, question: Option<&str>) -> Vec<ToolSpec> {
        if question.is_some_and(|question| self.is_plain_to_see(question)) {
            return Vec::new();
        }
        // With nothing to look for, it would give the lines that the model has seen.
        let can_find = self.is_filtered || !self.file.is_complete || !self.numbers.is_empty();
        let form = |wants: &[&str], columns: &[String], needs_column: bool| {
            let is_meant = |want: &&&str| {
                question.is_none_or(|it| is_meant(want, it) && (**want != "find" || can_find))
            };
            let wants: Vec<_> = wants.iter().filter(is_meant).collect();
            let wanted = ("want", json!({"enum": wants}));
            self.form(query, wanted, columns, needs_column).filter(|_| !wants.is_empty())
        };
        let (columns, is_table) = (&self.columns[..], self.is_table);
        let compared = if self.numbers.is_empty() { &[] } else { &self.numeric[..] };
        let mut forms = vec![form(&["count", "find", "first", "last"], compared, false)];
        if is_table || has_repeats(self.rows, columns.len()) {
            let needs_column = is_table || !has_repeats(self.rows, 0);
            let mut of_values = form(&["count_distinct", "most_common"], columns, needs_column);
            // A common word would be one of the very values that are compared.
            if let Some(form) =
                of_values.as_mut().filter(|_| !self.is_filtered && self.file.is_complete)
                && let Some(properties) = form.parameters["properties"].as_object_mut()
            {
                properties.shift_remove("containing");
            }
            forms.push(of_values);
        }
        let has_digits = |row: &String| row.contains(|c: char| c.is_ascii_digit());
        if !self.numeric.is_empty() || !is_table && self.rows.iter().any(has_digits) {
            forms.push(form(&["sum", "average", "max", "min"], &self.numeric, is_table));
        }
        forms.into_iter().flatten().collect()
    }

    /// Whether the answer stands in a text that the model has before it, with nothing to work out.
    fn is_plain_to_see(&self, question: &str) -> bool {
        let ranks =
            |word: &str| word.len() > 4 && word.ends_with("est") || wording::is_among(word, RANKS);
        let wants_figure = FIGURES.iter().any(|(_, words)| wording::has_any(question, words));
        self.file.is_seen_whole
            && !self.is_table
            && !wants_figure
            && !wording::words(question).any(ranks)
    }

    /// A copy of every line of a text is work for `copy`.
    pub(super) fn saving(&self, save: &ToolSpec, to: &[&str]) -> Option<ToolSpec> {
        let form = self.form(save, ("to", json!({"enum": to})), &self.named, false);
        form.filter(|_| {
            !to.is_empty() && (self.is_table || self.is_filtered || !self.file.is_complete)
        })
    }

    fn form(
        &self,
        tool: &ToolSpec,
        (name, schema): (&str, Value),
        columns: &[String],
        needs_column: bool,
    ) -> Option<ToolSpec> {
        let mut form = tool.clone();
        let properties = form.parameters["properties"].as_object_mut()?;
        (properties["path"], properties[name]) = (json!({"const": self.file.path}), schema);
        let mut choose = |name: &str, choices: Value| match choices.as_array().map(Vec::len) {
            Some(1..) => properties[name] = json!({"enum": choices}),
            _ => _ = properties.shift_remove(name),
        };
        // What is past the end of an excerpt cannot be listed.
        if self.file.is_complete {
            choose("containing", json!(self.containing));
        }
        choose("column", json!(columns));
        choose("above", json!(self.numbers));
        choose("below", json!(self.numbers));
        let needed = [("column", needs_column), ("containing", self.is_filtered)];
        let needed = needed.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name));
        form.parameters["required"] = ["path", name].into_iter().chain(needed).collect();
        Some(form)
    }
}

fn is_meant(want: &str, question: &str) -> bool {
    let is_asked = |words: &str| wording::has_any(question, words);
    if want == "find" {
        return !is_asked("most average many");
    }
    let figure = FIGURES.iter().find(|(figure, _)| *figure == want);
    // "How much" alone may as well be one value.
    figure.is_none_or(|(_, words)| is_asked(words) || want == "sum" && is_asked("much"))
}

/// The places of the words that every row has, counted from 1.
fn positions(rows: &[String]) -> Vec<String> {
    let fields = rows.iter().map(|row| row.split_whitespace().count()).min().unwrap_or(0);
    (1..=fields).filter(|_| fields > 1).map(|place| place.to_string()).collect()
}

/// Whether two rows are the same, or the same in one of their first `fields`.
fn has_repeats(rows: &[String], fields: usize) -> bool {
    let repeats = |values: Vec<&str>| values.iter().collect::<BTreeSet<_>>().len() < values.len();
    let field = |place| rows.iter().filter_map(|row| row.split_whitespace().nth(place)).collect();
    repeats(rows.iter().map(String::as_str).filter(|row| !row.is_empty()).collect())
        || (0..fields).map(field).any(repeats)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || ",;'\"=()[]".contains(c));
    words.map(|word| word.trim_matches(['.', ':', '?', '!', '`'])).filter(|word| !word.is_empty())
}

/// Whether two words are the same, but for their case and ending.
fn is_alike(word: &str, other: &str) -> bool {
    let (short, long) = if word.len() < other.len() { (word, other) } else { (other, word) };
    long.split_at_checked(short.len()).is_some_and(|(start, ending)| {
        let is_ending = matches!(ending, "" | "s")
            || (short.len() >= MIN_STEM && ending.chars().all(char::is_alphabetic));
        is_ending && start.eq_ignore_ascii_case(short)
    })
}

/// The runs of words in `rows` that the task has too and that tell rows apart.
fn phrases(task: &[&str], rows: &[String]) -> BTreeSet<String> {
    let is_in_task = |word: &&str| task.iter().any(|other| is_alike(word, other));
    let mut found = BTreeSet::new();
    for row in rows {
        let row_words: Vec<_> = words(row).collect();
        for run in row_words.split(|word| !is_in_task(word)) {
            let phrases = (1..=MAX_PHRASE_WORDS).flat_map(|length| run.windows(length));
            found.extend(phrases.map(|words| words.join(" ")).filter(|text| row.contains(text)));
        }
    }
    let is_cell = |text: &str| rows.iter().any(|row| row.split([',', '\t']).any(|it| it == text));
    let is_telling = |text: &str| {
        text.len() >= MIN_STEM
            || !text.chars().all(char::is_lowercase)
            || text.len() == MIN_STEM - 1 && is_cell(text)
    };
    found.retain(|text| is_telling(text) && !rows.iter().all(|row| row.contains(text)));
    found
}

/// The words that are on the most rows, but not on all.
fn common_words(rows: &[String]) -> Vec<String> {
    let mut times = BTreeMap::<_, usize>::new();
    for row in rows {
        let distinct: BTreeSet<_> =
            words(row).filter(|word| word.chars().all(char::is_alphabetic)).collect();
        distinct.into_iter().for_each(|word| *times.entry(word).or_default() += 1);
    }
    let mut common: Vec<_> =
        times.into_iter().filter(|(_, times)| (2..rows.len()).contains(times)).collect();
    common.sort_by_key(|(_, times)| std::cmp::Reverse(*times));
    common.into_iter().take(COMMON_WORDS).map(|(word, _)| word.to_owned()).collect()
}
