//! What is known of a served model, and how that grows with each reply and refusal.
//!
//! A model is capable until it shows otherwise. The user's word counts first, then the server's, then
//! the name's. No request waits for a cloud provider's model list, unless the last one overflowed.

use tokio::task::JoinHandle;

use super::discover::Served;
use super::fault::{Cause, Fault};
use super::{Capabilities, Remote, Tls};
use crate::message::{Events, Level};
use crate::model::{Class, ModelError, Reply, Request, Thinking, ToolCalling};

/// A refusal that gives no figure never brings the window below this.
const SMALLEST_INFERRED_WINDOW: usize = 4096;

/// All that is known of the model just now.
pub(super) struct Profile {
    /// The name that goes on the wire.
    pub(super) name: String,
    pub(super) class: Class,
    pub(super) window: usize,
    pub(super) is_window_assumed: bool,
    /// Whether the window is assumed, or known only from an overflow.
    is_window_guessed: bool,
    pub(super) constrains: bool,
    pub(super) capabilities: Capabilities,
    /// Whether the server says that the model thinks, and so sends its thought apart.
    pub(super) declares_thought: bool,
    pub(super) seen_thinking: SeenThinking,
}

impl Profile {
    /// Whether a prompt of about this many `tokens` may be too long though it fits [`Self::window`].
    pub(super) fn may_overflow(&self, tokens: usize) -> bool {
        self.is_window_guessed && tokens > SMALLEST_INFERRED_WINDOW
    }
}

/// When a model has been seen to think.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SeenThinking {
    #[default]
    Never,
    WhenAllowed,
    EvenWhenOff,
}

impl SeenThinking {
    /// What a thought in the reply to `request` shows.
    pub(super) fn in_reply_to(request: &Request) -> Self {
        match request.options.thinking {
            Thinking::Off => Self::EvenWhenOff,
            _ => Self::WhenAllowed,
        }
    }
}

/// What the server has said and done so far.
#[derive(Debug, Default)]
pub(super) struct Learned {
    served: Served,
    is_introduced: bool,
    has_answered: bool,
    /// Whether the server is to be asked again.
    in_doubt: bool,
    asking: Option<JoinHandle<Result<Served, ModelError>>>,
    /// The largest window that its overflows leave possible.
    ceiling: Option<usize>,
    seen_thinking: SeenThinking,
}

impl Remote {
    /// Asks the server first where that is due.
    pub(super) async fn profile(&self, events: &Events) -> Result<Profile, ModelError> {
        let (endpoint, mut learned) = (&self.endpoint, self.learned.lock().await);
        if !learned.is_introduced {
            if endpoint.tls == Tls::Insecure {
                let warning = format!("TLS certificates of {} are not checked", endpoint.name);
                events.log(Level::Warn, warning);
            }
            if endpoint.probed {
                learned.served = endpoint.probe(&self.model).await?;
            }
            learned.is_introduced = true;
        }
        if std::mem::take(&mut learned.in_doubt) {
            let (endpoint, model) = (endpoint.clone(), self.model.clone());
            learned.asking = Some(tokio::spawn(async move {
                let served = endpoint.probe(&model).await?;
                // An answer that is not waited for comes at any turn, so it must not change the class.
                Ok(if endpoint.probed { served } else { served.only_window() })
            }));
        }
        if let Some(asking) = learned.asking.take_if(|it| endpoint.probed || it.is_finished())
            && let Ok(Ok(later)) = asking.await
        {
            learned.served.update(later);
        }
        Ok(self.profile_from(&learned))
    }

    fn profile_from(&self, learned: &Learned) -> Profile {
        let served = &learned.served;
        let name = served.name.as_ref().unwrap_or(&self.model).clone();
        let names = format!("{} {name}", self.model);
        let told = Capabilities {
            context_window: served.usual_window.or(served.window).or(learned.ceiling),
            tool_calling: served.tool_calling,
            ..Capabilities::default()
        };
        let capabilities = Capabilities::patched(&names, &self.patches)
            .or(told)
            .or(Capabilities::built_in(&names));
        let assumed = served.assumed_window.unwrap_or(self.endpoint.assumed_window);
        let window = capabilities.context_window.unwrap_or(assumed);
        let is_window_assumed = capabilities.context_window.is_none();
        Profile {
            class: Class::of(&name, served.parameters),
            name,
            window: served.window.into_iter().chain(learned.ceiling).fold(window, usize::min),
            is_window_assumed,
            is_window_guessed: served.window.is_none()
                && (is_window_assumed || learned.ceiling.is_some()),
            constrains: self.endpoint.quirks.constrains || served.constrains,
            capabilities,
            declares_thought: served.thinks,
            seen_thinking: learned.seen_thinking,
        }
    }

    pub(super) async fn learn_from_reply(
        &self,
        profile: &Profile,
        request: &Request,
        reply: &Reply,
    ) {
        let mut learned = self.learned.lock().await;
        let seen = reply.message.reasoning.as_ref().map(|_| SeenThinking::in_reply_to(request));
        learned.seen_thinking =
            learned.seen_thinking.max(profile.seen_thinking).max(seen.unwrap_or_default());
        // By now a local server has loaded the model, and asking no longer delays the first reply.
        if !std::mem::replace(&mut learned.has_answered, true) {
            learned.in_doubt = learned.served.window.is_none()
                && (self.endpoint.probed || profile.is_window_assumed);
        }
    }

    /// Learns from a `fault` that has ended a request of about this many `tokens`.
    pub(super) async fn learn_from_fault(&self, fault: &Fault, tokens: usize) {
        let mut learned = self.learned.lock().await;
        match fault.cause {
            Cause::NoTools => learned.served.tool_calling = Some(ToolCalling::Text),
            Cause::Overflow => {
                let stated = fault.stated_window();
                if stated.is_none()
                    && let Ok(later) = self.endpoint.probe(&self.model).await
                {
                    learned.served.update(later);
                }
                // Where the window is known, it is our estimate of the prompt that was wrong.
                let known = self.profile_from(&learned);
                let refused = tokens.max(SMALLEST_INFERRED_WINDOW).min(known.window);
                let inferred = known.is_window_guessed.then_some(refused);
                learned.ceiling = stated.or(inferred).or(learned.ceiling);
            }
            _ => {}
        }
    }
}
