//! Saves or removes one setting or key, for `caravan config` and the cockpit.

use std::path::PathBuf;

use serde_json::Value;

use super::keys::sounds_secret;
use super::mask::without_password;
use super::schema::CredentialStore;
use super::{Address, EMBEDDED, Inspection, Kind, Settings, edit, same_provider, shown};

impl Inspection {
    /// Saves a value that was [accepted](Self::accept), and returns the file that has it. A key has
    /// none if `credential_store` is ephemeral.
    pub(crate) fn save(
        &mut self,
        address: &Address,
        value: &Value,
    ) -> anyhow::Result<Option<PathBuf>> {
        let path = self.settings.config_path.clone();
        let (store, text) = (self.settings.credential_store, value.as_str().unwrap_or_default());
        let holds_key = match address.kind() {
            // Every header is of this kind.
            Some(Kind::Secret) => sounds_secret(&address.to_string()),
            Some(Kind::Url) => without_password(text) != text,
            _ => false,
        };
        let is_older_key = address.0.len() == 1 && store == CredentialStore::Auto;
        match address.key_owner() {
            Some(provider) if !is_older_key => self.settings.save_key(provider, text),
            _ if holds_key && store == CredentialStore::Ephemeral => Ok(None),
            _ => {
                let drops_url = self.url_left_behind(address, value).is_some();
                edit(&path, |file| {
                    if drops_url {
                        file.unset_everywhere(&Address::of(["base_url"]))?;
                    }
                    file.set(address, value)
                })?;
                Ok(Some(path))
            }
        }
    }

    /// The saved `base_url`, if saving `value` would have another provider's key sent to it.
    fn url_left_behind(&self, address: &Address, value: &Value) -> Option<&Value> {
        let old = self.saved.get(&Address::of(["provider"]))?.as_str()?;
        let is_other = !same_provider(old, value.as_str()?) && !same_provider(old, EMBEDDED);
        self.saved.get(&Address::of(["base_url"])).filter(|_| is_provider(address) && is_other)
    }

    /// Why saving `value` may not do what the user expects.
    pub(crate) fn caveats(&self, address: &Address, value: &Value) -> Vec<String> {
        let mut notes = Vec::from_iter(self.settings.outranked(address));
        let dropped = self.url_left_behind(address, value);
        notes.extend(dropped.map(|url| {
            let url = shown(Kind::Url, url);
            format!("base_url is removed, since {url} was the last provider's address")
        }));
        if is_provider(address) && self.saved.get(address) != Some(value) {
            let kept = ["model"].into_iter().chain(dropped.is_none().then_some("base_url"));
            notes.extend(kept.filter(|name| self.saved.get(&Address::of([name])).is_some()).map(|name| {
                format!("the saved {name} now applies to this provider; `caravan config unset {name}` removes it")
            }));
        }
        notes
    }
}

fn is_provider(address: &Address) -> bool {
    let provider = Address::of(["provider"]);
    *address == provider || *address == provider.in_orchestrator()
}

impl Settings {
    /// Removes what is saved at `address`. Returns whether there was anything.
    pub(crate) fn remove(&self, address: &Address) -> anyhow::Result<bool> {
        let mut removed = false;
        if self.config_path.exists() {
            edit(&self.config_path, |file| {
                removed = file.unset_everywhere(address)?;
                // The next provider would inherit the address, and send its key there.
                if removed && is_provider(address) {
                    file.unset_everywhere(&Address::of(["base_url"]))?;
                }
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
