//! Why a session cannot be opened, read or saved. Each message is whole, with its cause and way out.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::message::ErrorCode;

/// A failure of a [`Session`](super::Session) or a [`Store`](super::Store).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum SessionError {
    #[error(
        "{id:?} cannot name a session: use up to 100 letters, digits, `-`, `_` and `.`, \
         starting with a letter or digit"
    )]
    #[non_exhaustive]
    BadId { id: String },
    #[error("this workspace has no session {id}: `caravan sessions list` shows those it has")]
    #[non_exhaustive]
    NotFound { id: String },
    #[error("the session in {dir} is in use by {owner}: wait for that run to end, or stop it")]
    #[non_exhaustive]
    Busy { dir: PathBuf, owner: String },
    #[error("another process has taken over the session in {dir}: the work goes on there")]
    #[non_exhaustive]
    TakenOver { dir: PathBuf },
    #[error(
        "cannot save the session: {path} was deleted or moved during the run; \
         put it back and resume, or start a new session"
    )]
    #[non_exhaustive]
    Deleted { path: PathBuf },
    #[error("cannot save the session to {path}: {cause}; {}", way_out(cause))]
    #[non_exhaustive]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot read {path}: {cause}")]
    #[non_exhaustive]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot remove {path}: {cause}")]
    #[non_exhaustive]
    Remove { path: PathBuf, cause: io::Error },
    #[error("{path} has format version {version}: a newer Caravan wrote it and can read it")]
    #[non_exhaustive]
    Newer { path: PathBuf, version: u32 },
    #[error("cannot load the checkpoint {path}: {reason}")]
    #[non_exhaustive]
    Checkpoint { path: PathBuf, reason: String },
}

impl SessionError {
    /// The stable name of this kind of failure.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::BadId { .. } | Self::NotFound { .. } | Self::Checkpoint { .. } => {
                ErrorCode::Config
            }
            Self::Busy { .. } | Self::TakenOver { .. } => ErrorCode::SessionBusy,
            Self::Deleted { .. }
            | Self::Write { .. }
            | Self::Read { .. }
            | Self::Remove { .. }
            | Self::Newer { .. } => ErrorCode::Storage,
        }
    }

    pub(super) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }

    pub(super) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }
}

fn way_out(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "free some space (`caravan sessions rm --older-than 7`) and resume with `--continue`, \
             or set `state_dir` to a place with room"
        }
        ErrorKind::FileTooLarge => "raise `ulimit -f` and resume with `--continue`",
        ErrorKind::InvalidData => "start a new session, with fewer or smaller pictures",
        _ => "make it writable, or set `state_dir` to a place that is",
    }
}
