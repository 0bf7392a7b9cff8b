//! Calls that an aid makes by itself. Policy and hooks judge them as they would the model's.

use std::path::Path;

use serde_json::Value;

use crate::message::ToolCall;
use crate::tool::{Dispatcher, Judgement, Offer, Output, Scope};

pub(in crate::agent) struct Tools<'a> {
    pub(in crate::agent) dispatcher: &'a Dispatcher,
    pub(in crate::agent) offer: &'a Offer,
    pub(in crate::agent) scope: Scope,
}

impl Tools<'_> {
    pub(super) fn root(&self) -> &Path {
        self.dispatcher.bench.policy.workspace().root()
    }

    /// `None` if the tool is not on offer, or the user would have to be asked.
    pub(super) async fn call(&self, tool: &str, arguments: Value, tokens: usize) -> Option<Output> {
        let id = format!("aid_{}", fastrand::u32(..));
        let call = self.offer.has(tool).then(|| ToolCall::new(id, tool, arguments.to_string()))?;
        let scope = Scope { output_tokens: tokens, jobs: None, ..self.scope.clone() };
        match self.dispatcher.judge(self.offer, &call, &scope).await {
            Judgement::Ready(ready) if !ready.needs_approval() => {
                self.dispatcher.run(*ready).await.ok()
            }
            _ => None,
        }
    }
}
