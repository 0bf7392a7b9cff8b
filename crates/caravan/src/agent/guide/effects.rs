//! Tells the model what a silent command did.
//!
//! A `sed` that matched nothing and a `sed` that worked look the same, and a small model takes both
//! for success.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::fs;

/// A larger workspace is not compared.
const MAX_ENTRIES: usize = 500;
/// A larger file is compared by its size and time, not its content.
const MAX_HASHED: u64 = 64 * 1024;
const TIME: Duration = Duration::from_millis(500);
const NAMED: usize = 6;

/// The state of a small workspace at one moment.
pub(super) struct Fingerprint(BTreeMap<PathBuf, State>);

#[derive(PartialEq)]
struct State {
    mode: u32,
    content: Content,
}

#[derive(PartialEq)]
enum Content {
    Directory,
    Hash(blake3::Hash),
    Stamp(u64, i64, i64),
}

/// What became of one path, which is relative to the workspace.
pub(super) struct Change {
    verb: &'static str,
    pub(super) path: PathBuf,
}

impl Change {
    /// Its path, unless it is gone.
    pub(super) fn written(&self) -> Option<&str> {
        self.path.to_str().filter(|_| self.verb != "removed")
    }

    pub(super) fn edited_script(&self) -> Option<&str> {
        let is_script = self.path.extension().is_some_and(|it| it == "py" || it == "sh");
        self.path.to_str().filter(|_| is_script && self.verb == "changed")
    }

    /// Whether `path`, however it is spelt, is what changed or is gone.
    pub(super) fn is_of(&self, root: &Path, path: &str) -> bool {
        root.join(path).canonicalize().map_or(true, |path| path == root.join(&self.path))
    }
}

impl Fingerprint {
    /// `None` if the workspace is too large or too slow.
    pub(super) async fn take(root: &Path) -> Option<Self> {
        let root = root.to_owned();
        tokio::time::timeout(TIME, tokio::task::spawn_blocking(move || Self::walk(&root)))
            .await
            .ok()?
            .ok()?
    }

    fn walk(root: &Path) -> Option<Self> {
        let walk = ignore::WalkBuilder::new(root)
            .standard_filters(false)
            .filter_entry(|entry| {
                !entry.path().ends_with(".git/objects") && entry.file_name() != "__pycache__"
            })
            .build();
        let entries: Vec<_> = walk.flatten().skip(1).take(MAX_ENTRIES + 1).collect();
        let states = entries.iter().map(|entry| {
            let found = entry.metadata().ok()?;
            let content = match found.is_file().then(|| fs::read_capped(entry.path(), MAX_HASHED)) {
                _ if found.is_dir() => Content::Directory,
                Some(Ok(bytes)) => Content::Hash(blake3::hash(&bytes)),
                _ => Content::Stamp(found.len(), found.mtime(), found.mtime_nsec()),
            };
            Some((
                entry.path().strip_prefix(root).ok()?.to_owned(),
                State { mode: found.mode(), content },
            ))
        });
        (entries.len() <= MAX_ENTRIES).then(|| Self(states.flatten().collect()))
    }

    pub(super) fn changes_since(&self, before: &Self) -> Vec<Change> {
        let now = self.0.iter().filter_map(|(path, state)| match before.0.get(path) {
            None => Some(("created", path)),
            Some(earlier) => (earlier != state).then_some(("changed", path)),
        });
        let gone = before
            .0
            .keys()
            .filter(|path| !self.0.contains_key(*path))
            .map(|path| ("removed", path));
        now.chain(gone).map(|(verb, path)| Change { verb, path: path.clone() }).collect()
    }
}

/// Such as `created a.txt, removed b.txt`.
pub(super) fn describe(changes: &[Change]) -> String {
    let named = changes
        .iter()
        .take(NAMED)
        .map(|change| format!("{} {}", change.verb, change.path.display()));
    let named = named.collect::<Vec<_>>().join(", ");
    match changes.len() {
        0 => "The command printed nothing and changed no file here.".into(),
        1..=NAMED => named,
        all => format!("{named}, and {} more", all - NAMED),
    }
}
