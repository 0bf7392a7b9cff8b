//! `[spinner]`: whether waiting is animated, and what it is called.

use serde_json::Value;

use super::kind::boolean;
use super::{Settings, Source, variable};

/// What is shown while Caravan waits.
#[derive(Clone, Default)]
pub(crate) struct Spinner {
    pub(crate) is_off: bool,
    labels: Value,
}

impl Spinner {
    pub(crate) fn thinking(&self) -> String {
        self.label("thinking").unwrap_or_else(|| "Thinking".into())
    }

    pub(crate) fn summarizing(&self) -> String {
        self.label("summarizing").unwrap_or_else(|| "Summarizing".into())
    }

    pub(crate) fn running(&self, tool: &str) -> String {
        self.label(tool).unwrap_or_else(|| format!("Running {tool}"))
    }

    fn label(&self, key: &str) -> Option<String> {
        Some(fastrand::choice(self.labels[key].as_array()?)?.as_str()?.to_owned())
    }
}

impl Settings {
    pub(crate) fn spinner(&self) -> Spinner {
        let is_off = self.spinner_switch("enabled", "CARAVAN_SPINNER") == Some(false);
        Spinner { is_off, labels: self.values["spinner"].clone() }
    }

    /// `spinner.verbose` outranks `verbose`, unless a flag set that.
    pub(super) fn apply_spinner_verbose(&mut self) {
        if !matches!(self.source("verbose"), Some(Source::Flag(_))) {
            self.verbose =
                self.spinner_switch("verbose", "CARAVAN_SPINNER_VERBOSE").unwrap_or(self.verbose);
        }
    }

    fn spinner_switch(&self, key: &str, name: &str) -> Option<bool> {
        variable(name).and_then(|text| boolean(&text)).or(self.values["spinner"][key].as_bool())
    }
}
