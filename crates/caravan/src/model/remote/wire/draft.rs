//! A reply as it arrives, in no provider's shape. It shows what it is given as events.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::message::text::{opens_quotation, tail};
use crate::message::{EventKind, Events, Message, Reasoning, ToolCall, Unit, Usage};
use crate::model::remote::fault::Fault;
use crate::model::{Reply, Stop, holds_call_markup};

/// Calls in one reply.
const MAX_CALLS: usize = 512;
const THINK: (&str, &str) = ("<think>", "</think>");
/// More than text mostly takes, so that an answer within its cap is not cut.
const BYTES_PER_TOKEN: usize = 5;

/// The most that a reply may hold besides its thought.
#[derive(Clone, Copy)]
pub(crate) struct AnswerCap {
    pub(crate) tokens: u32,
    /// Whether text is known to be the answer, even with no thought before it.
    pub(crate) is_thought_apart: bool,
}

/// What a model needs back to recognise its own reply. Sessions store these.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kept {
    /// Signed or encrypted reasoning, as it came.
    Opaque(Value),
    /// The next `bytes` of the text, and the provider's marks on them.
    Text { bytes: usize, marks: Value },
    /// The provider's marks on the next call.
    Call(Value),
}

/// Where the text stands with respect to a leading `<think>` block.
#[derive(PartialEq)]
enum Inline {
    Undecided,
    Thinking,
    AfterThinking,
    /// No tag has come yet. A template may have opened the block, so that only its end will show.
    Untagged,
    Answering,
}

pub(crate) struct Draft<'a> {
    events: &'a Events,
    shown: bool,
    text: String,
    reasoning: String,
    /// Text that may turn out to be part of a tag.
    held: String,
    inline: Inline,
    /// Each with the provider's index for it.
    calls: Vec<(Option<u64>, ToolCall)>,
    kept: Vec<Kept>,
    /// The wire that `kept` is for, once it holds anything worth storing.
    keeper: Option<&'static str>,
    closed: bool,
    /// A reason for the end that the wire does not define.
    odd_ending: Option<String>,
    pub(crate) answer_cap: Option<AnswerCap>,
    pub(super) usage: Option<Usage>,
    pub(super) stop: Option<Stop>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(events: &'a Events) -> Self {
        Self {
            events,
            shown: false,
            text: String::new(),
            reasoning: String::new(),
            held: String::new(),
            inline: Inline::Undecided,
            calls: Vec::new(),
            kept: Vec::new(),
            keeper: None,
            closed: false,
            odd_ending: None,
            answer_cap: None,
            usage: None,
            stop: None,
        }
    }

    pub(super) fn say(&mut self, text: &str) {
        if !text.is_empty() {
            self.text.push_str(text);
            match self.kept.last_mut() {
                Some(Kept::Text { bytes, marks: Value::Null }) => *bytes += text.len(),
                _ => self.kept.push(Kept::Text { bytes: text.len(), marks: Value::Null }),
            }
            self.show(EventKind::TextDelta { text: text.to_owned() });
        }
    }

    pub(super) fn think(&mut self, text: &str) {
        if !text.is_empty() {
            self.reasoning.push_str(text);
            self.show(EventKind::ReasoningDelta { text: text.to_owned() });
        }
    }

    /// Text that may open with reasoning in `<think>` tags, which can be split anywhere.
    pub(super) fn say_or_think(&mut self, text: &str) {
        let mut held = std::mem::take(&mut self.held) + text;
        if self.inline == Inline::Undecided {
            match held.trim_start().strip_prefix(THINK.0) {
                Some(rest) => (held, self.inline) = (rest.to_owned(), Inline::Thinking),
                None if held.len() < 64 && THINK.0.starts_with(held.trim_start()) => {
                    self.held = held;
                    return;
                }
                None => self.inline = Inline::Untagged,
            }
        }
        if self.inline == Inline::Untagged {
            held = self.reopen_thought(held);
        }
        let mut rest = held.as_str();
        if self.inline == Inline::Thinking {
            let Some((thought, answer)) = rest.split_once(THINK.1) else {
                let tag = rest.rfind('<').filter(|&at| THINK.1.starts_with(&rest[at..]));
                let (thought, tag) = rest.split_at(tag.unwrap_or(rest.len()));
                self.think(thought);
                self.held = tag.to_owned();
                return;
            };
            self.think(thought);
            (rest, self.inline) = (answer, Inline::AfterThinking);
        }
        if self.inline == Inline::AfterThinking {
            rest = rest.trim_start();
            if !rest.is_empty() {
                self.inline = Inline::Answering;
            }
        }
        self.say(rest);
    }

    /// Returns the text to read next: `more`, or all of it again if `more` shows it to have been thought.
    fn reopen_thought(&mut self, more: String) -> String {
        let latest = format!("{}{more}", tail(&self.text, THINK.1.len()));
        if !latest.contains(THINK.1) {
            return more;
        }
        let all = format!("{}{more}", self.text);
        let before = all.split(THINK.1).next().unwrap_or_default();
        // An answer or a call may speak of the tag.
        let is_mention = before.ends_with(|last| !may_end_thought(last))
            || opens_quotation(before)
            || before.contains(THINK.0)
            || before.trim_start().starts_with('{')
            || holds_call_markup(before);
        if is_mention || !self.reasoning.is_empty() || !self.calls.is_empty() {
            self.inline = Inline::Answering;
            return more;
        }
        if std::mem::take(&mut self.shown) {
            self.events.emit(EventKind::ReplyWithdrawn);
        }
        self.text.clear();
        self.kept.retain(|kept| !matches!(kept, Kept::Text { .. }));
        self.inline = Inline::Thinking;
        all
    }

    pub(crate) fn answer_bytes(&self) -> usize {
        self.text.len() + self.calls.iter().map(|(_, call)| call.arguments.len()).sum::<usize>()
    }

    /// Ends an answer that had passed its cap at `written` bytes, and has gone on since.
    pub(crate) fn enforce_cap(&mut self, written: usize) {
        let Some(cap) = self.answer_cap else { return };
        let is_answer = cap.is_thought_apart || !self.reasoning.is_empty();
        let is_over = written / BYTES_PER_TOKEN > cap.tokens as usize;
        if is_answer && is_over && self.stop.is_none() && self.answer_bytes() > written {
            self.stop = Some(Stop::Length);
            self.close();
        }
    }

    /// Takes an unknown `reason` for the end to mean `stop`.
    pub(super) fn stop_oddly(&mut self, stop: Stop, reason: &str) {
        self.stop = Some(stop);
        self.odd_ending = Some(reason.to_owned());
    }

    /// A reply that is empty for an unknown reason is the server's failure, not the model's.
    pub(crate) fn check_ending(&self) -> Result<(), Fault> {
        match &self.odd_ending {
            Some(reason) if self.text.trim().is_empty() && self.calls.is_empty() => {
                Err(Fault::broken_off(reason))
            }
            _ => Ok(()),
        }
    }

    /// Tells how much of the prompt the server has read.
    pub(super) fn progress(&self, done: u64, total: u64) {
        let label = "Reading the prompt".to_owned();
        self.events.emit(EventKind::Progress { label, done, total, unit: Unit::Tokens });
    }

    pub(super) fn open_call(&mut self, index: Option<u64>, call: ToolCall) -> Result<(), Fault> {
        if self.calls.len() == MAX_CALLS {
            return Err(Fault::malformed(format_args!("it has over {MAX_CALLS} tool calls")));
        }
        self.calls.push((index, call));
        self.kept.push(Kept::Call(Value::Null));
        Ok(())
    }

    /// The latest call that is `wanted`, given its index and itself.
    pub(super) fn call(
        &mut self,
        wanted: impl Fn(Option<u64>, &ToolCall) -> bool,
    ) -> Option<&mut ToolCall> {
        self.calls.iter_mut().rev().find(|(index, call)| wanted(*index, call)).map(|(_, call)| call)
    }

    /// Keeps reasoning that only `wire` can read.
    pub(super) fn keep(&mut self, wire: &'static str, opaque: Value) {
        self.kept.push(Kept::Opaque(opaque));
        self.keeper = Some(wire);
    }

    /// The reasoning that was kept last, if nothing has come since.
    pub(super) fn open_reasoning(&mut self) -> Option<&mut Value> {
        match self.kept.last_mut()? {
            Kept::Opaque(value) => Some(value),
            _ => None,
        }
    }

    /// Puts marks on the call just opened.
    pub(super) fn mark_call(&mut self, wire: &'static str, marks: Value) {
        if let Some(Kept::Call(slot)) = self.kept.last_mut() {
            *slot = marks;
            self.keeper = Some(wire);
        }
    }

    /// Puts marks on the text since the last marks, call or reasoning.
    pub(super) fn mark_text(&mut self, wire: &'static str, marks: Value) {
        match self.kept.last_mut() {
            Some(Kept::Text { marks: slot @ Value::Null, .. }) => *slot = marks,
            _ => self.kept.push(Kept::Text { bytes: 0, marks }),
        }
        self.keeper = Some(wire);
    }

    /// Whether text has come since the last marks, call or reasoning.
    pub(super) fn has_open_text(&self) -> bool {
        matches!(self.kept.last(), Some(Kept::Text { marks: Value::Null, .. }))
    }

    /// The server has said that nothing follows.
    pub(super) fn close(&mut self) {
        self.closed = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    pub(crate) fn has_begun(&self) -> bool {
        !(self.kept.is_empty() && self.reasoning.is_empty() && self.held.is_empty())
    }

    pub(crate) fn withdraw(self) {
        if self.shown {
            self.events.emit(EventKind::ReplyWithdrawn);
        }
    }

    pub(crate) fn into_reply(mut self, author: &str) -> Reply {
        let held = std::mem::take(&mut self.held);
        if self.inline == Inline::Thinking {
            self.think(&held)
        } else {
            self.say(&held)
        }
        let calls = self.calls.into_iter().map(|(_, mut call)| {
            if call.arguments.trim().is_empty() {
                call.arguments = "{}".to_owned();
            }
            call
        });
        let mut message = Message::assistant(self.text, calls.collect());
        let opaque = self.keeper.map(|wire| json!({wire: self.kept}));
        if opaque.is_some() || !self.reasoning.is_empty() {
            let model = author.to_owned();
            message.reasoning = Some(Reasoning { model, text: self.reasoning, opaque });
        }
        Reply { message, usage: self.usage, stop: self.stop.unwrap_or(Stop::Complete) }
    }

    fn show(&mut self, delta: EventKind) {
        if !std::mem::replace(&mut self.shown, true) {
            self.events.emit(EventKind::StreamStart);
        }
        self.events.emit(delta);
    }
}

/// A thought ends with a line or a sentence. After a space, a bracket or the like, the tag is spoken of.
fn may_end_thought(last: char) -> bool {
    last.is_ascii_alphanumeric() || "\n.?!)`…。？！।؟".contains(last)
}

/// Adds `more` to a text field of something that a server sent.
pub(super) fn append(object: &mut Value, field: &str, more: &str) {
    match object.as_object_mut().map(|fields| fields.entry(field).or_insert(Value::Null)) {
        Some(Value::String(text)) => text.push_str(more),
        Some(slot) => *slot = more.into(),
        None => {}
    }
}
