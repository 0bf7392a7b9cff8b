//! Models behind HTTP: the provider registry, an adapter for each wire, and what keeps a run going.
//!
//! ```no_run
//! # async fn ask() -> Result<(), caravan::model::ModelError> {
//! use caravan::message::{Events, Message};
//! use caravan::model::remote::{Endpoint, Remote};
//! use caravan::model::{Model, Request};
//!
//! let endpoint = Endpoint::new("anthropic", None, None)?.key("sk-ant-…".to_owned());
//! let model = Remote::new(endpoint, "claude-sonnet-5");
//! let request = Request::new("", [Message::user("Name a prime.")]);
//! println!("{}", model.complete(&request, &Events::default()).await?.message.content);
//! # Ok(())
//! # }
//! ```
//!
//! A history takes a provider's shape only as it is sent, so a conversation can move between
//! providers at any message.

mod capabilities;
mod concession;
mod discover;
mod endpoint;
mod exchange;
mod fault;
mod http;
mod pace;
mod registry;
mod retry;
mod wire;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

pub use self::capabilities::{Cache, Capabilities};
use self::concession::Concessions;
use self::discover::Served;
pub use self::endpoint::{Endpoint, KeySource};
pub use self::http::Tls;
pub(crate) use self::http::{client_builder, is_proxied, root_cause};
pub use self::pace::Pacer;
pub use self::registry::{Api, Provider};
pub use self::retry::RetryLevel;
use super::{Description, Model, ModelError, ModelErrorKind, Reply, Request, ToolCalling};
use crate::message::{Events, Level};

/// A client for `url` alone, with the roots, proxy and redirects that a model's would have.
pub(crate) fn http_client(url: &reqwest::Url) -> Result<reqwest::Client, String> {
    http::client(url, Tls::Verified).map_err(|fault| fault.text)
}

/// The window of a model that nothing is known of.
const UNKNOWN_WINDOW: usize = 8192;

/// One model on one server. Making it does no I/O.
#[derive(Debug)]
pub struct Remote {
    endpoint: Endpoint,
    model: String,
    stream: bool,
    retry: RetryLevel,
    base_delay: Duration,
    patches: Vec<(String, Capabilities)>,
    max_output_tokens: Option<u32>,
    pacer: Arc<Pacer>,
    concessions: Mutex<Concessions>,
    answered: AtomicBool,
    /// Whether the server is to be asked for its window before the next request.
    in_doubt: AtomicBool,
    served: tokio::sync::Mutex<Option<Served>>,
}

/// All that is known of the model just now: the user's word, then the server's, then the table's.
struct Profile {
    /// The name that goes on the wire.
    name: String,
    window: usize,
    /// Whether the server might know the window better.
    is_guess: bool,
    constrains: bool,
    capabilities: Capabilities,
}

impl Remote {
    /// A model that streams, with [`RetryLevel::Medium`]. The name `default` means the one loaded.
    pub fn new(endpoint: Endpoint, model: impl Into<String>) -> Self {
        Self {
            endpoint,
            model: model.into(),
            stream: true,
            retry: RetryLevel::default(),
            base_delay: Duration::from_millis(500),
            patches: Vec::new(),
            max_output_tokens: None,
            pacer: Arc::default(),
            concessions: Mutex::default(),
            answered: AtomicBool::new(false),
            in_doubt: AtomicBool::new(false),
            served: tokio::sync::Mutex::default(),
        }
    }

    /// Sets whether replies are asked for piece by piece.
    #[must_use]
    pub fn stream(self, stream: bool) -> Self {
        Self { stream, ..self }
    }

    /// Sets how hard to try, and the first wait. Each wait doubles the last.
    #[must_use]
    pub fn retry(self, retry: RetryLevel, base_delay: Duration) -> Self {
        Self { retry, base_delay, ..self }
    }

    /// Corrects what is known of the model if its name holds `pattern`. A later patch wins.
    #[must_use]
    pub fn capabilities(mut self, pattern: impl Into<String>, patch: Capabilities) -> Self {
        self.patches.push((pattern.into(), patch));
        self
    }

    /// Caps every reply.
    #[must_use]
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        Self { max_output_tokens: Some(tokens), ..self }
    }

    /// Counts its requests together with those of others who hold `pacer`.
    #[must_use]
    pub fn pacer(self, pacer: Arc<Pacer>) -> Self {
        Self { pacer, ..self }
    }

    /// Asks the server first where that is due: a local one at the start, and any that left us in doubt.
    async fn profile(&self, events: &Events) -> Result<Profile, ModelError> {
        let mut learned = self.served.lock().await;
        let served = match &mut *learned {
            Some(served) => served,
            None => learned.insert(self.introduce(events).await?),
        };
        if self.in_doubt.swap(false, Ordering::Relaxed) {
            // How tools are offered stays as it began, or the prompt would change under the cache.
            let Served { window, usual_window, .. } = self.endpoint.probe(&self.model).await?;
            served.window = window.or(served.window);
            served.usual_window = served.usual_window.or(usual_window);
        }
        let capabilities = self.capabilities_of(served);
        let window = capabilities.context_window.unwrap_or(UNKNOWN_WINDOW);
        Ok(Profile {
            name: served.name.as_ref().unwrap_or(&self.model).clone(),
            window: served.window.map_or(window, |most| most.min(window)),
            is_guess: served.window.is_none()
                && (self.endpoint.probed || capabilities.context_window.is_none()),
            constrains: self.endpoint.quirks.constrains || served.constrains,
            capabilities,
        })
    }

    async fn introduce(&self, events: &Events) -> Result<Served, ModelError> {
        let endpoint = &self.endpoint;
        if endpoint.tls == Tls::Insecure {
            events
                .log(Level::Warn, format!("TLS certificates of {} are not checked", endpoint.name));
        }
        if endpoint.probed { endpoint.probe(&self.model).await } else { Ok(Served::default()) }
    }

    fn capabilities_of(&self, served: &Served) -> Capabilities {
        let names = format!("{} {}", self.model, served.name.as_deref().unwrap_or_default());
        let told = Capabilities {
            context_window: served.usual_window.or(served.window),
            tool_calling: served.tool_calling,
            ..Capabilities::default()
        };
        Capabilities::patched(&names, &self.patches).or(told).or(Capabilities::built_in(&names))
    }
}

#[async_trait]
impl Model for Remote {
    async fn describe(&self, events: &Events) -> Result<Description, ModelError> {
        let profile = self.profile(events).await?;
        Ok(Description {
            tool_calling: profile.capabilities.tool_calling.unwrap_or(ToolCalling::Flaky),
            constrains: profile.constrains,
            prices: profile.capabilities.prices(),
            ..Description::new(&self.endpoint.name, profile.name, profile.window)
        })
    }

    async fn complete(&self, request: &Request, events: &Events) -> Result<Reply, ModelError> {
        let profile = self.profile(events).await?;
        let outcome = self.exchange(&profile, request, events).await;
        let doubt = match &outcome {
            // By now a local server has loaded the model, and asking no longer delays the first reply.
            Ok(_) => !self.answered.swap(true, Ordering::Relaxed) && profile.is_guess,
            Err(error) => error.kind() == ModelErrorKind::Overflow,
        };
        self.in_doubt.fetch_or(doubt, Ordering::Relaxed);
        outcome
    }
}
