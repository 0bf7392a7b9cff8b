//! Settings in, an assembled agent out.

pub(crate) mod agent;
pub(crate) mod attachment;
pub(crate) mod changes;
pub(crate) mod conversation;
pub(crate) mod embedded;
pub(crate) mod first_run;
pub(crate) mod hooks;
mod languages;
pub(crate) mod mcp;
pub(crate) mod model;
mod moved;
pub(crate) mod plugins;
pub(crate) mod prompt_files;
pub(crate) mod record;
pub(crate) mod refusals;
pub(crate) mod rig;
pub(crate) mod sandbox;
pub(crate) mod session;
pub(crate) mod signals;
pub(crate) mod subagents;
pub(crate) mod survey;
pub(crate) mod telling;
pub(crate) mod transcript;
pub(crate) mod undo;
pub(crate) mod workspace;
