//! The events that every view shows as one line of text.

use caravan::message::{EventKind, Level};
use console::Style;

pub(crate) fn notice(event: &EventKind, verbose: bool) -> Option<(Style, String)> {
    let (dim, warning) = (Style::new().dim(), Style::new().yellow());
    Some(match event {
        EventKind::SummarizeEnd { summary, pre_tokens, post_tokens, .. }
            if summary.is_empty() && post_tokens >= pre_tokens =>
        {
            (dim, format!("Skipped compaction: nothing in about {pre_tokens} tokens is old enough"))
        }
        EventKind::SummarizeEnd { pre_tokens, post_tokens, .. } => {
            (dim, format!("Compacted the history from about {pre_tokens} to {post_tokens} tokens"))
        }
        EventKind::Waiting { reason, wait_s, .. } => {
            (dim, format!("Waiting {wait_s:.1}s: {reason}"))
        }
        EventKind::ProviderRetry { attempt, max_attempts, wait_s, reason, .. } => {
            (warning, format!("Retry {attempt} of {max_attempts} in {wait_s:.1}s: {reason}"))
        }
        EventKind::PluginTransition { name, state, .. } if verbose => {
            (dim, format!("plugin {name}: {state}"))
        }
        EventKind::Nudge { content, .. } if verbose => (dim, content.clone()),
        EventKind::Log { level, message, .. } if *level >= Level::Warn => {
            (warning, format!("warning: {message}"))
        }
        EventKind::Log { level, message, .. } if verbose || *level == Level::Info => {
            (dim, message.clone())
        }
        _ => return None,
    })
}
