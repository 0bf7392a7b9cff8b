//! The ignore files that apply in a folder.
//!
//! The `ignore` crate's walker would read them with no cap, and a cloned repository can link one to a
//! device. A rule that cannot be read is dropped, which only leaves more in.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::ByteSlice;
use ignore::DirEntry;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;

/// Later ones outrank earlier ones.
pub(crate) const FILES: [&str; 2] = [".gitignore", ".ignore"];
const REPOSITORY_FILE: &str = ".git/info/exclude";
const MAX_SIZE: u64 = 1 << 20;

/// Outermost first.
#[derive(Clone, Default)]
pub(crate) struct Rules(Vec<Arc<Gitignore>>);

impl Rules {
    /// The rules that `workspace` inherits from a repository around it. Those that ignore the
    /// workspace or all of it, as a repository of dotfiles does, are not about this project.
    pub(crate) fn around(workspace: &Path) -> Self {
        let Some(depth) = workspace.ancestors().position(|dir| dir.join(".git").exists()) else {
            return Self::default();
        };
        let outer: Vec<_> = workspace.ancestors().take(depth + 1).collect();
        let mut rules = Self::default();
        for pair in outer.windows(2).rev() {
            rules = rules.inside(pair[1]);
            if rules.ignore(pair[0], true) || rules.ignore(&workspace.join("any name"), false) {
                return Self::default();
            }
        }
        rules
    }

    /// These rules, and those of the ignore files in `dir`.
    pub(crate) fn inside(mut self, dir: &Path) -> Self {
        let mut builder = GitignoreBuilder::new(dir);
        for file in [REPOSITORY_FILE].iter().chain(&FILES) {
            let bytes = crate::fs::read_capped(&dir.join(file), MAX_SIZE).unwrap_or_default();
            for line in bytes.to_str_lossy().trim_start_matches('\u{feff}').lines() {
                let _ = builder.add_line(None, line);
            }
        }
        self.0.extend(builder.build().ok().filter(|own| !own.is_empty()).map(Arc::new));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn ignore(&self, path: &Path, is_dir: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_dir));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// The rules along a walk that goes depth first.
pub(crate) struct Trail {
    by_depth: Mutex<Vec<Rules>>,
    has_skipped: AtomicBool,
}

impl Trail {
    /// Starts with the user's global rules, and those of `root` and every folder above it.
    pub(crate) fn new(root: &Path) -> Self {
        let global = Rules(vec![Arc::new(Gitignore::global().0)]);
        let above: Vec<_> = root.ancestors().collect();
        let rules = above.into_iter().rfold(global, Rules::inside);
        Self { by_depth: Mutex::new(vec![rules]), has_skipped: AtomicBool::new(false) }
    }

    pub(crate) fn has_skipped(&self) -> bool {
        self.has_skipped.load(Ordering::Relaxed)
    }

    /// Whether the walk takes `entry`, as it does one that `is_wanted` whatever the rules say.
    pub(crate) fn admits(&self, entry: &DirEntry, is_wanted: bool) -> bool {
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        let mut by_depth = self.by_depth.lock();
        by_depth.truncate(entry.depth());
        let Some(rules) = by_depth.last() else { return true };
        let is_admitted = is_wanted || !rules.ignore(entry.path(), is_dir);
        self.has_skipped.fetch_or(!is_admitted, Ordering::Relaxed);
        if is_admitted && is_dir {
            let inner = rules.clone().inside(entry.path());
            by_depth.push(inner);
        }
        is_admitted
    }
}
