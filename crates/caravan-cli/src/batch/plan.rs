//! `batch.json`: the checked tasks and the terms that they run on. It is all that a shard is told.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use caravan::message::{Dialect, Limits, Schema};
use caravan::model::Structured;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wording::Wording;

const USUAL_JOBS: usize = 4;

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) provider: String,
    /// For the tasks that name none.
    pub(super) model: Option<String>,
    pub(super) wording: Wording,
    pub(super) terms: Terms,
    /// In the order of the input.
    pub(super) tasks: Vec<Task>,
}

/// What holds for every task.
#[derive(Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) write: bool,
    pub(crate) jobs: Option<u16>,
    pub(crate) sample: Option<usize>,
    pub(crate) schema: Option<Value>,
    pub(crate) max_repairs: u32,
    pub(crate) max_turns: Option<u32>,
    pub(crate) max_tool_calls: Option<u64>,
    pub(crate) max_total_tokens: Option<u64>,
    pub(crate) max_cost: Option<f64>,
    pub(crate) max_time: Option<Duration>,
    /// Holds the provider's address, while it has one.
    pub(crate) server_file: Option<PathBuf>,
    pub(crate) server_wait: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) id: String,
    /// The name of its folder.
    pub(super) folder: String,
    /// Changes whenever an earlier result would no longer answer it.
    pub(super) digest: String,
    pub(super) dir: PathBuf,
    pub(super) model: Option<String>,
    /// Its cells, in the order of [`Wording::columns`].
    pub(super) values: Vec<String>,
    /// The tasks of one lane run one after another, in one shard. One with nothing to do has none.
    pub(super) lane: Option<usize>,
}

impl Terms {
    pub(super) fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.tool_calls = self.max_tool_calls;
        limits.total_tokens = self.max_total_tokens;
        limits.cost = self.max_cost;
        limits.time = self.max_time;
        limits
    }

    pub(super) fn output(&self) -> anyhow::Result<Option<Structured>> {
        let Some(schema) = self.schema.clone() else { return Ok(None) };
        let schema = Schema::new(schema, Dialect::Standard)?;
        Ok(Some(Structured::new(schema).max_repairs(self.max_repairs)))
    }
}

impl Plan {
    /// How many tasks one process runs at once.
    pub(super) fn jobs(&self) -> usize {
        self.terms.jobs.map_or(USUAL_JOBS, usize::from).max(1)
    }

    /// The tasks that this run is about, with their places: all, or a sample spread evenly over them.
    pub(super) fn chosen(&self) -> impl Iterator<Item = (usize, &Task)> {
        let total = self.tasks.len();
        let wanted = self.terms.sample.unwrap_or(total).min(total);
        self.tasks.iter().enumerate().filter(move |(at, _)| at * wanted % total < wanted)
    }

    pub(super) fn to_do(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.lane.is_some())
    }

    pub(super) fn lanes(&self) -> usize {
        self.tasks.iter().filter_map(|task| task.lane).max().map_or(0, |last| last + 1)
    }

    /// Gives the tasks at these places a lane each. Writers share one if their directories overlap.
    pub(super) fn assign_lanes(&mut self, places: &[usize]) {
        let dir = |at: &usize| self.tasks[*at].dir.as_path();
        let (dirs, mut by_top) =
            (places.iter().map(dir).collect::<HashSet<&Path>>(), HashMap::new());
        let shared = places.iter().map(|at| {
            let (top, next) =
                (dir(at).ancestors().filter(|up| dirs.contains(up)).last(), by_top.len());
            *by_top.entry(top).or_insert(next)
        });
        let lanes: Vec<_> =
            if self.terms.write { shared.collect() } else { (0..places.len()).collect() };
        for (&at, lane) in places.iter().zip(lanes) {
            self.tasks[at].lane = Some(lane);
        }
    }
}
