//! Notices a model that makes the same call and gets the same result, again and again.
//!
//! Running the same check after each new edit is work, not a loop, so a change that has not been
//! made before starts the count afresh. Polling with sleeps in between is waiting, and gets many
//! more tries, but not for ever.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

const WARN_AT: usize = 3;
const FAIL_AT: usize = 6;
/// The same for a model that sleeps between its tries.
const WARN_WAITING_AT: usize = 10;
const FAIL_WAITING_AT: usize = 40;
/// The longest cycle of calls that is noticed is a sixth of this.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Repeats {
    recent: VecDeque<u64>,
    /// How many of `recent` date from the latest new change on.
    current: usize,
    /// How many of them date from the latest sleep on.
    awake: usize,
}

/// How often a call has come with the same result.
#[derive(Default, Clone, Copy)]
pub(super) struct Count {
    pub(super) times: usize,
    /// How many of those had no sleep between them.
    in_haste: usize,
}

impl Repeats {
    /// Notes that time has passed, in which anything may have changed.
    pub(super) fn note_sleep(&mut self) {
        self.awake = 0;
    }

    /// Notes a call with its result.
    pub(super) fn note(&mut self, call_and_result: impl Hash, changed_something: bool) -> Count {
        let mut hasher = DefaultHasher::new();
        call_and_result.hash(&mut hasher);
        let key = hasher.finish();
        self.current =
            if changed_something && !self.recent.contains(&key) { 1 } else { self.current + 1 };
        self.awake = self.current.min(self.awake + 1);
        self.recent.push_front(key);
        self.recent.truncate(REMEMBERED);
        let among = |latest| self.recent.iter().take(latest).filter(|seen| **seen == key).count();
        Count { times: among(self.current), in_haste: among(self.awake) }
    }
}

impl Count {
    pub(super) fn is_stuck(self) -> bool {
        self.in_haste >= FAIL_AT || self.times >= FAIL_WAITING_AT
    }

    /// What the model is told, once it has repeated itself enough.
    pub(super) fn warning(self) -> Option<String> {
        let advice = if self.in_haste >= WARN_AT {
            "Do something else, or call finish."
        } else if self.times >= WARN_WAITING_AT {
            "Sleep much longer between tries, or call finish."
        } else {
            return None;
        };
        Some(format!(
            "[You have made this call {} times with the same result. {advice}]",
            self.times
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_between_sleeps_is_stuck_only_after_many_tries() {
        let mut repeats = Repeats::default();
        let stuck_at = (1..100).find(|_| {
            repeats.note_sleep();
            repeats.note("sleep 9", true);
            repeats.note("cat state", false).is_stuck()
        });
        assert_eq!(stuck_at, Some(FAIL_WAITING_AT));
    }
}
