//! The tools that steer the loop: `finish` and `summarize`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Access, Context, Directive, Kind, Output, Spec, Tool, ToolError};

pub(crate) struct Finish;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct FinishArgs {
    /// The answer, or what was done.
    summary: Option<String>,
    /// false if the task could not be done.
    success: Option<bool>,
}

impl Tool for Finish {
    type Args = FinishArgs;

    fn spec(&self) -> Spec {
        let spec = Spec::new("finish", "End the task and give the user the answer.");
        Spec { kind: Kind::EndsRun, ..spec.aliases(&["done", "complete", "stop", "end"]) }
    }

    fn access(&self, _: &FinishArgs) -> Access {
        Access::none()
    }

    async fn run(&self, args: FinishArgs, _: &Context) -> Result<Output, ToolError> {
        let success = args.success.unwrap_or(true);
        let summary = args.summary.filter(|summary| !summary.trim().is_empty());
        let summary =
            summary.unwrap_or_else(|| if success { "Completed" } else { "Not completed" }.into());
        Ok(Output::text("Finished.").directing(Directive::Finish { summary, success }))
    }
}

pub(super) struct Summarize;

#[derive(Deserialize, JsonSchema)]
pub(super) struct SummarizeArgs {
    #[serde(default)]
    reason: String,
}

impl Tool for Summarize {
    type Args = SummarizeArgs;

    fn spec(&self) -> Spec {
        Spec::new("summarize", "Summarize the older conversation, to free context.")
            .aliases(&["compress_history", "summarise"])
            .advanced()
    }

    fn access(&self, _: &SummarizeArgs) -> Access {
        Access::none()
    }

    async fn run(&self, args: SummarizeArgs, _: &Context) -> Result<Output, ToolError> {
        Ok(Output::text("The older conversation will be summarised.")
            .directing(Directive::Compact { reason: args.reason }))
    }
}
