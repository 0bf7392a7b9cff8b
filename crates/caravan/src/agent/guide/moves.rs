//! Narrows the next call to those that make sense, for a decoder that can enforce it.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use super::Guide;
use super::opening::Shown;
use super::questions::Choices;
use super::statements;
use crate::context::{Listing, wording};
use crate::message::ToolSpec;
use crate::model::Request;
use crate::tool::{Kind, Offer};

/// After this many failures in a row the model may end the run, and only as a failure.
const MAX_FAILURES: usize = 3;
/// A reply that runs on is cut here, since a small model that passes this is nearly always looping.
const MAX_REPLY_TOKENS: u32 = 512;
/// A longer name after a leading dot is a hidden file.
const MAX_EXTENSION: usize = 4;

impl Guide {
    /// Sets the calls that make sense next, in the workspace `root`.
    pub(in crate::agent) async fn narrow(
        &self,
        request: &mut Request,
        task: &str,
        offer: &Offer,
        root: &Path,
    ) {
        let failures = self.steps.iter().rev().take_while(|step| step.is_fruitless).count();
        let last_result = self.steps.last().map_or("", |step| &step.result);
        let listing = Listing::read(root, true).await;
        let texts = self.steps.iter().map(|step| step.result.as_str()).chain([task]);
        let is_known = listing.is_whole() && !names_unlisted_path(texts, &listing, root);
        let all = is_known.then_some(&listing);
        // Having got the same result twice, it has what it is going to get.
        let is_circling =
            self.steps.last().is_some_and(|step| step.is_repeat && !step.is_fruitless);
        let has_data = self.has_data || self.shown.iter().any(|file| file.is_seen_whole);
        let may_end =
            (has_data || !self.steps.is_empty()) && (failures == 0 || failures >= MAX_FAILURES);
        let unmade = self.destinations(task, root);
        let choices: Vec<_> = self.shown.iter().map(|file| Choices::new(file, task)).collect();
        let is_question = wording::only_asks(task);
        let may_delete = self.stumbles == 0 || wording::removes(task);
        let is_plain_edit = self.stumbles > 0
            && wording::edits(task)
            && !wording::wants_telling(task)
            && self.shown.iter().any(|file| file.is_seen_whole);

        let mut calls = Vec::new();
        let forms = offer.narrowed(last_result).flat_map(|(call, kind)| {
            let saving = (kind == Kind::AsksFile).then(|| (call.clone(), Kind::SavesRows));
            [(call, kind)].into_iter().chain(saving)
        });
        for (call, kind) in forms {
            match kind {
                Kind::EndsRun => calls.extend(may_end.then(|| ending(call, failures == 0))),
                _ if is_circling || self.is_stuck_on(&call.name) => {}
                Kind::Searches | Kind::RunsCommand | Kind::Other => calls.push(call),
                // A model that cannot find an answer would write one. `bash` is left for a task misread.
                _ if is_question && !matches!(kind, Kind::ReadsFile | Kind::AsksFile) => {}
                // One that is at a loss tries each tool in turn.
                Kind::MovesFiles if call.name == "delete" && !may_delete => {}
                _ if self.keeps_failing(&call.name) => {}
                // The words of a task are only a guess at its meaning, so a stumble lifts this.
                _ if self.stumbles == 0 && self.goes_against(kind, task, !unmade.is_empty()) => {}
                // Any other call that works would pass for progress.
                Kind::AsksFile | Kind::MovesFiles if self.has_failed_edit => {}
                Kind::AsksFile if is_plain_edit => {}
                Kind::AsksFile => {
                    let question = Some(task).filter(|_| self.stumbles == 0 && is_question);
                    calls.extend(
                        choices.iter().flat_map(|choices| choices.queries(&call, question)),
                    );
                    // What a task names comes before what happens to lie beside it.
                    let is_named = |file: &Shown| task.contains(&file.path);
                    if !self.steps.is_empty() || !self.shown.iter().any(is_named) {
                        calls.extend(self.on_unshown(&call, all, task));
                    }
                }
                Kind::SavesRows => {
                    calls.extend(
                        choices.iter().filter_map(|choices| choices.saving(&call, &unmade)),
                    );
                }
                Kind::ReadsFile => calls.extend(self.on_unread(call, all)),
                Kind::EditsFile => calls.extend(self.edits(&call)),
                Kind::ExtendsFile => calls.extend(on_paths(call, all.map(Listing::files))),
                Kind::WritesFile => {
                    let is_bound = self.stumbles == 0 && !unmade.is_empty();
                    calls.extend(on_paths(call, is_bound.then(|| unmade.iter().copied())));
                }
                Kind::MovesFiles if is_known => calls.extend(on_existing(call, &listing, task)),
                Kind::MovesFiles => calls.push(call),
            }
        }
        request.next_calls = Some(calls).filter(|calls| !calls.is_empty());
    }

    /// Whether the task's words rule out a tool of this kind.
    fn goes_against(&self, kind: Kind, task: &str, has_destination: bool) -> bool {
        match kind {
            Kind::AsksFile => {
                let is_answered = |file: &Shown| file.is_complete && wording::only_asks(task);
                wording::line_number(task).is_some() && self.shown.iter().any(is_answered)
            }
            // It would read one file, and answer for all.
            Kind::ReadsFile => self.steps.is_empty() && wording::asks_of_files(task),
            Kind::ExtendsFile if !wording::adds_at_end(task) => true,
            Kind::EditsFile | Kind::ExtendsFile => has_destination && !wording::edits(task),
            // Written anew, a file loses what the model thinks unimportant.
            Kind::WritesFile => {
                let is_meant = has_destination || wording::makes(task) || wording::rewrites(task);
                !is_meant && !self.shown.is_empty()
            }
            // A `*` stays in one folder.
            Kind::MovesFiles if wording::goes_deep(task) => true,
            Kind::MovesFiles => {
                let is_opened = |file: &Shown| wording::looks_into(task, &file.path);
                self.steps.is_empty() && self.shown.iter().any(is_opened)
            }
            _ => false,
        }
    }

    /// A read that can succeed and tell something new. `all` is every file, if known.
    fn on_unread(&self, call: ToolSpec, all: Option<&Listing>) -> Option<ToolSpec> {
        let is_unread =
            |path: &&str| !self.shown.iter().any(|file| file.is_seen_whole && file.path == *path);
        on_paths(call, all.map(|all| all.files().filter(is_unread)))
    }

    /// `call` on any file or folder that the model has not been shown.
    fn on_unshown(&self, call: &ToolSpec, all: Option<&Listing>, task: &str) -> Option<ToolSpec> {
        // A form with any path would let through all that the others rule out.
        let Some(all) = all else {
            return self
                .shown
                .is_empty()
                .then(|| statements::form(call, json!({"type": "string"}), &[]));
        };
        let is_unshown = |path: &&str| self.shown.iter().all(|file| file.path != **path);
        let mut left: Vec<_> = all.names().filter(is_unshown).collect();
        left.extend((!left.is_empty()).then_some("."));
        // Asked about them all, it would take the first for the lot.
        if self.steps.is_empty() && (wording::means_all(task) || wording::asks_of_files(task)) {
            left.retain(|name| name.ends_with(['/', '.']));
        }
        (!left.is_empty()).then(|| statements::form(call, statements::any_on(&left), &[]))
    }

    /// Even a sampled reply copies a call that stands twice in the history.
    fn is_stuck_on(&self, tool: &str) -> bool {
        self.steps.last().is_some_and(|step| step.is_repeat && step.tool == tool)
    }

    fn keeps_failing(&self, tool: &str) -> bool {
        matches!(self.steps.as_slice(), [.., a, b] if a.is_fruitless && b.is_fruitless && a.tool == tool && b.tool == tool)
    }

    /// Greedy decoding would repeat a reply that got nowhere, so the next one is sampled.
    pub(in crate::agent) fn resample(&self, request: &mut Request) {
        // A reply that was cut may really have been long.
        request.options.max_tokens.get_or_insert(MAX_REPLY_TOKENS << (2 * self.stumbles.min(2)));
        if self.stumbles > 0 && request.options.temperature.is_none() {
            request.options.temperature = Some((0.3 + 0.2 * f64::from(self.stumbles)).min(0.9));
            request.options.top_k.get_or_insert(20);
            request.options.seed.get_or_insert(request.messages.len() as u64);
        }
    }
}

/// `call` on what is there: a file, a folder, or a folder's files of one type.
fn on_existing(mut call: ToolSpec, listing: &Listing, task: &str) -> Option<ToolSpec> {
    let is_apart = |file: &&str| {
        !file.rsplit_once('/').is_some_and(|(folder, _)| wording::means_whole(task, folder))
    };
    let kinds = listing.files().filter(is_apart).filter_map(|file| {
        let file = Path::new(file);
        Some(file.with_file_name("*").with_extension(file.extension()?).to_str()?.to_owned())
    });
    let names = listing.names().map(|name| name.trim_end_matches('/').to_owned());
    let choices: BTreeSet<_> = names.chain(kinds).collect();
    call.parameters["properties"]["files"] = json!({"enum": choices});
    (!choices.is_empty()).then_some(call)
}

/// `call` on one of `paths`, or on any if they are not known.
pub(super) fn on_paths<'a>(
    mut call: ToolSpec,
    paths: Option<impl Iterator<Item = &'a str>>,
) -> Option<ToolSpec> {
    let Some(paths) = paths else { return Some(call) };
    let paths: Vec<_> = paths.collect();
    call.parameters["properties"]["path"] = json!({"enum": paths});
    (!paths.is_empty()).then_some(call)
}

/// A hidden file, or one elsewhere, is in no listing, but a task or a result may name it.
fn names_unlisted_path<'a>(
    texts: impl Iterator<Item = &'a str>,
    listing: &Listing,
    root: &Path,
) -> bool {
    let is_extension = |word: &str| listing.files().any(|file| file.ends_with(word));
    // After a change of extension, the new one is in the task and not yet on any file.
    let is_path = |word: &str| match word.strip_prefix('.') {
        Some(name) => name.len() > MAX_EXTENSION && !is_extension(word) || root.join(word).exists(),
        None => word.starts_with(['/', '~']),
    };
    let mut words = texts.flat_map(wording::words).map(|word| word.trim_start_matches("./"));
    words.any(|word| word.contains(char::is_alphanumeric) && is_path(word))
}

/// `finish` with an answer, which a small model often leaves out, and no claim of success after failures.
fn ending(mut finish: ToolSpec, may_succeed: bool) -> ToolSpec {
    finish.parameters["required"] = json!(["summary"]);
    if !may_succeed {
        finish.parameters["properties"]["success"] = json!({"const": false});
        finish.parameters["required"] = json!(["summary", "success"]);
    }
    finish
}
