//! Snapshots of a workspace, so that what a run changed can be shown and put back.
//!
//! A run has a manifest from before it and one from after it, over blobs in a store outside the
//! workspace. A manifest names everything it met, saved or not, so undo deletes only what is known to
//! be new, and only once it has a copy. Every method blocks.
//!
//! ```
//! use caravan::session::snapshot::{Conflicts, Snapshots};
//!
//! # let (store, workspace) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! let notes = workspace.path().join("notes.txt");
//! std::fs::write(&notes, "keep me")?;
//! let snapshots = Snapshots::new(store.path(), workspace.path(), &[]);
//!
//! snapshots.begin("tidy up", &|| false)?;
//! std::fs::remove_file(&notes)?;
//! assert_eq!(snapshots.end()?.len(), 1);
//!
//! snapshots.undo(1, Conflicts::Refuse)?;
//! assert_eq!(std::fs::read_to_string(&notes)?, "keep me");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blobs;
mod changes;
mod coverage;
mod error;
mod manifest;
mod patch;
mod plan;
mod records;
mod restore;
mod runs;
mod scan;
mod sweep;
mod undo;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use self::blobs::Blobs;
pub use self::changes::{Change, ChangeKind, Changes};
pub use self::coverage::{Coverage, Limits, Uncovered};
pub use self::error::SnapshotError;
pub use self::patch::Patch;
pub use self::patch::quoted;
use self::runs::{Locked, Open};
pub use self::sweep::prune;
pub use self::undo::{Conflicts, Undone};

/// How long [`Snapshots::end`] may keep a user who pressed Ctrl-C waiting.
const END_TIME: Duration = Duration::from_secs(3);

/// The snapshots of one workspace. Several processes may share a store.
#[derive(Debug)]
pub struct Snapshots {
    store: PathBuf,
    workspace: PathBuf,
    secret: Vec<PathBuf>,
    limits: Limits,
    open: Mutex<Option<Open>>,
}

/// A run that changed something.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Run {
    /// The name given to [`Snapshots::begin`], or `undo`.
    pub name: String,
    /// When its first snapshot was taken.
    pub started: SystemTime,
    /// How its end was recorded.
    pub ending: Ending,
    /// What it changed.
    pub changes: Changes,
}

/// How the end of a [`Run`] was recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// By the run itself.
    Recorded,
    /// Some time after it was cut short, so its changes may include later ones.
    Late,
    /// It is still at work.
    NotYet,
}

impl Snapshots {
    /// Snapshots of `workspace`, whose symlinks must be resolved, kept in `store`. Neither the store
    /// nor anything in `secret` is ever copied. It does no I/O.
    pub fn new(store: &Path, workspace: &Path, secret: &[PathBuf]) -> Self {
        Self {
            store: store.to_owned(),
            workspace: workspace.to_owned(),
            secret: secret.iter().cloned().chain([store.to_owned()]).collect(),
            limits: Limits::default(),
            open: Mutex::default(),
        }
    }

    #[cfg(test)]
    fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Takes the snapshot before a run's first change. It changes nothing in the workspace.
    pub fn begin(
        &self,
        run: &str,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Coverage, SnapshotError> {
        let mut open = self.open();
        *open = None;
        Locked::with(self, cancelled, |store| {
            store.close_abandoned_runs()?;
            let before = store.scan(None)?;
            let coverage = Coverage::of(&before.manifest, &self.limits);
            *open = Some(store.open_run(run, before)?);
            store.sweep_if_due()?;
            Ok(coverage)
        })
    }

    /// Records what the run changed; nothing if it never began. If this fails or is never called,
    /// the next use of the store does it.
    pub fn end(&self) -> Result<Changes, SnapshotError> {
        let Some(open) = self.open().take() else { return Ok(Changes::default()) };
        let deadline = Instant::now() + END_TIME;
        Locked::with(self, &|| Instant::now() > deadline, |store| store.close_run(open)).map_err(
            |error| match error {
                SnapshotError::Cancelled => SnapshotError::Slow,
                other => other,
            },
        )
    }

    /// The latest run that changed something if `back` is 1, the one before it if 2, and so on.
    pub fn run(&self, back: usize) -> Result<Run, SnapshotError> {
        self.must_exist()?;
        Locked::with(self, &|| false, |store| Ok(store.find(back)?.run))
    }

    /// How the contents of a path changed.
    pub fn patch(&self, change: &Change) -> Result<Patch, SnapshotError> {
        Patch::of(change, &Blobs::new(&self.store))
    }

    /// Puts back what the run `back` changed. That is itself a run, so it can be undone.
    pub fn undo(&self, back: usize, conflicts: Conflicts) -> Result<Undone, SnapshotError> {
        self.must_exist()?;
        Locked::with(self, &|| false, |store| undo::undo(store, back, conflicts))
    }

    fn must_exist(&self) -> Result<(), SnapshotError> {
        let exists = self.store.try_exists().map_err(SnapshotError::store(&self.store))?;
        if exists { Ok(()) } else { Err(SnapshotError::NoRun { kept: 0 }) }
    }

    fn open(&self) -> MutexGuard<'_, Option<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests;
