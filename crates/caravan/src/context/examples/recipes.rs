//! Picks, from a catalogue of common jobs, the worked examples that are most like a task.
//!
//! The choice depends on nothing but the history, so each request still extends the last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rust_stemmers::{Algorithm, Stemmer};

use super::{CATALOGUE, Example};
use crate::context::{Listing, wording};
use crate::message::{Message, Role};
use crate::tool::Offer;

/// Each costs a CPU two seconds of reading.
const MOST_SHOWN: usize = 2;
/// An example that scores less has only a common word or two of the task.
const LEAST_SCORE: f64 = 1.4;
/// The share of the best score that another example needs.
const LEAST_SHARE: f64 = 0.7;
/// What a word of an example's own task counts for, against one of its topic.
const INCIDENTAL: f64 = 0.5;
/// What is left of the score of a question for a task that asks none, and the other way round.
const OTHER_MOOD: f64 = 0.6;

const FILLER: &str = "a an and are as at be by can could did do does for from has have here i in is it \
just me my of on please should so that the there this to we with you";

/// The examples that the tools on offer allow, each with the weights of its terms.
#[derive(Default)]
pub(crate) struct Recipes(Vec<(Example, BTreeMap<String, f64>)>);

impl Recipes {
    pub(crate) fn new(offer: &Offer) -> Self {
        let weighed = Example::usable(CATALOGUE, offer).map(|example| {
            let own = terms(&example.files, &example.task).into_iter().map(|it| (it, INCIDENTAL));
            let topic = terms("", &example.topic).into_iter().map(|term| (term, 1.0));
            let weights: BTreeMap<_, _> = own.chain(topic).collect();
            (example, weights)
        });
        let mut recipes: Vec<_> = weighed.collect();
        let mut uses = BTreeMap::<_, f64>::new();
        for term in recipes.iter().flat_map(|(_, weights)| weights.keys()) {
            *uses.entry(term.clone()).or_default() += 1.0;
        }
        let count = recipes.len() as f64;
        for (_, weights) in &mut recipes {
            weights.iter_mut().for_each(|(term, weight)| *weight *= (count / uses[term]).ln());
            // An example with many rare words would otherwise match most tasks.
            let length = weights.values().map(|weight| weight * weight).sum::<f64>().powf(0.25);
            weights.values_mut().for_each(|weight| *weight /= length);
        }
        Self(recipes)
    }

    /// Adds `history` to `messages`, with its examples ahead of each task and of the task's files.
    pub(crate) fn weave(&self, history: &[Arc<Message>], messages: &mut Vec<Arc<Message>>) {
        for message in history {
            if message.role == Role::User && !self.0.is_empty() {
                let files = messages
                    .pop_if(|last| last.role == Role::Note && Listing::opens(&last.content));
                let shown = files.as_ref().map_or("", |files| &files.content);
                for example in self.nearest(shown, &message.content) {
                    messages.extend(example.turns(messages.len()));
                }
                messages.extend(files);
            }
            messages.push(message.clone());
        }
    }

    /// How many tokens [`Self::weave`] adds to `history`.
    pub(crate) fn tokens(&self, history: &[Arc<Message>]) -> usize {
        if self.0.is_empty() {
            return 0;
        }
        let tokens =
            |all: &[Arc<Message>]| all.iter().map(|it| it.estimated_tokens()).sum::<usize>();
        let mut woven = Vec::new();
        self.weave(history, &mut woven);
        tokens(&woven) - tokens(history)
    }

    /// The best comes last, since the latest example is imitated most.
    fn nearest(&self, files: &str, task: &str) -> impl Iterator<Item = &Example> {
        let (terms, asks) = (terms(files, task), wording::only_asks(task));
        let scored = self.0.iter().map(|(example, weights)| {
            let score: f64 = terms.iter().filter_map(|term| weights.get(term)).sum();
            let is_alike = asks == wording::only_asks(&example.task);
            (score * if is_alike { 1.0 } else { OTHER_MOOD }, example)
        });
        let mut scored: Vec<_> = scored.collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let least = scored.first().map_or(0.0, |(best, _)| best * LEAST_SHARE).max(LEAST_SCORE);
        scored.truncate(MOST_SHOWN);
        scored.into_iter().rev().filter(move |(score, _)| *score >= least).map(|(_, it)| it)
    }
}

/// The stems of the words of `task`. A name or a number counts only as its kind.
fn terms(files: &str, task: &str) -> BTreeSet<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let mut terms = BTreeSet::new();
    for word in wording::words(task) {
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            terms.insert("<number>".into());
        } else if let Some(extension) = wording::extension(word) {
            terms.insert(stemmer.stem(&extension.to_lowercase()).into());
            terms.extend((!files.contains(word)).then(|| "<new file>".into()));
        } else if word.contains('/') {
            terms.insert("folder".into());
        } else {
            let word = word.to_lowercase();
            let parts = word.split(|c: char| !c.is_alphanumeric()).filter(|part| part.len() > 1);
            let parts = parts.filter(|part| !wording::is_among(part, FILLER));
            terms.extend(parts.map(|part| stemmer.stem(part).into()));
        }
    }
    terms
}
