//! The workspace and its boundary, from the settings.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;
use caravan::policy::{Boundary, Workspace};

use super::undo::STATE;
use crate::settings::Settings;

pub(crate) fn open(settings: &Settings) -> anyhow::Result<Workspace> {
    let mut boundary = Boundary::default();
    boundary.read_only = !settings.workspace_writable;
    boundary.writable_roots = settings.writable_roots.clone();
    boundary.secret_paths = [settings.secret_paths.clone(), settings.key_files()].concat();
    boundary.protected_paths = protected_paths(settings);
    // It holds keys and names programs. One that is passed from within the project is the project's.
    let is_projects = settings.is_overridden("mcp_config")
        && caravan::fs::resolve(&settings.mcp_config)
            .is_ok_and(|path| path.starts_with(&settings.workspace));
    if settings.mcp_config.is_absolute() && !is_projects {
        boundary.secret_paths.push(settings.mcp_config.clone());
        boundary.protected_paths.push(settings.mcp_config.clone());
    }
    boundary.tool_cache = Some(settings.cache_dir.join("tools"));
    boundary.network = settings.sandbox_network;
    boundary.hidden_variables = hidden_variables(settings);
    boundary.secrets = settings.secrets.clone();
    Workspace::open(&settings.workspace, boundary).with_context(|| {
        format!(
            "cannot make a temporary directory in {}; set TMPDIR to another",
            std::env::temp_dir().display()
        )
    })
}

/// The environment for a command of the user's own.
pub(crate) fn env(settings: &Settings) -> Vec<(OsString, OsString)> {
    let hidden = hidden_variables(settings);
    std::env::vars_os().filter(|(name, _)| hidden.iter().all(|hidden| name != &**hidden)).collect()
}

/// The variables that no child gets: those meant for keys, and any other that holds one.
pub(super) fn hidden_variables(settings: &Settings) -> Vec<String> {
    let copies = std::env::vars_os().filter_map(|(name, value)| {
        let (name, value) = (name.into_string().ok()?, value.into_string().ok()?);
        // A stand-in key such as `lm-studio` may also be the name of a directory.
        let is_path = name.ends_with("PATH") || value.starts_with('/');
        (!is_path && settings.secrets.redact(value.clone()) != value).then_some(name)
    });
    copies.chain(settings.key_variables()).collect()
}

fn protected_paths(settings: &Settings) -> Vec<PathBuf> {
    let Settings { workspace, state_dir, config_path, prompt_config_dir, .. } = settings;
    // The state lies beside the config file, which may be in a folder that also holds projects.
    let holds_workspace =
        caravan::fs::resolve(state_dir).is_ok_and(|dir| workspace.starts_with(dir));
    let state = match holds_workspace {
        true => STATE.map(|name| state_dir.join(name)).to_vec(),
        false => vec![state_dir.clone()],
    };
    [state, vec![config_path.clone(), prompt_config_dir.clone()]].concat()
}
