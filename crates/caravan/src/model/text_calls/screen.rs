//! Keeps call markup out of a reply that the user reads as it is written.

use std::sync::Arc;

use parking_lot::Mutex;

use super::openers::{brackets, may_become_opener, starts_with_opener};
use crate::message::{EventKind, Events};

/// Holds back a reply's text from the first thing that may open a call.
#[derive(Default)]
pub(super) struct Screen(Arc<Mutex<String>>);

impl Screen {
    /// `events` without the text that is held back.
    pub(super) fn over(&self, events: &Events) -> Events {
        let held = self.0.clone();
        events.edited(move |kind| match kind {
            EventKind::TextDelta { text } => {
                let mut held = held.lock();
                held.push_str(text);
                let is_suspect = |rest: &str| starts_with_opener(rest) || may_become_opener(rest);
                let end = brackets(&held).find(|&at| is_suspect(&held[at..])).unwrap_or(held.len());
                (end > 0).then(|| EventKind::TextDelta { text: held.drain(..end).collect() })
            }
            EventKind::ReplyWithdrawn => {
                held.lock().clear();
                Some(kind.clone())
            }
            _ => Some(kind.clone()),
        })
    }

    /// Shows what was held back, which has turned out to be no call.
    pub(super) fn release(self, events: &Events) {
        let text = std::mem::take(&mut *self.0.lock());
        if !text.is_empty() {
            events.emit(EventKind::TextDelta { text });
        }
    }
}
