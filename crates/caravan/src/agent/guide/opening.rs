//! What comes with the task: the list of files, and excerpts of the ones that it is about.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use super::{Guide, Tools};
use crate::context::{Listing, wording};
use crate::message::text;

pub(super) const MAX_FILES: usize = 2;
/// A file of up to this many tokens is shown whole. Reading is what a CPU spends its time on, and
/// a model that sees a long file tries to count it by eye.
const WHOLE_TOKENS: usize = 220;
/// How much of a file is searched for lines that share words with the task.
const READ_TOKENS: usize = 20_000;
const READ_LINES: usize = 2000;
const FIRST_LINES: usize = 3;
const MATCHING_LINES: usize = 3;
const LINE_BYTES: usize = 160;
/// Stands for the lines that an excerpt leaves out.
pub(super) const GAP: &str = "...";

/// A file as it was when the model saw it.
pub(super) struct Shown {
    pub(super) path: String,
    pub(super) lines: Vec<String>,
    /// Whether `lines` is all of the file.
    pub(super) is_complete: bool,
    /// Whether the model was shown all of it.
    pub(super) is_seen_whole: bool,
}

impl Shown {
    /// From the numbered lines of `read_file`. What has no number is a notice.
    pub(super) fn parse(path: &str, page: &str) -> Option<Self> {
        let lines = || page.lines().skip_while(|line| !line.starts_with("1: "));
        let numbered = lines()
            .zip(1..)
            .map_while(|(line, number): (_, usize)| line.strip_prefix(&format!("{number}: ")));
        let is_complete = numbered.clone().count() == lines().count();
        let lines: Vec<_> = numbered.map(str::to_owned).collect();
        let is_short =
            lines.iter().map(|line| text::tokens(line) + 1).sum::<usize>() <= WHOLE_TOKENS;
        (!lines.is_empty()).then(|| Self {
            path: path.to_owned(),
            lines,
            is_complete,
            is_seen_whole: is_complete && is_short,
        })
    }

    /// Reads `path` as the model would have to, unless that is refused or needs approval.
    pub(super) async fn read(path: &str, tools: &Tools<'_>) -> Option<Self> {
        let output = tools
            .call("read_file", json!({"path": path, "limit": READ_LINES}), READ_TOKENS)
            .await?;
        Self::parse(path, &output.text)
    }

    pub(super) fn excerpt(&self, task: &str) -> String {
        if self.is_seen_whole {
            return format!("{}:\n```\n{}\n```", self.path, self.lines.join("\n"));
        }
        let count = self.lines.len();
        let last = self.is_complete.then_some(count - 1);
        let chosen: BTreeSet<_> =
            (0..FIRST_LINES.min(count)).chain(self.matching(task)).chain(last).collect();
        let mut shown = Vec::new();
        for &index in &chosen {
            shown.push(text::clip(&self.lines[index], LINE_BYTES));
            if !chosen.contains(&(index + 1)) && Some(index) != last {
                shown.push(GAP.into());
            }
        }
        let size = if self.is_complete { "" } else { "over " };
        format!("{} ({size}{count} lines, in part):\n```\n{}\n```", self.path, shown.join("\n"))
    }

    /// For the task's rarest words in the file, the first line that has each.
    fn matching(&self, task: &str) -> Vec<usize> {
        let lines: Vec<_> = self.lines.iter().map(|line| line.to_lowercase()).collect();
        let task = task.replace(&self.path, " ").to_lowercase();
        let words = task
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| word.len() >= 3)
            .take(100);
        let mut found: Vec<_> = words
            .filter_map(|word| {
                let has_word = |line: &&String| {
                    line.split(|c: char| !c.is_alphanumeric() && c != '_')
                        .any(|other| other == word)
                };
                Some((
                    lines.iter().filter(has_word).count(),
                    lines.iter().position(|line| has_word(&line))?,
                ))
            })
            .collect();
        found.sort_unstable();
        found.into_iter().map(|(_, index)| index).take(MATCHING_LINES).collect()
    }
}

impl Guide {
    /// The note that goes ahead of `task`.
    pub(in crate::agent) async fn opening(&mut self, task: &str, tools: &Tools<'_>) -> String {
        let listing = Listing::read(tools.root(), true).await;
        for path in files_meant(task, tools.root(), &listing) {
            self.shown.extend(Shown::read(&path, tools).await);
        }
        let excerpts = self.shown.iter().map(|file| file.excerpt(task));
        [listing.line()].into_iter().chain(excerpts).collect::<Vec<_>>().join("\n")
    }
}

/// The files that `task` names, in full or without their extension; failing that, all of a tiny workspace.
fn files_meant(task: &str, root: &Path, listing: &Listing) -> Vec<String> {
    let words: Vec<_> = wording::words(task).collect();
    let listed = |word: &str, part: fn(&Path) -> Option<&std::ffi::OsStr>| {
        listing
            .files()
            .find(|file| part(Path::new(file)).is_some_and(|part| part.eq_ignore_ascii_case(word)))
            .map(str::to_owned)
    };
    let named = |word: &&str| {
        root.join(word)
            .is_file()
            .then(|| (*word).to_owned())
            .or_else(|| listed(word, Path::file_name))
    };
    let mut files: Vec<_> = words.iter().filter_map(named).collect();
    if files.is_empty() {
        files = words
            .iter()
            .filter(|word| word.len() > 3 && !root.join(word).is_dir())
            .filter_map(|word| listed(word, Path::file_stem))
            .collect();
    }
    // A file that is shown gets edited, so none is shown to a task that names another place.
    let is_place = |word: &&str| {
        wording::extension(word).is_some() || word.contains('/') || root.join(word).is_dir()
    };
    let is_tiny = listing.is_whole() && listing.files().count() <= MAX_FILES;
    if files.is_empty()
        && is_tiny
        && !words.iter().any(is_place)
        && wording::destinations(task).is_empty()
    {
        files = listing.files().map(str::to_owned).collect();
    }
    let mut seen = BTreeSet::new();
    files.into_iter().filter(|file| seen.insert(file.clone())).take(MAX_FILES).collect()
}
