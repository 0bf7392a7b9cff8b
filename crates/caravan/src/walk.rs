//! The files of a tree, by name and depth first, without following links.
//!
//! A folder's listing tells whether it has ignore files, so none is asked for in vain: on a network
//! file system each such miss is a round trip.

use std::ffi::OsStr;
use std::fs::{self, FileType};
use std::path::{Path, PathBuf};

use crate::ignores::{self, Rules};

/// What a [`Walk`] does with an entry, and for a folder with all that is in it.
pub(crate) enum Choice {
    Leave,
    Take,
    TakeUnlessIgnored,
}

/// Gives all that it takes but the folders. One that cannot be read counts as empty.
pub(crate) struct Walk<F> {
    choose: F,
    /// The next comes last.
    pending: Vec<(PathBuf, Option<Folder>)>,
    has_ignored: bool,
}

/// With the rules of those around it, unless ignore files do not count.
struct Folder(Option<Rules>);

impl<F: FnMut(&Path, &OsStr, FileType) -> Choice> Walk<F> {
    /// `choose` is given the path, name and type of every entry below `root`.
    pub(crate) fn new(root: &Path, heeds_ignore_files: bool, choose: F) -> Self {
        let folder = root.is_dir().then(|| Folder(heeds_ignore_files.then(|| Rules::above(root))));
        Self { choose, pending: vec![(root.to_owned(), folder)], has_ignored: false }
    }

    /// Whether an ignore file has kept something out so far.
    pub(crate) fn has_ignored(&self) -> bool {
        self.has_ignored
    }

    fn enter(&mut self, dir: &Path, Folder(mut rules): Folder) {
        let listing = fs::read_dir(dir).into_iter().flatten().map_while(Result::ok);
        let mut entries: Vec<_> = listing
            .filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?)))
            .collect();
        entries.sort_unstable_by(|(a, _), (b, _)| b.cmp(a));
        if entries.iter().any(|(name, _)| ignores::holds_rules(name)) {
            rules = rules.map(|outer| outer.inside(dir));
        }
        for (name, kind) in entries {
            let path = dir.join(&name);
            let is_ignored =
                || rules.as_ref().is_some_and(|rules| rules.ignore(&path, kind.is_dir()));
            match (self.choose)(&path, &name, kind) {
                Choice::Leave => {}
                Choice::TakeUnlessIgnored if is_ignored() => self.has_ignored = true,
                _ => self.pending.push((path, kind.is_dir().then(|| Folder(rules.clone())))),
            }
        }
    }
}

impl<F: FnMut(&Path, &OsStr, FileType) -> Choice> Iterator for Walk<F> {
    type Item = PathBuf;

    fn next(&mut self) -> Option<PathBuf> {
        loop {
            match self.pending.pop()? {
                (dir, Some(folder)) => self.enter(&dir, folder),
                (file, None) => return Some(file),
            }
        }
    }
}
