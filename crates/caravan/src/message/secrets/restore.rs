//! Puts a file's real values back into what the model wrote for it.

use std::collections::{BTreeSet, HashMap};

use super::{MARKER, Secrets, masked};
use crate::message::text;

/// A marker is known by what precedes it on its line, up to this many bytes.
const LEAD: usize = 200;

impl Secrets {
    /// `text` with each marker replaced by the value that it hides in `file`. The error is the start
    /// of a line whose marker stands for no value there, or for one of several.
    pub(crate) fn restore(&self, text: &str, file: &str) -> Result<String, String> {
        let spans = self.find(file);
        if spans.is_empty() && file.contains(MARKER) {
            // The file is about markers, and hides nothing.
            return Ok(text.to_owned());
        }
        let shown = masked(file.to_owned(), &spans);
        let mut values: HashMap<&str, BTreeSet<&str>> = HashMap::new();
        let (mut in_file, mut in_shown) = (0, 0);
        for span in &spans {
            in_shown += span.start - in_file;
            values.entry(lead(&shown[..in_shown])).or_default().insert(&file[span.clone()]);
            in_shown += MARKER.len();
            in_file = span.end;
        }
        for (at, _) in shown.match_indices(MARKER) {
            values.entry(lead(&shown[..at])).or_insert_with(|| [MARKER].into());
        }

        let (mut restored, mut copied) = (String::new(), 0);
        for (at, _) in text.match_indices(MARKER) {
            let wanted = lead(&text[..at]);
            // Only the text's first line can start in the middle of one of the file's.
            let may_be_part = !wanted.is_empty() && !text[..at].contains('\n');
            let candidates = values.get(wanted).cloned().unwrap_or_else(|| {
                let longer =
                    values.iter().filter(|(lead, _)| may_be_part && lead.ends_with(wanted));
                longer.flat_map(|(_, values)| values).copied().collect()
            });
            let value = candidates.first().filter(|_| candidates.len() == 1);
            restored.extend([&text[copied..at], value.ok_or(wanted)?]);
            copied = at + MARKER.len();
        }
        Ok(restored + &text[copied..])
    }
}

/// The last line of `before`, without what indents it or makes it a comment.
fn lead(before: &str) -> &str {
    let line = text::tail(before, LEAD).rsplit('\n').next().unwrap_or_default();
    line.trim_start_matches([' ', '\t', '#', '\u{feff}'])
}
