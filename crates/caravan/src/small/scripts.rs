//! Asks for a script or a query, and runs it.

use serde_json::json;

use super::candidate::{Family, Try};
use super::prompts::Prompt;
use crate::agent::{RunError, Worker};
use crate::message::{CallStatus, text};
use crate::model::Stop;
use crate::tool::{Output, Reach};

const MAX_TOKENS: u32 = 320;
const CLOSING_FENCE: &str = "\n```";

/// Has the model answer `turns` with a program of `family`, and runs that within `reach`.
/// Gives its reply too.
pub(super) async fn write_and_run(
    prompt: Prompt,
    family: Family,
    turns: &[String],
    reach: Reach,
    worker: &mut Worker<'_, '_>,
) -> Result<(String, Try), RunError> {
    let mut request = prompt.request(turns, MAX_TOKENS, worker);
    request.options.stop.extend(["\n", " "].map(|end| format!("{CLOSING_FENCE}{end}")));
    let reply = worker.ask(request).await?;
    let mut written = reply.message.content.trim().to_owned();
    if reply.stop != Stop::Complete {
        return Ok((written, Try::Failed("it is too long".into())));
    }
    let Some((thought, language, code)) = split(&written) else {
        let reason = written.lines().last().unwrap_or_default().to_owned();
        return Ok((written, Try::Declined(reason)));
    };
    // It may write in another language than it was asked to, and that is then no other route.
    let written_in = match language {
        "sql" | "sqlite" => Family::Sql,
        "python" | "python3" | "py" => Family::Python,
        "bash" | "sh" | "shell" => Family::Shell,
        _ => family,
    };
    let (tool, arguments) = match written_in {
        Family::Sql => ("sql", json!({"query": code})),
        Family::Python => ("bash", shell(&python(code), worker)),
        _ if reach == Reach::Reading => ("bash", shell(code, worker)),
        _ => ("bash", shell(&format!("set -e\n{code}"), worker)),
    };
    let output = worker.call(thought, tool, arguments, reach).await?;
    if !written.ends_with("```") {
        written += CLOSING_FENCE;
    }
    Ok((written, outcome(output, written_in)))
}

/// The arguments that run `command` at the top of the workspace.
pub(super) fn shell(command: &str, worker: &Worker) -> serde_json::Value {
    json!({"command": command, "dir": worker.workspace().root().to_string_lossy()})
}

fn python(code: &str) -> String {
    let mut end = String::from("EOF");
    while code.lines().any(|line| line == end) {
        end.push('_');
    }
    format!("python3 -B - <<'{end}'\n{code}\n{end}")
}

pub(super) fn outcome(output: Output, family: Family) -> Try {
    match output.status {
        CallStatus::Refused => Try::Refused,
        _ if output.failed() => Try::Failed(text::tail(output.text.trim(), 300).to_owned()),
        _ => Try::Ran { family, printed: output.printed.unwrap_or_default().trim().to_owned() },
    }
}

/// What comes before the first code fence, the fence's language, and its code.
fn split(reply: &str) -> Option<(&str, &str, &str)> {
    let (thought, rest) = reply.split_once("```")?;
    let (language, rest) = rest.split_once('\n')?;
    let code = rest.split("\n```").next()?.trim_end_matches("```").trim_end();
    (!code.trim().is_empty()).then_some((thought.trim(), language.trim(), code))
}
