//! What the user attaches to a task. Outside `auto`, no secret is.

use std::path::{Path, PathBuf};

use caravan::message::Image;
use caravan::policy::{Mode, Workspace};

use crate::settings::Settings;

/// Bytes of text that one task may bring, however it is attached.
pub(crate) const MAX_TEXT: u64 = 64_000_000;

pub(crate) struct Guard(Option<Workspace>);

impl Guard {
    pub(crate) fn open(settings: &Settings) -> anyhow::Result<Self> {
        let is_guarded = settings.permissions != Mode::Auto;
        Ok(Self(is_guarded.then(|| super::workspace::open(settings)).transpose()?))
    }

    /// Where `path` really leads, if that may be attached.
    pub(crate) fn admit(&self, path: &Path) -> anyhow::Result<PathBuf> {
        let real = caravan::fs::resolve(path)?;
        let is_secret = self.0.as_ref().is_some_and(|workspace| workspace.is_secret(&real));
        anyhow::ensure!(!is_secret, "it is a secret (see secret_paths)");
        Ok(real)
    }
}

/// The picture in a file, and the file's size.
pub(crate) fn picture(path: &Path) -> anyhow::Result<(Image, usize)> {
    let bytes = caravan::fs::read_capped(path, Image::MAX_BYTES as u64)?;
    Ok((Image::from_bytes(&bytes)?, bytes.len()))
}

/// `bytes` as text, without a byte order mark. The error follows the name of their source.
pub(crate) fn text(bytes: &[u8]) -> Result<String, &'static str> {
    match bytes.contains(&0) {
        true => Err("is binary or UTF-16, not UTF-8 text"),
        false => Ok(String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').to_owned()),
    }
}
