//! The `read_file` tool. Its memory is bounded by a page, whatever the size of the file or its lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::PathBuf;

use bstr::ByteSlice;
use schemars::JsonSchema;
use serde::Deserialize;

use super::count;
use super::edit::BOM;
use crate::fs;
use crate::message::{Image, Secrets, text};
use crate::tool::context::blocking;
use crate::tool::{Access, Context, Kind, Output, Spec, Tool, ToolError};

const MAX_LINES: usize = 2000;
/// Room for the line that says how to go on.
const NOTICE_TOKENS: usize = 60;
/// Bytes that are read past a cut and never shown, since they may end in half a key.
const KEY_MARGIN: usize = 1024;

pub(super) struct ReadFile;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Args {
    path: PathBuf,
    /// Lines to skip; negative counts from the end.
    #[serde(default)]
    offset: i64,
    /// Most lines to show.
    limit: Option<usize>,
    max_tokens: Option<usize>,
}

impl Tool for ReadFile {
    type Args = Args;

    fn spec(&self) -> Spec {
        let spec = Spec::new("read_file", "Show a file, with line numbers.").aliases(&[
            "open_file",
            "view_file",
            "read",
            "cat",
        ]);
        Spec {
            kind: Kind::ReadsFile,
            ..spec.advanced_arguments(&["offset", "limit", "max_tokens"])
        }
    }

    fn access(&self, args: &Args) -> Access {
        Access::read(&args.path)
    }

    async fn run(&self, args: Args, cx: &Context) -> Result<Output, ToolError> {
        let cx = cx.clone();
        blocking(move || {
            let file = BufReader::with_capacity(64 * 1024, cx.open_to_show(&args.path)?);
            show(file, &args, &cx).map_err(|error| cx.unreadable(&args.path, &error))
        })
        .await?
    }
}

fn show(mut file: BufReader<File>, args: &Args, cx: &Context) -> io::Result<Output> {
    let start = file.fill_buf()?;
    if start.contains(&0) || start.starts_with(b"\x89PNG") || start.starts_with(b"\xff\xd8\xff") {
        if imagesize::image_type(start).is_err() {
            return Err(io::Error::other(
                "it is binary or UTF-16, not UTF-8 text; inspect it with bash",
            ));
        }
        file.rewind()?;
        let image = Image::from_bytes(&fs::read_all(file.into_inner(), Image::MAX_BYTES as u64)?)
            .map_err(io::Error::other)?;
        return Ok(Output::text(format!(
            "{} is a picture ({})",
            args.path.display(),
            image.media_type
        ))
        .with_image(image));
    }
    let skip = match usize::try_from(args.offset) {
        Ok(skip) => skip,
        Err(_) => {
            let total = skip_lines(&mut file, usize::MAX)?;
            file.rewind()?;
            total.saturating_sub(args.offset.unsigned_abs() as usize)
        }
    };
    let skipped = skip_lines(&mut file, skip)?;
    if file.fill_buf()?.is_empty() {
        return Ok(Output::text(match skipped {
            0 => "[the file is empty]".into(),
            _ => format!("[nothing at offset {skip}: the file has {}]", count(skipped, "line")),
        }));
    }
    let positive = |given: Option<usize>| given.filter(|given| *given > 0).unwrap_or(usize::MAX);
    let tokens =
        positive(args.max_tokens).min(cx.scope.output_tokens.saturating_sub(NOTICE_TOKENS));
    page(&mut file, skip, positive(args.limit).min(MAX_LINES), tokens, cx.secrets())
        .map(Output::text)
}

fn skip_lines(file: &mut impl BufRead, most: usize) -> io::Result<usize> {
    let mut skipped = 0;
    while skipped < most && file.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    Ok(skipped)
}

fn page(
    file: &mut BufReader<File>,
    skip: usize,
    limit: usize,
    mut tokens: usize,
    secrets: &Secrets,
) -> io::Result<String> {
    let mut lines = Vec::new();
    let cause = loop {
        let mut bytes = Vec::new();
        // No token is longer than four bytes by our estimate, so a line that fits is read whole.
        let most = 4 * tokens + KEY_MARGIN;
        if file.by_ref().take(most as u64).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(lines.join("\n"));
        }
        if lines.len() == limit {
            break "the line limit";
        }
        let number = skip + lines.len() + 1;
        let content = ByteSlice::lines(bytes.as_slice()).next().unwrap_or_default();
        let content = content.strip_prefix(BOM).filter(|_| number == 1).unwrap_or(content);
        let line = format!("{number}: {}", content.to_str_lossy());
        match tokens.checked_sub(text::tokens(&line) + 1) {
            Some(left) => tokens = left,
            None if lines.is_empty() => {
                let line = secrets.redact(line);
                let margin = if bytes.len() == most { KEY_MARGIN } else { 0 };
                let safe = text::head(&line, line.len().saturating_sub(margin));
                lines.push(format!("{}…", text::head_tokens(safe, tokens)));
                break "the token limit, within a line (bash can show the rest)";
            }
            None => break "the token limit",
        }
        lines.push(line);
    };
    Ok(format!("{}\n[cut at {cause}; go on with offset {}]", lines.join("\n"), skip + lines.len()))
}
