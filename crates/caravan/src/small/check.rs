//! The command that shows a bug: a test, a build, or the program itself.

use serde_json::json;

use super::brief::Brief;
use super::candidate::is_nothing;
use super::excerpt::fenced;
use super::files::name_of;
use super::{prompts, scripts};
use crate::agent::{RunError, Worker};
use crate::message::{CallStatus, text};
use crate::tool::{Reach, parse_arguments};

const NONE: &str = "none";
const MAX_CHOICES: usize = 12;

pub(super) struct Check {
    pub(super) command: String,
    /// Whether it judges the code, where a build or a program only runs it.
    pub(super) is_test: bool,
    /// How it went before any edit.
    pub(super) before: Ran,
}

#[derive(Clone, PartialEq)]
pub(super) struct Ran {
    pub(super) has_passed: bool,
    /// Whether it passed, and printed more than zero or nothing.
    pub(super) has_result: bool,
    pub(super) output: String,
}

impl Check {
    /// Has the model pick one of the commands that the project's files suggest, and runs it.
    pub(super) async fn find(
        brief: &Brief,
        worker: &mut Worker<'_, '_>,
    ) -> Result<Option<Self>, RunError> {
        let offered = commands(brief);
        if offered.is_empty() || !worker.offer().has("bash") || !worker.can_repeat() {
            return Ok(None);
        }
        let names: Vec<_> =
            offered.iter().map(|(command, _)| command.as_str()).chain([NONE]).collect();
        let question =
            format!("Task: {}\nCommands: {}", text::clip(&brief.task, 1500), names.join("; "));
        let mut request = prompts::CHECKS.choice(question, 64);
        request.schema = Some(json!({
            "type": "object",
            "properties": {"command": {"enum": names}},
            "required": ["command"],
            "additionalProperties": false,
        }));
        let reply =
            parse_arguments(&worker.consult(request).await?.message.content).unwrap_or_default();
        let Some((command, is_test)) = offered.into_iter().find(|(it, _)| reply["command"] == *it)
        else {
            return Ok(None);
        };
        Ok(run(&command, worker).await?.map(|before| Self { command, is_test, before }))
    }

    pub(super) fn view(&self) -> String {
        fenced(&format!("The output of {}", self.command), text::tail(&self.before.output, 700))
    }
}

/// Runs `command`, and takes back what it builds or writes. `None` if it may not run.
pub(super) async fn run(
    command: &str,
    worker: &mut Worker<'_, '_>,
) -> Result<Option<Ran>, RunError> {
    worker.begin_attempt().await;
    let output = worker.call("", "bash", scripts::shell(command, worker), Reach::Workspace).await?;
    let leavings = worker.end_attempt().await?;
    worker.take_back(&leavings).await?;
    worker.forget(leavings).await;
    let has_passed = !output.failed();
    let has_result = has_passed && output.printed.as_ref().is_some_and(|it| !is_nothing(it));
    let ran = Ran { has_passed, has_result, output: output.text };
    Ok((output.status != CallStatus::Refused).then_some(ran))
}

/// By the conventions of test runners.
pub(super) fn is_test_file(path: &str) -> bool {
    let stem = name_of(path).split('.').next().unwrap_or_default();
    stem == "test"
        || stem.starts_with("test_")
        || stem.ends_with("_test")
        || path.starts_with("tests/")
}

/// Whether a change to `path` can make a test pass by changing the test, or how it is run.
pub(super) fn is_part_of_tests(path: &str) -> bool {
    const WORDS: [&str; 6] = ["test", "tests", "__tests__", "spec", "conftest", "pytest"];
    const RUNNERS: [&str; 6] =
        ["Makefile", "Cargo.toml", "package.json", "pyproject.toml", "setup.cfg", "tox.ini"];
    is_test_file(path)
        || RUNNERS.contains(&name_of(path))
        || path.split(['/', '.']).any(|part| WORDS.contains(&part))
}

/// Each with whether it is a test.
fn commands(brief: &Brief) -> Vec<(String, bool)> {
    let has = |name| brief.files.iter().any(|path| path == name);
    let mut commands = Vec::new();
    let makefile =
        brief.shown.iter().find(|file| file.path == "Makefile").and_then(|it| it.text.as_ref());
    for target in ["test", "check"] {
        let is_target =
            |line: &str| line.split_once(':').is_some_and(|(name, _)| name.trim() == target);
        if makefile.map_or(has("Makefile"), |text| text.lines().any(is_target)) {
            commands.push((format!("make {target}"), true));
        }
    }
    let runners = [
        ("Makefile", "make", false),
        ("Cargo.toml", "cargo test --offline -q", true),
        ("package.json", "npm test", true),
    ];
    commands.extend(runners.iter().filter(|it| has(it.0)).map(|it| (it.1.to_owned(), it.2)));
    if brief.files.iter().any(|path| is_test_file(path) && path.ends_with(".py")) {
        commands
            .extend(["pytest -q -x", "unittest"].map(|it| (format!("python3 -B -m {it}"), true)));
    }
    for path in brief.named.iter().map(String::as_str).chain(brief.files.singular()) {
        let program = match path.rsplit_once('.') {
            Some((_, "py")) => "python3 -B",
            Some((_, "sh")) => "bash",
            _ => continue,
        };
        let Ok(quoted) = shlex::try_quote(path) else { continue };
        let command = (format!("{program} {quoted}"), is_test_file(path));
        commands.extend((!commands.contains(&command)).then_some(command));
    }
    commands.truncate(MAX_CHOICES);
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_and_their_settings_are_known_wherever_they_lie() {
        let parts = ["a.test.js", "test/a.js", "pkg/tests/a.py", "conftest.py", "package.json"];
        assert!(parts.into_iter().all(is_part_of_tests));
        assert!(!["latest.py", "src/calc.py", "specimen.c"].into_iter().any(is_part_of_tests));
    }
}
