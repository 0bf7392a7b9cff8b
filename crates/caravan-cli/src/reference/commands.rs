//! The command line, as a page and as promises.

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::{head, row};
use crate::Cli;

const INTRODUCTION: &str = "# Commands

`caravan help COMMAND` and `man caravan-COMMAND` say the same. The [exit codes](running.md#results) and
[the REPL's commands](repl.md#commands) have their own pages.
";

/// A command, with the arguments that it does not inherit.
struct Entry {
    command: Command,
    name: String,
    arguments: Vec<Arg>,
}

fn entries() -> Vec<Entry> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    below(&root, None)
}

fn below(command: &Command, parent: Option<&Command>) -> Vec<Entry> {
    let is_inherited = |argument: &Arg| {
        let mut above = parent.into_iter().flat_map(Command::get_arguments);
        above.any(|other| other.is_global_set() && other.get_id() == argument.get_id())
    };
    let arguments = command.get_arguments().filter(|argument| {
        !is_inherited(argument) && !matches!(argument.get_action(), ArgAction::Help)
    });
    let name = command.get_bin_name().unwrap_or(command.get_name()).to_owned();
    let entry = Entry { command: command.clone(), name, arguments: arguments.cloned().collect() };
    let inner = command.get_subcommands().flat_map(|inner| below(inner, Some(command)));
    [entry].into_iter().chain(inner).collect()
}

fn choices(argument: &Arg) -> Vec<String> {
    argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect()
}

fn default(argument: &Arg) -> Option<&str> {
    argument.get_default_values().first().filter(|_| argument.get_action().takes_values())?.to_str()
}

pub(super) fn page() -> String {
    let (mut page, mut everywhere) = (INTRODUCTION.to_owned(), Vec::new());
    for Entry { command, name, mut arguments } in entries() {
        if command.is_hide_set() {
            continue;
        }
        let depth = name.split(' ').count();
        let about = command.get_about().unwrap_or_else(|| panic!("{name} has no help"));
        page += &format!("\n{} `{name}`\n\n{about}.", "#".repeat(depth.max(2)));
        page.extend(command.get_visible_aliases().map(|alias| format!(" Also `{alias}`.")));
        if depth == 1 {
            page += " With no command it starts [the REPL](repl.md).";
            (everywhere, arguments) = arguments.into_iter().partition(Arg::is_global_set);
        }
        page += &format!("\n{}", table(&arguments));
    }
    format!("{page}\n## Flags of every command\n{}", table(&everywhere))
}

fn table(arguments: &[Arg]) -> String {
    let rows = arguments.iter().filter(|argument| !argument.is_hide_set()).map(|argument| {
        let short = argument.get_short().filter(|_| argument.get_long().is_some());
        let short = short.map(|letter| format!("`-{letter}`, ")).unwrap_or_default();
        let last = if argument.is_last_set() { "-- " } else { "" };
        let help = argument.get_help().unwrap_or_else(|| panic!("{argument} has no help"));
        let mut help = help.to_string();
        if let choices @ [_, ..] = &choices(argument)[..] {
            help += &format!(": `{}`", choices.join("`, `"));
        }
        help.extend(default(argument).map(|value| format!(" [default: {value}]")));
        row(&[&format!("{short}`{last}{argument}`"), &help])
    });
    match rows.collect::<String>() {
        rows if rows.is_empty() => rows,
        rows => head(&["Argument", "Meaning"]) + &rows,
    }
}

/// One line for each thing that a script may rely on, so that an addition changes no line.
pub(super) fn promises() -> Vec<String> {
    let mut lines = Vec::new();
    for Entry { command, name, arguments } in entries() {
        lines.push(format!("{name} is a command"));
        lines.extend(command.get_all_aliases().map(|alias| format!("{name} is also {alias}")));
        for argument in arguments.iter().filter(|argument| !argument.is_hide_set()) {
            let spelling = match (argument.get_long(), argument.get_short()) {
                (Some(long), _) => format!("--{long}"),
                (_, Some(letter)) => format!("-{letter}"),
                _ => format!("argument {}", argument.get_index().unwrap()),
            };
            let facts = facts(argument).into_iter();
            lines.extend(facts.map(|fact| format!("{name} {spelling} {fact}")));
        }
    }
    lines
}

fn facts(argument: &Arg) -> Vec<String> {
    let values = argument.get_num_args().unwrap();
    let holding = [
        (values.min_values() == 0, "stands alone"),
        (values.takes_values(), "takes a value"),
        (values.max_values() > 1, "takes several values"),
        (matches!(argument.get_action(), ArgAction::Append), "may be repeated"),
        (argument.get_value_delimiter() == Some(','), "splits at commas"),
        (!argument.is_required_set(), "may be left out"),
        (argument.is_global_set(), "goes with every command below"),
    ];
    let facts = holding.into_iter().filter(|(holds, _)| *holds).map(|(_, fact)| fact.to_owned());
    let short = argument.get_short().filter(|_| argument.get_long().is_some());
    facts
        .chain(short.map(|letter| format!("is also -{letter}")))
        .chain(choices(argument).iter().map(|choice| format!("takes `{choice}`")))
        .chain(default(argument).map(|value| format!("defaults to {value}")))
        .collect()
}
