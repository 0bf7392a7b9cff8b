//! Finds out what the columns of a table hold, from all of its rows and in bounded memory.

use std::collections::HashMap;
use std::io;

use icu_normalizer::ComposingNormalizer;

use super::number::{self, Mark};
use super::rows::Occurrences;
use super::{Checkpoint, Row, Table, date, duration, quoted, total};

/// How many of a column's first cells are compared for two spellings of one value.
const COMPARED_CELLS: usize = 2000;
const COMPARED_BYTES: usize = 40;

/// What a column holds.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    /// Every cell is missing.
    Empty,
    Number {
        mark: Mark,
        is_whole: bool,
        /// Whether every value is printed as it is written.
        is_usual: bool,
    },
    /// `true` and `false`.
    Flag,
    /// Digits that a number would not keep, such as `007`.
    Code {
        /// Whether they are all as long, so that no two stand for one number.
        is_even: bool,
    },
    /// In this format, or else year first.
    Date(Option<&'static str>),
    /// Such as `9:30:00`, where not all are as long.
    Duration,
    /// It looks like numbers or dates, but cannot be put in order as it is.
    Doubtful {
        /// The way out, as an SQL expression in which `{}` is the column.
        remedy: String,
    },
    Text,
}

/// One column, as a survey found it.
#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) kind: Kind,
    pub(crate) missing: usize,
    /// How its missing cells are written, if all alike.
    pub(crate) missing_as: String,
    /// Why it is of its kind, or what was assumed, where that is not plain to see.
    pub(crate) remark: Option<String>,
    /// The first values of a column of text, by their [`comparable`] form.
    pub(crate) values: HashMap<String, String>,
}

pub(crate) struct Survey {
    /// Without a last row that only sums up the others.
    pub(crate) rows: usize,
    /// `None` for those that were not asked for.
    pub(crate) columns: Vec<Option<Column>>,
    pub(crate) notes: Vec<String>,
    /// Whether it reached the end.
    pub(super) is_whole: bool,
}

impl Survey {
    /// `wanted` says of each column whether to look at it. No more than `max_bytes` are read.
    pub(crate) fn of(
        table: &Table,
        wanted: &[bool],
        max_bytes: usize,
        checkpoint: Checkpoint<'_>,
    ) -> io::Result<Self> {
        let places = (0..wanted.len()).filter(|at| wanted[*at]);
        let mut tallies: Vec<_> = places.map(|at| (at, Tally::default())).collect();
        let mut count = 0;
        let mut add = |row: &Row| {
            count += 1;
            for (at, tally) in &mut tallies {
                tally.add(row.cell(*at), row.line);
            }
        };
        // A row that is labelled as a total is held back until it is known whether it is the last.
        let (mut held, mut labelled) = (None::<Row>, Occurrences::default());
        let (mut rows, may_have_total) = (table.rows()?, table.layout.first_line.is_some());
        while rows.bytes() < max_bytes && rows.advance_checked(checkpoint)? {
            if let Some(row) = held.take() {
                labelled.add(row.line);
                add(&row);
            }
            match may_have_total && total::has_total_label(rows.row()) {
                true => held = Some(rows.row().clone()),
                false => add(rows.row()),
            }
        }
        let is_whole = rows.bytes() < max_bytes;
        let mut notes = [table.notes(), &rows.notes()].concat();
        match held {
            Some(row) if is_whole && total::sums_up(table, &row, checkpoint)? => {
                notes.push(format!("line {}: left out, as the Total of the rows above", row.line));
            }
            Some(row) => {
                labelled.add(row.line);
                add(&row);
            }
            None => {}
        }
        notes.extend(labelled.note("labelled like a Total, but counted as data"));
        let mut columns = vec![None; wanted.len()];
        for (at, tally) in tallies {
            columns[at] = Some(tally.column(table));
        }
        Ok(Self { rows: count, columns, notes, is_whole })
    }
}

/// A cell that shows something about its column.
#[derive(Clone)]
struct Sample {
    line: usize,
    cell: String,
}

impl Sample {
    fn keep_first(kept: &mut Option<Self>, cell: &str, line: usize) {
        kept.get_or_insert_with(|| Self { line, cell: cell.to_owned() });
    }
}

impl std::fmt::Display for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on line {}", quoted(&self.cell), self.line)
    }
}

/// A column's cells as numbers with one decimal mark. Each field is the first such cell.
#[derive(Default)]
struct Reading {
    not_number: Option<Sample>,
    respelled: Option<Sample>,
    code: Option<Sample>,
    has_fraction: bool,
    has_unusual: bool,
}

impl Reading {
    fn add(&mut self, mark: Mark, cell: &str, line: usize) -> bool {
        let Some((plain, shape)) = mark.plain(cell) else { return false };
        self.has_fraction |= !shape.is_whole;
        self.has_unusual |= !shape.is_usual;
        if shape.is_code {
            Sample::keep_first(&mut self.code, cell, line);
        }
        if !shape.is_usual && plain != cell.trim() {
            Sample::keep_first(&mut self.respelled, cell, line);
        }
        true
    }
}

#[derive(Default)]
struct Tally {
    cells: usize,
    empty: usize,
    /// Cells such as `NA`, which are missing among numbers and text among text.
    marked: usize,
    marker: Option<String>,
    has_other_markers: bool,
    /// Cells that are numbers, even with a unit.
    amounts: usize,
    point: Reading,
    comma: Reading,
    length: usize,
    is_uneven: bool,
    flags: usize,
    iso_dates: usize,
    /// Cells such as `9:30`, and such as `9:30:00`.
    short_times: usize,
    long_times: usize,
    zone: Option<String>,
    other_zone: Option<Sample>,
    /// The formats that fit every date so far. It is `None` before the first.
    formats: Option<Vec<&'static str>>,
    /// The first values, by what is left without their letter case or their last zeros.
    values: HashMap<String, String>,
    /// Two spellings of one of those.
    twins: Option<(String, String)>,
}

impl Tally {
    fn add(&mut self, cell: &str, line: usize) {
        self.cells += 1;
        if cell.is_empty() {
            self.empty += 1;
            return;
        }
        let is_point_number = self.point.add(Mark::Point, cell, line);
        if !is_point_number && number::is_missing(cell) {
            self.marked += 1;
            self.has_other_markers |= self.marker.get_or_insert_with(|| cell.to_owned()) != cell;
            return;
        }
        if self.comma.not_number.is_none() && !self.comma.add(Mark::Comma, cell, line) {
            Sample::keep_first(&mut self.comma.not_number, cell, line);
        }
        self.is_uneven |= self.length != 0 && self.length != cell.len();
        self.length = cell.len();
        if self.cells <= COMPARED_CELLS && cell.len() <= COMPARED_BYTES {
            self.compare(cell, is_point_number);
        }
        if is_point_number {
            self.amounts += 1;
        } else {
            self.add_text(cell, line);
        }
    }

    fn add_text(&mut self, cell: &str, line: usize) {
        Sample::keep_first(&mut self.point.not_number, cell, line);
        if date::is_iso(cell) {
            self.iso_dates += 1;
            let zone = date::zone(cell);
            if self.zone.get_or_insert_with(|| zone.to_owned()) != zone {
                Sample::keep_first(&mut self.other_zone, cell, line);
            }
            return;
        }
        match duration::sort_key(cell).map(|_| cell.matches(':').count()) {
            Some(1) => self.short_times += 1,
            Some(_) => self.long_times += 1,
            None => {}
        }
        self.flags += usize::from(flag(cell).is_some());
        self.amounts += usize::from(number::is_decorated(cell) || cell.starts_with('='));
        let formats = self.formats.get_or_insert_with(|| date::FORMATS.to_vec());
        formats.retain(|format| date::to_iso(cell, format).is_some());
    }

    fn compare(&mut self, cell: &str, is_number: bool) {
        let key = match is_number {
            true if !cell.contains('.') || cell.contains(['e', 'E']) => return,
            true => cell.trim_end_matches('0').to_owned(),
            false => comparable(cell),
        };
        let first = self.values.entry(key).or_insert_with(|| cell.to_owned());
        if first != cell && self.twins.is_none() {
            self.twins = Some((first.clone(), cell.to_owned()));
        }
    }

    fn column(self, table: &Table) -> Column {
        let (kind, remark) = self.kind(table);
        let keeps_markers = kind == Kind::Text;
        let is_alike = self.empty == 0 && !self.has_other_markers && !keeps_markers;
        Column {
            missing: self.empty + if keeps_markers { 0 } else { self.marked },
            missing_as: self.marker.filter(|_| is_alike).unwrap_or_default(),
            values: if keeps_markers { self.values } else { HashMap::new() },
            kind,
            remark,
        }
    }

    fn kind(&self, table: &Table) -> (Kind, Option<String>) {
        let filled = self.cells - self.empty - self.marked;
        let doubt =
            |remedy: &str, why: String| (Kind::Doubtful { remedy: remedy.into() }, Some(why));
        let (point, comma) = (&self.point.not_number, &self.comma.not_number);
        let (Some(point), Some(comma)) = (point, comma) else {
            return if filled == 0 { (Kind::Empty, None) } else { self.numeric_kind(table) };
        };
        if self.flags == filled {
            return (Kind::Flag, None);
        }
        if self.is_uneven && self.short_times + self.long_times == filled {
            // `squeue` writes `5:30` for minutes and seconds, and a clock for hours and minutes.
            let remark = "some times have two parts and some three, so they sort as text";
            return match self.short_times.min(self.long_times) {
                0 => (Kind::Duration, None),
                _ => (Kind::Text, Some(remark.into())),
            };
        }
        if self.iso_dates == filled {
            return match &self.other_zone {
                Some(other) => doubt("datetime({})", format!("{other} is in another time zone")),
                None => (Kind::Date(None), None),
            };
        }
        match self.formats.as_deref().unwrap_or_default() {
            [one, other, ..]
                if date::to_iso(&point.cell, one) != date::to_iso(&point.cell, other)
                    || one.contains("%m") =>
            {
                let remedy = format!("iso_date({{}}, '{one}') or iso_date({{}}, '{other}')");
                return doubt(&remedy, format!("{point} may have its day or its month first"));
            }
            [format, ..] => return (Kind::Date(Some(format)), None),
            [] => {}
        }
        if 2 * self.amounts >= filled {
            let latest = if comma.line > point.line { comma } else { point };
            return match latest.cell.starts_with('=') {
                true => doubt("number({})", format!("{latest} is a formula with no stored value")),
                false => doubt("number({})", format!("{latest} is not a number")),
            };
        }
        let twins = self.twins.as_ref().map(|(one, other)| {
            let letters = |text: &str| text.to_lowercase().replace(char::is_whitespace, "");
            let cause = match letters(one) == letters(other) {
                true if one.to_lowercase() == other.to_lowercase() => "case",
                true => "spaces",
                false => "how a letter is encoded",
            };
            format!(
                "{} and {} differ in {cause}, and count as two values",
                quoted(one),
                quoted(other)
            )
        });
        let marker =
            self.marker.as_ref().map(|it| format!("{} is text here, not missing", quoted(it)));
        (Kind::Text, twins.into_iter().chain(marker).reduce(|one, other| format!("{one}; {other}")))
    }

    /// For a column that at least one decimal mark can read.
    fn numeric_kind(&self, table: &Table) -> (Kind, Option<String>) {
        let (point, comma) = (&self.point, &self.comma);
        let separated = [&point.respelled, &comma.respelled].into_iter().flatten();
        let mut separated = separated.filter(|sample| sample.cell.contains([',', '.']));
        let mark = match (&point.not_number, &comma.not_number, separated.next()) {
            (Some(_), ..) => Mark::Comma,
            (_, Some(_), _) | (.., None) => Mark::Point,
            // Such as `1,250` or `1.250`, which either mark can read.
            (.., Some(sample)) => {
                match (table.layout.mark, sample.cell.contains('.'), table.delimiter()) {
                    (Some(Mark::Point), ..) => Mark::Point,
                    // Elsewhere the commas of another column may as well be those of lists.
                    (Some(Mark::Comma), false, _) | (Some(Mark::Comma), true, Some(';')) => {
                        Mark::Comma
                    }
                    (None, true, delimiter) if delimiter != Some(';') => Mark::Point,
                    _ => {
                        let remedy = match sample.cell.contains(',') {
                            true => "number(replace({}, ',', '')) or number(replace({}, ',', '.'))",
                            false => "number(replace({}, '.', '')) or number({})",
                        };
                        let why = format!("{sample} may have thousands or decimals");
                        return (Kind::Doubtful { remedy: remedy.into() }, Some(why));
                    }
                }
            }
        };
        let reading = if mark == Mark::Point { point } else { comma };
        if let Some(sample) = &reading.respelled {
            // On a line of a log, `1 250` is two numbers.
            let is_delimited = table.layout.first_line.is_some() || table.delimiter().is_some();
            if sample.cell.trim().contains(' ') && !is_delimited {
                return (Kind::Text, None);
            }
            let plain = mark.plain(&sample.cell).map(|(plain, _)| plain).unwrap_or_default();
            let kind = Kind::Number { mark, is_whole: !reading.has_fraction, is_usual: false };
            return (kind, Some(format!("{} is read as {plain}", quoted(&sample.cell))));
        }
        match (&reading.code, &self.twins) {
            (Some(_), _) => (Kind::Code { is_even: !self.is_uneven && self.length <= 18 }, None),
            (_, Some((one, other))) => (
                Kind::Code { is_even: false },
                Some(format!("{one} and {other} count as different values")),
            ),
            _ => {
                let (is_whole, is_usual) = (!reading.has_fraction, !reading.has_unusual);
                (Kind::Number { mark, is_whole, is_usual }, None)
            }
        }
    }
}

/// Without the letter case, the kinds of space and the forms of a letter that a reader would not notice.
pub(crate) fn comparable(cell: &str) -> String {
    let cell = ComposingNormalizer::new_nfkc().normalize(cell);
    cell.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// The value of `true` or `false`, in any letter case.
pub(crate) fn flag(cell: &str) -> Option<bool> {
    [false, true]
        .into_iter()
        .find(|it| cell.eq_ignore_ascii_case(if *it { "true" } else { "false" }))
}
