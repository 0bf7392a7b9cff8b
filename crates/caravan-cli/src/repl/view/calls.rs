//! The tool calls under way. A call is settled together with its result, so those that overlap
//! never get mixed up.

use std::sync::Arc;

use caravan::message::{BadExit, Event, EventKind};
use console::Style;
use serde_json::Value;

use super::dim;
use crate::terminal::{FINISH, as_last_written, brief, diff, inert, live};

/// Rows of a running command's output.
const TAIL_ROWS: usize = 5;
/// Rows of an edit's diff.
const DIFF_ROWS: usize = 16;
const INDENT: &str = "    ";

#[derive(Default)]
pub(super) struct Calls {
    running: Vec<Call>,
    workers: Vec<Worker>,
}

#[derive(Default)]
struct Call {
    id: Option<Arc<str>>,
    name: String,
    args: String,
    tail: String,
    diff: String,
    is_diff_shown: bool,
}

/// A subagent at one task.
struct Worker {
    name: Arc<str>,
    doing: String,
}

impl Calls {
    /// Gives the rows that `event` makes final.
    pub(super) fn tell(&mut self, event: &Event, verbose: bool) -> Vec<String> {
        let at = self.running.iter().position(|call| call.id == event.call_id);
        match (&event.kind, at) {
            (EventKind::ToolCallStart { name, args, .. }, _) => {
                self.running.push(Call {
                    id: event.call_id.clone(),
                    name: name.clone(),
                    args: args.clone(),
                    ..Call::default()
                });
            }
            (EventKind::ToolProgress { tail }, Some(at)) => self.running[at].tail.clone_from(tail),
            (EventKind::FileEdited { diff, .. }, Some(at)) => self.running[at].diff.push_str(diff),
            (EventKind::ToolCallEnd { output, failed, exit, duration_s, .. }, Some(at)) => {
                let (call, look) = (
                    self.running.remove(at),
                    if *failed { Style::new().red() } else { Style::new().dim() },
                );
                let mut rows =
                    call.rows(output, *exit, &look, &format!(" [{duration_s:.1}s]"), verbose);
                rows.extend(self.workers.drain(..).map(|worker| worker.row(live::width())));
                return rows;
            }
            // A call that ends the run has no result to show.
            (EventKind::AgentTurn { .. } | EventKind::TaskFinished { .. }, _) => {
                self.running.clear()
            }
            _ => {}
        }
        Vec::new()
    }

    pub(super) fn tell_of_worker(&mut self, event: &Event) {
        let doing = match &event.kind {
            EventKind::ModelCallStart { .. } => "thinking".to_owned(),
            EventKind::ToolCallStart { name, args, .. } => {
                format!("{name}({})", brief::arguments(args))
            }
            EventKind::SubagentStart { task, .. } => task.clone(),
            EventKind::SubagentEnd { summary, failed, .. } => {
                format!("{} {summary}", if *failed { '✘' } else { '✔' })
            }
            _ => return,
        };
        match self.workers.iter_mut().find(|worker| worker.name == event.agent) {
            Some(worker) => worker.doing = doing,
            None => self.workers.push(Worker { name: event.agent.clone(), doing }),
        }
    }

    pub(super) fn approved(&mut self, has_diff: bool) {
        if let Some(call) = self.running.last_mut() {
            call.is_diff_shown = has_diff;
        }
    }

    /// Gives the rows of the calls that will get no result.
    pub(super) fn stop(&mut self) -> Vec<String> {
        let rows =
            self.shown().flat_map(|call| [call.heading(false), dim("  ⎿ stopped")]).collect();
        *self = Self::default();
        rows
    }

    pub(super) fn rows(&self, width: usize) -> Vec<String> {
        let mut rows = Vec::new();
        for call in self.shown() {
            let lines: Vec<_> = call.tail.trim_end().lines().collect();
            rows.push(call.heading(false));
            rows.extend(
                lines[lines.len().saturating_sub(TAIL_ROWS)..]
                    .iter()
                    .map(|line| indented(&as_last_written(line), width)),
            );
        }
        rows.extend(self.workers.iter().map(|worker| worker.row(width)));
        rows
    }

    fn shown(&self) -> impl Iterator<Item = &Call> {
        self.running.iter().filter(|call| call.name != FINISH)
    }
}

impl Worker {
    fn row(&self, width: usize) -> String {
        indented(&format!("{}: {}", self.name, self.doing), width)
    }
}

fn indented(text: &str, width: usize) -> String {
    dim(&format!("{INDENT}{}", brief::cut(text, width.saturating_sub(INDENT.len()))))
}

impl Call {
    fn heading(&self, verbose: bool) -> String {
        let name = brief::cut(&self.name, 40);
        // The diff says the rest.
        let fields =
            serde_json::from_str::<Value>(&self.args).ok().filter(|_| !self.diff.is_empty());
        let args = match fields.as_ref().and_then(|fields| fields["path"].as_str()) {
            _ if verbose => inert(&self.args).into_owned(),
            Some(path) => path.to_owned(),
            None => brief::arguments(&self.args),
        };
        let start = format!(
            "{} {}(",
            Style::new().cyan().apply_to("⏺"),
            Style::new().bold().apply_to(name)
        );
        if verbose { format!("{start}{args})") } else { brief::line(&start, &args, ")") }
    }

    fn rows(
        &self,
        output: &str,
        exit: Option<BadExit>,
        look: &Style,
        time: &str,
        verbose: bool,
    ) -> Vec<String> {
        let result = match output.lines().next() {
            _ if verbose => format!(
                "  ⎿ {}{time}",
                output.lines().map(inert).collect::<Vec<_>>().join("\n    ")
            ),
            Some(first) if !self.diff.is_empty() => {
                brief::line("  ⎿ ", first.trim_end_matches(':'), time)
            }
            _ => brief::result("  ⎿ ", output, exit, time),
        };
        let mut rows = vec![self.heading(verbose), look.apply_to(result).to_string()];
        // Past the two names and the first position.
        let lines: Vec<_> = self
            .diff
            .lines()
            .skip(3)
            .filter(|line| !self.is_diff_shown && !line.starts_with('\\'))
            .collect();
        let (shown, width) = (
            if verbose { lines.len() } else { DIFF_ROWS },
            live::width().saturating_sub(INDENT.len()),
        );
        for line in lines.iter().take(shown) {
            let text = if line.starts_with("@@") {
                "⋮".into()
            } else {
                brief::cut(&line.replace('\t', INDENT), width)
            };
            rows.push(format!(
                "{INDENT}{}",
                diff::style(line.get(..1).unwrap_or_default()).apply_to(text)
            ));
        }
        rows.extend(
            (lines.len() > shown)
                .then(|| dim(&format!("{INDENT}… {} more lines", lines.len() - shown))),
        );
        rows
    }
}
