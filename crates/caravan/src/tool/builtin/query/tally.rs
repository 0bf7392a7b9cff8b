//! Reduces rows to the figure that was asked for, in one pass.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::rows::{Header, Row};
use crate::message::text;
use crate::tool::ToolError;

const SHOWN_LINES: usize = 10;
const LINE_BYTES: usize = 400;
/// The memory that distinct values may take.
const MAX_VALUE_BYTES: usize = 64_000_000;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Want {
    Find,
    First,
    Last,
    Count,
    CountDistinct,
    MostCommon,
    Sum,
    Average,
    Max,
    Min,
}

pub(super) struct Tally {
    want: Want,
    rows: usize,
    /// The rows that the answer quotes.
    kept: Vec<Row>,
    numbers: usize,
    sum: f64,
    times: HashMap<String, usize>,
    value_bytes: usize,
}

impl Tally {
    pub(super) fn new(want: Want) -> Self {
        let (kept, times) = Default::default();
        Self { want, rows: 0, kept, numbers: 0, sum: 0.0, times, value_bytes: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(super) fn add(&mut self, row: Row) -> Result<(), ToolError> {
        self.rows += 1;
        match self.want {
            Want::Find if self.kept.len() < SHOWN_LINES => self.kept.push(row),
            Want::First if self.kept.is_empty() => self.kept.push(row),
            Want::Last => self.kept = vec![row],
            Want::Find | Want::First | Want::Count => {}
            Want::CountDistinct | Want::MostCommon => self.add_value(row.value())?,
            Want::Sum | Want::Average | Want::Max | Want::Min => self.add_number(row),
        }
        Ok(())
    }

    fn add_value(&mut self, value: &str) -> Result<(), ToolError> {
        let times = self.times.entry(value.to_owned()).or_insert_with(|| {
            self.value_bytes += value.len() + size_of::<(String, usize)>();
            0
        });
        *times += 1;
        match self.value_bytes > MAX_VALUE_BYTES {
            true => Err(ToolError::new("its distinct values are over 64 MB; use sort and uniq")),
            false => Ok(()),
        }
    }

    fn add_number(&mut self, row: Row) {
        let Some(number) = row.number() else { return };
        (self.numbers, self.sum) = (self.numbers + 1, self.sum + number);
        let beats = |best: f64| if self.want == Want::Min { number < best } else { number > best };
        if self.kept.first().and_then(Row::number).is_none_or(beats) {
            self.kept = vec![row];
        }
    }

    /// `rows` says which rows were counted, such as `lines with ERROR`.
    pub(super) fn report(
        self,
        table: Option<&Header>,
        column: Option<&str>,
        rows: &str,
    ) -> Result<String, ToolError> {
        let labelled = table.filter(|_| self.kept.len() == 1);
        let quoted = self.kept.iter().map(|row| {
            let line = labelled.map_or_else(|| row.line.clone(), |table| table.label(&row.line));
            text::clip(&line, LINE_BYTES).into_owned()
        });
        let quoted = quoted.collect::<Vec<_>>().join("\n");
        let of = column.map(|name| format!(" {name}")).unwrap_or_default();
        let best = || figure(self.kept.first().and_then(Row::number).unwrap_or_default());
        Ok(match self.want {
            Want::Count => format!("{} {rows}", self.rows),
            _ if self.rows == 0 => return Err(ToolError::new(format!("there are no {rows}"))),
            Want::Find if self.rows > SHOWN_LINES => {
                format!("{quoted}\n[of {} {rows}]", self.rows)
            }
            Want::Find | Want::First | Want::Last => quoted,
            Want::CountDistinct => format!("{} distinct{of} values", self.times.len()),
            Want::MostCommon => {
                let most = self.times.values().max().copied().unwrap_or_default();
                let values = self.times.iter().filter(|(_, times)| **times == most);
                let mut values: Vec<_> = values.map(|(value, _)| value.as_str()).collect();
                values.sort_unstable();
                format!("{}: {most} times", text::clip(&values.join(", "), LINE_BYTES))
            }
            _ if self.numbers == 0 => {
                let place = column.map(|name| format!(" in column {name}")).unwrap_or_default();
                return Err(ToolError::new(format!("the {rows} have no number{place}")));
            }
            Want::Sum => format!("sum{of} = {}", figure(self.sum)),
            Want::Average => format!("average{of} = {}", figure(self.sum / self.numbers as f64)),
            Want::Max => format!("max{of} = {}, in: {quoted}", best()),
            Want::Min => format!("min{of} = {}, in: {quoted}", best()),
        } + &match self.rows - self.numbers {
            skipped @ 1.. if self.numbers > 0 => format!("\n[{skipped} {rows} have no number]"),
            _ => String::new(),
        })
    }
}

/// To 12 digits, which hides the rounding of binary fractions.
fn figure(number: f64) -> f64 {
    format!("{number:.11e}").parse().unwrap_or(number)
}
