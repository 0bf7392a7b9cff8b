//! What the engine is asked and what it answers.

/// Who speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Role {
    System,
    User,
    Assistant,
}

/// One turn. Its text is only ever text: it cannot spell a control token.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Message {
    pub(crate) role: Role,
    pub(crate) content: String,
}

impl Message {
    /// A turn by `role`.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

/// How the next token is chosen. The default is greedy.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Sampling {
    /// At zero the likeliest token is taken and the other fields have no effect.
    pub temperature: f32,
    /// Choose among this many of the likeliest tokens.
    pub top_k: Option<u32>,
    /// Choose among the likeliest tokens that make up this share of the probability.
    pub top_p: Option<f32>,
    /// Makes the choice repeatable.
    pub seed: Option<u64>,
}

/// A conversation to continue.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// The turns so far, the system prompt first.
    pub messages: Vec<Message>,
    /// How many leading messages other processes will send too. Their state is saved on disk.
    pub fixed: usize,
    /// Names the conversation, so that it returns to the context that has read it.
    pub conversation: String,
    /// A JSON schema that the reply obeys, laid out as `{"a": 1, "b": [2, 3]}`.
    pub schema: Option<serde_json::Value>,
    /// Let a model that can think do so before it replies, for up to this many tokens.
    pub thinking: Option<usize>,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The reply ends before the first of these. They do not apply under a schema.
    pub stop: Vec<String>,
    /// The most tokens to write. The window is always a limit too.
    pub max_tokens: Option<usize>,
}

impl Request {
    /// A greedy, unconstrained request.
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    /// The model ended its turn, met a stop string or completed its JSON.
    Stop,
    /// It was cut off by `max_tokens` or the window.
    Length,
}

/// The model's answer.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reply {
    /// What the model said.
    pub text: String,
    /// What it wrote between `<think>` and `</think>` before that.
    pub reasoning: String,
    /// Why it ended.
    pub finish: Finish,
    /// The length of the whole prompt.
    pub prompt_tokens: usize,
    /// The part of the prompt that did not have to be read again.
    pub cached_tokens: usize,
    /// The length of the reply, thinking included.
    pub output_tokens: usize,
    /// The part of the reply that the schema dictated.
    pub forced_tokens: usize,
}
