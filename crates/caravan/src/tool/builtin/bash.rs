//! The `bash` tool.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::Operation;
use crate::tool::shell::Timeouts;
use crate::tool::{Access, Context, Kind, Output, Spec, Tool, ToolError};

pub(super) struct Bash;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Args {
    #[schemars(length(min = 1))]
    command: String,
    /// For this command only.
    dir: Option<PathBuf>,
    timeout_ms: Option<u64>,
    /// Limit on silence.
    idle_timeout_ms: Option<u64>,
    /// Escalating asks the user to lift the sandbox.
    #[serde(default)]
    sandbox_permissions: Permissions,
}

#[derive(Default, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Permissions {
    #[default]
    Auto,
    RequireEscalated,
}

impl Tool for Bash {
    type Args = Args;

    fn spec(&self) -> Spec {
        let about = "Run a shell command. The directory and exports carry over to the next.";
        Spec { kind: Kind::RunsCommand, ..Spec::new("bash", about) }
            .aliases(&["sh", "shell", "terminal", "cmd", "exec", "run_command"])
            .mutating()
            .advanced_arguments(&["dir", "timeout_ms", "idle_timeout_ms", "sandbox_permissions"])
    }

    fn access(&self, args: &Args) -> Access {
        Access::exec(
            &args.command,
            args.dir.as_deref(),
            args.sandbox_permissions == Permissions::RequireEscalated,
        )
    }

    async fn preview(&self, args: &Args, cx: &Context) -> Option<String> {
        Some(shown(&args.command, cx))
    }

    async fn run(&self, args: Args, cx: &Context) -> Result<Output, ToolError> {
        let given =
            |millis: Option<u64>| millis.filter(|millis| *millis > 0).map(Duration::from_millis);
        let timeouts = Timeouts {
            total: given(args.timeout_ms).unwrap_or(cx.bench.command_timeout),
            idle: given(args.idle_timeout_ms),
        };
        cx.bench.shell.run(&args.command, directory(cx), timeouts, cx).await
    }
}

/// Where the call's command starts.
pub(super) fn directory(cx: &Context) -> &Path {
    match cx.grants.first() {
        Some((_, Operation::Exec { dir, .. } | Operation::Submit { dir, .. })) => dir,
        _ => cx.workspace(),
    }
}

/// A command as the user should see it, with its directory unless that is the workspace.
pub(super) fn shown(command: &str, cx: &Context) -> String {
    match directory(cx) {
        dir if dir == cx.workspace() => command.to_owned(),
        dir => format!("# in {}\n{command}", dir.display()),
    }
}
