//! What undo must know of git, so that it never leaves a repository half undone.

use std::fs;
use std::path::{Path, PathBuf};

/// The repository that `path` is or lies in.
pub(super) fn repository(path: &Path) -> Option<&Path> {
    let is_git = |dir: &&Path| {
        dir.ends_with(".git")
            || (dir.extension().is_some_and(|end| end == "git") && dir.join("objects").is_dir())
    };
    path.ancestors().filter(is_git).last()
}

/// Whether `path` is in an object store of `repository`, or of one of its submodules.
pub(super) fn is_object(path: &Path, repository: &Path) -> bool {
    path.strip_prefix(repository).is_ok_and(|rest| {
        rest.starts_with("objects")
            || (rest.starts_with("modules") && rest.iter().any(|part| part == "objects"))
    })
}

/// The files of `repository` through which git reaches objects.
pub(super) fn references(repository: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders) = (Vec::new(), vec![repository.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if !kind.is_dir() => files.push(entry.path()),
                _ if is_object(&entry.path(), repository) => {}
                _ => folders.push(entry.path()),
            }
        }
    }
    files.retain(|file| file.strip_prefix(repository).is_ok_and(|rest| names_objects(rest, file)));
    files
}

fn names_objects(rest: &Path, file: &Path) -> bool {
    const LISTS: [&str; 5] = ["refs", "logs", "reftable", "packed-refs", "index"];
    let is_symbolic = || crate::fs::read_capped(file, 4096).is_ok_and(|it| it.starts_with(b"ref:"));
    rest.iter().any(|part| LISTS.iter().any(|list| part == *list))
        || (rest.to_string_lossy().ends_with("HEAD") && !is_symbolic())
}

/// The repository that a commit in `workspace` goes to, if it lies elsewhere: that of a linked
/// worktree, of a submodule, or of a project that the workspace is a folder of.
pub(super) fn outer_repository(workspace: &Path) -> Option<PathBuf> {
    let common = crate::sandbox::git::Repository::find(workspace)?.common;
    (common.join("objects").is_dir() && !common.starts_with(workspace)).then_some(common)
}

/// For a git index, a hash of what is staged. `git status` rewrites the rest, which is no edit.
pub(super) fn staged_hash(index: &[u8]) -> Option<blake3::Hash> {
    const EXTENDED: u8 = 0x40;
    let (header, mut rest) = index.strip_prefix(b"DIRC\0\0\0")?.split_first_chunk::<5>()?;
    let [2 | 3, count @ ..] = *header else { return None };
    let mut hasher = blake3::Hasher::new_derive_key("caravan git index");
    for _ in 0..u32::from_be_bytes(count) {
        let name_at = if rest.get(60)? & EXTENDED == 0 { 62 } else { 64 };
        let end = name_at + rest.get(name_at..)?.iter().position(|byte| *byte == 0)?;
        // The mode, and then the object, flags and name.
        hasher.update(&rest[24..28]).update(&rest[40..=end]);
        rest = rest.get((end + 8) & !7..)?;
    }
    Some(hasher.finalize())
}
