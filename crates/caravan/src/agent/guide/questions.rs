//! The forms of `sql` that fit a file which the model was shown: its columns, and text that is in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::{Value, json};

use super::opening::Shown;
use super::statements;
use crate::context::wording;
use crate::message::ToolSpec;
use crate::table::{self, Options, Table, number};
use crate::tool::builtin::{MAX_WORDS, identifier, literal};

const MAX_TASK_WORDS: usize = 100;
const MAX_PHRASE_WORDS: usize = 3;
/// The task may call a thing by another name than the file does.
const COMMON_WORDS: usize = 12;
/// With more than this, the model writes its own query.
const MAX_STATEMENTS: usize = 400;
const MIN_STEM: usize = 4;

/// The figures that a query works out, and the words by which people ask for each.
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
    /// A table's rows, as cells.
    cells: Vec<Vec<String>>,
    columns: Vec<String>,
    /// Of a table's columns, those that hold numbers, and those that the task names.
    numeric: Vec<String>,
    named: Vec<String>,
    containing: BTreeSet<String>,
    /// Whether the task names text that tells the rows apart.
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
        let table = as_table(file);
        let is_table = table.is_some();
        let rows = &file.lines[usize::from(is_table)..];
        let task = words(task).filter(|word| *word != "a" && !names_file(word));
        let task: Vec<_> = task.take(MAX_TASK_WORDS).collect();
        let mut containing = phrases(&task, rows);
        let is_filtered = !containing.is_empty() && file.is_complete;
        if !is_filtered && !is_table {
            containing.extend(common_words(rows));
        }
        let numbers = task.iter().filter_map(|word| word.parse().ok().filter(Value::is_number));
        let numbers = numbers.filter(|_| is_table).collect();
        let (columns, cells) = table.unwrap_or_else(|| (positions(rows), Vec::new()));
        let has_number = |at: &usize| cells.iter().any(|row| number::is_number(&row[*at]));
        let numeric = (0..columns.len()).filter(has_number).map(|at| columns[at].clone()).collect();
        let is_named = |column: &&String| {
            let mut parts =
                column.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty());
            parts.any(|part| {
                task.iter().any(|word| is_alike(part, word) || is_alike(word, "column"))
            })
        };
        let named = columns.iter().filter(is_named).filter(|_| is_table).cloned().collect();
        Self {
            file,
            rows,
            is_table,
            cells,
            columns,
            numeric,
            named,
            containing,
            is_filtered,
            numbers,
        }
    }

    /// With a `question`, a figure is offered only if the question has a word for it.
    pub(super) fn queries(&self, sql: &ToolSpec, question: Option<&str>) -> Option<ToolSpec> {
        if question.is_some_and(|question| self.is_plain_to_see(question)) {
            return None;
        }
        // With nothing to look for, it would give the lines that the model has seen.
        let can_find = self.is_filtered || !self.file.is_complete || !self.numbers.is_empty();
        let (filtered, whole) = (self.sources(), [literal(&self.file.path)]);
        let mut found = Vec::new();
        let mut offer = |wants: &[&str], columns: &[String], sources: &[String]| {
            let is_meant = |want: &&&str| {
                question.is_none_or(|it| is_meant(want, it) && (**want != "find" || can_find))
            };
            for want in wants.iter().filter(is_meant) {
                let each = columns.iter().flat_map(|it| sources.iter().map(move |from| (it, from)));
                let each = each.take(MAX_STATEMENTS + 1);
                found
                    .extend(each.map(|(it, from)| statements::select(want, &identifier(it), from)));
            }
        };
        let line = || vec!["line".to_owned()];
        offer(&["count", "find", "first", "last"], &line(), &filtered);
        if self.is_table || has_repeats(self.rows, self.columns.len()) {
            let mut columns =
                if !self.is_table && has_repeats(self.rows, 0) { line() } else { Vec::new() };
            columns.extend_from_slice(&self.columns);
            // A common word would be one of the very values that are compared.
            let sources = if self.is_filtered || self.is_table { &filtered[..] } else { &whole };
            offer(&["count_distinct", "most_common"], &columns, sources);
        }
        let has_digits = |row: &String| row.contains(|c: char| c.is_ascii_digit());
        let of_lines = !self.is_table && self.rows.iter().any(has_digits);
        let numeric = if of_lines { &["last_number".to_owned()] } else { &self.numeric[..] };
        offer(&["sum", "average", "max", "min"], numeric, &filtered);
        self.form(sql, found, &[])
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
    pub(super) fn saving(&self, sql: &ToolSpec, to: &[&str]) -> Option<ToolSpec> {
        if to.is_empty() || !(self.is_table || self.is_filtered || !self.file.is_complete) {
            return None;
        }
        let sources = self.sources();
        let selected = self.named.iter().map(|column| identifier(column)).chain(["*".into()]);
        let found = selected.flat_map(|selected| {
            sources.iter().map(move |from| format!("SELECT {selected} FROM {from}"))
        });
        self.form(sql, found.take(MAX_STATEMENTS + 1).collect(), to)
    }

    /// The file, with each `WHERE` that the task may mean, and with none.
    fn sources(&self) -> Vec<String> {
        let texts: BTreeSet<_> = self.containing.iter().flat_map(|text| self.tests(text)).collect();
        let bounds = self.numeric.iter().flat_map(|column| {
            let column = identifier(column);
            self.numbers
                .iter()
                .flat_map(move |it| ["<", ">"].map(|sign| format!("{column} {sign} {it}")))
        });
        let bounds: Vec<_> = bounds.take(MAX_STATEMENTS).collect();
        let both =
            texts.iter().flat_map(|text| bounds.iter().map(move |it| format!("{text} AND {it}")));
        let tests = texts.iter().chain(&bounds).cloned().chain(both).take(MAX_STATEMENTS);
        let file = literal(&self.file.path);
        tests.map(|test| format!("{file} WHERE {test}")).chain([file.clone()]).collect()
    }

    /// The conditions that find the rows with `text`.
    fn tests(&self, text: &str) -> Vec<String> {
        let wanted = literal(text);
        if !self.is_table {
            return vec![format!("has(line, {wanted})")];
        }
        let tests = self.columns.iter().enumerate().filter_map(|(at, column)| {
            let (column, cells) = (identifier(column), || self.cells.iter().map(|row| &row[at]));
            match cells().any(|cell| cell == text) {
                true => Some(format!("{column} = {wanted}")),
                false => {
                    cells().any(|it| it.contains(text)).then(|| format!("has({column}, {wanted})"))
                }
            }
        });
        tests.collect()
    }

    fn form(&self, sql: &ToolSpec, found: Vec<String>, to: &[&str]) -> Option<ToolSpec> {
        let query = match found.len() {
            0 => return None,
            // What is past the end of an excerpt cannot be listed.
            1..=MAX_STATEMENTS if self.file.is_complete => json!({"enum": found}),
            _ => statements::any_on(&[&self.file.path]),
        };
        Some(statements::form(sql, query, to))
    }
}

/// The columns and the cells of what was shown of a table.
fn as_table(file: &Shown) -> Option<(Vec<String>, Vec<Vec<String>>)> {
    let text = table::is_named_as_table(Path::new(&file.path)).then(|| file.lines.join("\n"))?;
    let table = Table::open(text.into_bytes().into(), &Options::default()).ok()?;
    let (names, mut rows) = (table.column_names(&|| Ok(())).ok()?, table.rows().ok()?);
    let mut cells = Vec::new();
    while rows.advance().unwrap_or(false) {
        cells.push((0..names.len()).map(|at| rows.row().cell(at).to_owned()).collect());
    }
    Some((names, cells))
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

/// The columns for the words that every row has.
fn positions(rows: &[String]) -> Vec<String> {
    let fields = rows.iter().map(|row| row.split_whitespace().count()).min().unwrap_or(0);
    (1..=fields.min(MAX_WORDS)).filter(|_| fields > 1).map(|place| format!("word{place}")).collect()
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
