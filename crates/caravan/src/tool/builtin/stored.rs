//! How a file stores the text that the model sees, so that an edit of that text can be stored alike.

use std::borrow::Cow;
use std::path::Path;

use bstr::ByteSlice;
use encoding_rs::{Encoding, UTF_16BE};

use crate::document::Form;
use crate::document::notebook::Notebook;
use crate::table;

pub(super) struct Stored<'a> {
    file: &'a [u8],
    layout: Layout,
}

enum Layout {
    Plain,
    CarriageReturns,
    Utf16(&'static Encoding),
    /// The text is that of the cells' sources.
    Notebook(Notebook),
}

impl<'a> Stored<'a> {
    /// For an edit of some part of `file`, which is at `path`.
    pub(super) fn of(file: &'a [u8], path: &Path) -> Result<Self, String> {
        let form = Form::of(file, path);
        if let Some(what) = form.unless_editable() {
            return Err(format!(
                "it is {what}, which text would break. Change or remove it with bash"
            ));
        }
        let layout = match form {
            Form::CarriageReturns if file.find_byte(b'\n').is_none() => Layout::CarriageReturns,
            Form::Utf16(encoding) => Layout::Utf16(encoding),
            // One that is broken is edited as it is shown: as plain text.
            Form::Notebook => Notebook::parse(file).map_or(Layout::Plain, Layout::Notebook),
            _ => Layout::Plain,
        };
        Ok(Self { file, layout })
    }

    /// For putting `content` in place of all of `file`.
    pub(super) fn whole(file: &'a [u8], path: &Path, content: &str) -> Result<Self, String> {
        if file.is_empty() && table::is_spreadsheet(path) {
            return Err("text is no spreadsheet. Write a .csv file, or make it with bash".into());
        }
        if !matches!(Form::of(file, path), Form::Notebook) {
            return Self::of(file, path);
        }
        match Notebook::parse(content.as_bytes()) {
            Ok(_) => Ok(Self { file, layout: Layout::Plain }),
            Err(error) => Err(format!(
                "the content is not the JSON of a notebook ({error}). Change a cell with patch"
            )),
        }
    }

    /// The text, in UTF-8 unless the file is plain and has other bytes.
    pub(super) fn text(&self) -> Result<Cow<'a, [u8]>, String> {
        Ok(match &self.layout {
            Layout::Plain => self.file.into(),
            Layout::CarriageReturns => self.file.replace("\r", "\n").into(),
            Layout::Utf16(encoding) => {
                let text = encoding.decode_without_bom_handling_and_without_replacement(self.file);
                text.ok_or("it is damaged UTF-16, which an edit would not keep")?
                    .into_owned()
                    .into_bytes()
                    .into()
            }
            Layout::Notebook(notebook) => notebook.sources().into_bytes().into(),
        })
    }

    /// The file's bytes with `text` in place of its own.
    pub(super) fn with_text(&self, text: Vec<u8>) -> Result<Vec<u8>, String> {
        let as_str = || text.to_str().map_err(|_| "the edit would cut a character in two");
        match &self.layout {
            Layout::Plain => Ok(text),
            Layout::CarriageReturns => Ok(text.replace("\r\n", "\n").replace("\n", "\r")),
            Layout::Utf16(encoding) => {
                let bytes = if *encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
                Ok(as_str()?.encode_utf16().flat_map(bytes).collect())
            }
            Layout::Notebook(notebook) => {
                notebook.with_sources(self.file, as_str()?).ok_or_else(|| {
                    "in a notebook, an edit must stay within the source of each cell".into()
                })
            }
        }
    }
}
