//! What can be told from the words of a shell command.

use crate::message::BadExit;

/// Holds a command's output until the command has read its input.
const SPARE: &str = ".caravan-output";

/// `command` made safe, if it writes to a file that it reads. The shell would empty that first.
pub(super) fn in_place(command: &str) -> Option<String> {
    let (reader, target) = command.trim().rsplit_once('>')?;
    let [file] = <[String; 1]>::try_from(shlex::split(target)?).ok()?;
    // With `>>` or `2>`, or where the last command may not run, the steps below would not be the same.
    let is_plain = reader.ends_with(' ') && !reader.contains("||") && !reader.contains('\n');
    let is_file = |word: &String| {
        word.trim_start_matches('<').trim_start_matches("./") == file.trim_start_matches("./")
    };
    // A copy keeps the file's mode and links.
    (is_plain && shlex::split(reader)?.iter().any(is_file)).then(|| {
        format!(
            "{reader}> {SPARE} && cp -- {SPARE} {} && rm {SPARE} || {{ rm -f {SPARE}; false; }}",
            target.trim()
        )
    })
}

/// Whether `exit` is a finding, and no failure: two files differ.
pub(super) fn is_finding(command: &str, exit: Option<BadExit>) -> bool {
    let compares = matches!(command.split_whitespace().next(), Some("diff" | "cmp"));
    compares && !command.contains(['|', '&', ';', '\n']) && exit == Some(BadExit::Code(1))
}
