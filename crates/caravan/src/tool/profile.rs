//! How many tools a model is offered.

use crate::model::Description;

/// Below this window, the schemas of every tool cost more than the tools give.
const SMALL_WINDOW: usize = 16_384;

/// How many tools a model is offered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// `Core` for a small model or a small window, else `Full`.
    #[default]
    Auto,
    /// The few tools and arguments that a small model uses well.
    Core,
    /// Everything.
    Full,
}

impl Profile {
    pub(crate) fn resolve(self, model: &Description) -> Self {
        match self {
            Self::Auto if model.class.is_small() || model.context_window < SMALL_WINDOW => {
                Self::Core
            }
            Self::Auto => Self::Full,
            chosen => chosen,
        }
    }
}
