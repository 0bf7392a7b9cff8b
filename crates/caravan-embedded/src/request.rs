//! What the engine is asked and what it answers.

use serde_json::Value;

/// Who speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

/// One turn. Its text is only ever text: it cannot spell a control token.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// What is said, or a tool's result.
    pub content: String,
    /// What the model thought before it.
    pub reasoning: String,
    /// The calls that the model made in it.
    pub calls: Vec<Call>,
    /// The call that a result answers.
    pub call_id: String,
}

impl Message {
    /// A turn by `role`, with text alone.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        let content = content.into();
        Self { role, content, reasoning: String::new(), calls: Vec::new(), call_id: String::new() }
    }
}

/// A model's request to run a tool.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
pub struct Call {
    /// Pairs the call with its result. In a reply it is often empty.
    pub id: String,
    /// The tool.
    pub name: String,
    /// A JSON object. In a reply that was cut off, the last call's may be incomplete.
    pub arguments: String,
}

/// What a model is told about a tool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tool {
    /// The name that calls use.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON schema of its arguments.
    pub parameters: Value,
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
    /// Offered through the model's chat template, which [has to take them](crate::Facts::takes_tools).
    pub tools: Vec<Tool>,
    /// Makes the reply one call to one of these, each named once. The prompt still lists all of `tools`.
    /// [`Facts::enforces_schemas`](crate::Facts::enforces_schemas) says how far their schemas bind.
    pub next_calls: Option<Vec<Tool>>,
    /// With no tools, a JSON schema that the reply obeys, laid out as `{"a": 1, "b": [2, 3]}`.
    pub schema: Option<Value>,
    /// Has a model that can think do so before it replies, for up to this many tokens.
    pub thinking: Option<usize>,
    /// `low`, `medium` or `high`, for a template that takes a reasoning effort.
    pub effort: Option<&'static str>,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The reply ends before the first of these. They do not apply under a schema.
    pub stop: Vec<String>,
    /// The most tokens to write, not counting a thought. The window is always a limit too.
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
    /// What it thought before that.
    pub reasoning: String,
    /// The calls that it made.
    pub calls: Vec<Call>,
    /// Why it ended.
    pub finish: Finish,
    /// The length of the whole prompt.
    pub prompt_tokens: usize,
    /// The part of the prompt that did not have to be read again.
    pub cached_tokens: usize,
    /// The length of the reply, thinking included.
    pub output_tokens: usize,
    /// The part of the reply that its format dictated.
    pub forced_tokens: usize,
    /// The part of the reply that was guessed from earlier text, and so took no step of its own.
    pub guessed_tokens: usize,
}
