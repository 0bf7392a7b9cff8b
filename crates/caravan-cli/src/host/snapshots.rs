//! Settings in, snapshots out. The snapshots of workspaces that are no longer used are pruned.

use std::path::PathBuf;
use std::sync::Arc;

use caravan::session::snapshot::{self, SnapshotError, Snapshots};
use caravan::session::workspace_key;

use super::session::{days, is_time_to_prune};
use crate::settings::Settings;

/// How long the snapshots of an unused workspace are kept, at most.
const KEEP_DAYS: u32 = 30;

/// What Caravan keeps in `state_dir`, for when that is the workspace itself or holds it.
pub(super) const STATE: [&str; 5] = ["sessions", "snapshots", "logs", "history", "pruned"];

/// The snapshots that a run takes; `None` if `undo` is off.
pub(crate) fn open(settings: &Settings) -> Option<Arc<Snapshots>> {
    let root = root(settings);
    if is_time_to_prune(&root) {
        let keep = if settings.keep_days == 0 { KEEP_DAYS } else { settings.keep_days };
        snapshot::prune(&root, days(keep.min(KEEP_DAYS)));
    }
    settings.undo.then(|| Arc::new(taken(settings)))
}

/// The snapshots that were taken, even if `undo` is off by now.
pub(crate) fn taken(settings: &Settings) -> Snapshots {
    let Settings { workspace, state_dir, cache_dir, .. } = settings;
    let own = [state_dir, cache_dir].into_iter().filter(|dir| {
        !caravan::fs::resolve(dir).is_ok_and(|resolved| workspace.starts_with(resolved))
    });
    let mut secret: Vec<_> = own.chain(&settings.secret_paths).cloned().collect();
    secret.extend(STATE.map(|name| state_dir.join(name)));
    secret.extend(settings.key_files());
    Snapshots::new(&root(settings).join(workspace_key(workspace)), workspace, &secret)
}

fn root(settings: &Settings) -> PathBuf {
    settings.state_dir.join("snapshots")
}

/// `error`, with the way out that the command line offers.
pub(crate) fn explain(error: SnapshotError, settings: &Settings) -> anyhow::Error {
    match error {
        SnapshotError::NoRun { kept: 0 } if !settings.undo => anyhow::anyhow!(
            "there are no snapshots, because `undo` is off: `caravan config set undo true`"
        ),
        SnapshotError::EditedSince { .. } => anyhow::anyhow!(
            "{error}\n`caravan undo --force` overwrites them; a second undo brings the edits back"
        ),
        other => other.into(),
    }
}
