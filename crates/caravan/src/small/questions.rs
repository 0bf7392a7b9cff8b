//! A question of fact. Its answer is what a program printed, with nothing writable.

use super::brief::Brief;
use super::candidate::{self, Family, Routes, Try};
use super::prompts::{self, Prompt};
use super::{SmallHelp, conclude, scripts};
use crate::agent::{Conclusion, Evidence, RunError, Worker};
use crate::message::text;
use crate::tool::Reach;

const PYTHON: &str = "Answer with a Python script that prints only the answer.";
const PYTHON_AT_ONCE: &str = "Write only a Python script that prints the answer.";
const SHELL: &str = "Answer with one shell command that prints only the answer.";

/// `None` if the user has added to the task.
pub(super) async fn answer(
    help: &SmallHelp,
    brief: &mut Brief,
    worker: &mut Worker<'_, '_>,
) -> Result<Option<Conclusion>, RunError> {
    brief.look_at(brief.samples(), worker).await?;
    let (prompt, requests) = routes(brief, worker);
    let turns = requests.iter().map(|(family, it)| (*family, brief.message(brief.excerpts(), it)));
    let mut routes = Routes::new(turns, worker.task().attempts);
    let (mut answers, mut declined) = (Vec::<(Family, String)>::new(), Vec::new());
    let mut has_tried = false;
    while let Some(route) = routes.next().filter(|_| worker.has_turns()) {
        let (reply, tried) =
            scripts::write_and_run(prompt, route.family, &route.turns, Reach::Reading, worker)
                .await?;
        if worker.hear_user()? {
            return Ok(None);
        }
        has_tried |= !matches!(tried, Try::Refused);
        match tried {
            Try::Refused => {}
            Try::Failed(failure) => routes.retry(route, reply, &failure),
            Try::Declined(reason) if !declined.is_empty() && answers.is_empty() => {
                return Err(RunError::GaveUp(reason));
            }
            Try::Declined(reason) => declined.push(reason),
            Try::Ran { family, printed } => {
                let agrees = |(other, answer): &&(Family, String)| {
                    *other != family && candidate::agree(answer, &printed)
                };
                if let Some((other, answer)) = answers.iter().find(agrees) {
                    let evidence = Evidence::Agreement(other.name(), family.name());
                    let result = plainer(answer.clone(), printed);
                    return conclude(result, Some(evidence), worker).await.map(Some);
                }
                if !help.needs_evidence && !candidate::is_nothing(&printed) {
                    return conclude(printed, None, worker).await.map(Some);
                }
                answers.push((family, printed));
            }
        }
    }
    if !has_tried {
        return help.in_plain_loop(worker, Reach::Reading).await.map(Some);
    }
    let (candidate, reason) = best(answers, declined);
    Ok(Some(Conclusion::Unconfirmed { candidate, reason, attempt: None }))
}

fn routes(brief: &Brief, worker: &Worker) -> (Prompt, Vec<(Family, String)>) {
    let tables = || brief.shown.iter().filter_map(|it| Some((&it.path, it.table.as_ref()?)));
    // A query cannot take in the other files of a series, or a text beside the tables.
    let is_tabular = tables().count() == brief.shown.len()
        && !brief.shown.is_empty()
        && (brief.named.len() == brief.shown.len()
            || brief.files.iter().count() == brief.shown.len());
    let mut routes = if is_tabular {
        let names: Vec<_> =
            tables().map(|(path, _)| format!("'{}'", path.replace('\'', "''"))).collect();
        let join = match &names[..] {
            [a, b, ..] => format!(" Give tables short names, as in FROM {a} a JOIN {b} b."),
            _ => String::new(),
        };
        let sql = format!(
            "Answer with one SQLite query on {}. Put column names in double quotes.{join}",
            names.join(", ")
        );
        let readers = tables().filter_map(|(path, table)| {
            let delimiter = table.delimiter?.to_string();
            Some(format!(
                "\nRead {path} with csv.DictReader(open({path:?}), delimiter={delimiter:?})."
            ))
        });
        let readers: String = readers.collect();
        let python = |request| (Family::Python, format!("{request}{readers}"));
        vec![(Family::Sql, sql), python(PYTHON), python(PYTHON_AT_ONCE)]
    } else {
        let routes =
            [(Family::Python, PYTHON), (Family::Shell, SHELL), (Family::Python, PYTHON_AT_ONCE)];
        routes.map(|(family, request)| (family, request.to_owned())).into()
    };
    routes.retain(|(family, _)| match family {
        Family::Sql => worker.offer().has("sql"),
        _ => worker.offer().has("bash") && worker.can_confine(),
    });
    (if is_tabular { prompts::TABLES } else { prompts::TEXTS }, routes)
}

/// Of two answers that agree, the one with fewer labels, or else with fewer digits.
fn plainer(one: String, other: String) -> String {
    std::cmp::min_by_key(one, other, |it| (it.split_whitespace().count(), it.len()))
}

/// The answer that most attempts gave, and why it does not count.
fn best(answers: Vec<(Family, String)>, declined: Vec<String>) -> (String, String) {
    let support = |answer: &str| {
        let votes = answers.iter().filter(|(_, other)| candidate::agree(answer, other)).count();
        (!candidate::is_nothing(answer), votes)
    };
    let best = answers.iter().rev().map(|(_, answer)| answer).max_by_key(|it| support(it));
    let mut all: Vec<_> =
        answers.iter().map(|(_, it)| format!("{:?}", text::clip(it, 40))).collect();
    all.extend(declined.iter().map(|reason| format!("{:?}", text::clip(reason, 120))));
    all.dedup();
    match (best, declined.into_iter().next()) {
        (Some(best), _) if !candidate::is_nothing(best) => {
            (best.clone(), format!("no two routes gave one answer: they gave {}", all.join(", ")))
        }
        (_, Some(reason)) => (reason, "no attempt found an answer".into()),
        (Some(best), None) => {
            (best.clone(), "zero or nothing is also what a program finds in the wrong place".into())
        }
        (None, None) => (String::new(), "every attempt failed".into()),
    }
}
