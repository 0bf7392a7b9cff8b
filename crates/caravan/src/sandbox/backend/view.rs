//! The file system as a confined command should see it, for the backends that mount or list paths.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::sandbox::Confinement;
use crate::sandbox::git::{Controls, Role};

/// What may be done in a tree, unless a deeper entry of the view says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Write,
    Read,
    HiddenDir,
    HiddenFile,
}

/// What covering secrets with mounts leaves open.
#[cfg(target_os = "linux")]
pub(super) const LATER_SECRETS: &str =
    "A secret that is created or replaced while a command runs is readable to it.";

/// Paths that exist, each before those inside it.
pub(super) type View = BTreeMap<PathBuf, Access>;

pub(super) fn of(confinement: &Confinement) -> View {
    let mut view = View::new();
    if !confinement.is_in_writable_tree(&confinement.workspace) {
        view.insert(confinement.workspace.clone(), Access::Read);
    }
    // A command may have swapped an inner tree for a link since, and a mount would follow it.
    for tree in confinement.writable_trees().filter(|tree| is_real(tree)) {
        view.insert(tree.into(), Access::Write);
    }
    guard_git(confinement, &mut view);
    for secret in &confinement.secret {
        if let Ok(found) = fs::metadata(secret) {
            let hidden = if found.is_dir() { Access::HiddenDir } else { Access::HiddenFile };
            view.insert(secret.clone(), hidden);
        }
    }
    view
}

fn guard_git(confinement: &Confinement, view: &mut View) {
    let controls = Controls::of(confinement);
    controls.create_expected();
    let guarded = controls.paths.iter().filter(|(_, role)| **role != Role::Forbidden);
    let guarded: Vec<_> = guarded.map(|(path, _)| path).filter(|path| is_real(path)).collect();
    view.extend(guarded.iter().map(|path| (path.to_path_buf(), Access::Read)));
    // As a mount of its own, a folder cannot be renamed and replaced by a copy.
    for dir in guarded.iter().flat_map(|path| path.ancestors().skip(1)) {
        let nearest = dir.ancestors().find_map(|above| view.get(above));
        if nearest == Some(&Access::Write) && controls.is_in_repository(dir) {
            view.insert(dir.into(), Access::Write);
        }
    }
}

/// Whether `path` exists, with no symlink along it.
pub(super) fn is_real(path: &Path) -> bool {
    fs::canonicalize(path).is_ok_and(|real| real == path)
}
