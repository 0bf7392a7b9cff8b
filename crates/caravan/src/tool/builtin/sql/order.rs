//! Keeps the order of a column of codes, dates or durations where SQLite would lose it.
//!
//! Such a column is text with an order of its own. `max(x)` and `coalesce(x, 0)` are plain text to
//! SQLite, so `10.5` would come before `9.5`, and both after any number.

use super::checks::{self, ORDERING, PICKING};
use super::functions::collation;
use super::query::{Query, quoted_name};
use super::source::Source;
use crate::table::survey::Kind;

/// Adds what is needed to `query`.
pub(super) fn keep(query: &mut Query, sources: &[Source]) {
    let columns: Vec<_> = sources.iter().flat_map(Source::surveyed).collect();
    let kind_of = |operand: &checks::Operand<'_>| {
        let mut kinds = columns.iter().filter(|(name, _)| operand.names(name)).map(|it| &it.1.kind);
        let kind = kinds.next().filter(|kind| kinds.all(|other| other == *kind))?;
        matches!(kind, Kind::Code { .. } | Kind::Date(_) | Kind::Duration).then_some(kind)
    };
    let operands = checks::operands(query);
    let mut additions = Vec::new();
    for operand in &operands {
        let Some(kind) = kind_of(operand) else { continue };
        let is_code = matches!(kind, Kind::Code { .. });
        // In a comparison `1.50` is not above `1.5`, though the two are sorted apart.
        let by_value = |it: &checks::Operand<'_>| is_code && it.is_beside(&ORDERING);
        let collated = |name: &str| format!(" COLLATE {} ", quoted_name(name));
        let Some(call) = operand.call_among(&operands, &PICKING) else {
            additions.extend(by_value(operand).then(|| (operand.last, "", collated("value"))));
            continue;
        };
        let name = if by_value(call) { "value".into() } else { collation(kind) };
        additions.push((operand.last, "", collated(&name)));
        let goes_on = query.tokens.get(call.last + 1).is_some_and(|it| it.is(&["over", "filter"]));
        // A number that is compared with a cast becomes text too.
        if is_code && !goes_on {
            additions.push((call.first, " CAST(", String::new()));
            additions.push((call.last, "", " AS TEXT) ".into()));
        }
    }
    for (at, before, after) in additions {
        query.tokens[at].before += before;
        query.tokens[at].after += &after;
    }
}
