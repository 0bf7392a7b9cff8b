//! Reads a session log, from its end backwards and no further than needed. It changes nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::num::Saturating;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::record::{self, MAX_LINE, Record};
use super::{History, SessionError};
use crate::message::Role;

const BLOCK: usize = 16 << 10;

/// How far into a log the first words of the user are looked for.
const OPENING: u64 = 4 << 20;

/// How the newest segment ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tail {
    Whole,
    /// With a whole record that lacks its newline.
    Unended,
    /// With part of a record, which starts at this offset.
    TornAt(u64),
}

/// Follows the chain of parents from the last record to the last compaction, or to the start.
pub(super) fn history(segments: &[PathBuf]) -> Result<(History, Tail), SessionError> {
    let mut chain: Vec<Record> = Vec::new();
    let mut damaged = Saturating(0_u64);
    let tail = visit_backwards(segments, |record| {
        match (record, chain.last()) {
            // Only the end of the chain can lose a record without leaving a gap in `seq`.
            (None, None) => damaged += 1,
            (None, Some(_)) => {}
            (Some(record), None) => chain.push(record),
            (Some(record), Some(child)) if child.parent == Some(record.id) => chain.push(record),
            (Some(record), Some(child)) if record.seq.saturating_add(1) < child.seq => {
                damaged += child.seq - record.seq - 1;
                chain.push(record);
            }
            // Left behind by a takeover or a rewind.
            (Some(_), Some(_)) => {}
        }
        match chain.last() {
            Some(first) if first.is_start() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    })?;
    let lost_start = chain.last().filter(|first| !first.is_start());
    damaged += lost_start.map_or(0, |first| first.seq.saturating_sub(1));

    let mut history = History::default();
    history.damaged = usize::try_from(damaged.0).unwrap_or(usize::MAX);
    chain.into_iter().rev().for_each(|record| history.apply(record));
    Ok((history, tail))
}

impl Record {
    fn is_start(&self) -> bool {
        self.parent.is_none() || self.carried.is_some()
    }
}

pub(super) fn last_record(segments: &[PathBuf]) -> Result<Option<Record>, SessionError> {
    let mut last = None;
    visit_backwards(segments, |record| {
        last = record;
        if last.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(last)
}

/// The first thing the user said.
pub(super) fn opening_words(path: &Path) -> Result<Option<String>, SessionError> {
    let file = crate::fs::open_regular(path).map_err(SessionError::reading(path))?;
    for line in BufReader::new(file.take(OPENING)).split(b'\n') {
        let record = Record::parse(&line.map_err(SessionError::reading(path))?, path)?;
        let mut messages = record.iter().flat_map(|record| record.entry.messages());
        if let Some(message) = messages.find(|message| message.role == Role::User) {
            return Ok(Some(message.content.clone()));
        }
    }
    Ok(None)
}

/// Hands `visit` each record, newest first, and `None` for a garbled line. A torn end is passed over.
fn visit_backwards(
    segments: &[PathBuf],
    mut visit: impl FnMut(Option<Record>) -> ControlFlow<()>,
) -> Result<Tail, SessionError> {
    let mut newest_tail = None;
    'segments: for path in segments.iter().rev() {
        let unreadable = SessionError::reading(path);
        let mut lines = LinesBackwards::open(path).map_err(&unreadable)?;
        let mut at_end = true;
        while let Some((offset, line)) = lines.next().map_err(&unreadable)? {
            let record = Record::parse(line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&line), path)?;
            newest_tail.get_or_insert(match record {
                _ if line.is_empty() => Tail::Whole,
                Some(_) => Tail::Unended,
                None => Tail::TornAt(offset),
            });
            let counts = record.is_some() || !(at_end || line.trim_ascii().is_empty());
            at_end = false;
            if counts && visit(record).is_break() {
                break 'segments;
            }
        }
    }
    Ok(newest_tail.unwrap_or(Tail::Whole))
}

/// The pieces of a file between newlines, last first, so the first is empty if the file ends well.
struct LinesBackwards {
    file: File,
    /// Read but not yet handed out.
    buffer: Vec<u8>,
    /// Where `buffer` starts in the file.
    start: u64,
    done: bool,
}

impl LinesBackwards {
    fn open(path: &Path) -> io::Result<Self> {
        let file = crate::fs::open_regular(path)?;
        Ok(Self { start: file.metadata()?.len(), file, buffer: Vec::new(), done: false })
    }

    /// The next line and its offset.
    fn next(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        while !self.done {
            if let Some(newline) = self.buffer.rfind_byte(b'\n') {
                let line = self.buffer.split_off(newline + 1);
                self.buffer.pop();
                return Ok(Some((self.start + newline as u64 + 1, line)));
            }
            if self.buffer.len() > MAX_LINE {
                return Err(record::line_too_long());
            }
            if self.start == 0 {
                self.done = true;
                return Ok(Some((0, std::mem::take(&mut self.buffer))));
            }
            // Doubling keeps a long line linear in its length.
            let more = self.start.min(self.buffer.len().max(BLOCK) as u64);
            self.start -= more;
            let mut longer = vec![0; more as usize];
            self.file.read_exact_at(&mut longer, self.start)?;
            longer.extend_from_slice(&self.buffer);
            self.buffer = longer;
        }
        Ok(None)
    }
}
