//! Finds credentials in text, so that none appears in a result, an error or a record.
//!
//! A credential is found by its value, where that is known, and otherwise by its format or by the
//! name that it is given to. Only the value is masked, so the text around it stays usable.

mod assignment;
mod formats;
mod names;
mod restore;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use parking_lot::RwLock;

/// What stands in the place of a credential.
pub(crate) const MARKER: &str = "[REDACTED:key]";

/// Shorter values are placeholders such as `x` or `EMPTY`; hiding them would garble ordinary text.
const MIN_LEN: usize = 8;

/// A shared set of secret values. Clones see what is added later, such as a key a command printed.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    values: BTreeSet<String>,
    /// Finds `values`. It is built when first needed.
    finder: OnceLock<AhoCorasick>,
    revealed_names: BTreeSet<String>,
    revealed_values: BTreeSet<String>,
}

impl Secrets {
    /// Hides `value` from now on.
    pub fn add(&self, value: &str) {
        let mut known = self.0.write();
        if value.len() >= MIN_LEN && !MARKER.contains(value) && known.values.insert(value.into()) {
            known.finder.take();
        }
    }

    /// Says that what is given to `name`, as a variable or in a text, is no secret. It comes before
    /// [`add_variable`](Self::add_variable).
    pub fn reveal(&self, name: &str) {
        self.0.write().revealed_names.insert(name.into());
    }

    /// Hides whatever is a credential in a variable's value, and returns whether anything is.
    pub fn add_variable(&self, name: &str, value: &str) -> bool {
        let value = value.trim();
        if self.0.read().revealed_names.contains(name) {
            self.0.write().revealed_values.insert(value.into());
            return false;
        }
        // A function is code, and a stand-in key such as `lm-studio` may also name a directory.
        if name.starts_with("BASH_FUNC_") || name.ends_with("PATH") || names::is_path(value) {
            return false;
        }
        let mut found = self.find(value);
        if names::holds_credential(name, value) {
            found.push(0..value.len());
        }
        // A password such as `postgres` is masked where it is assigned, but not wherever it is a word.
        let parts = found.iter().map(|span| &value[span.clone()]);
        parts.filter(|part| !names::is_word(part)).for_each(|part| self.add(part));
        !found.is_empty()
    }

    /// Hides the credentials in a file of variables or keys, and returns the names that have one.
    pub(crate) fn add_file(&self, text: &str) -> Vec<String> {
        formats::private_keys(text).into_iter().for_each(|line| self.add(&text[line]));
        let variables = text.trim_start_matches('\u{feff}').lines().filter_map(assignment::in_file);
        let secret = variables.filter(|(name, value)| self.add_variable(name, value));
        secret.map(|(name, _)| name.to_owned()).collect()
    }

    /// `text` with every credential replaced by a marker.
    pub fn redact(&self, text: String) -> String {
        let found = self.find(&text);
        masked(text, &found)
    }

    /// As [`redact`](Self::redact), but for the known values alone. This is for what a model wrote,
    /// where anything else that looks like a credential is its own invention.
    pub fn redact_known(&self, text: String) -> String {
        let known = self.0.read();
        let found = known.settle(&text, known.occurrences(&text));
        masked(text, &found)
    }

    /// Where the credentials are, in order and without overlaps.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let known = self.0.read();
        let mut found = scan::credentials(text, &known.revealed_names);
        found.extend(known.occurrences(text));
        known.settle(text, found)
    }
}

impl Known {
    fn occurrences(&self, text: &str) -> Vec<Range<usize>> {
        if self.values.is_empty() {
            return Vec::new();
        }
        let finder = self.finder.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            let built = builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&self.values);
            built.expect("the values come to far less than 2 GB")
        });
        finder.find_overlapping_iter(text).map(|found| found.range()).collect()
    }

    /// Sorts and joins the spans, less those that the user has revealed.
    fn settle(&self, text: &str, mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
        let is_revealed = |part: &str| self.revealed_values.iter().any(|it| it.contains(part));
        spans.retain(|span| !is_revealed(&text[span.clone()]));
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
            }
            overlaps
        });
        spans
    }
}

fn masked(text: String, spans: &[Range<usize>]) -> String {
    if spans.is_empty() {
        return text;
    }
    let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
    for span in spans {
        masked.extend([&text[copied..span.start], MARKER]);
        copied = span.end;
    }
    masked + &text[copied..]
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}
