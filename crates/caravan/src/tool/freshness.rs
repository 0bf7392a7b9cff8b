//! Notices that a file has changed since somebody looked at it, so that no write starts from a stale copy.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

/// Tells one state of a file's contents from another. `None` stands for no file.
pub(super) type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) fn stamp(found: std::io::Result<Metadata>) -> Stamp {
    found.ok().map(|found| (found.ino(), found.len(), found.mtime(), found.mtime_nsec()))
}

/// Resolved paths, and how each was when it was looked at.
#[derive(Debug, Default)]
pub(crate) struct Seen {
    stamps: Mutex<HashMap<PathBuf, Stamp>>,
    /// When a resumed session began, and when it was taken up again.
    unknown: Mutex<Option<(SystemTime, SystemTime)>>,
}

impl Seen {
    /// What the model looked at earlier in the session, and when, is not known. So any file that was
    /// written since the session `began` is stale until it is read.
    pub(crate) fn resume(&self, began: SystemTime) {
        self.stamps.lock().clear();
        *self.unknown.lock() = Some((began, SystemTime::now()));
    }

    pub(super) fn note(&self, path: &Path, stamp: Stamp) {
        self.stamps.lock().insert(path.to_owned(), stamp);
    }

    /// Takes the file as it is now for the one that was seen. That is for our own undoing of a change.
    pub(crate) fn renew(&self, path: &Path) {
        self.note(path, stamp(path.symlink_metadata()));
    }

    pub(super) fn note_first(&self, path: &Path, stamp: Stamp) {
        self.stamps.lock().entry(path.to_owned()).or_insert(stamp);
    }

    /// Whether it was looked at, and has been different since. It blocks.
    pub(super) fn is_stale(&self, path: &Path, now: Stamp) -> bool {
        let is_written_in = |(began, resumed)| {
            let written = path.symlink_metadata().and_then(|found| found.modified());
            written.is_ok_and(|written| began < written && written < resumed)
        };
        let unknown = *self.unknown.lock();
        if unknown.is_some_and(is_written_in) {
            self.note_first(path, None);
        }
        self.stamps.lock().get(path).is_some_and(|then| *then != now)
    }
}
