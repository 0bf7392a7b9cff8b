//! `move`, `rename`, `copy`, `delete` and `append`: chores on files, with no command to write.
//!
//! Each writes its command and runs it as `bash` would, so that policy judges the same thing. They
//! are five tools because a small model picks a tool by the task's verb.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bash::{directory, shown};
use crate::document::{Form, read_start};
use crate::tool::context::blocking;
use crate::tool::shell::Timeouts;
use crate::tool::{Access, Context, Kind, Output, Spec, Tool, ToolError, Toolset};

pub(super) fn tools() -> Toolset {
    let on_files = |name, about| Spec { kind: Kind::MovesFiles, ..Spec::new(name, about) };
    let append = Spec::new("append", "Add a line at the end of a file.");
    Toolset::default()
        .with(Chore::transfer(on_files("rename", "Rename files."), |it| it.command("mv")))
        .with(Chore::transfer(on_files("move", "Move files to a folder."), Transfer::move_into))
        .with(Chore::transfer(on_files("copy", "Copy files."), |it| it.command("cp -Rp")))
        .with(Chore::new(on_files("delete", "Delete files."), Removal::command))
        .with(Chore {
            objection: Addition::objection,
            ..Chore::new(Spec { kind: Kind::ExtendsFile, ..append }, Addition::command)
        })
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Transfer {
    #[schemars(length(min = 1))]
    files: String,
    #[schemars(length(min = 1))]
    to: String,
}

impl Transfer {
    fn command(&self, program: &str) -> Result<String, ToolError> {
        self.with_folder(program, self.files.contains('*'))
    }

    /// Why it must not run in `dir`: it would replace a file.
    fn objection(&self, dir: &Path) -> Option<String> {
        let to = Path::new(&self.to);
        let renamed = |found: &PathBuf| {
            let (start, end) = self.files.split_once('*')?;
            let start = dir.join(format!("{start}*"));
            let start: PathBuf = start.components().collect();
            let found: PathBuf = found.components().collect();
            let matched = found.to_str()?.strip_prefix(start.to_str()?.strip_suffix('*')?)?;
            Some(self.to.replacen('*', matched.strip_suffix(end)?, 1).into())
        };
        let targets = match dir.join(to).is_dir() {
            _ if self.to.contains('*') => {
                matching(dir, &self.files).iter().filter_map(renamed).collect()
            }
            true => matching(dir, &self.files)
                .iter()
                .filter_map(|it| Some(to.join(it.file_name()?)))
                .collect(),
            false => vec![to.to_owned()],
        };
        let replaced = targets.iter().find(|target| dir.join(target).symlink_metadata().is_ok())?;
        Some(format!(
            "{} exists and would be replaced. Choose another name, or delete it first if the user \
             asked for that",
            replaced.display()
        ))
    }

    /// A name with no extension is a folder to move into.
    fn move_into(&self) -> Result<String, ToolError> {
        self.with_folder("mv", self.files.contains('*') || !self.to.contains('.'))
    }

    /// What `*` matches in `files` takes its place in `to`. No file is replaced.
    fn each(&self, program: &str) -> Result<String, ToolError> {
        let ends = |text: &str| {
            let ends = text.split_once('*').filter(|(_, end)| !end.contains('*'));
            let (start, end) = ends.ok_or(ToolError::new("`files` and `to` each need one *"))?;
            Ok::<_, ToolError>((quote(start)?.into_owned(), quote(end)?.into_owned()))
        };
        let ((start, end), (new_start, new_end)) = (ends(&self.files)?, ends(&self.to)?);
        let folder = self.to.rsplit_once('/').map_or(".", |(folder, _)| folder);
        let each = format!(
            "for f in {}; do m=${{f#{start}}}; {program} -n -- \"$f\" {new_start}\"${{m%{end}}}\"{new_end} || exit; done",
            pattern(&self.files)?
        );
        Ok(format!("mkdir -p -- {} && ({each})", quote(folder)?))
    }

    fn with_folder(&self, program: &str, is_folder: bool) -> Result<String, ToolError> {
        if self.to.contains('*') {
            return self.each(program);
        }
        let parent = self.to.rsplit_once('/').map_or("", |(folder, _)| folder);
        let command = format!("{program} -- {} {}", pattern(&self.files)?, quote(&self.to)?);
        Ok(match if is_folder { &self.to } else { parent } {
            "" => command,
            folder => format!("mkdir -p -- {} && {command}", quote(folder)?),
        })
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Removal {
    #[schemars(length(min = 1))]
    files: String,
}

impl Removal {
    fn command(&self) -> Result<String, ToolError> {
        Ok(format!("rm -r -- {}", pattern(&self.files)?))
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Addition {
    path: String,
    line: String,
}

impl Addition {
    /// Why it must not run in `dir`: a line of plain text would break the file.
    fn objection(&self, dir: &Path) -> Option<String> {
        let (path, mut start) = (dir.join(&self.path), Vec::new());
        read_start(crate::fs::open_regular(&path).ok()?, &mut start).ok()?;
        let is_plain = start.is_empty()
            || matches!(Form::of(&start, &path), Form::Plain | Form::CarriageReturns);
        (!is_plain).then(|| format!("{} is not plain text, and a line would break it", self.path))
    }

    /// A last line that has no end gets one first.
    fn command(&self) -> Result<String, ToolError> {
        let (path, line) = (quote(&self.path)?, quote(self.line.trim_matches('\n'))?);
        let end_line = format!("[ -z \"$(tail -c1 -- {path} 2>/dev/null)\" ] || echo");
        Ok(format!("({end_line} && printf '%s\\n' {line}) >> {path}"))
    }
}

fn quote(text: &str) -> Result<Cow<'_, str>, ToolError> {
    shlex::try_quote(text).map_err(ToolError::new)
}

/// Quotes all but `*`.
fn pattern(files: &str) -> Result<String, ToolError> {
    let pieces =
        files.split('*').map(|piece| if piece.is_empty() { Ok("".into()) } else { quote(piece) });
    Ok(pieces.collect::<Result<Vec<_>, _>>()?.join("*"))
}

/// What exists of `files`, in which `*` means what it does to the shell.
fn matching(dir: &Path, files: &str) -> Vec<PathBuf> {
    let found = Path::new(files).iter().fold(vec![dir.to_owned()], |folders, part| {
        let pattern = part.to_string_lossy();
        let glob = pattern.split('*').map(globset::escape).collect::<Vec<_>>().join("*");
        let Some(glob) = globset::Glob::new(&glob).ok().filter(|_| pattern.contains('*')) else {
            return folders.iter().map(|folder| folder.join(part)).collect();
        };
        let glob = glob.compile_matcher();
        let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let fits = |name: &str| {
            glob.is_match(name) && (pattern.starts_with('.') || !name.starts_with('.'))
        };
        entries.filter(|it| fits(&it.file_name().to_string_lossy())).map(|it| it.path()).collect()
    });
    found.into_iter().filter(|path| path.symlink_metadata().is_ok()).collect()
}

struct Chore<A> {
    spec: Spec,
    /// Why the command must not run in a directory. It blocks.
    objection: fn(&A, &Path) -> Option<String>,
    command: fn(&A) -> Result<String, ToolError>,
}

impl<A> Chore<A> {
    fn new(spec: Spec, command: fn(&A) -> Result<String, ToolError>) -> Self {
        Self { spec: spec.mutating(), objection: |_, _| None, command }
    }
}

impl Chore<Transfer> {
    fn transfer(spec: Spec, command: fn(&Transfer) -> Result<String, ToolError>) -> Self {
        Self { objection: Transfer::objection, ..Self::new(spec, command) }
    }
}

impl<A: Clone + DeserializeOwned + JsonSchema + Send + Sync + 'static> Tool for Chore<A> {
    type Args = A;

    fn spec(&self) -> Spec {
        self.spec.clone()
    }

    fn access(&self, args: &A) -> Access {
        (self.command)(args).map(|command| Access::exec(&command, None, false)).unwrap_or_default()
    }

    async fn preview(&self, args: &A, cx: &Context) -> Option<String> {
        Some(shown(&(self.command)(args).ok()?, cx))
    }

    async fn run(&self, args: A, cx: &Context) -> Result<Output, ToolError> {
        let (objection, checked, dir) = (self.objection, args.clone(), directory(cx).to_owned());
        if let Some(why) = blocking(move || objection(&checked, &dir)).await? {
            return Err(ToolError(format!("nothing was done, since {why}")));
        }
        let timeouts = Timeouts { total: cx.bench.command_timeout, idle: None };
        cx.bench.shell.run(&(self.command)(&args)?, directory(cx), timeouts, cx).await
    }
}
