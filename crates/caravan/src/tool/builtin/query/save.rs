//! The `save` tool: the rows that `query` would find, or one column of them, as a file.

use std::io::BufReader;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::rows::{Filter, Rows, cells, header_of};
use crate::tool::builtin::{count, edit};
use crate::tool::context::blocking;
use crate::tool::{Access, Context, Kind, Output, Spec, Tool, ToolError};

pub(in crate::tool::builtin) struct Save;

#[derive(Deserialize, JsonSchema)]
pub(in crate::tool::builtin) struct Args {
    path: PathBuf,
    to: PathBuf,
    column: Option<String>,
    containing: Option<String>,
    above: Option<f64>,
    below: Option<f64>,
}

impl Tool for Save {
    type Args = Args;

    fn spec(&self) -> Spec {
        let spec = Spec::new(
            "save",
            "Save lines of a file, or rows or a column of a table, as a new file.",
        );
        Spec { kind: Kind::SavesRows, ..spec.mutating() }
    }

    fn access(&self, args: &Args) -> Access {
        Access::read(&args.path).and(Access::write(&args.to))
    }

    async fn run(&self, args: Args, cx: &Context) -> Result<Output, ToolError> {
        if cx.resolved(&args.to)?.exists() {
            let to = args.to.display();
            return Err(ToolError::new(format!("{to} exists already; use bash to replace it")));
        }
        let (to, reader) = (args.to.clone(), cx.clone());
        let text = blocking(move || selection(&args, &reader)).await??;
        let lines = count(text.lines().count(), "line");
        cx.write(&to, text.into_bytes()).await?;
        Ok(Output::text(format!("Created {} ({lines}).", to.display())))
    }
}

fn selection(args: &Args, cx: &Context) -> Result<String, ToolError> {
    let failed = |error| cx.unreadable(&args.path, &error);
    let file = BufReader::new(cx.open(&args.path)?);
    let mut rows = Rows::open(file, &args.path, args.column.as_deref()).map_err(failed)?;
    let filter = Filter::new(args.containing.as_deref(), args.above, args.below)?;
    // With a bound, the column is what is compared, and the whole row is wanted.
    let is_column = rows.column().is_some() && args.above.or(args.below).is_none();
    let separators = rows.table().zip(header_of(&args.to, ""));
    let conversion = separators.map(|(from, to)| (from.separator, to.separator));
    let conversion = conversion.filter(|_| args.path.extension() != args.to.extension());
    let written = |line: &str| match conversion {
        Some((from, to)) => joined(&cells(line, from), to),
        None => Ok(format!("{line}\n")),
    };

    let header = rows.table().filter(|_| !is_column).map(|table| written(&table.line));
    let mut text = header.transpose()?.unwrap_or_default();
    let header_bytes = text.len();
    while let Some(row) = rows.next().map_err(failed)? {
        if filter.passes(&row) {
            text += &if is_column { format!("{}\n", row.value()) } else { written(&row.line)? };
            edit::check_size(text.len()).map_err(ToolError::new)?;
        }
    }
    match text.len() > header_bytes {
        true => Ok(text),
        false => Err(ToolError::new(format!("there are no {}{filter}", rows.noun()))),
    }
}

fn joined(cells: &[String], separator: u8) -> Result<String, ToolError> {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    writer.write_record(cells).map_err(ToolError::new)?;
    String::from_utf8(writer.into_inner().map_err(ToolError::new)?).map_err(ToolError::new)
}
