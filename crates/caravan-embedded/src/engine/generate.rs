//! Turns a request into a reply: read what is new of the prompt, then write token by token.
//!
//! Tokens that a schema dictates are never sampled. They ride in the batch of the
//! token before them, and the last ones are not computed at all.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::Options;
use super::contexts::Contexts;
use super::grammar::{Constraint, Grammars};
use super::output::{Output, THINK_CLOSE, THINK_OPEN};
use super::prefixes::Prefixes;
use super::prompt::Prompter;
use super::sampler::Sampler;
use super::session::Session;
use crate::llama::{Model, Token};
use crate::task::Task;
use crate::{Error, Finish, Reply, Request, Result, host};

/// Past this, a CPU reads too slowly for more to be of use.
const DEFAULT_WINDOW: usize = 32_768;
/// Short memory shrinks the window no further than this.
const SMALLEST_WINDOW: usize = 2048;
const LARGEST_WINDOW: usize = 1 << 20;
/// Memory that a context takes besides its cache.
const WORKING_BYTES: u64 = 512 << 20;
/// The most contexts where the system does not say how much memory it has.
const UNMEASURED_CONTEXTS: usize = 2;

pub(super) struct Generator {
    model: Arc<Model>,
    prompter: Prompter,
    /// Built for the first schema, since it walks the whole vocabulary.
    grammars: OnceLock<Grammars>,
    window: usize,
}

impl Generator {
    pub(super) fn load(path: &Path, options: &Options, task: &Task) -> Result<(Self, Contexts)> {
        host::check_cpu()?;
        let failed = |reason| Error::Load { path: path.to_owned(), reason };
        let model = Arc::new(Model::load(path, task).map_err(failed)?);
        let room = Room {
            spare: host::memory().map(|memory| memory.saturating_sub(model.weight_bytes())),
            bytes_per_token: model.cache_bytes_per_token(),
        };
        let window = options.window.filter(|&window| window > 0);
        let window = window.unwrap_or_else(|| room.window(model.trained_window()));
        let window = window.min(LARGEST_WINDOW);
        let prompter = Prompter::new(Arc::clone(&model), window).map_err(failed)?;
        let open = |threads| {
            let prefixes = options.prefix_dir.as_deref().and_then(|dir| Prefixes::new(dir, path));
            Session::new(Arc::clone(&model), window, threads, prefixes)
        };
        let count = options.contexts.min(room.contexts(window)).max(1);
        let contexts = Contexts::new(count, host::threads(options.threads), open)
            .map_err(|error| failed(error.to_string()))?;
        Ok((Self { model, prompter, grammars: OnceLock::new(), window }, contexts))
    }

    pub(super) fn window(&self) -> usize {
        self.window
    }

    pub(super) fn generate(
        &self,
        request: &Request,
        session: &mut Session,
        task: &Task,
    ) -> Result<Reply> {
        task.check()?;
        let prompt = self.prompter.prompt(request)?;
        let mut constraint =
            request.schema.as_ref().map(|schema| self.constrain(schema)).transpose()?;
        let mut sampler = Sampler::new(&request.sampling);
        let stop = if constraint.is_some() { &[][..] } else { &request.stop };
        let mut output = Output::new(stop, prompt.opens_thought);
        let limit = request.max_tokens.unwrap_or(usize::MAX).min(self.window - prompt.tokens.len());

        let cached_tokens = session.rewind(&prompt);
        let mut tokens = prompt.tokens.clone();
        let written = |tokens: &[Token]| tokens.len() - prompt.tokens.len();
        let mut forced_tokens = 0;
        let finish = loop {
            if output.is_thinking()
                && request.thinking.is_some_and(|budget| written(&tokens) >= budget)
            {
                let close = self.prompter.markup(&format!("{THINK_CLOSE}\n\n"));
                for token in close.into_iter().take(limit - written(&tokens)) {
                    output.push(&self.text(token), |event| task.emit(event));
                    tokens.push(token);
                }
            }
            // Thought is free, and the schema binds what follows it.
            let mut constraint = constraint.as_mut().filter(|_| !output.is_thinking());
            if let Some(constraint) = &mut constraint {
                for token in constraint.take_forced(limit - written(&tokens))? {
                    output.push(&self.text(token), |event| task.emit(event));
                    tokens.push(token);
                    forced_tokens += 1;
                }
            }
            if output.is_stopped()
                || constraint.as_ref().is_some_and(|constraint| constraint.is_complete())
            {
                break Finish::Stop;
            }
            if written(&tokens) >= limit {
                break Finish::Length;
            }

            let allowed = constraint.as_mut().map(|constraint| constraint.allowed()).transpose()?;
            let token = sampler.pick(session.advance(&tokens, &prompt, task)?, allowed.as_ref())?;
            if self.model.ends_turn(token) {
                break Finish::Stop;
            }
            if let Some(constraint) = constraint {
                constraint.accept(token)?;
            }
            output.push(&self.text(token), |event| task.emit(event));
            tokens.push(token);
        };

        if finish == Finish::Stop && constraint.is_some() && output.is_thinking() {
            return Err(Error::Schema("the model ended its turn while it was thinking".into()));
        }
        let (text, reasoning) = output.finish(|event| task.emit(event));
        let (prompt_tokens, output_tokens) = (prompt.tokens.len(), written(&tokens));
        Ok(Reply {
            text,
            reasoning,
            finish,
            prompt_tokens,
            cached_tokens,
            output_tokens,
            forced_tokens,
        })
    }

    fn constrain(&self, schema: &serde_json::Value) -> Result<Constraint> {
        if let Some(grammars) = self.grammars.get() {
            return grammars.constrain(schema);
        }
        let built = Grammars::new(Arc::clone(&self.model))?;
        self.grammars.get_or_init(|| built).constrain(schema)
    }

    /// What a token adds to the reply. Of control tokens, only those around a thought show.
    fn text(&self, token: Token) -> Vec<u8> {
        let spelling = self.model.spelling(token);
        let marks_thought = spelling == THINK_OPEN.as_bytes() || spelling == THINK_CLOSE.as_bytes();
        if marks_thought || self.model.control(token).is_none() { spelling } else { Vec::new() }
    }
}

/// The memory beside the weights, if the system says.
struct Room {
    spare: Option<u64>,
    bytes_per_token: u64,
}

impl Room {
    /// How many contexts fit when all have filled their window.
    fn contexts(&self, window: usize) -> usize {
        // While a cache grows, a copy of the old one, half the size, is held beside it.
        let cache = self.bytes_per_token.saturating_mul(window as u64 * 3 / 2);
        let fitting = |spare| (spare / cache.saturating_add(WORKING_BYTES)) as usize;
        self.spare.map_or(UNMEASURED_CONTEXTS, fitting)
    }

    /// Halves the window until one context fits, so that it does not drift with free memory.
    fn window(&self, trained: usize) -> usize {
        let mut window = if trained == 0 { DEFAULT_WINDOW } else { trained.min(DEFAULT_WINDOW) };
        while window / 2 >= SMALLEST_WINDOW && self.contexts(window) == 0 {
            window /= 2;
        }
        window
    }
}

#[cfg(test)]
mod tests {
    use super::Room;

    fn room(bytes_per_token: u64, spare: Option<u64>) -> Room {
        Room { spare, bytes_per_token }
    }

    #[test]
    fn the_window_is_the_trained_one_within_a_cap_and_the_memory() {
        assert_eq!(room(200_000, None).window(8192), 8192);
        assert_eq!(room(1000, Some(8 << 30)).window(262_144), 32_768);
        assert_eq!(room(200_000, Some(2_000_000_000)).window(8192), 4096);
        assert_eq!(room(200_000, Some(0)).window(8192), 2048);
        assert_eq!(room(200_000, Some(0)).window(512), 512);
    }

    #[test]
    fn each_context_needs_room_for_a_full_window() {
        let room = room(200_000, Some(10_000_000_000));
        assert_eq!([2048, 8192, 32_768].map(|window| room.contexts(window)), [8, 3, 0]);
    }
}
