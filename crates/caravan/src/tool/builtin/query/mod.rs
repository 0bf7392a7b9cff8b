//! The `query` tool: the everyday questions about a log or a table, as choices.
//!
//! A small model that knows which figure it wants still cannot write the `awk` for it. Each argument
//! here is one of a few values, which a decoder can enforce.

mod rows;
mod save;
mod tally;

use std::io::{self, BufRead, BufReader, Cursor};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

pub(crate) use self::rows::header_of;
use self::rows::{Filter, Rows};
pub(super) use self::save::Save;
use self::tally::{Tally, Want};
use super::{count, grep};
use crate::fs::Opener;
use crate::tool::context::abandonable;
use crate::tool::{Access, Context, Kind, Output, Spec, Tool, ToolError};

const MAX_ENTRIES: usize = 100_000;

pub(super) struct Query;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Args {
    path: PathBuf,
    want: Want,
    column: Option<String>,
    containing: Option<String>,
    above: Option<f64>,
    below: Option<f64>,
}

impl Tool for Query {
    type Args = Args;

    fn spec(&self) -> Spec {
        let spec =
            Spec::new("query", "Answer a question about the lines of a file, a table or a folder.");
        Spec { kind: Kind::AsksFile, ..spec }
    }

    fn access(&self, args: &Args) -> Access {
        Access::read(&args.path)
    }

    async fn run(&self, args: Args, cx: &Context) -> Result<Output, ToolError> {
        let cx = cx.clone();
        abandonable(move |cancel| answer(&args, &cx, cancel).map(Output::text)).await?
    }
}

fn answer(args: &Args, cx: &Context, cancel: &CancellationToken) -> Result<String, ToolError> {
    let failed = |error| cx.unreadable(&args.path, &error);
    let filter = Filter::new(args.containing.as_deref(), args.above, args.below)?;
    let mut tally = Tally::new(args.want);
    let path = cx.resolved(&args.path)?;
    let file: Box<dyn BufRead> = match path.is_dir() {
        true => Box::new(Cursor::new(listing(path).map_err(failed)?)),
        false => Box::new(BufReader::new(cx.open(&args.path)?)),
    };
    let mut rows = Rows::open(file, &args.path, args.column.as_deref()).map_err(failed)?;
    while let Some(row) = rows.next().map_err(failed)?.filter(|_| !cancel.is_cancelled()) {
        let row = row.redacted(cx.secrets());
        if filter.passes(&row) {
            tally.add(row)?;
        }
    }
    let mut counted = format!("{}{filter}", rows.noun());
    if path.is_dir() && tally.is_empty() && filter.has_text() {
        let files = within_files(path, &filter, &mut tally, cx, cancel)?;
        counted += &format!(" in {}", count(files, "file"));
    }
    tally.report(rows.table(), rows.column(), &counted)
}

/// Tallies the lines of the texts under `dir`, and gives how many had one that passes.
fn within_files(
    dir: &Path,
    filter: &Filter,
    tally: &mut Tally,
    cx: &Context,
    cancel: &CancellationToken,
) -> Result<usize, ToolError> {
    let (mut opener, mut holders) = (Opener::default(), 0);
    for path in grep::files(dir, None, false, cx)?.take_while(|_| !cancel.is_cancelled()) {
        let name = cx.bench.policy.workspace().relative(&path).display().to_string();
        let file = opener.open(path).map(BufReader::new);
        let Ok(mut rows) = file.and_then(|file| Rows::open(file, dir, None)) else { continue };
        let mut is_holder = false;
        while let Ok(Some(row)) = rows.next() {
            let mut row = row.redacted(cx.secrets());
            if filter.passes(&row) {
                (row.line, is_holder) = (format!("{name}: {}", row.line), true);
                tally.add(row)?;
            }
        }
        holders += usize::from(is_holder);
    }
    Ok(holders)
}

/// A folder as a text with a line for each visible entry, such as `a.txt 12 bytes`.
fn listing(dir: &Path) -> io::Result<String> {
    let entries = std::fs::read_dir(dir)?.flatten().take(MAX_ENTRIES + 1).collect::<Vec<_>>();
    if entries.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries; use find")));
    }
    let lines = entries.iter().filter_map(|entry| {
        let (name, found) = (entry.file_name(), entry.metadata().ok()?);
        let size = if found.is_dir() { "/".into() } else { format!(" {} bytes", found.len()) };
        let name = name.to_string_lossy().replace('\n', "\\n");
        (!name.starts_with('.')).then(|| format!("{name}{size}\n"))
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort_unstable();
    Ok(lines.concat())
}
