//! Weighs the model's word that it is done against what the run has seen and changed.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{Guide, Tools};
use crate::context::wording;
use crate::message::{Message, Role, text};

/// After this many answers were sent back, the next doubtful one ends the run as a failure.
const MAX_DOUBTS: u32 = 2;
/// A result of up to this size is itself an answer.
const BRIEF_BYTES: usize = 300;
const BRIEF_LINES: usize = 8;
/// These, and shorter words, are in any sentence, and prove nothing.
const COMMON: &str =
    "all and any are but can did for had has its new not now one out set the was you";
/// The words by which an answer says that it has changed something.
const CLAIMS: &str = "added appended changed copied created deleted fixed inserted moved removed \
renamed replaced saved updated written";

pub(in crate::agent) enum Verdict {
    Sound,
    /// It leaves out this result, which the user should get too.
    Lacking(String),
    /// The model is told this, and goes on.
    Doubtful(String),
    /// It was doubted too often, last for this reason.
    Unproven(String),
}

impl Guide {
    /// `history` ends with the reply that gives `answer`.
    pub(in crate::agent) async fn weigh(
        &mut self,
        answer: &str,
        task: &str,
        history: &[Arc<Message>],
        tools: &Tools<'_>,
    ) -> Verdict {
        let start = history.iter().rposition(|message| message.role == Role::User).unwrap_or(0);
        let run = &history[start..];
        let result = run.iter().rfind(|message| message.role == Role::Tool && !message.failed);
        let leaves_out = |found: &str| {
            let news = &words(found) - &words(task);
            let is_rounded =
                |new: &String| numbers(answer).any(|it| it.contains('.') && is_rounding(it, new));
            !news.is_empty() && news.is_disjoint(&words(answer)) && !news.iter().any(is_rounded)
        };
        // A run that changed nothing was asked something. In another, a number is more likely a
        // count of what was done than the point of the task.
        let is_question = !self.may_have_changed || wording::wants_telling(task);
        let unshared = result.filter(|result| is_question && leaves_out(&result.content));
        let shown = || self.shown.iter().flat_map(|file| file.lines.clone()).collect::<Vec<_>>();
        let is_idle = match result {
            None => !self.has_data && leaves_out(&shown().join(" ")),
            Some(_) => unshared.is_some() && wording::edits(task) && !wording::wants_telling(task),
        };

        let doubt = if let Some(failure) = self.trial(task, tools).await {
            failure
        } else if self.has_failed_edit {
            "the last edit failed. Make one that works.".into()
        } else if is_idle || self.claims_in_vain(answer, task, history) {
            "nothing has been done yet. Make a call that does the task.".into()
        } else if let Some(path) = self.unmade(task, run, tools.root()) {
            format!("there is no {path} yet. Do that part of the task.")
        } else if let Some(clause) = self.left_out(task, run, tools.root()) {
            let verb = if wording::goes_on_setting(clause) { "set " } else { "" };
            format!("a part is left. Now {verb}{}", clause.trim())
        } else if let Some(path) = self.lost.first().filter(|_| is_only_edit(task)) {
            format!("{path} is gone. Put it back, and change what is in it.")
        } else if is_question && let Some(doubt) = stray_number(answer, history) {
            doubt
        } else if self.may_have_changed
            && wording::asks_how_many(task)
            && numbers(answer).next().is_none()
        {
            "the answer does not say how many. Make a call that counts.".into()
        } else {
            match unshared.map(|result| &result.content) {
                None => return Verdict::Sound,
                Some(found) if is_brief(found) => return Verdict::Lacking(found.clone()),
                Some(_) => "no result shows that. Make a call that gives just the answer.".into(),
            }
        };
        self.doubted += 1;
        match self.doubted > MAX_DOUBTS {
            // Its first sentence is the reason, and the rest is advice to the model.
            true => Verdict::Unproven(doubt.split(". ").next().unwrap_or_default().to_owned()),
            false => Verdict::Doubtful(format!("Not finished: {doubt}")),
        }
    }

    /// Whether `answer` tells of a change, though the run has only looked, and has read of none.
    fn claims_in_vain(&self, answer: &str, task: &str, history: &[Arc<Message>]) -> bool {
        let mut claims = wording::words(answer).filter(|word| wording::is_among(word, CLAIMS));
        let is_read = |claim: &str| {
            let mut sources = history.iter().filter(|message| message.role != Role::Assistant);
            let mut shown = self.shown.iter().flat_map(|file| &file.lines);
            sources.any(|message| wording::has_any(&message.content, claim))
                || shown.any(|line| wording::has_any(line, claim))
        };
        !self.has_acted
            && !self.has_data
            && !wording::only_asks(task)
            && claims.any(|it| !is_read(it))
    }

    /// A file or folder that the task wants, which is not there and which no call has named.
    fn unmade<'a>(&self, task: &'a str, run: &[Arc<Message>], root: &Path) -> Option<&'a str> {
        let is_folder =
            |word: &&str| word.ends_with('/') && !word.contains(':') && !wording::only_asks(task);
        let folders =
            wording::words(task).filter(is_folder).filter(|folder| !root.join(folder).exists());
        self.destinations(task, root).into_iter().chain(folders).find(|path| !is_used(path, run))
    }

    /// A part of the task that asks for an edit with a file or a value that no call has named.
    fn left_out<'a>(&self, task: &'a str, run: &[Arc<Message>], root: &Path) -> Option<&'a str> {
        let goes_on = |it: &&str| wording::edits(task) && wording::goes_on_setting(it);
        let orders = wording::clauses(task).filter(|it| wording::orders_edit(it) || goes_on(it));
        let is_unused = |clause: &&str| {
            let words: Vec<_> = wording::words(clause).collect();
            let values =
                words.windows(2).filter(|pair| pair[0] == "to" && pair[1].parse::<f64>().is_ok());
            let files = words.iter().filter(|word| root.join(word).is_file()).take(1);
            values.map(|pair| &pair[1]).chain(files).any(|word| !is_used(word, run))
        };
        // With one part, the model may have met it in a way that does not name these.
        let is_step =
            |it: &&str| wording::orders_edit(it) || wording::makes(it) || wording::handles(it);
        let is_compound = wording::clauses(task).filter(is_step).count() > 1;
        orders.filter(|it| self.may_have_changed && (is_compound || goes_on(it))).find(is_unused)
    }
}

fn is_used(name: &str, run: &[Arc<Message>]) -> bool {
    let mut calls = run.iter().flat_map(|message| &message.calls);
    calls.any(|call| call.name != "finish" && call.arguments.contains(name.trim_end_matches('/')))
}

fn is_only_edit(task: &str) -> bool {
    wording::edits(task)
        && !wording::makes(task)
        && !wording::handles(task)
        && !wording::has_any(task, "name names extension")
}

fn is_brief(result: &str) -> bool {
    result.len() <= BRIEF_BYTES && result.lines().count() <= BRIEF_LINES
}

/// The numbers and the telling words of `text`.
fn words(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_alphabetic() && c != '_');
    let words = words.filter(|word| word.len() > 2 && !wording::is_among(word, COMMON));
    words.chain(numbers(text)).map(str::to_lowercase).collect()
}

pub(super) fn stray_number(answer: &str, history: &[Arc<Message>]) -> Option<String> {
    let sources = history.iter().filter(|message| message.role != Role::Assistant);
    let known: Vec<_> = sources.flat_map(|message| numbers(&message.content)).collect();
    let is_known = |number: &str| known.iter().any(|source| is_rounding(number, source));
    let mut words = answer.split_whitespace();
    // `1,250` may be one number or two.
    let stray = words.find(|word| {
        !numbers(word).all(is_known) && !numbers(&word.replace(',', "")).all(is_known)
    })?;
    let stray = text::clip(stray.trim_end_matches(['.', ',']), 40);
    Some(format!("no result shows {stray}. Make a call that gives it."))
}

fn numbers(text: &str) -> impl Iterator<Item = &str> {
    let runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    runs.map(|run| run.trim_matches('.')).filter(|run| !run.is_empty())
}

/// Whether `number` is `source`, to as many decimals as it has.
fn is_rounding(number: &str, source: &str) -> bool {
    let decimals = number.split_once('.').map_or(0, |(_, fraction)| fraction.len().min(12));
    let gap = number.parse::<f64>().and_then(|number| Ok((number - source.parse::<f64>()?).abs()));
    number == source || gap.is_ok_and(|gap| gap < 0.1f64.powi(decimals as i32))
}
