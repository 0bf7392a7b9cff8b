//! What a call needs because the model is kept from credentials: no marker takes the place of one,
//! and a command that missed one says so.

use std::collections::HashSet;

use serde_json::Value;

use super::{Output, ToolError};
use crate::fs;
use crate::message::secrets::MARKER;
use crate::policy::{Operation, Policy, Workspace};

/// The largest file whose values are put back.
const MAX_FILE: u64 = 64_000_000;

/// The arguments with the real values of the file that the call writes, if they hold any marker.
/// Any other call that could change something with a marker is refused. It blocks.
pub(super) fn restored(
    arguments: &Value,
    operations: &[Operation],
    policy: &Policy,
) -> Result<Option<Value>, ToolError> {
    // In a command the brackets may be escaped.
    let core = MARKER.trim_matches(['[', ']']);
    if !operations.iter().any(Operation::mutates) || !arguments.to_string().contains(core) {
        return Ok(None);
    }
    let refusal = |problem: &str| {
        ToolError(format!(
            "Not run: {MARKER} stands for a key that you were not shown, {problem}. Change only the \
             other lines, with patch, or copy the file or line with a command such as cp or grep"
        ))
    };
    let [Operation::FileWrite { path }] = operations else {
        return Err(refusal("and the marker would be used in its place"));
    };
    let file = (!policy.hides(path)).then(|| fs::read_capped(path, MAX_FILE).ok()).flatten();
    let file = String::from_utf8_lossy(file.as_deref().unwrap_or_default());
    let mut arguments = arguments.clone();
    each_text(&mut arguments, &mut |text| {
        if text.contains(MARKER) {
            *text = policy.workspace().secrets().restore(text, &file).map_err(|lead| {
                refusal(&format!("and the file does not have exactly one after {lead:?}"))
            })?;
        }
        Ok(())
    })?;
    Ok(Some(arguments))
}

fn each_text(
    value: &mut Value,
    change: &mut impl FnMut(&mut String) -> Result<(), ToolError>,
) -> Result<(), ToolError> {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().try_for_each(|item| each_text(item, change)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| each_text(field, change)),
        _ => Ok(()),
    }
}

/// Tells the model when a command failed over a variable that it was not given.
pub(super) fn explain_withheld(
    output: &mut Output,
    operations: &[Operation],
    workspace: &Workspace,
) {
    let (true, [Operation::Exec { command, .. }]) = (output.failed(), operations) else { return };
    let withheld: HashSet<_> = workspace.withheld_variables().collect();
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let mut words = command.split(is_separator).chain(output.text.split(is_separator));
    if let Some(name) = words.find_map(|word| withheld.get(word)) {
        output.text += &format!(
            "\n[Commands do not get {name}, since it holds a credential. The user can list it in \
             pass_variables.]"
        );
    }
}
