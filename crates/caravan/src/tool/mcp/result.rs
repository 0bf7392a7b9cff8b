//! What the model sees of a server's result.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::CallToolResult;
use serde_json::Value;

use crate::message::{CallStatus, Image};
use crate::tool::Output;

const MAX_IMAGES: usize = 4;

/// The text parts, a line each. A part of another kind is at least named.
pub(super) fn output(result: &CallToolResult) -> Output {
    let (mut lines, mut images) = (Vec::new(), Vec::new());
    for part in &result.content {
        let part = serde_json::to_value(part).unwrap_or_default();
        let field = |pointer| part.pointer(pointer).and_then(Value::as_str);
        if let Some(text) = field("/text").or(field("/resource/text")) {
            lines.push(text.to_owned());
            continue;
        }
        let about = ["/type", "/mimeType", "/uri", "/resource/uri"].into_iter().filter_map(field);
        lines.push(format!("[{}]", about.collect::<Vec<_>>().join(" ")));
        let bytes = field("/data").filter(|_| images.len() < MAX_IMAGES);
        let bytes = bytes.and_then(|data| STANDARD.decode(data).ok());
        images.extend(bytes.and_then(|bytes| Image::from_bytes(&bytes).ok()));
    }
    if lines.is_empty() {
        let data = result.structured_content.as_ref();
        lines.push(data.map_or_else(|| "[no content]".into(), Value::to_string));
    }
    Output {
        images,
        status: CallStatus::failed_if(result.is_error == Some(true)),
        ..Output::text(lines.join("\n"))
    }
}
