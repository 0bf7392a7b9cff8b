//! Gives a model's thought a budget of its own.
//!
//! Servers count thought against the cap on a reply. A model that may think therefore gets a higher
//! cap, and we hold its answer to the one that was asked for.

use super::profile::{Profile, SeenThinking};
use super::wire::AnswerCap;
use crate::model::{Reply, Request, Stop, Thinking};

/// The least room for a thought. Most servers take no budget, and a cut thought leaves no answer.
const THOUGHT_TOKENS: u32 = 16_384;

/// The cap for the server: that of `request`, and room for the thought that may come first.
pub(super) fn cap(profile: &Profile, request: &Request) -> Option<u32> {
    let options = &request.options;
    let room = match options.thinking {
        Thinking::On(budget) => budget.max(THOUGHT_TOKENS),
        Thinking::Auto if profile.declares_thought || options.effort.is_some() => THOUGHT_TOKENS,
        _ if profile.seen_thinking >= SeenThinking::in_reply_to(request) => THOUGHT_TOKENS,
        _ => 0,
    };
    Some(options.max_tokens?.saturating_add(room))
}

/// The cap that is ours to enforce, since the server's is higher.
pub(super) fn answer_cap(profile: &Profile, request: &Request) -> Option<AnswerCap> {
    let tokens =
        request.options.max_tokens.filter(|&asked| Some(asked) != cap(profile, request))?;
    let is_thought_apart = profile.declares_thought && request.options.thinking != Thinking::Off;
    Some(AnswerCap { tokens, is_thought_apart })
}

/// Whether a thought, shown or hidden, has used up some of a reply that was then cut.
pub(super) fn has_starved(reply: &Reply) -> bool {
    let message = &reply.message;
    let is_empty = message.content.trim().is_empty() && message.calls.is_empty();
    reply.stop == Stop::Length && (is_empty || message.reasoning.is_some())
}
