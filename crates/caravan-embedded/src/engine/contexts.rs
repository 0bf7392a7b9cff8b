//! Deals a model's contexts out to conversations, and its threads to the contexts.
//!
//! A context keeps its share of the threads for good: they wait for each other hundreds of times for
//! each token, so even a brief excess of them over the cores would cost more than an idle core does.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use super::session::Session;
use crate::Result;

pub(super) struct Contexts {
    /// Each with the conversation that it last served, the least recently used first.
    idle: Mutex<VecDeque<(Option<String>, Session)>>,
    /// How many may compute at once. Any others only keep their cache.
    pub(super) at_once: usize,
}

impl Contexts {
    /// `open` makes a session on that many threads.
    pub(super) fn new(
        count: usize,
        threads: usize,
        open: impl Fn(usize) -> Result<Session>,
    ) -> Result<Self> {
        let idle = shares(threads, count).map(|threads| Ok((None, open(threads)?)));
        let idle = Mutex::new(idle.collect::<Result<_>>()?);
        Ok(Self { idle, at_once: count.min(threads) })
    }

    /// Runs `work` in the context that holds `conversation`, or else in the one that has rested longest.
    pub(super) fn lend<T>(&self, conversation: &str, work: impl FnOnce(&mut Session) -> T) -> T {
        let lock = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, mut session) = {
            let mut idle = lock();
            let own = idle.iter().rposition(|(held, _)| held.as_deref() == Some(conversation));
            idle.remove(own.unwrap_or(0)).expect("no more than `at_once` are lent")
        };
        let result = work(&mut session);
        lock().push_back((Some(conversation.to_owned()), session));
        result
    }
}

fn shares(threads: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |at| (threads / count + usize::from(at < threads % count)).max(1))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_thread_is_dealt_once_unless_there_are_too_few() {
        let shares = |threads, count| super::shares(threads, count).collect::<Vec<_>>();
        assert_eq!(shares(8, 1), [8]);
        assert_eq!(shares(8, 3), [3, 3, 2]);
        assert_eq!(shares(2, 3), [1, 1, 1]);
    }
}
