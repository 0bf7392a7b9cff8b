//! The project that the model works in, and the boundary around it.
//!
//! Commands and file tools get the same boundary from here, so neither can reach what the other cannot.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use tokio::sync::watch;

use crate::fs;
use crate::message::Secrets;
use crate::sandbox::Confinement;

/// What lies inside and outside the sandbox. By default the workspace alone may be changed, there is
/// no network, and no path is secret: see [`usual_secrets`](Self::usual_secrets).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Boundary {
    /// Whether even the workspace may not be changed.
    pub read_only: bool,
    /// Further trees that may be changed.
    pub writable_roots: Vec<PathBuf>,
    /// Files and trees that may not be read.
    pub secret_paths: Vec<PathBuf>,
    /// The harness's own config and state, which may never be changed.
    pub protected_paths: Vec<PathBuf>,
    /// Where confined tools keep their caches. It is made if need be.
    pub tool_cache: Option<PathBuf>,
    /// Whether the network may be used.
    pub network: bool,
    /// Variables that no child inherits.
    pub hidden_variables: Vec<String>,
    /// Values that neither the model nor a record ever sees.
    pub secrets: Secrets,
}

impl Boundary {
    /// Where programs keep credentials, written as in the `secret_paths` setting: with `~/`, between commas.
    #[doc(hidden)]
    pub const USUAL_SECRETS: &str = "~/.ssh, ~/.gnupg, ~/.aws, ~/.azure, ~/.config/gcloud, ~/.kube, \
        ~/.docker/config.json, ~/.netrc, ~/.git-credentials, ~/.config/git/credentials, ~/.config/gh, \
        ~/.config/glab-cli, ~/.config/rclone, ~/.s3cfg, ~/.globus, ~/.pgpass, ~/.my.cnf, ~/.npmrc, \
        ~/.pypirc, ~/.cargo/credentials, ~/.cargo/credentials.toml, ~/.kaggle, ~/.vault-token, \
        ~/.password-store, ~/.local/share/keyrings, ~/.Xauthority, ~/.bash_history, ~/.zsh_history, \
        ~/.mozilla, ~/.config/google-chrome, ~/.config/chromium, ~/.codex/auth.json, \
        ~/.claude/.credentials.json, ~/Library/Keychains";

    /// Where programs and Caravan keep the user's credentials, for [`secret_paths`](Self::secret_paths).
    pub fn usual_secrets() -> Vec<PathBuf> {
        let Some(home) = std::env::home_dir() else { return Vec::new() };
        let paths = Self::USUAL_SECRETS.split(", ").chain(["~/.caravan"]);
        paths.map(|path| home.join(path.trim_start_matches("~/"))).collect()
    }
}

/// A directory to work in, with a private temporary directory that lasts as long as this does.
#[derive(Debug)]
pub struct Workspace {
    root: PathBuf,
    home: Option<PathBuf>,
    /// Holds the confined commands' `tmp`. The rest of it is out of their reach.
    scratch: PathBuf,
    keep_scratch: AtomicBool,
    endings: watch::Sender<()>,
    confinement: RwLock<Confinement>,
    protected: Vec<PathBuf>,
    env: Vec<(OsString, OsString)>,
    secrets: Secrets,
    warnings: Vec<String>,
}

impl Workspace {
    /// Opens the directory `root`.
    pub fn open(root: &Path, boundary: Boundary) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let resolved = |path: &PathBuf| fs::resolve(path).unwrap_or_else(|_| path.clone());
        let scratch = tempfile::Builder::new().prefix("caravan-").tempdir()?;
        std::fs::set_permissions(
            scratch.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )?;
        let temp = scratch.path().canonicalize()?.join("tmp");
        fs::create_private_dir(&temp)?;
        // A sandbox can grant only what exists. Without a cache, tools keep theirs in `temp`.
        let tool_cache = boundary.tool_cache.filter(|cache| fs::create_private_dir(cache).is_ok());
        let is_hidden = |name: &OsString| {
            boundary.hidden_variables.iter().any(|hidden| name == hidden.as_str())
        };
        let mut workspace = Self {
            home: std::env::home_dir().as_ref().map(resolved),
            scratch: scratch.keep().canonicalize()?,
            keep_scratch: AtomicBool::new(false),
            endings: watch::Sender::new(()),
            confinement: RwLock::new(Confinement {
                workspace: root.clone(),
                writable: Vec::new(),
                temp,
                tool_cache: tool_cache.as_ref().map(resolved),
                secret: boundary.secret_paths.iter().map(resolved).collect(),
                network: boundary.network,
            }),
            protected: boundary.protected_paths.iter().map(resolved).collect(),
            env: std::env::vars_os().filter(|(name, _)| !is_hidden(name)).collect(),
            secrets: boundary.secrets,
            warnings: Vec::new(),
            root,
        };
        let roots = (!boundary.read_only).then(|| workspace.root.clone()).into_iter();
        let roots = roots.chain(boundary.writable_roots.iter().map(resolved));
        workspace.warnings = roots.filter_map(|root| workspace.grant_writes(root).err()).collect();
        Ok(workspace)
    }

    /// The directory, with symlinks resolved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What a confined command may touch.
    pub fn confinement(&self) -> Confinement {
        self.limits().clone()
    }

    /// The environment of a child: ours, without the variables that hold keys.
    pub fn env(&self) -> Vec<(OsString, OsString)> {
        self.env.clone()
    }

    /// Why a tree that was meant to be writable is not, a sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether a resolved path is a secret, which no mode but `auto` lets the model read.
    pub fn is_secret(&self, path: &Path) -> bool {
        let is_process_memory = path.starts_with("/proc")
            && path
                .file_name()
                .is_some_and(|name| name == "environ" || name == "mem" || name == "kcore");
        is_process_memory || self.limits().secret.iter().any(|secret| path.starts_with(secret))
    }

    /// Whether [`is_secret`](Self::is_secret) can be true of anything in `tree`.
    pub(crate) fn may_hold_secret(&self, tree: &Path) -> bool {
        let overlaps = |other: &Path| other.starts_with(tree) || tree.starts_with(other);
        overlaps(Path::new("/proc")) || self.limits().secret.iter().any(|secret| overlaps(secret))
    }

    pub(crate) fn contains_secret(&self, tree: &Path) -> bool {
        self.limits().secret.iter().any(|secret| secret.starts_with(tree))
    }

    pub(crate) fn is_protected(&self, path: &Path) -> bool {
        self.protected.iter().any(|protected| path.starts_with(protected))
    }

    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        let limits = self.limits();
        limits
            .writable
            .iter()
            .chain([&limits.temp])
            .chain(&limits.tool_cache)
            .any(|root| path.starts_with(root))
    }

    pub(crate) fn has_network(&self) -> bool {
        self.limits().network
    }

    pub(crate) fn grant_network(&self) {
        self.confinement.write().unwrap_or_else(PoisonError::into_inner).network = true;
    }

    /// Makes a resolved tree writable, unless that would hand over the user's account.
    pub(crate) fn grant_writes(&self, root: PathBuf) -> Result<(), String> {
        let exposed = if self.home.as_ref().is_some_and(|home| home.starts_with(&root)) {
            "your home directory"
        } else if self.is_protected(&root)
            || self.protected.iter().any(|path| path.starts_with(&root))
        {
            "Caravan's config or state"
        } else if self.is_secret(&root) || self.contains_secret(&root) {
            "one of secret_paths"
        } else {
            self.confinement.write().unwrap_or_else(PoisonError::into_inner).writable.push(root);
            return Ok(());
        };
        Err(format!(
            "{} holds {exposed}, so every write there needs approval; use a directory below it",
            root.display()
        ))
    }

    /// The place that `path` names, where it may start with `~/` or be relative to `base`.
    pub(crate) fn resolve(&self, base: &Path, path: &Path) -> io::Result<PathBuf> {
        match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => fs::resolve(&home.join(rest)),
            _ => fs::resolve(&base.join(path)),
        }
    }

    /// `path` as the model should write it.
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        match path.strip_prefix(&self.root) {
            Ok(relative) if relative.as_os_str().is_empty() => Path::new("."),
            Ok(relative) => relative,
            Err(_) => path,
        }
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The temporary directory of confined commands. Whatever is in it may be of their making.
    pub(crate) fn temp(&self) -> PathBuf {
        self.limits().temp.clone()
    }

    /// A temporary directory that confined commands cannot change.
    pub(crate) fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// Whether to leave the temporary directories in place, for jobs that outlive us.
    pub(crate) fn keep_scratch(&self, keep: bool) {
        self.keep_scratch.store(keep, Ordering::Relaxed);
    }

    /// Has a receiver for each command here that is being ended, whichever agent ran it.
    pub(crate) fn endings(&self) -> &watch::Sender<()> {
        &self.endings
    }

    fn limits(&self) -> RwLockReadGuard<'_, Confinement> {
        self.confinement.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if !*self.keep_scratch.get_mut() {
            let _ = std::fs::remove_dir_all(&self.scratch);
        }
    }
}
