//! Runs the script or the test that a task names, once the model says that it has mended the code.

use std::path::Path;

use serde_json::json;

use super::opening::{MAX_FILES, Shown};
use super::{Guide, Tools};
use crate::context::wording;
use crate::message::{BadExit, text};

/// What takes longer is a job, and no check.
const TIMEOUT_MS: u64 = 20_000;
const QUOTED_BYTES: usize = 300;

impl Guide {
    /// How the command fails.
    pub(super) async fn trial(&mut self, task: &str, tools: &Tools<'_>) -> Option<String> {
        let command = command(task, tools.root()).filter(|_| !self.edited_scripts.is_empty())?;
        let arguments = json!({"command": command, "timeout_ms": TIMEOUT_MS});
        let output = tools.call("bash", arguments, tools.scope.output_tokens).await?;
        let exit = output.exit.filter(|exit| matches!(exit, BadExit::Code(_)))?;
        let printed = output.text.trim_end_matches(&exit.to_string());
        // The next edit is offered the text as it is now.
        for path in self.edited_scripts.iter().take(MAX_FILES) {
            self.shown.retain(|file| file.path != *path);
            self.shown.extend(Shown::read(path, tools).await);
        }
        self.has_failed_edit = true;
        Some(format!(
            "`{command}` fails. Mend the cause.\n{}",
            text::tail(printed.trim(), QUOTED_BYTES)
        ))
    }
}

fn command(task: &str, root: &Path) -> Option<String> {
    let words: Vec<_> = wording::words(task).collect();
    let is_there = |path: &str| wording::is_file_name(path) && root.join(path).is_file();
    let quoted = words.windows(2).find_map(|pair| {
        let is_run = wording::is_among(pair[0], "python python3 bash sh") && is_there(pair[1]);
        is_run.then_some(pair[1])
    });
    let is_test = |path: &&str| {
        let name = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default();
        is_there(path) && (name.starts_with("test") || name.contains("_test."))
    };
    let script = quoted.or_else(|| words.iter().copied().find(is_test))?;
    let program: &[&str] = match wording::extension(script)? {
        // A cached module can outlive an edit that was made within the same second.
        "py" => &["python3", "-B"],
        "sh" => &["bash"],
        _ => return None,
    };
    shlex::try_join(program.iter().copied().chain([script])).ok()
}
