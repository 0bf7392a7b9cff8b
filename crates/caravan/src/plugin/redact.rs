//! The plugin `policy.redact`.

use std::sync::Arc;

use super::{Builder, Component, HOOKS};
use crate::policy::Redact;

const NAME: &str = "policy.redact";

/// The builder `policy.redact`. Its plugin adds the hook [`Redact`], with the built-in rules that
/// `rules` lists, by default all, and those that the table `patterns` names.
pub fn redact() -> Builder {
    Builder::new(NAME, |config| {
        let hook = Arc::new(Redact::configured(config)?);
        Ok(Component::new(NAME, move |cx| Ok(cx.hook(hook.clone()).map(drop)?)).inject(&HOOKS))
    })
}
