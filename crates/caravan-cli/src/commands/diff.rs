//! `caravan diff`: what a run changed. Stdout holds the diff alone, so that it can be piped.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use caravan::session::snapshot::SnapshotError;

use crate::host::changes::{heading, repositories, stat};
use crate::host::snapshots;
use crate::settings::{Flags, Settings};
use crate::terminal::{diff, errln, outln};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One line for each path
    #[arg(long)]
    stat: bool,
    /// Which run: 1 is the last that changed something, 2 the one before
    #[arg(long, value_name = "N", default_value = "1")]
    back: NonZeroUsize,
}

pub(crate) async fn run(args: Args, flags: &Flags) -> anyhow::Result<ExitCode> {
    let settings = Settings::load_and_warn(flags)?;
    let snapshots = snapshots::taken(&settings);
    let run = match snapshots.run(args.back.get()) {
        Ok(run) => run,
        Err(SnapshotError::NoRun { kept: 0 }) if settings.undo => {
            errln!("No run has changed anything in this workspace.");
            return Ok(ExitCode::SUCCESS);
        }
        Err(error) => return Err(snapshots::explain(error, &settings)),
    };
    errln!("{}", heading(&run));
    for line in repositories(&run.changes) {
        outln!("{line}");
    }
    for change in run.changes.outside_git() {
        let patch = snapshots.patch(change)?;
        if args.stat { outln!("{}", stat(change, &patch)) } else { diff::print(&patch.text) }
    }
    Ok(ExitCode::SUCCESS)
}
