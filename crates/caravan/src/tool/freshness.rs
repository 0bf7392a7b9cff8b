//! Notices that a file has changed since somebody looked at it, so that no write starts from a stale copy.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// Tells one state of a file's contents from another. `None` stands for no file.
pub(super) type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) fn stamp(found: std::io::Result<Metadata>) -> Stamp {
    found.ok().map(|found| (found.ino(), found.len(), found.mtime(), found.mtime_nsec()))
}

/// Resolved paths, and how each was when it was looked at.
#[derive(Debug, Default)]
pub(crate) struct Seen(Mutex<HashMap<PathBuf, Stamp>>);

impl Seen {
    pub(super) fn note(&self, path: &Path, stamp: Stamp) {
        self.0.lock().insert(path.to_owned(), stamp);
    }

    pub(super) fn note_first(&self, path: &Path, stamp: Stamp) {
        self.0.lock().entry(path.to_owned()).or_insert(stamp);
    }

    /// Whether it was looked at, and has been different since.
    pub(super) fn is_stale(&self, path: &Path, now: Stamp) -> bool {
        self.0.lock().get(path).is_some_and(|then| *then != now)
    }
}
