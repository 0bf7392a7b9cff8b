//! The `grep` tool, on ripgrep's engine.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::fs::Opener;
use crate::ignores::Trail;
use crate::message::Secrets;
use crate::tool::context::abandonable;
use crate::tool::{Access, Context, Kind, Output, Spec, Tool, ToolError};

const DEFAULT_HITS: usize = 50;
const MAX_HITS: usize = 200;
const MAX_CONTEXT: usize = 20;
/// Bytes shown of one line.
const LINE_BYTES: usize = 300;
/// The longest line that can be searched.
const MAX_LINE: usize = 64_000_000;

pub(super) struct Grep;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Args {
    /// A regular expression.
    pattern: String,
    /// A file or directory.
    path: Option<PathBuf>,
    limit: Option<usize>,
    case_sensitive: Option<bool>,
    /// Only files that match, such as *.py
    glob: Option<String>,
    /// Lines to show around each hit.
    #[serde(default)]
    context: usize,
    #[serde(default)]
    files_only: bool,
    #[serde(default)]
    include_ignored: bool,
}

impl Args {
    fn path(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new("."))
    }
}

impl Tool for Grep {
    type Args = Args;

    fn spec(&self) -> Spec {
        let spec =
            Spec::new("grep", "Find the lines that match a pattern, in a file or directory.")
                .aliases(&["rg", "ripgrep", "grep_search", "search_files"])
                .advanced_arguments(&[
                    "limit",
                    "case_sensitive",
                    "glob",
                    "context",
                    "files_only",
                    "include_ignored",
                ]);
        Spec { kind: Kind::Searches, ..spec }
    }

    fn access(&self, args: &Args) -> Access {
        Access::search(args.path())
    }

    async fn run(&self, args: Args, cx: &Context) -> Result<Output, ToolError> {
        let cx = cx.clone();
        abandonable(move |cancel| search(&args, &cx, cancel)).await?
    }
}

fn search(args: &Args, cx: &Context, cancel: &CancellationToken) -> Result<Output, ToolError> {
    let root = cx.resolved(args.path())?;
    // A file that is named is searched whole: a log gets NULs when a node crashes.
    let binary = match root.is_dir() {
        true => BinaryDetection::quit(0),
        false => cx.open(args.path()).map(|_| BinaryDetection::none())?,
    };
    let mut builder = RegexMatcherBuilder::new();
    builder.case_insensitive(args.case_sensitive == Some(false)).multi_line(true).crlf(true);
    let matcher = builder.build(&args.pattern).map_err(super::bad_pattern).map_err(ToolError)?;
    let mut searcher = SearcherBuilder::new()
        .line_terminator(grep_matcher::LineTerminator::crlf())
        .binary_detection(binary)
        .heap_limit(Some(MAX_LINE))
        .before_context(args.context.min(MAX_CONTEXT))
        .after_context(args.context.min(MAX_CONTEXT))
        .build();
    let limit = args.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_HITS).min(MAX_HITS);
    let mut hits = Hits {
        matcher: &matcher,
        secrets: cx.secrets(),
        name: String::new(),
        files_only: args.files_only,
        lines: Vec::new(),
        left: limit,
        more: false,
    };
    let (mut searched, mut problem) = (0, None);
    let trail = (!args.include_ignored).then(|| Arc::new(Trail::new(root)));
    let mut opener = Opener::default();
    for path in
        files(root, args.glob.as_deref(), trail.clone(), cx)?.take_while(|_| !cancel.is_cancelled())
    {
        hits.name = cx.bench.policy.workspace().relative(&path).display().to_string();
        let file = opener.open(path);
        if let Err(error) = file.and_then(|file| searcher.search_file(&matcher, &file, &mut hits)) {
            problem.get_or_insert_with(|| {
                // The searcher's own error is that it reached its heap limit.
                let cause = match error.kind() {
                    io::ErrorKind::Other => "a line is over the limit of 64 MB".to_owned(),
                    _ => error.to_string(),
                };
                format!("[some files could not be searched, such as {}: {cause}]", hits.name)
            });
        }
        searched += 1;
        if hits.more {
            hits.lines.push(format!(
                "[only the first {limit} hits are shown; narrow the pattern, or count with bash]"
            ));
            break;
        }
    }
    if hits.lines.is_empty() {
        let hint = if trail.is_some_and(|trail| trail.has_skipped()) {
            " Ignored files, which logs often are, were skipped: set include_ignored to search them."
        } else {
            ""
        };
        hits.lines.push(format!("No matches in {}.{hint}", super::count(searched, "file")));
    }
    hits.lines.extend(problem);
    Ok(Output::text(hits.lines.join("\n")))
}

/// The regular files under `root`, in order, without secrets and without following links.
pub(super) fn files(
    root: &Path,
    glob: Option<&str>,
    trail: Option<Arc<Trail>>,
    cx: &Context,
) -> Result<impl Iterator<Item = PathBuf>, ToolError> {
    let mut only = OverrideBuilder::new(root);
    if let Some(glob) = glob.filter(|glob| !glob.is_empty()) {
        only.add(glob).map_err(ToolError::new)?;
    }
    let only = only.build().map_err(ToolError::new)?;
    let bench = cx.bench.clone();
    let walk = WalkBuilder::new(root)
        .standard_filters(false)
        .overrides(only.clone())
        .filter_entry(move |entry| {
            let is_named = || only.matched(entry.path(), false).is_whitelist();
            entry.file_name() != ".git"
                && !bench.policy.hides(entry.path())
                && trail.as_ref().is_none_or(|trail| trail.admits(entry, is_named()))
        })
        .sort_by_file_name(Ord::cmp)
        .build();
    Ok(walk
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .map(ignore::DirEntry::into_path))
}

struct Hits<'a> {
    matcher: &'a RegexMatcher,
    secrets: &'a Secrets,
    /// The file being searched.
    name: String,
    files_only: bool,
    lines: Vec<String>,
    left: usize,
    more: bool,
}

impl Hits<'_> {
    fn show(&mut self, number: Option<u64>, separator: char, line: &[u8]) {
        let line = self.secrets.redact(line.trim_ascii_end().to_str_lossy().into_owned());
        // Of a long line, the part around the match.
        let at = self
            .matcher
            .find(line.as_bytes())
            .ok()
            .flatten()
            .filter(|_| line.len() > LINE_BYTES)
            .map_or(0, |found| found.start());
        let start = line.floor_char_boundary(at.saturating_sub(LINE_BYTES / 3));
        let end = line.floor_char_boundary(start + LINE_BYTES);
        let [before, after] = [start > 0, end < line.len()].map(|cut| if cut { "…" } else { "" });
        let (name, number, part) = (&self.name, number.unwrap_or_default(), &line[start..end]);
        self.lines.push(format!("{name}{separator}{number}{separator} {before}{part}{after}"));
    }
}

impl Sink for Hits<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        match self.left.checked_sub(1) {
            None => self.more = true,
            Some(left) => {
                self.left = left;
                if self.files_only {
                    self.lines.push(self.name.clone())
                } else {
                    self.show(hit.line_number(), ':', hit.bytes())
                }
            }
        }
        Ok(!self.more && !self.files_only)
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext<'_>) -> io::Result<bool> {
        if !self.files_only {
            self.show(near.line_number(), '-', near.bytes());
        }
        Ok(true)
    }
}
