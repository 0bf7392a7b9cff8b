//! Judging text, and cutting it to size, always between characters.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// The start of `text`, at most `bytes` long.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The end of `text`, at most `bytes` long.
pub(crate) fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// The first `bytes` of `text`, with a count of what was left out.
pub(crate) fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    let kept = head(text, bytes);
    match text.len() - kept.len() {
        0 => Cow::Borrowed(text),
        omitted => Cow::Owned(format!("{kept}[… {omitted} bytes omitted]")),
    }
}

/// `text` without a terminal's codes for colours.
pub(crate) fn without_colours(text: &str) -> Cow<'_, str> {
    static COLOURS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;?]*[A-Za-z]").expect("the pattern is valid"));
    if text.contains('\x1b') { COLOURS.replace_all(text, "") } else { text.into() }
}

/// A guess at the tokens in `text`, on the high side for what tokenizers handle badly.
///
/// Prose takes about four bytes a token, but many tokenizers spend one on every digit and on most
/// punctuation, and logs and tables consist of little else.
pub(crate) fn tokens(text: &str) -> usize {
    text.bytes().map(quarter_tokens).sum::<usize>().div_ceil(4)
}

/// The start of `text`, at most `limit` tokens by the same guess.
pub(crate) fn head_tokens(text: &str, limit: usize) -> &str {
    head(text, bytes_within(text.bytes(), limit))
}

/// The end of `text`, at most `limit` tokens by the same guess.
pub(crate) fn tail_tokens(text: &str, limit: usize) -> &str {
    tail(text, bytes_within(text.bytes().rev(), limit))
}

fn bytes_within(bytes: impl Iterator<Item = u8>, tokens: usize) -> usize {
    let mut spent = 0;
    bytes
        .take_while(|&byte| {
            spent += quarter_tokens(byte);
            spent <= tokens.saturating_mul(4)
        })
        .count()
}

fn quarter_tokens(byte: u8) -> usize {
    match byte {
        b'0'..=b'9' | b'\n' => 4,
        b'a'..=b'z' | b' ' => 1,
        _ => 2,
    }
}

/// Whether what follows `before` is quoted, by a quote mark or in any of Markdown's ways.
pub(crate) fn opens_quotation(before: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or_default();
    let span_marks = line.split(|c| c != '`').filter(|run| matches!(run.len(), 1 | 2)).count();
    before.lines().fold(None, fence_after).is_some()
        || span_marks % 2 == 1
        || ["    ", "\t", ">"].iter().any(|margin| line.starts_with(margin))
        || line.ends_with(['"', '\'', '“', '‘', '«', '「'])
}

/// The marks of the code fence that is open after `line`, given those that were `open` before it.
fn fence_after<'a>(open: Option<&'a str>, line: &'a str) -> Option<&'a str> {
    let line = line.trim();
    if let Some(marks) = open {
        return open.filter(|_| !line.ends_with(marks));
    }
    // Models also open a fence at the end of a sentence, where only a language's name may follow.
    let (lead, fence) = line.split_at(line.find("```").or_else(|| line.find("~~~"))?);
    let info = fence.trim_start_matches(['`', '~']);
    let opens = !info.contains('`') && (lead.is_empty() || !info.contains(' '));
    opens.then(|| &fence[..fence.len() - info.len()])
}

/// Whether a shell takes `name` as that of a variable.
pub(crate) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether every provider takes `c` in the name of a tool and the id of a call.
pub(crate) fn is_portable(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
