//! The `grep` tool, on ripgrep's engine.

mod scan;

use std::ffi::OsStr;
use std::fs::FileType;
use std::io;
use std::path::{Path, PathBuf};

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use ignore::Match;
use ignore::overrides::OverrideBuilder;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use self::scan::{Found, Scan};
use crate::tool::context::abandonable;
use crate::tool::{Access, Context, Kind, Output, Spec, Tool, ToolError};
use crate::walk::{Choice, Walk};

const DEFAULT_HITS: usize = 50;
const MAX_HITS: usize = 200;
const MAX_CONTEXT: usize = 20;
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
    /// Such as *.py
    glob: Option<String>,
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
    let searcher = SearcherBuilder::new()
        .line_terminator(grep_matcher::LineTerminator::crlf())
        .binary_detection(binary)
        .heap_limit(Some(MAX_LINE))
        .before_context(args.context.min(MAX_CONTEXT))
        .after_context(args.context.min(MAX_CONTEXT))
        .build();
    let limit = args.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_HITS).min(MAX_HITS);
    let scan = Scan { matcher, secrets: cx.secrets(), files_only: args.files_only, limit };

    let mut walk = files(root, args.glob.as_deref(), !args.include_ignored, cx)?;
    let paths = walk.by_ref().take_while(|_| !cancel.is_cancelled());
    let (searched, found) = scan.run(searcher, paths);
    let (mut lines, problem) = report(found, &scan, cx);
    if lines.is_empty() {
        let hint = if walk.has_ignored() {
            " Ignored files, which logs often are, were skipped: set include_ignored to search them."
        } else {
            ""
        };
        lines.push(format!("No matches in {}.{hint}", super::count(searched, "file")));
    }
    lines.extend(problem);
    Ok(Output::text(lines.join("\n")))
}

/// The lines to show, and a notice of the first file that could not be searched.
fn report(found: Vec<Found>, scan: &Scan, cx: &Context) -> (Vec<String>, Option<String>) {
    let (mut shown, mut problem, mut hits) = (Vec::new(), None, 0);
    for Found { path, lines, error } in found {
        let name = cx.bench.policy.workspace().relative(&path).display().to_string();
        if let Some(error) = error.filter(|_| problem.is_none()) {
            // The searcher's own error is that it reached its heap limit.
            let cause = match error.kind() {
                io::ErrorKind::Other => "a line is over the limit of 64 MB".to_owned(),
                _ => error.to_string(),
            };
            problem = Some(format!("[some files could not be searched, such as {name}: {cause}]"));
        }
        for line in lines {
            hits += usize::from(line.is_hit);
            if hits > scan.limit {
                let advice = "narrow the pattern, or count with bash";
                shown.push(format!("[only the first {} hits are shown; {advice}]", scan.limit));
                return (shown, problem);
            }
            let mark = if line.is_hit { ':' } else { '-' };
            shown.push(match scan.files_only {
                true => name.clone(),
                false => format!("{name}{mark}{}{mark} {}", line.number, line.text),
            });
        }
    }
    (shown, problem)
}

/// The regular files under `root`, in order, without secrets and without following links.
pub(super) fn files(
    root: &Path,
    glob: Option<&str>,
    heeds_ignore_files: bool,
    cx: &Context,
) -> Result<Walk<impl FnMut(&Path, &OsStr, FileType) -> Choice>, ToolError> {
    let mut only = OverrideBuilder::new(root);
    if let Some(glob) = glob.filter(|glob| !glob.is_empty()) {
        only.add(glob).map_err(ToolError::new)?;
    }
    let only = only.build().map_err(ToolError::new)?;
    let policy = &cx.bench.policy;
    let may_hide = policy.workspace().may_hold_secret(root);
    Ok(Walk::new(root, heeds_ignore_files, move |path: &Path, name: &OsStr, kind: FileType| {
        let is_searchable = (kind.is_file() || kind.is_dir()) && name != ".git";
        match only.matched(path, kind.is_dir()) {
            _ if !is_searchable || (may_hide && policy.hides(path)) => Choice::Leave,
            Match::Ignore(_) => Choice::Leave,
            Match::Whitelist(_) => Choice::Take,
            Match::None => Choice::TakeUnlessIgnored,
        }
    }))
}
