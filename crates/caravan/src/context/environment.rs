//! What the model is told about where it is. However large or slow the tree, this takes a bounded time.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::fs;
use crate::message::text;
use crate::policy::{Mode, Policy};
use crate::sandbox::{Confinement, Exec, Process};

const LABEL: &str = "Files: ";
const SHOWN_ENTRIES: usize = 25;
/// How many names of one directory are read.
const READ_ENTRIES: usize = 2000;
const LISTING_TIME: Duration = Duration::from_secs(1);
const GIT_TIME: Duration = Duration::from_millis(300);

/// The visible names in a workspace, nearest the top first. A directory's name ends in `/`.
#[derive(Default)]
pub(crate) struct Listing {
    names: Vec<String>,
    /// Whether there is nothing else, hidden files apart.
    is_whole: bool,
}

impl Listing {
    /// With `deep`, the room that the top level leaves goes to the levels below it.
    pub(crate) async fn read(root: &Path, deep: bool) -> Self {
        let root = root.to_owned();
        let listing =
            timeout(LISTING_TIME, tokio::task::spawn_blocking(move || Self::walk(&root, deep)))
                .await;
        listing.ok().and_then(Result::ok).unwrap_or_default()
    }

    fn walk(root: &Path, deep: bool) -> Self {
        let (mut names, mut next) = (Vec::<String>::new(), 0);
        let mut dir = Some(String::new());
        while let Some(prefix) = dir.filter(|_| names.len() <= SHOWN_ENTRIES) {
            let entries = std::fs::read_dir(root.join(&prefix))
                .into_iter()
                .flatten()
                .flatten()
                .take(READ_ENTRIES);
            let entries =
                entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            let start = names.len();
            names.extend(entries.map(|entry| {
                let slash =
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
                format!(
                    "{prefix}{}{slash}",
                    entry.file_name().to_string_lossy().replace(char::is_control, "?")
                )
            }));
            names[start..].sort();
            let found = names[next..].iter().position(|name| deep && name.ends_with('/'));
            dir = found.map(|at| {
                next += at + 1;
                names[next - 1].clone()
            });
        }
        let is_whole = names.len() <= SHOWN_ENTRIES;
        names.truncate(SHOWN_ENTRIES);
        Self { names, is_whole }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| !name.ends_with('/'))
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// One line, such as `Files: a.txt, src/`.
    pub(crate) fn line(&self) -> String {
        let more = (!self.is_whole).then_some("…");
        let names: Vec<_> = self.names.iter().map(String::as_str).chain(more).collect();
        format!("{LABEL}{}", if names.is_empty() { "none".into() } else { names.join(", ") })
    }

    /// Whether `text` starts with such a line.
    pub(crate) fn opens(text: &str) -> bool {
        text.starts_with(LABEL)
    }
}

pub(crate) fn today() -> String {
    jiff::ZonedDateTime::now().date().to_string()
}

/// The nearest directory at or above `dir` that has a `.git`.
pub(super) fn repository_root(dir: &Path) -> Option<PathBuf> {
    dir.ancestors().find(|dir| dir.join(".git").exists()).map(Path::to_owned)
}

pub(super) async fn describe(policy: &Policy, repository: Option<&Path>) -> String {
    let root = policy.workspace().root();
    let mut text =
        format!("Directory: {}\nOS: {}\nDate: {}\n", root.display(), std::env::consts::OS, today());
    let (listing, git) = tokio::join!(Listing::read(root, false), git_state(policy, repository));
    if let Some(git) = git {
        let _ = writeln!(text, "Git: {git}");
    }
    let limits = match (policy.mode(), policy.sandbox()) {
        (Mode::Sandbox, Some(sandbox)) => {
            let network = if policy.workspace().has_network() { "" } else { "; no network" };
            format!(" ({}: write only in this directory and $TMPDIR{network})", sandbox.name())
        }
        (Mode::Readonly, Some(_)) => {
            " (commands run, but write only in $TMPDIR; no network)".into()
        }
        (Mode::Sandbox, None) => " (none works here, so commands need approval)".into(),
        _ => String::new(),
    };
    format!("{text}{}\nPermissions: {}{limits}", listing.line(), policy.mode())
}

async fn git_state(policy: &Policy, repository: Option<&Path>) -> Option<String> {
    let repository = repository?.to_owned();
    let branch = timeout(LISTING_TIME, tokio::task::spawn_blocking(move || branch(&repository)));
    let place =
        branch.await.ok()?.ok()?.map_or("a repository".into(), |name| format!("branch {name}"));
    Some(match timeout(GIT_TIME, is_dirty(policy)).await.ok().flatten() {
        Some(true) => format!("{place}, with uncommitted changes"),
        Some(false) => format!("{place}, clean"),
        None => place,
    })
}

fn branch(repository: &Path) -> Option<String> {
    let after = |prefix: &str, path: &Path| {
        let text = String::from_utf8(fs::read_capped(path, 4096).ok()?).ok()?;
        Some(text.lines().next()?.strip_prefix(prefix)?.to_owned())
    };
    // In a worktree or a submodule, `.git` is a file that names the directory.
    let git = repository.join(".git");
    let git = after("gitdir: ", &git).map_or(git, |dir| repository.join(dir));
    after("ref: refs/heads/", &git.join("HEAD")).map(|name| text::head(&name, 100).to_owned())
}

/// A repository's config can name programs for `git` to run, so it runs confined and read-only, or not at all.
async fn is_dirty(policy: &Policy) -> Option<bool> {
    let workspace = policy.workspace();
    let arguments = [
        "--no-optional-locks",
        "-c",
        "core.fsmonitor=false",
        "status",
        "--porcelain",
        "--ignore-submodules",
    ];
    let exec = Exec::new("git", arguments, workspace.root(), workspace.env());
    let confinement = Confinement {
        writable: Vec::new(),
        tool_cache: None,
        network: false,
        ..workspace.confinement()
    };
    let mut launch = policy.sandbox()?.confine(&exec, &confinement).ok()?;
    launch.command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut git = Process::spawn(launch).ok()?;
    let has_output = git.take_pipes().1?.read(&mut [0]).await.ok()? > 0;
    (has_output || git.wait().await.ok()?.success()).then_some(has_output)
}
