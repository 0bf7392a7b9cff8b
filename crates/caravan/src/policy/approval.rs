//! The question that a front end puts to the user, and the answers.

use std::path::PathBuf;

use async_trait::async_trait;

/// Asks the user whether a call may run.
#[async_trait]
pub trait Approver: Send + Sync {
    /// Waits for the answer. The future is dropped if the run is cancelled.
    async fn ask(&self, question: &Question) -> Answer;
}

/// A call that needs approval. Its text comes from the model: show it with control characters visible.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Question {
    /// The tool.
    pub tool: String,
    /// Why it needs approval.
    pub reason: String,
    /// The exact command, the diff, or else the arguments.
    pub detail: String,
    /// The rule that [`Answer::Prefix`] would add, for a command that has one.
    pub prefix: Option<String>,
    /// Whether [`Answer::Network`] and [`Answer::Writable`] apply: the command can run confined instead.
    pub confinable: bool,
    /// The folders that [`Answer::Install`] would make writable. Empty unless the command installs packages.
    pub install_folders: Vec<PathBuf>,
}

impl Question {
    /// One that takes only a yes or a no.
    pub(crate) fn about(tool: &str, reason: &str, detail: String) -> Self {
        let (tool, reason) = (tool.into(), reason.into());
        Self { tool, reason, detail, prefix: None, confinable: false, install_folders: Vec::new() }
    }
}

/// What the user said.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Run it.
    Once,
    /// Run it, and do not ask again for this exact command, path or host.
    Always,
    /// Run it, and do not ask again for commands that start with [`Question::prefix`].
    Prefix,
    /// Run it confined, and let confined commands use the network from now on.
    Network,
    /// Run it confined, and let this tree be changed from now on.
    Writable(PathBuf),
    /// Do not run it. The model is told the reason, if there is one, and goes on.
    Refuse(Option<String>),
    /// Do not run it, and end the run.
    Abort,
    /// Run it confined, and grant the network and [`Question::install_folders`] from now on.
    Install,
}
