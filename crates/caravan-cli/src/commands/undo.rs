//! `caravan undo`: puts back what a run changed, and says what it could not.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use caravan::session::snapshot::{Conflicts, Undone};

use crate::host::{changes, snapshots};
use crate::settings::{Flags, Settings};
use crate::terminal::{errln, outln};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Overwrite files that were edited after the run
    #[arg(short, long)]
    force: bool,
    /// Which run: 1 is the last that changed something, 2 the one before
    #[arg(long, value_name = "N", default_value = "1")]
    pub(crate) back: NonZeroUsize,
}

impl Args {
    pub(crate) fn conflicts(&self) -> Conflicts {
        if self.force { Conflicts::Overwrite } else { Conflicts::Refuse }
    }
}

pub(crate) async fn run(args: Args, flags: &Flags) -> anyhow::Result<ExitCode> {
    let settings = Settings::load_and_warn(flags)?;
    let undone = snapshots::taken(&settings).undo(args.back.get(), args.conflicts());
    let undone = undone.map_err(|error| snapshots::explain(error, &settings))?;
    report(&undone, "caravan undo");
    Ok(if undone.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(crate) fn report(undone: &Undone, command: &str) {
    outln!("{}", changes::outcome(undone));
    if !undone.reversed.is_empty() {
        outln!("Another `{command}` reverses this one.");
    }
    report_trouble(undone);
}

pub(crate) fn report_trouble(undone: &Undone) {
    changes::trouble(undone).iter().for_each(|list| errln!("{list}"));
}
