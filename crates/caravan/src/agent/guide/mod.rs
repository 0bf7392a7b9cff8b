//! Gets work out of a small model: shows it what it would have to ask for, and narrows its next move.
//!
//! Nothing here knows what a task is about. It goes by the files that the task names, the kind of its
//! verbs, and how the calls so far have gone.

mod answer;
mod checks;
mod commands;
mod edits;
mod effects;
mod mend;
mod moves;
mod opening;
mod questions;
mod statements;
mod tools;
mod trial;

use std::collections::BTreeSet;
use std::path::Path;

pub(super) use self::answer::Verdict;
use self::effects::{Change, Fingerprint};
use self::opening::{MAX_FILES, Shown};
pub(super) use self::tools::Tools;
use crate::context::wording;
use crate::message::{CallStatus, ToolCall};
use crate::tool::{Kind, Output, parse_arguments};

/// Help for a [small](crate::model::Size::Small) model. Other models get none of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Aid {
    /// Worked examples come ahead of the task, as real turns, and the rules are brief.
    Examples,
    /// The task comes with the list of files, and excerpts of those that it names. Results are short.
    Files,
    /// Tools such as `move` and `append` take choices, where `bash` would need a command.
    Forms,
    /// A constrained decoder offers only the calls that make sense next.
    Moves,
    /// A call whose intent is clear, such as an edit that misquotes its place, is put right.
    Mend,
    /// A call that got nowhere is followed by a sampled reply, not the likeliest one.
    Resample,
    /// A silent command is reported with the files that it changed, and what it wrote if that matters.
    Effects,
    /// An edit fails if it breaks a file's syntax, and so does an answer that the run does not bear out.
    Checks,
    /// The one or two examples from a catalogue of common jobs that are most like the task come with it.
    Recipes,
}

impl Aid {
    /// Every aid, which is the default.
    pub const ALL: &[Self] = &[
        Self::Examples,
        Self::Recipes,
        Self::Files,
        Self::Forms,
        Self::Moves,
        Self::Mend,
        Self::Resample,
        Self::Effects,
        Self::Checks,
    ];
}

/// The aids that one model gets.
pub(super) type Aids = BTreeSet<Aid>;

/// What the aids remember of one run.
#[derive(Default)]
pub(super) struct Guide {
    /// The files that the model has seen, until they change.
    shown: Vec<Shown>,
    /// The latest calls of this run, newest last.
    steps: Vec<Step>,
    /// Turns in a row that got nowhere or were unusable.
    stumbles: u32,
    /// Whether the model has something to answer from, without a call of its own.
    has_data: bool,
    /// The workspace before the mutating call that is under way.
    before: Option<Fingerprint>,
    /// Whether it has made a call that can change something, here or elsewhere.
    has_acted: bool,
    /// Whether the run has changed a file, or has worked in a tree too large to tell.
    may_have_changed: bool,
    /// The scripts that it has changed, and did not make.
    edited_scripts: BTreeSet<String>,
    /// The files that it was shown, and has removed since.
    lost: BTreeSet<String>,
    /// Whether an edit failed, and nothing has been changed since.
    has_failed_edit: bool,
    /// Whether the latest call neither printed nor changed anything.
    was_idle: bool,
    /// How many answers were sent back.
    doubted: u32,
}

struct Step {
    tool: String,
    result: String,
    /// It failed, or did nothing in a run that has done nothing.
    is_fruitless: bool,
    is_repeat: bool,
}

impl Guide {
    /// Only the latest steps decide the next move.
    const REMEMBERED_STEPS: usize = 8;

    /// Notes that the history already holds material for an answer.
    pub(super) fn has_data(&mut self) {
        self.has_data = true;
    }

    pub(super) fn stumbled(&mut self) {
        self.stumbles += 1;
    }

    pub(super) fn note(&mut self, call: &ToolCall, kind: Kind, output: &Output, is_repeat: bool) {
        let argument = |name: &str| {
            parse_arguments(&call.arguments).ok()?.get(name)?.as_str().map(str::to_owned)
        };
        let is_finding = kind == Kind::RunsCommand
            && argument("command")
                .is_some_and(|command| commands::is_finding(&command, output.exit));
        let failed = output.failed() && !is_finding;
        // After a change, an edit that fails is most often the same one again.
        self.has_failed_edit |= failed && kind == Kind::EditsFile && !self.may_have_changed;
        // A test that passes in silence is a fine last step, but only after some work.
        let is_fruitless = failed || (std::mem::take(&mut self.was_idle) && !self.may_have_changed);
        self.stumbles = if is_fruitless || is_repeat { self.stumbles + 1 } else { 0 };
        self.steps.push(Step {
            tool: call.name.clone(),
            result: output.text.clone(),
            is_fruitless,
            is_repeat,
        });
        if self.steps.len() > Self::REMEMBERED_STEPS {
            self.steps.remove(0);
        }
        if kind == Kind::ReadsFile
            && let Some(file) = argument("path").and_then(|path| Shown::parse(&path, &output.text))
        {
            self.shown.retain(|earlier| earlier.path != file.path);
            self.shown.push(Shown { is_seen_whole: file.is_complete, ..file });
        }
    }

    /// The files that `task` wants made, and that are not there yet.
    fn destinations<'a>(&self, task: &'a str, root: &Path) -> Vec<&'a str> {
        // The task may leave out a file's folder, or quote a name from within a file.
        let is_known = |name: &str| {
            let has_name = |file: &Shown| {
                Path::new(&file.path).ends_with(name)
                    || file.lines.iter().any(|line| line.contains(name))
            };
            root.join(name).exists() || self.shown.iter().any(has_name)
        };
        wording::destinations(task).into_iter().filter(|name| !is_known(name)).collect()
    }

    /// Looks at the workspace, ahead of a call that may change it.
    pub(super) async fn watch(&mut self, aids: &Aids, root: &Path) {
        let is_needed =
            [Aid::Files, Aid::Effects, Aid::Checks].iter().any(|aid| aids.contains(aid));
        self.before = if is_needed { Fingerprint::take(root).await } else { None };
    }

    /// Adds to the output of that call what it did to the workspace.
    pub(super) async fn review(
        &mut self,
        aids: &Aids,
        output: &mut Output,
        task: &str,
        tools: &Tools<'_>,
    ) {
        self.has_acted = true;
        let changes = match self.before.take() {
            Some(before) => {
                Fingerprint::take(tools.root()).await.map(|now| now.changes_since(&before))
            }
            None => None,
        };
        if changes.as_ref().is_none_or(|changes| !changes.is_empty()) {
            (self.may_have_changed, self.has_failed_edit) = (true, false);
        }
        let Some(changes) = changes else { return self.shown.clear() };
        self.edited_scripts
            .extend(changes.iter().filter_map(Change::edited_script).map(str::to_owned));
        if aids.contains(&Aid::Effects) && output.is_silent {
            self.was_idle = changes.is_empty();
            output.text = effects::describe(&changes);
        }
        if aids.contains(&Aid::Checks)
            && let Some(problem) = checks::syntax(&changes, tools).await
        {
            output.text = format!("{}\n{problem}", output.text);
            output.status = CallStatus::Failed;
            self.has_failed_edit = true;
        }
        let root = tools.root();
        let is_stale = |file: &mut Shown| changes.iter().any(|it| it.is_of(root, &file.path));
        self.lost.extend(self.shown.extract_if(.., is_stale).map(|file| file.path));
        self.lost.retain(|path| !root.join(path).exists());
        // The next call will be about what this one wrote: to mend it, or to answer from it.
        let will_look = output.failed() || wording::wants_telling(task);
        if aids.contains(&Aid::Effects) && will_look && changes.len() <= MAX_FILES {
            for path in changes.iter().filter_map(Change::written) {
                let Some(file) = Shown::read(path, tools).await else { continue };
                output.text = format!("{}\n{}", output.text, file.excerpt(task));
                self.shown.push(file);
            }
        }
    }
}
