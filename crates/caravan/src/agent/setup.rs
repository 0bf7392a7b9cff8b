//! The part of a request that stays the same from turn to turn.

use std::sync::Arc;

use super::guide::{Aid, Aids};
use super::{Agent, Config};
use crate::context::{Prompt, Recipes, Style, Window, worked_examples};
use crate::message::{Events, Level, Message, ToolSpec};
use crate::model::{Description, Request, Thinking, ToolCalling};
use crate::policy::Mode;
use crate::session::{Entry, Epoch, Session, SessionError};
use crate::tool::{Offer, Profile, Toolset, builtin};

/// Below this window, worked examples would crowd out the work.
const MIN_WINDOW_FOR_EXAMPLES: usize = 4096;

pub(super) struct Setup {
    pub(super) model: Description,
    pub(super) window: Window,
    pub(super) aids: Aids,
    pub(super) profile: Profile,
    /// The agent's tools when this was made.
    pub(super) tools: Toolset,
    /// The tools that had been found by then.
    pub(super) found: Vec<String>,
    pub(super) offer: Offer,
    prompt: Prompt,
    system: Arc<str>,
    examples: Vec<Arc<Message>>,
    recipes: Recipes,
}

/// What a model would get ahead of a task.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The model.
    pub model: Description,
    /// The layers of the system prompt.
    pub prompt: Prompt,
    /// The request with no task in it, as it reaches the model.
    pub request: Request,
    /// The tools on offer, however they reach the model.
    pub tools: Arc<[ToolSpec]>,
    /// The names of those that can change things.
    pub mutating: Vec<String>,
}

impl Setup {
    pub(super) async fn new(
        agent: &Agent,
        model: Description,
        found: &[String],
        events: &Events,
    ) -> Self {
        let (config, window) = (&agent.config, Window(model.context_window));
        let profile = config.profile.resolve(&model);
        if profile != config.profile && profile == Profile::Core {
            events.log(
                Level::Debug,
                format!("{model} gets the core tools; tool_profile = \"full\" offers all"),
            );
        }
        let tools = agent.toolset();
        let aids = aids_for(config, &model, &tools);
        let shown = tools.clone().within(window.0, found);
        let offered = match aids.contains(&Aid::Forms) {
            true => builtin::with_forms(shown),
            false => shown,
        };
        let mut offer = offered.offer(profile);
        // A model whose every reply must be a call needs one to answer with.
        let must_call = model.tool_calling == ToolCalling::Text || aids.contains(&Aid::Moves);
        if must_call && !offer.specs.is_empty() && !offer.can_end() {
            offer = offered.with(builtin::Finish).offer(profile);
        }
        if agent.policy().mode() == Mode::Readonly {
            offer = offer.for_reading();
        }
        let has_examples = aids.contains(&Aid::Examples);
        let style = if has_examples { Style::Guided } else { Style::Plain };
        let prompt =
            Prompt::build(&config.prompt, &agent.dispatcher.bench, &offer, style, window, events)
                .await;
        let examples = if has_examples { worked_examples(&offer, window) } else { Vec::new() };
        let recipes =
            if aids.contains(&Aid::Recipes) { Recipes::new(&offer) } else { Recipes::default() };
        Self {
            model,
            window,
            aids,
            profile,
            tools,
            found: found.to_vec(),
            offer,
            system: prompt.text().into(),
            prompt,
            examples,
            recipes,
        }
    }

    /// Goes on with the session's epoch where nothing that matters has changed, else logs a new one.
    pub(super) fn enter(
        &mut self,
        session: &mut Session,
        mode: String,
    ) -> Result<(), SessionError> {
        if let Some(earlier) =
            session.epoch().filter(|earlier| self.prompt.continues(&earlier.system))
        {
            self.system = earlier.system.clone();
        }
        let epoch = Epoch {
            model: self.model.to_string(),
            system: self.system.clone(),
            tools: self.offer.names(),
            mode,
        };
        if session.epoch() == Some(&epoch) { Ok(()) } else { session.append(Entry::Epoch(epoch)) }
    }

    pub(super) fn request(&self, history: &[Arc<Message>]) -> Request {
        let mut messages = self.examples.clone();
        self.recipes.weave(history, &mut messages);
        Request {
            system: self.system.clone(),
            messages,
            fixed: self.examples.len(),
            tools: self.offer.specs.clone(),
            ..Request::default()
        }
    }

    /// The longest tool result. A small model reads slowly, and loses its task in a long one.
    pub(super) fn result_tokens(&self) -> usize {
        self.window.result() / if self.aids.contains(&Aid::Files) { 4 } else { 1 }
    }

    /// The tokens of a request that are not those of `history`.
    pub(super) fn overhead(&self, history: &[Arc<Message>]) -> usize {
        let recipes = self.recipes.tokens(history);
        self.as_sent().estimated_tokens() + recipes
    }

    fn as_sent(&self) -> Request {
        let request = self.request(&[]);
        if self.model.tool_calling == ToolCalling::Text && !request.tools.is_empty() {
            crate::model::as_text(&request)
        } else {
            request
        }
    }

    pub(super) fn preview(self) -> Preview {
        let (tools, mutating) = (self.offer.specs.clone(), self.offer.mutating());
        Preview { request: self.as_sent(), tools, mutating, model: self.model, prompt: self.prompt }
    }
}

/// The aids that `model` gets, of those that are switched on.
fn aids_for(config: &Config, model: &Description, tools: &Toolset) -> Aids {
    let applies = |aid: &Aid| match config.prompt.replace {
        false => model.context_window >= MIN_WINDOW_FOR_EXAMPLES,
        // With only a program's own prompt and tools, a small model would repeat its call for ever.
        true => matches!(aid, Aid::Moves | Aid::Resample) && tools.resolve("finish").is_none(),
    };
    // Examples have no thoughts, and a model that has seen them writes its call in the place of one.
    let is_thinking = matches!(config.options.thinking, Thinking::On(_));
    let spoils_thought = |aid: &Aid| is_thinking && matches!(aid, Aid::Examples | Aid::Recipes);
    let helps = |aid: &Aid| model.class.is_small() && applies(aid) && !spoils_thought(aid);
    config.aids.iter().copied().filter(helps).collect()
}
