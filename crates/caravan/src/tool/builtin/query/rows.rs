//! A file as rows: the lines of a text, or those of a table below its header.

use std::fmt;
use std::io::{self, BufRead, Read};
use std::iter::repeat;
use std::path::Path;

use regex::{Regex, RegexBuilder};

use crate::message::Secrets;
use crate::tool::ToolError;

const MAX_LINE: usize = 1 << 20;

pub(super) struct Row {
    pub(super) line: String,
    /// The cell of the chosen column.
    cell: Option<String>,
}

impl Row {
    /// Before anything is cut, since half a key is not recognised.
    pub(super) fn redacted(self, secrets: &Secrets) -> Self {
        Self { line: secrets.redact(self.line), cell: self.cell.map(|cell| secrets.redact(cell)) }
    }

    pub(super) fn value(&self) -> &str {
        self.cell.as_deref().unwrap_or(&self.line).trim()
    }

    /// The cell as a number. With no column, the last number on the line.
    pub(super) fn number(&self) -> Option<f64> {
        let parse = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        if self.cell.is_some() {
            return parse(self.value());
        }
        let words = self.line.rsplit(|c: char| c.is_whitespace() || ",;=()[]\"".contains(c));
        words.map(|word| word.trim_end_matches(|c: char| !c.is_ascii_digit())).find_map(parse)
    }
}

/// The first line of a table.
pub(crate) struct Header {
    pub(super) line: String,
    pub(super) separator: u8,
    pub(crate) names: Vec<String>,
}

impl Header {
    /// The columns that have a number in one of `rows`.
    pub(crate) fn numeric(&self, rows: &[String]) -> Vec<String> {
        let rows: Vec<_> = rows.iter().map(|row| cells(row, self.separator)).collect();
        let has_number = |place: usize| {
            rows.iter()
                .any(|cells| cells.get(place).is_some_and(|cell| cell.parse::<f64>().is_ok()))
        };
        let names = self.names.iter().enumerate().filter(|(place, _)| has_number(*place));
        names.map(|(_, name)| name.clone()).collect()
    }

    /// Such as `name: Al, kg: 7`, since a small model miscounts commas.
    pub(super) fn label(&self, line: &str) -> String {
        let names = self.names.iter().map(|name| format!("{name}: ")).chain(repeat(String::new()));
        let cells = names.zip(cells(line, self.separator)).map(|(name, cell)| name + &cell);
        cells.collect::<Vec<_>>().join(", ")
    }
}

/// `first_line` as a header, if the file is named as a table.
pub(crate) fn header_of(path: &Path, first_line: &str) -> Option<Header> {
    let extension = path.extension()?.to_str()?.to_lowercase();
    let uses = |separator: &u8| first_line.bytes().filter(|byte| byte == separator).count();
    let separator = match extension.as_str() {
        "tsv" => b'\t',
        "csv" => (*b"\t;,").into_iter().max_by_key(uses)?,
        _ => return None,
    };
    Some(Header { line: first_line.to_owned(), separator, names: cells(first_line, separator) })
}

pub(super) fn cells(line: &str, separator: u8) -> Vec<String> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).buffer_capacity(line.len() + 1);
    let record = reader.from_reader(line.as_bytes()).into_records().flatten().next();
    record.iter().flatten().map(|cell| cell.trim().to_owned()).collect()
}

pub(super) struct Rows<R> {
    file: R,
    /// The first line, if it is no header.
    waiting: Option<String>,
    table: Option<Header>,
    /// Its place and its name.
    column: Option<(usize, String)>,
}

impl<R: BufRead> Rows<R> {
    /// `column` is a name in a table's header, or a position counted from 1.
    pub(super) fn open(file: R, path: &Path, column: Option<&str>) -> io::Result<Self> {
        let mut rows = Self { file, waiting: None, table: None, column: None };
        let first = rows.line()?;
        rows.table = first.as_ref().and_then(|line| header_of(path, line));
        rows.waiting = first.filter(|_| rows.table.is_none());
        let Some(column) = column.map(str::trim).filter(|name| !name.is_empty()) else {
            return Ok(rows);
        };
        let names = rows.table().map_or(&[][..], |table| &table.names);
        let named = names.iter().position(|name| name.to_lowercase() == column.to_lowercase());
        let place = named.or_else(|| column.parse::<usize>().ok()?.checked_sub(1));
        let place = place.ok_or_else(|| {
            let known = if names.is_empty() { "1, 2, …".into() } else { names.join(", ") };
            io::Error::other(format!("it has no column {column}, only {known}"))
        })?;
        rows.column = Some((place, column.to_owned()));
        Ok(rows)
    }

    /// The next line that is not blank. In a table, a quoted cell may run over several.
    fn line(&mut self) -> io::Result<Option<String>> {
        let (mut bytes, mut is_quoted) = (Vec::new(), false);
        while is_quoted || bytes.trim_ascii().is_empty() {
            let start = if is_quoted { bytes.len() } else { 0 };
            bytes.truncate(start);
            let room = (MAX_LINE + 1 - start) as u64;
            if self.file.by_ref().take(room).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            if bytes.len() > MAX_LINE || bytes[start..].contains(&0) {
                return Err(io::Error::other("it is not UTF-8 text in lines of at most 1 MiB"));
            }
            let quotes = bytes[start..].iter().filter(|byte| **byte == b'"').count();
            is_quoted ^=
                self.table().is_some_and(|table| table.separator == b',') && quotes % 2 == 1;
        }
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        Ok((!line.is_empty()).then(|| line.trim_start_matches('\u{feff}').to_owned()))
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Row>> {
        let line = self.waiting.take().map_or_else(|| self.line(), |line| Ok(Some(line)))?;
        Ok(line.map(|line| {
            let cell = self.column.as_ref().map(|(place, _)| match self.table() {
                Some(table) => cells(&line, table.separator).into_iter().nth(*place),
                None => line.split_whitespace().nth(*place).map(str::to_owned),
            });
            Row { cell: cell.map(Option::unwrap_or_default), line }
        }))
    }

    pub(super) fn table(&self) -> Option<&Header> {
        self.table.as_ref()
    }

    pub(super) fn column(&self) -> Option<&str> {
        self.column.as_ref().map(|(_, name)| name.as_str())
    }

    pub(super) fn noun(&self) -> &'static str {
        if self.table.is_some() { "rows" } else { "lines" }
    }
}

/// Which rows count.
pub(super) struct Filter {
    containing: Option<(String, Regex)>,
    above: Option<f64>,
    below: Option<f64>,
}

impl Filter {
    /// `containing` must start a word, and a number must be all of one. Capitals match only capitals.
    pub(super) fn new(
        containing: Option<&str>,
        above: Option<f64>,
        below: Option<f64>,
    ) -> Result<Self, ToolError> {
        let containing = containing.map(|text| text.trim().trim_matches('*'));
        let containing = containing.filter(|text| !text.is_empty()).map(|text| {
            let start = if text.starts_with(char::is_alphanumeric) { r"(^|[\W_])" } else { "" };
            let end = if text.ends_with(|c: char| c.is_ascii_digit()) { r"($|\D)" } else { "" };
            let mut pattern = RegexBuilder::new(&format!("{start}{}{end}", regex::escape(text)));
            let pattern = pattern.case_insensitive(!text.contains(char::is_uppercase)).build();
            pattern.map(|pattern| (text.to_owned(), pattern)).map_err(ToolError::new)
        });
        Ok(Self { containing: containing.transpose()?, above, below })
    }

    pub(super) fn has_text(&self) -> bool {
        self.containing.is_some()
    }

    pub(super) fn passes(&self, row: &Row) -> bool {
        self.containing.as_ref().is_none_or(|(_, pattern)| pattern.is_match(&row.line))
            && self.above.is_none_or(|floor| row.number().is_some_and(|number| number > floor))
            && self.below.is_none_or(|roof| row.number().is_some_and(|number| number < roof))
    }
}

/// Such as ` with ERROR above 5`.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.containing.iter().try_for_each(|(text, _)| write!(f, " with {text}"))?;
        self.above.iter().try_for_each(|floor| write!(f, " above {floor}"))?;
        self.below.iter().try_for_each(|roof| write!(f, " below {roof}"))
    }
}
