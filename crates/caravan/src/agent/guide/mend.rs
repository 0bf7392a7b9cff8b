//! Puts right a call whose intent is clear, though its arguments would not carry it out.
//!
//! A small model knows that `80` should be `443`, and quotes the place as `[server] port = 80`.

use serde_json::{Value, json};

use super::{Guide, commands};
use crate::context::wording::{self, Side};
use crate::message::ToolCall;
use crate::tool::{Kind, parse_arguments};

/// A longer quotation is no slip of this kind.
const MAX_QUOTED: usize = 400;
/// How like a place in the file a text must be, to be taken for that place put right.
const LEAST_LIKENESS: f64 = 0.85;

impl Guide {
    pub(in crate::agent) fn mend(&self, call: &mut ToolCall, kind: Kind, task: &str) -> Option<()> {
        let mut arguments = parse_arguments(&call.arguments).ok()?;
        match kind {
            Kind::EditsFile => self.mend_edit(&mut arguments, task)?,
            Kind::Searches if !arguments["pattern"].as_str()?.contains(char::is_uppercase) => {
                arguments.as_object_mut()?.entry("case_sensitive").or_insert(json!(false));
            }
            Kind::RunsCommand => {
                arguments["command"] = json!(commands::in_place(arguments["command"].as_str()?)?);
            }
            _ => return None,
        }
        call.arguments = arguments.to_string();
        Some(())
    }

    fn mend_edit(&self, arguments: &mut Value, task: &str) -> Option<()> {
        let file =
            self.shown.iter().find(|file| file.is_complete && arguments["path"] == file.path)?;
        let (old, mut new) = (arguments["old"].as_str()?, arguments["new"].as_str()?);
        let text = file.lines.join("\n");
        // The model took an escaped quote for the end of its call, and the decoder made it go on.
        if let Some(end) = new.find("\"}}").filter(|_| old.ends_with('"') && !text.contains("}}")) {
            new = &new[..=end];
        }
        let (old, new) = trimmed(&text, old, new).filter(|_| old != new).unwrap_or((old, new));
        let (mut old, mut new) = (old.to_owned(), new.to_owned());
        if old == new {
            old = original(&file.lines, &new)?;
        } else if let Some(placed) = beside(&file.lines, task, &old, &new) {
            (old, new) = placed;
        } else if new.is_empty() && file.lines.contains(&old) && file.lines.len() > 1 {
            old = if file.lines[0] == old { format!("{old}\n") } else { format!("\n{old}") };
        } else if let Some((from, to)) = respelling(&old, &new)
            && wording::has_any(task, from)
            && wording::only_respells(task, &[from, to, &file.path])
            && places(&text, from) == text.matches(from).count()
        {
            (old, new) = (from.into(), to.into());
            arguments["replace_all"] = json!(true);
        } else if let Some((from, to)) = swap(task, &old, &new) {
            let is_everywhere = wording::means_all(task) || wording::has_any(task, "rename");
            if is_everywhere && places(&text, from) == text.matches(from).count() {
                (old, new) = (from.into(), to.into());
                arguments["replace_all"] = json!(true);
            } else {
                new = old.replacen(from, to, 1);
            }
        }
        (arguments["old"], arguments["new"]) = (json!(old), json!(new));
        Some(())
    }
}

/// An edit that puts `new` beside the line `old` and keeps that, if the task wants a line added there.
/// A model takes `old` for the place, and leaves it empty for the top.
fn beside(lines: &[String], task: &str, old: &str, new: &str) -> Option<(String, String)> {
    let side = wording::side(task).filter(|_| !new.is_empty())?;
    let old = if old.is_empty() && side == Side::Top { lines.first()? } else { old };
    let is_apart = lines.iter().any(|line| line == old) && !new.contains(old);
    let new = new.trim_matches('\n');
    let both = if side == Side::After { format!("{old}\n{new}") } else { format!("{new}\n{old}") };
    let is_meant = match side {
        Side::Top => lines[0] == old,
        Side::Before | Side::After => task.contains(old.trim()),
    };
    (is_apart && is_meant).then(|| (old.to_owned(), both))
}

/// The one run of `lines` that is nearly `mended`. The model has quoted the text as it should be.
fn original(lines: &[String], mended: &str) -> Option<String> {
    let length = Some(mended.lines().count()).filter(|&it| it > 0 && mended.len() <= MAX_QUOTED)?;
    let runs = lines.windows(length).map(|run| run.join("\n").trim().to_owned());
    let mut near = runs.filter(|run| {
        run.len() <= 2 * MAX_QUOTED && strsim::normalized_levenshtein(run, mended) >= LEAST_LIKENESS
    });
    near.next().filter(|_| near.next().is_none())
}

/// The two words of `task`, as in "from A to B", that the edit exchanges while it adds nothing else.
/// A model often drops what stands beside the one, or changes only the first of many.
fn swap<'a>(task: &'a str, old: &str, new: &str) -> Option<(&'a str, &'a str)> {
    let only_in = |one: &str, other: &str| {
        let mut found: Vec<_> = wording::words(task).collect();
        found.retain(|word| places(one, word) == 1 && places(other, word) == 0);
        found.dedup();
        <[&str; 1]>::try_from(found).ok()
    };
    let ([from], [to]) = (only_in(old, new)?, only_in(new, old)?);
    let swapped = old.replacen(from, to, 1);
    (old.matches(from).count() == 1 && swapped.contains(new)).then_some((from, to))
}

/// The one word in which `old` and `new` differ, as it is in each.
fn respelling<'a>(old: &'a str, new: &'a str) -> Option<(&'a str, &'a str)> {
    let words = |text: &'a str| text.split(|c: char| !c.is_alphanumeric());
    let (from, to) = words(old).zip(words(new)).find(|(from, to)| from != to)?;
    (!from.is_empty() && old.replacen(from, to, 1) == new).then_some((from, to))
}

fn is_edge(text: &str, at: usize) -> bool {
    let Some((before, after)) = text.split_at_checked(at) else { return false };
    !(before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric))
}

/// How often `part` is in `text`, and not within a longer word.
fn places(text: &str, part: &str) -> usize {
    let found = text.match_indices(part);
    found.filter(|(at, _)| is_edge(text, *at) && is_edge(text, at + part.len())).count()
}

/// The same change with as much of its surroundings as `text` has, if that is in one place.
fn trimmed<'a>(text: &str, old: &'a str, new: &'a str) -> Option<(&'a str, &'a str)> {
    if old.len() > MAX_QUOTED || text.contains(old) {
        return None;
    }
    let shortest = old.len().min(new.len());
    let heads = (0..=shortest).take_while(|&n| old.as_bytes()[..n] == new.as_bytes()[..n]);
    let heads: Vec<_> = heads.filter(|&n| is_edge(old, n) && is_edge(new, n)).collect();
    let tails = (0..=shortest - heads.last()?)
        .take_while(|&n| old.as_bytes()[old.len() - n..] == new.as_bytes()[new.len() - n..]);
    let tails: Vec<_> =
        tails.filter(|&n| is_edge(old, old.len() - n) && is_edge(new, new.len() - n)).collect();
    let cuts = heads.iter().flat_map(|&head| tails.iter().map(move |&tail| (head, tail)));
    let (old, new) = cuts
        .map(|(head, tail)| (&old[head..old.len() - tail], &new[head..new.len() - tail]))
        // One bare value may belong to anything.
        .filter(|(old, _)| {
            old.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).count() > 1
        })
        .filter(|(old, _)| places(text, old) > 0)
        .max_by_key(|(old, _)| old.len())?;
    (text.matches(old).count() == 1).then_some((old, new))
}
