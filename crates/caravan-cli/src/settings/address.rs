//! Names one setting, such as `max_turns` or `providers.lab.base_url`.

use std::fmt;

use serde_json::Value;
use toml_edit::Key;

use super::kind::{Field, Kind, did_you_mean, same_name};
use super::schema::{KEYS, ORCHESTRATOR, ROOT};

/// The keys that lead from the root to a setting, as the schema spells them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address(pub(super) Vec<String>);

impl Address {
    pub(crate) fn of<const N: usize>(names: [&str; N]) -> Self {
        Self(names.map(str::to_owned).into())
    }

    /// Splits `text` at its dots, and finds the kind of value that it names.
    pub(crate) fn lookup(text: &str) -> Result<(Self, Kind), String> {
        let mut parts = split(text);
        // Model names hold dots, and a shell removes the quotes that would protect them.
        if parts.len() > 3 && same_name(&parts[0], "capabilities") {
            let pattern = parts.drain(1..parts.len() - 1).collect::<Vec<_>>().join(".");
            parts.insert(1, pattern);
        }
        let (mut address, mut kind) = (Self::default(), ROOT);
        for part in &parts {
            if matches!(kind, Kind::List(Kind::Table(..))) {
                return Err(format!(
                    "[[{address}]] is a list of tables: use `caravan config edit`"
                ));
            }
            (address, kind) = address.child(kind, part)?;
        }
        Ok((address, kind))
    }

    /// As [`Self::lookup`], but it may name a key that the schema does not know.
    pub(crate) fn lenient(text: &str) -> Self {
        Self::lookup(text).map_or_else(|_| Self(split(text)), |(address, _)| address)
    }

    /// The provider whose key this is.
    pub(crate) fn key_owner(&self) -> Option<&str> {
        let in_orchestrator = self.0.first().is_some_and(|name| name == ORCHESTRATOR);
        match &self.0[usize::from(in_orchestrator)..] {
            [table, provider] if table == "api_keys" => Some(provider),
            [name] if super::keys::OLDER_KEYS.contains(&name.as_str()) => Some("openai"),
            _ => None,
        }
    }

    /// Whether it is a key that means nothing, and that an edit can reach.
    pub(crate) fn is_removable(&self) -> bool {
        let parent = Self(self.0[..self.0.len().saturating_sub(1)].to_vec());
        let in_table = parent.0.is_empty() || matches!(parent.kind(), Some(Kind::Table(..)));
        in_table && self.kind().is_none()
    }

    /// What it takes; `None` for an unknown key, or one in a list of tables.
    pub(crate) fn kind(&self) -> Option<Kind> {
        Self::lookup(&self.to_string()).ok().map(|(_, kind)| kind)
    }

    /// The same key in `[orchestrator]`.
    pub(super) fn in_orchestrator(&self) -> Self {
        Self([ORCHESTRATOR.to_owned()].into_iter().chain(self.0.iter().cloned()).collect())
    }

    /// The value at this address in `tree`.
    pub(super) fn get<'a>(&self, tree: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(tree, |table, name| {
            let mut entries = table.as_object()?.iter();
            Some(entries.find(|(known, _)| known.eq_ignore_ascii_case(name))?.1)
        })
    }

    /// Steps into the key `name` of this table, which is of `kind`.
    pub(super) fn child(&self, kind: Kind, name: &str) -> Result<(Self, Kind), String> {
        let (fields, others) = match kind {
            Kind::Table(fields, others) => (fields, others),
            _ => (&[][..], None),
        };
        if self.0.is_empty() && same_name(name, ORCHESTRATOR) {
            return Ok((self.join(ORCHESTRATOR), ROOT));
        }
        if let Some(field) = fields.iter().find(|field| same_name(field.name, name)) {
            return Ok((self.join(field.name), field.kind));
        }
        let unknown = self.join(name);
        // A line added at the end of a file lands in its last table.
        let misplaced = KEYS.iter().any(|key| key.name == name && !key.kind.is_section())
            && matches!(others, None | Some(Kind::Secret))
            && self.0.len() < 3;
        match others {
            _ if misplaced => {
                Err(format!("unknown key {unknown}; {name} belongs above the first [header]"))
            }
            Some(&kind) if !name.trim().is_empty() => Ok((unknown, kind)),
            _ => {
                let names = fields.iter().map(|field| field.name);
                Err(format!("unknown key {unknown}{}", did_you_mean(name, names)))
            }
        }
    }

    pub(super) fn join(&self, name: &str) -> Self {
        Self(self.0.iter().cloned().chain([name.to_owned()]).collect())
    }

    /// The root key that this is, or is part of.
    pub(crate) fn field(&self) -> Option<&'static Field> {
        let name = self.0.iter().find(|name| *name != ORCHESTRATOR)?;
        KEYS.iter().find(|field| field.name == name)
    }

    /// Puts `value` at this address in `tree`.
    pub(super) fn insert(&self, tree: &mut Value, value: Value) {
        let mut place = tree;
        for name in &self.0 {
            let mut names = place.as_object().into_iter().flat_map(|table| table.keys());
            let name = names.find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).clone();
            place = &mut place[name];
        }
        *place = value;
    }
}

fn split(text: &str) -> Vec<String> {
    match Key::parse(text) {
        Ok(keys) => keys.iter().map(|key| key.get().to_owned()).collect(),
        Err(_) => text.split('.').map(str::to_owned).collect(),
    }
}

/// As a TOML dotted key.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.0.iter().map(|name| Key::new(name).to_string()).collect();
        f.write_str(&keys.join("."))
    }
}
