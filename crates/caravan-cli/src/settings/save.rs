//! Saves or removes one setting or key, for `caravan config` and the cockpit.

use std::path::PathBuf;

use serde_json::Value;

use super::{Address, Inspection, Settings, edit};

impl Inspection {
    /// Saves a value that was [accepted](Self::accept), and returns the file that has it. A key has
    /// none if `credential_store` is ephemeral.
    pub(crate) fn save(
        &mut self,
        address: &Address,
        value: &Value,
    ) -> anyhow::Result<Option<PathBuf>> {
        let path = self.settings.config_path.clone();
        match (address.key_owner(), value.as_str()) {
            (Some(provider), Some(key)) => self.settings.save_key(provider, key),
            _ => edit(&path, |file| file.set(address, value)).map(|()| Some(path)),
        }
    }

    /// Why saving `value` may not do what the user expects.
    pub(crate) fn caveats(&self, address: &Address, value: &Value) -> Vec<String> {
        let mut notes = Vec::from_iter(self.settings.outranked(address));
        if address.to_string() == "provider" && self.saved.get(address) != Some(value) {
            let kept = ["model", "base_url"].into_iter();
            notes.extend(kept.filter(|name| self.saved.get(&Address::of([name])).is_some()).map(|name| {
                format!("the saved {name} now applies to this provider; `caravan config unset {name}` removes it")
            }));
        }
        notes
    }
}

impl Settings {
    /// Removes what is saved at `address`. Returns whether there was anything.
    pub(crate) fn remove(&self, address: &Address) -> anyhow::Result<bool> {
        let mut removed = false;
        if self.config_path.exists() {
            edit(&self.config_path, |file| {
                removed = file.unset_everywhere(address)?;
                Ok(())
            })?;
        }
        if let Some(provider) = address.key_owner() {
            removed |= self.forget_credential(provider)?;
        }
        Ok(removed)
    }

    /// Says so if a variable hides what is saved at `address`.
    pub(crate) fn outranked(&self, address: &Address) -> Option<String> {
        let variable = self.hiding_variable(address)?;
        Some(format!("{variable} is set, and outranks the saved {address}"))
    }
}
