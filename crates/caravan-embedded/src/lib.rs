//! Caravan's in-process model: llama.cpp, downloads and the model cache.
//!
//! This crate knows only chats, tokens and grammars. A [`Store`] turns a model's
//! name into a file and an [`Engine`] runs it. Both work on threads of their own,
//! report through a callback, and stop when their future is dropped.
//!
//! ```no_run
//! use caravan_embedded::{Engine, Message, Options, Request, Role, Store};
//!
//! # async fn example() -> Result<(), caravan_embedded::Error> {
//! let store = Store::new(None)?;
//! let model = store.fetch(Some("HuggingFaceTB/SmolLM2-135M-Instruct"), |_| {}).await?;
//! let engine = Engine::load(&model.path, Options::default()).await?;
//! let request = Request::new(vec![Message::new(Role::User, "Name a colour.")]);
//! println!("{}", engine.generate(request, |_| {}).await?.text);
//! # Ok(()) }
//! ```

#![warn(missing_docs)]

mod engine;
mod error;
mod gguf;
mod host;
mod llama;
mod request;
mod store;
mod task;

pub use engine::{Engine, Facts, Options};
pub use error::Error;
pub use request::{Call, Finish, Message, Reply, Request, Role, Sampling, Tool};
pub use store::{ModelFile, Store};
pub use task::{Event, Stage};

type Result<T, E = Error> = std::result::Result<T, E>;
