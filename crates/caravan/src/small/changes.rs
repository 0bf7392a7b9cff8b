//! An edit, a fix or a chore: attempts by several routes from one starting state, until one is confirmed.

use super::brief::Brief;
use super::candidate::{Family, Route, Routes, Try};
use super::check::{self, Check, Ran};
use super::edits::Editor;
use super::kind::Kind;
use super::{SmallHelp, prompts, questions, scripts};
use crate::agent::{Attempt, Conclusion, Evidence, RunError, Worker};
use crate::message::text;
use crate::tool::Reach;

const PYTHON: &str = "Do it with a Python script.";
const PYTHON_IN_STEPS: &str =
    "List the steps, and then do it with a Python script that uses os and shutil.";
const SHELL: &str = "Do it with shell commands.";
const MAX_EDITED: usize = 5;

/// An attempt that changed something, and has been taken back.
struct Candidate {
    family: Family,
    attempt: Attempt,
    /// How the command that showed the bug went after it.
    after: Option<Ran>,
    /// Why it is known to be wrong.
    flaw: Option<String>,
}

/// `None` if the user has added to the task.
pub(super) async fn make(
    help: &SmallHelp,
    kind: Kind,
    brief: &mut Brief,
    worker: &mut Worker<'_, '_>,
) -> Result<Option<Conclusion>, RunError> {
    let paths = if kind == Kind::Chore { brief.samples() } else { to_edit(kind, brief) };
    brief.look_at(paths, worker).await?;
    let check = if kind == Kind::Fix { Check::find(brief, worker).await? } else { None };
    let shown = brief.shown.iter().map(|file| file.path.clone());
    let has_test = check.as_ref().is_some_and(|check| check.is_test);
    let editor =
        Editor::new(brief, shown.filter(|it| has_test && check::is_test_file(it)).collect());
    let mut routes = routes(kind, brief, &editor, check.as_ref(), worker);
    let reach = if worker.can_repeat() { Reach::Workspace } else { Reach::Usual };

    let (mut candidates, mut declined, mut has_tried) = (Vec::<Candidate>::new(), None, false);
    while let Some(route) = routes.next().filter(|_| worker.has_turns()) {
        if reach == Reach::Workspace {
            worker.begin_attempt().await;
        }
        let (reply, tried) = attempt(&route, &editor, reach, worker).await?;
        has_tried |= !matches!(tried, Try::Refused);
        if reach == Reach::Usual {
            return conclude_in_place(help, tried, worker).await.map(Some);
        }
        let attempt = worker.end_attempt().await?;
        let is_steered = worker.hear_user()?;
        match tried {
            Try::Ran { family, .. } if !attempt.outcome.is_empty() && !is_steered => {
                let mut candidate = Candidate { family, attempt, after: None, flaw: None };
                let evidence = judge(&mut candidate, &candidates, check.as_ref(), worker).await?;
                if evidence.is_some() || (!help.needs_evidence && candidate.flaw.is_none()) {
                    forget(candidates, worker).await;
                    return Ok(Some(Conclusion::Done {
                        result: candidate.attempt.summary(),
                        evidence,
                    }));
                }
                worker.take_back(&candidate.attempt).await?;
                if worker.was_idle(&candidate.attempt).await? {
                    routes.retry(route, reply, "it changed nothing");
                    worker.forget(candidate.attempt).await;
                    continue;
                }
                if let Some(flaw) = &candidate.flaw {
                    routes.retry(route, reply, flaw);
                }
                candidates.push(candidate);
                continue;
            }
            // It was a question after all.
            Try::Ran { printed, .. }
                if !is_steered
                    && route.turns.len() == 1
                    && candidates.is_empty()
                    && is_count(kind, &printed) =>
            {
                return questions::answer(help, brief, worker).await;
            }
            Try::Ran { .. } => routes.retry(route, reply, "it changed nothing"),
            Try::Failed(failure) => routes.retry(route, reply, &failure),
            Try::Declined(reason) => declined = Some(reason),
            Try::Refused => {}
        }
        worker.take_back(&attempt).await?;
        worker.forget(attempt).await;
        if is_steered {
            forget(candidates, worker).await;
            return Ok(None);
        }
    }
    if !has_tried {
        return help.in_plain_loop(worker, Reach::Usual).await.map(Some);
    }
    Ok(Some(unconfirmed(candidates, declined, worker).await))
}

fn is_count(kind: Kind, printed: &str) -> bool {
    kind == Kind::Chore && printed.parse::<u64>().is_ok_and(|count| count > 0)
}

fn to_edit(kind: Kind, brief: &Brief) -> Vec<String> {
    let named = brief.named.iter().map(String::as_str);
    let mut paths: Vec<_> = named.chain(brief.files.in_folders_of(&brief.task)).collect();
    // A bug may well be in another file than the one that shows it.
    let singular = brief.files.singular();
    paths.retain(|path| singular.contains(path) || brief.named.iter().any(|it| it == path));
    if paths.is_empty() || kind == Kind::Fix {
        paths.extend(singular);
    }
    let mut seen = std::collections::HashSet::new();
    paths.into_iter().filter(|path| seen.insert(*path)).take(MAX_EDITED).map(String::from).collect()
}

fn routes(
    kind: Kind,
    brief: &Brief,
    editor: &Editor,
    check: Option<&Check>,
    worker: &Worker,
) -> Routes {
    let mut routes = match kind {
        Kind::Chore => vec![
            (Family::Python, PYTHON),
            (Family::Shell, SHELL),
            (Family::Python, PYTHON_IN_STEPS),
        ],
        Kind::Fix => vec![(Family::Lines, ""), (Family::Whole, "")],
        _ => vec![
            (Family::Lines, ""),
            (Family::Whole, ""),
            (Family::Shell, SHELL),
            (Family::Python, PYTHON),
        ],
    };
    routes.retain(|(family, _)| match family {
        Family::Lines => editor.has_lines() && worker.offer().has("patch"),
        Family::Whole => worker.offer().has("write_file"),
        _ => worker.offer().has("bash"),
    });
    let turns = routes.into_iter().map(|(family, request)| {
        let views =
            if kind == Kind::Chore { brief.excerpts().collect() } else { editor.views(family) };
        (family, brief.message(views.into_iter().chain(check.map(Check::view)), request))
    });
    Routes::new(turns, worker.task().attempts)
}

async fn attempt(
    route: &Route,
    editor: &Editor<'_>,
    reach: Reach,
    worker: &mut Worker<'_, '_>,
) -> Result<(String, Try), RunError> {
    match route.family {
        Family::Lines => editor.by_lines(&route.turns, reach, worker).await,
        Family::Whole => editor.by_rewriting(&route.turns, reach, worker).await,
        family => {
            scripts::write_and_run(prompts::CHORES, family, &route.turns, reach, worker).await
        }
    }
}

/// What confirms `candidate`, whose changes are in place. It notes a flaw that it finds.
async fn judge(
    candidate: &mut Candidate,
    earlier: &[Candidate],
    check: Option<&Check>,
    worker: &mut Worker<'_, '_>,
) -> Result<Option<Evidence>, RunError> {
    if worker.task().verify.is_some() {
        worker.begin_attempt().await;
        candidate.flaw = worker.verify().await.err().map(|it| text::tail(&it, 700).to_owned());
        let leavings = worker.end_attempt().await?;
        worker.take_back(&leavings).await?;
        worker.forget(leavings).await;
        return Ok(candidate.flaw.is_none().then_some(Evidence::Verification));
    }
    if let Some(Check { command, is_test, before }) = check {
        candidate.after = check::run(command, worker).await?;
        let paths = || candidate.attempt.outcome.keys().map(|path| path.to_string_lossy());
        let spares_test = !paths().any(|path| check::is_part_of_tests(&path));
        match &candidate.after {
            Some(after) if after.has_passed && !before.has_passed && *is_test && spares_test => {
                return Ok(Some(Evidence::Test(command.clone())));
            }
            Some(after) if !after.has_passed && (*is_test || after != before) => {
                let output = text::tail(&after.output, 500);
                candidate.flaw = Some(format!("{command} then fails:\n{output}"));
                return Ok(None);
            }
            _ => {}
        }
    }
    // Two repairs seldom have the same text, but may give the program the same new output.
    let behaves_anew = |after: &Ran| {
        check.is_some_and(|it| !it.is_test && after.has_result && *after != it.before)
    };
    let agrees = |other: &&Candidate| {
        let behaves_alike = other.after == candidate.after
            && candidate.after.as_ref().is_some_and(behaves_anew)
            && other.attempt.outcome.keys().eq(candidate.attempt.outcome.keys());
        other.family != candidate.family
            && (other.attempt.outcome == candidate.attempt.outcome || behaves_alike)
    };
    Ok(earlier
        .iter()
        .find(agrees)
        .map(|it| Evidence::Agreement(it.family.name(), candidate.family.name())))
}

/// The end of the only attempt that there can be, where none can be taken back unasked.
async fn conclude_in_place(
    help: &SmallHelp,
    tried: Try,
    worker: &mut Worker<'_, '_>,
) -> Result<Conclusion, RunError> {
    let family = match tried {
        Try::Ran { family, .. } => family,
        Try::Declined(reason) | Try::Failed(reason) => return Err(RunError::GaveUp(reason)),
        Try::Refused => return Err(RunError::GaveUp("its change was refused".into())),
    };
    let result = format!("The change was made by {}.", family.name());
    let reason = match (worker.verify().await, super::verification(worker)) {
        (Err(_), _) => "the verification command failed",
        (Ok(()), None) if worker.asks_for_changes() && worker.is_all_approved() => {
            return Ok(Conclusion::Done { result, evidence: Some(Evidence::User) });
        }
        (Ok(()), None) if help.needs_evidence && worker.asks_for_changes() => {
            "a rule let it run without your seeing it"
        }
        (Ok(()), None) if help.needs_evidence => "a second attempt needs undo and a sandbox",
        (Ok(()), evidence) => return Ok(Conclusion::Done { result, evidence }),
    };
    Ok(Conclusion::LeftInPlace { candidate: result, reason: reason.into() })
}

async fn forget(candidates: Vec<Candidate>, worker: &mut Worker<'_, '_>) {
    for candidate in candidates {
        worker.forget(candidate.attempt).await;
    }
}

/// Keeps the best candidate for a redo: one with no known flaw, that most attempts arrived at.
async fn unconfirmed(
    mut candidates: Vec<Candidate>,
    declined: Option<String>,
    worker: &mut Worker<'_, '_>,
) -> Conclusion {
    let votes = |it: &Candidate| {
        candidates.iter().filter(|other| other.attempt.outcome == it.attempt.outcome).count()
    };
    let ranked =
        candidates.iter().enumerate().rev().max_by_key(|(_, it)| (it.flaw.is_none(), votes(it)));
    let best = ranked.map(|(at, _)| at).map(|at| candidates.remove(at));
    forget(candidates, worker).await;
    let reason = match &best {
        None => "no attempt made a change",
        Some(Candidate { flaw: Some(_), .. }) => "its check fails after every attempt",
        Some(_) => "no two routes made the same change",
    };
    let candidate = best.as_ref().map(|it| it.attempt.summary()).or(declined).unwrap_or_default();
    Conclusion::Unconfirmed { candidate, reason: reason.into(), attempt: best.map(|it| it.attempt) }
}
