//! Catches edits that are wrong whatever the task: a blind overwrite, a copied excerpt, broken syntax.

use std::path::Path;
use std::sync::Arc;

use super::answer::stray_number;
use super::effects::Change;
use super::opening::GAP;
use super::{Guide, Tools};
use crate::message::{BadExit, Message, Role, ToolCall, text};
use crate::tool::{Kind, parse_arguments};

/// A command that changes more files than this is not editing by hand.
const MAX_CHECKED: usize = 2;
/// The status with which a check says that the file is broken, and not that it could not tell.
const BROKEN: BadExit = BadExit::Code(2);

/// Isolated, so that it imports nothing from the workspace. It runs none of the file.
const PYTHON: &str = "import ast, json, sys
name = sys.argv[1]
try: (json.loads if name.endswith('.json') else ast.parse)(open(name, 'rb').read())
except (SyntaxError, ValueError) as error: print(error); sys.exit(2)";

/// What is wrong with the first of the changed files that no longer parses.
pub(super) async fn syntax(changes: &[Change], tools: &Tools<'_>) -> Option<String> {
    let root = tools.root();
    for change in changes.iter().filter(|_| changes.len() <= MAX_CHECKED) {
        let path = root.join(&change.path);
        let checker: &[&str] = match path.extension().and_then(|extension| extension.to_str()) {
            _ if !path.symlink_metadata().is_ok_and(|found| found.is_file()) => continue,
            Some("py" | "json") => &["python3", "-I", "-S", "-c", PYTHON],
            Some("sh" | "bash" | "sbatch") => &["bash", "-n"],
            _ => continue,
        };
        let name = format!("./{}", change.path.to_str()?);
        let command = shlex::try_join(checker.iter().copied().chain([name.as_str()])).ok()?;
        let output = tools.dispatcher.check(&command, &tools.scope).await;
        if output.exit == Some(BROKEN) {
            let reason = text::clip(output.text.lines().next()?, 200);
            return Some(format!("{} has a syntax error: {reason}", change.path.display()));
        }
    }
    None
}

impl Guide {
    /// Why `call` must not run: it would write what the model cannot know, or destroy a file.
    pub(in crate::agent) fn objection(
        &self,
        call: &ToolCall,
        kind: Kind,
        history: &[Arc<Message>],
        root: &Path,
    ) -> Option<String> {
        let arguments = parse_arguments(&call.arguments).ok()?;
        let text = match kind {
            Kind::WritesFile => arguments["content"].as_str()?,
            Kind::ExtendsFile => arguments["line"].as_str()?,
            Kind::MovesFiles => return unasked_loss(arguments["to"].as_str()?, history, root),
            _ => return None,
        };
        let path = arguments["path"].as_str()?;
        let mut excerpted = self.shown.iter().filter(|file| !file.is_seen_whole);
        let reason = if text.lines().any(|line| line == GAP) {
            format!("you have seen only a part of {}. Use another tool.", excerpted.next()?.path)
        } else if kind == Kind::WritesFile && excerpted.any(|file| file.path == path) {
            format!("it would destroy the lines of {path} that you have not seen.")
        } else {
            // A lone figure is the result of some work. In a longer text it may be anything.
            let is_figure = text.trim().parse::<f64>().is_ok() && self.stumbles == 0;
            stray_number(text, history).filter(|_| is_figure)?
        };
        Some(format!("Not run: {reason}"))
    }
}

/// Why nothing may be moved or copied to `to`: it is a file of which the user has said nothing.
fn unasked_loss(to: &str, history: &[Arc<Message>], root: &Path) -> Option<String> {
    let name = Path::new(to).file_name()?.to_str()?;
    let is_named = history.iter().any(|it| it.role == Role::User && it.content.contains(name));
    (!is_named && root.join(to).is_file())
        .then(|| format!("Not run: it would replace {to}, which is another file. Keep that one."))
}
