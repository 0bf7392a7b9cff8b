//! `/undo` takes back files; `/rewind` takes back files and the conversation with them.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use caravan::session::snapshot::{Conflicts, SnapshotError, Snapshots, Undone};
use caravan::session::{Entry, RunState};
use clap::Parser;

use super::{Done, Usage, words};
use crate::commands::undo;
use crate::host::{changes, snapshots};
use crate::repl::Repl;
use crate::terminal::{brief, outln};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct UndoArgs {
    #[command(flatten)]
    args: undo::Args,
}

pub(super) async fn undo(repl: &mut Repl, text: &str) -> Done {
    let args = UndoArgs::try_parse_from(words(text)?).map_err(|_| Usage)?.args;
    let undone =
        in_store(repl, "/undo", move |store| store.undo(args.back.get(), args.conflicts())).await?;
    undo::report(&undone, "/undo");
    repl.asides.extend(changes::aside(&undone));
    Ok(())
}

pub(super) async fn rewind(repl: &mut Repl, text: &str) -> Done {
    let (flags, numbers): (Vec<_>, Vec<_>) =
        text.split_whitespace().partition(|word| *word == "--force");
    let conflicts = if flags.is_empty() { Conflicts::Refuse } else { Conflicts::Overwrite };
    let count = repl.turns.len();
    ensure!(count > 0, "there is no turn to go back to");
    let back = match numbers[..] {
        [] => {
            let rows = repl
                .turns
                .iter()
                .rev()
                .map(|turn| turn.text.lines().next().unwrap_or_default().to_owned());
            1 + repl.desk.pick("Go back to before:", &rows.collect::<Vec<_>>(), 0).await?
        }
        [number] => number.parse().map_err(|_| Usage)?,
        _ => bail!(Usage),
    };
    ensure!((1..=count).contains(&back), "give a number of turns from 1 to {count}");

    // A turn at a time, so that files and conversation agree wherever this stops.
    let (mut text, mut has_unknown) = (String::new(), false);
    for _ in 0..back {
        let runs = repl.turns.last().and_then(|turn| turn.runs.clone());
        has_unknown |= runs.is_none();
        for run in runs.into_iter().flatten().rev() {
            let undone =
                in_store(repl, "/rewind N", move |store| undo_run(store, &run, conflicts)).await;
            undo::report_trouble(&undone.context("cannot go further back")?);
        }
        let Some(turn) = repl.turns.pop() else { break };
        repl.session.append(Entry::Compaction { messages: turn.before })?;
        repl.session.append(Entry::State(RunState::Completed))?;
        repl.meter.estimate(repl.session.messages());
        text = turn.text;
    }
    repl.asides.clear();
    outln!("Went back {}.", brief::counted(back, "turn"));
    if has_unknown {
        repl.desk.warn("files stay as they are for turns from before this session was resumed: see /diff and /undo");
    }
    repl.desk.hold_back(Some(&text));
    Ok(())
}

fn undo_run(
    store: &Snapshots,
    name: &Arc<str>,
    conflicts: Conflicts,
) -> Result<Undone, SnapshotError> {
    let mut back = 1;
    while store.run(back)?.name != **name {
        back += 1;
    }
    store.undo(back, conflicts)
}

/// Works on the snapshots. Ctrl-C does not stop it, since half an undo is worse than a whole one.
async fn in_store(
    repl: &Repl,
    command: &str,
    work: impl FnOnce(&Snapshots) -> Result<Undone, SnapshotError> + Send + 'static,
) -> anyhow::Result<Undone> {
    let store = snapshots::taken(&repl.settings);
    let work = tokio::task::spawn_blocking(move || work(&store));
    match repl.desk.attend("Putting files back", None, async |_| work.await).await? {
        Err(error @ SnapshotError::EditedSince { .. }) => {
            bail!("{error}\n`{command} --force` overwrites them")
        }
        undone => undone.map_err(|error| snapshots::explain(error, &repl.settings)),
    }
}
