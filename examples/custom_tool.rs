//! Two tools of your own: a closure, and a type whose use of files the policy judges.
//!
//! `cargo run --example custom_tool [MODEL]`

mod support;

use std::path::PathBuf;

use caravan::Agent;
use caravan::agent::CancellationToken;
use caravan::model::Scripted;
use caravan::policy::{Grants, Right};
use caravan::session::Session;
use caravan::tool::{self, Access, Context, Output, Spec, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
struct Product {
    a: i64,
    b: i64,
}

struct CountLines;

#[derive(Deserialize, JsonSchema)]
struct File {
    /// The file, relative to the current directory.
    path: PathBuf,
}

impl Tool for CountLines {
    type Args = File;

    fn spec(&self) -> Spec {
        Spec::new("count_lines", "Count the lines of a file.")
    }

    /// All that the policy and the hooks know of a call, and all that `cx` will let it open.
    fn access(&self, args: &File) -> Access {
        Access::read(&args.path)
    }

    async fn run(&self, args: File, cx: &Context) -> Result<Output, ToolError> {
        let bytes = cx.read(&args.path).await?.ok_or(ToolError::new("there is no such file"))?;
        Ok(Output::text(String::from_utf8_lossy(&bytes).lines().count().to_string()))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), support::Failure> {
    let script = Scripted::new()
        .call("count_lines", json!({"path": "../LICENSE-MIT"}))
        .call("count_lines", json!({"path": "LICENSE-MIT"}))
        .call("multiply", json!({"a": 27, "b": 1234}))
        .say("That makes 33318.");

    let multiply = tool::from_fn("multiply", "Multiply a by b.", async |Product { a, b }| {
        let product = a.checked_mul(b).ok_or("the product is too large")?;
        // A small model makes more of a result that says what it is.
        Ok(format!("{a} times {b} is {product}."))
    });
    let agent = Agent::bare(support::model_or(script)?)?
        .system("Use each tool that the task needs once. Then finish, with the last result as the answer.")
        .tool(multiply)
        .tool(CountLines)
        .hook(Grants::default().with(".", Right::Read)?)
        .build();

    let task = "Count the lines of LICENSE-MIT, then multiply that number by 1234.".into();
    let (mut session, cancel) = (Session::ephemeral(), CancellationToken::new());
    let outcome = agent.run(&mut session, task, &support::narrator(), &cancel).await?;
    println!("{} ({} turns)", outcome.result, outcome.turns);
    Ok(())
}
