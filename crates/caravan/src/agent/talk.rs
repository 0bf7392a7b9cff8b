//! Small talk with a small model.
//!
//! Its aids make it act before it answers, so "hello" would have it run or rewrite whatever it sees.
//! In a chat it is first asked whether the message calls for work. If not, it answers with no tools.

use std::sync::Arc;

use serde_json::json;

use super::guide::Aid;
use super::run::Run;
use super::setup::Setup;
use crate::context::Listing;
use crate::message::{Message, Role, text};
use crate::model::{Model, ModelError, Reply, Request, Stop, Thinking};
use crate::tool::parse_arguments;

const SORTING: &str = "Label each message. \"do\": it asks to look at, count, find, change, create or run something \
on the user's computer, or asks about their own files, code or data. \"talk\": a greeting, thanks, or a question of \
general knowledge.";
const TALK: &str = "talk";
const WORK: &str = "do";
const LABELLED: [(&str, &str); 10] = [
    ("hi there", TALK),
    ("which of my scripts is the longest?", WORK),
    ("What is a hash table?", TALK),
    ("make a folder for the results", WORK),
    ("great, thank you", TALK),
    ("how many rows are there?", WORK),
    ("Explain how rsync works", TALK),
    ("now set it back to 5", WORK),
    ("who are you?", TALK),
    ("why do the tests fail?", WORK),
];

const TALKING: &str = "You are Caravan, an assistant in the user's terminal. When asked to, you read and edit their \
files and run commands. Answer briefly.";

/// A longer message is a task, or has data in it.
const MAX_BYTES: usize = 400;
/// How many of the latest messages and answers the model is reminded of, and how much of each.
const RECALLED: usize = 7;
const RECALLED_BYTES: usize = 1000;
/// A small model that passes this is nearly always looping.
const MAX_REPLY_TOKENS: u32 = 512;

impl Run<'_> {
    /// Whether the task is a message that needs no tool.
    pub(super) async fn is_small_talk(&mut self, setup: &Setup) -> Result<bool, ModelError> {
        let (task, workspace) = (&self.task, self.agent.policy().workspace());
        let is_bare = task.attachment.is_none()
            && task.images.is_empty()
            && (1..=MAX_BYTES).contains(&task.text.len());
        if !(self.agent.config.prompt.chat
            && setup.aids.contains(&Aid::Moves)
            && setup.model.constrains
            && is_bare)
        {
            return Ok(false);
        }
        let listing = Listing::read(workspace.root(), true).await;
        if names_a_file(&task.text, &listing) {
            return Ok(false);
        }
        let request = sorting(&workspace.secrets().redact(task.text.clone()));
        let reply = self.agent.model.complete(&request, &self.events.without_text()).await?;
        Ok(reply.message.content.contains(TALK))
    }

    /// A reply to what has been said, without the calls that came between.
    pub(super) async fn talk(&mut self) -> Result<Reply, ModelError> {
        let system = format!("{TALKING}\n\n{}", self.agent.config.prompt.system);
        let system = self.agent.policy().workspace().secrets().redact(system);
        let mut request = Request::new(system.trim(), recalled(self.session.messages()));
        request.options = self.agent.config.options.clone();
        request.options.max_tokens.get_or_insert(MAX_REPLY_TOKENS);
        request.cache_key = Arc::from(self.session.id());
        let mut reply = self.agent.model.complete(&request, &self.events).await?;
        // Asking again would give the same text, and the user has read it by now.
        if reply.stop == Stop::Length {
            reply.stop = Stop::Complete;
        }
        // The count is not of the conversation, so it must not decide when that is compacted.
        reply.usage = None;
        Ok(reply)
    }
}

fn names_a_file(text: &str, listing: &Listing) -> bool {
    let mut names = listing.files().filter_map(|path| path.rsplit('/').next());
    names.any(|name| name.contains('.') && text.contains(name))
}

fn sorting(text: &str) -> Request {
    let asked = |text: &str| Message::user(format!("Message: {text}"));
    let examples = LABELLED.iter().flat_map(|(text, label)| {
        [asked(text), Message::new(Role::Assistant, json!(label).to_string())]
    });
    let mut request = Request::new(SORTING, examples.chain([asked(text)]));
    (request.fixed, request.schema) = (2 * LABELLED.len(), Some(json!({"enum": [TALK, WORK]})));
    request.options.max_tokens = Some(16);
    request.options.thinking = Thinking::Off;
    request
}

fn recalled(history: &[Arc<Message>]) -> Vec<Message> {
    let said: Vec<_> =
        history.iter().rev().filter_map(|message| spoken(message)).take(RECALLED).collect();
    said.into_iter().rev().skip_while(|message| message.role != Role::User).collect()
}

/// The user's words, or the model's answer.
fn spoken(message: &Message) -> Option<Message> {
    let words = match (message.role, message.calls.last()) {
        (Role::User | Role::Assistant, None) => message.content.clone(),
        (_, call) => parse_arguments(&call?.arguments).ok()?["summary"].as_str()?.to_owned(),
    };
    Some(Message::new(message.role, text::clip(&words, RECALLED_BYTES)))
}
