//! Dates that are not written year first, and so do not sort as text.

use std::borrow::Cow;

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;

/// As `strptime` has them.
pub(crate) const FORMATS: [&str; 15] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
];
const TIMES: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p"];

/// Whether it starts as `2024-01-31` does.
pub(crate) fn is_iso(cell: &str) -> bool {
    matches!(
        cell.as_bytes(),
        [b'0'..=b'2', _, _, b'0'..=b'9', b'-', b'0' | b'1', _, b'-', b'0'..=b'3', b'0'..=b'9', rest @ ..]
            if matches!(rest, [] | [b' ' | b'T', b'0'..=b'2', ..])
    )
}

/// The zone at the end of a cell that [`is_iso`], such as `+02:00`.
pub(super) fn zone(cell: &str) -> &str {
    let time = cell.get(11..).unwrap_or_default();
    &time[time.find(['+', '-', 'Z']).unwrap_or(time.len())..]
}

/// A date in `format`, and perhaps a time, as `2024-01-31` or `2024-01-31 09:30:00`.
pub(crate) fn to_iso(cell: &str, format: &str) -> Option<String> {
    let (parsed, length) = BrokenDownTime::parse_prefix(format, cell).ok()?;
    let date = parsed.to_date().ok().filter(|date: &Date| date.year() >= 1000)?;
    match cell.get(length..)? {
        "" => Some(date.to_string()),
        rest => {
            let rest = rest.strip_prefix([' ', 'T'])?;
            let time = TIMES.iter().find_map(|format| Time::strptime(format, rest).ok())?;
            Some(format!("{date} {time}"))
        }
    }
}

/// Text that sorts as the dates do. `format` is `None` for dates that are written year first.
pub(crate) fn sort_key<'a>(cell: &'a str, format: Option<&str>) -> Cow<'a, str> {
    match format.and_then(|format| to_iso(cell, format)) {
        Some(iso) => iso.into(),
        None if is_iso(cell) && cell.contains('T') => cell.replacen('T', " ", 1).into(),
        None => cell.into(),
    }
}
