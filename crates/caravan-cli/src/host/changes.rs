//! What a run changed and what an undo did, in the words that every front end uses.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use caravan::session::snapshot::{
    Change, ChangeKind, Changes, Ending, Patch, Run, Uncovered, Undone, quoted,
};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::terminal::brief::counted;

/// How many paths of each sort are named.
const NAMED: usize = 20;

/// Such as `3 paths changed by the run of …`.
pub(crate) fn heading(run: &Run) -> String {
    format!("{} changed by {}", counted(run.changes.len(), "path"), describe(run))
}

/// Such as `the run of 2026-01-31 09:15:00 (nightly)`.
fn describe(run: &Run) -> String {
    let started = Timestamp::try_from(run.started).unwrap_or_default();
    let started = started.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S");
    let ending = match run.ending {
        Ending::Late => ", which was cut short, and whatever changed until it was next looked at",
        Ending::NotYet => ", which is still at work",
        _ => "",
    };
    format!("the run of {started} ({}){ending}", run.name.lines().next().unwrap_or_default())
}

/// What the model is told of an undo.
pub(crate) fn aside(undone: &Undone) -> Option<String> {
    let paths: Vec<_> =
        undone.reversed.iter().take(NAMED).map(|change| quoted(change.path())).collect();
    (!paths.is_empty()).then(|| format!("The user undid the changes to: {}", paths.join(", ")))
}

pub(crate) fn stat(change: &Change, patch: &Patch) -> String {
    let (verb, note) = match change.kind() {
        ChangeKind::Added => ("added", None),
        ChangeKind::Deleted => ("deleted", None),
        ChangeKind::Unsaved(why) => ("added", Some(format!("(not saved: {why})"))),
        ChangeKind::Lost(why) => ("lost", Some(format!("(not saved: {why})"))),
        _ => ("changed", None),
    };
    let note = note.or(patch.lines.map(|(added, removed)| format!("+{added} -{removed}")));
    let slash = if change.is_dir() { "/" } else { "" };
    let note = note.map(|note| format!("  {note}")).unwrap_or_default();
    format!("{verb:8} {}{slash}{note}", quoted(change.path()))
}

/// A line for each `.git` that changed.
pub(crate) fn repositories(changes: &Changes) -> impl Iterator<Item = String> {
    let mut counts: BTreeMap<&Path, BTreeMap<&str, usize>> = BTreeMap::new();
    for change in changes.iter() {
        let Some(repository) = change.repository() else { continue };
        let verb = match change.kind() {
            ChangeKind::Added | ChangeKind::Unsaved(_) => "added",
            ChangeKind::Deleted => "deleted",
            ChangeKind::Lost(_) => "lost for good",
            _ => "changed",
        };
        *counts.entry(repository).or_default().entry(verb).or_default() += 1;
    }
    counts.into_iter().map(|(repository, counts)| {
        let counts: Vec<_> = counts.iter().map(|(verb, count)| format!("{count} {verb}")).collect();
        format!("In {}: {}", quoted(repository), counts.join(", "))
    })
}

pub(crate) fn outcome(undone: &Undone) -> String {
    let run = describe(&undone.run);
    match undone.reversed.len() {
        0 => format!("Nothing was put back from {run}."),
        count => format!("Put back {} changed by {run}.", counted(count, "path")),
    }
}

/// A list for each way in which paths were not simply put back.
pub(crate) fn trouble(undone: &Undone) -> Vec<String> {
    let with_reason = |(path, why): &(PathBuf, Uncovered)| format!("{} ({why})", quoted(path));
    let renamed =
        undone.set_aside.iter().map(|(old, new)| format!("{} to {}", quoted(old), quoted(new)));
    let failed = undone.failed.iter().map(|(path, error)| format!("{}: {error}", quoted(path)));
    let lists = [
        list("warning: not in the snapshot, so not put back:", undone.lost.iter().map(with_reason)),
        list("Not saved, so left in place:", undone.left.iter().map(with_reason)),
        list("In the way and not saved, so renamed:", renamed),
        list("error: could not put back:", failed),
    ];
    lists.into_iter().flatten().collect()
}

fn list(heading: &str, lines: impl ExactSizeIterator<Item = String>) -> Option<String> {
    let count = lines.len();
    let more = (count > NAMED).then(|| format!("and {} more", count - NAMED));
    let lines: Vec<_> = lines.take(NAMED).chain(more).collect();
    (count > 0).then(|| format!("{heading}\n  {}", lines.join("\n  ")))
}
