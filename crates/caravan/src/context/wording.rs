//! What can be told from the words of a task, without a model: whether it asks, and which files it names.
//!
//! This knows English alone. In another language a task asks nothing and has no destination.

/// What follows is data more often than it is the task.
const MAX_WORDS: usize = 300;

/// The first word of a clause that asks, and the words that may come before it.
const ASKING: &str = "what what's whats which who who's whom whose where why how count show list";
const LEADING: &str = "also and at can could from hey hi in now of on please so then would you";
const MAKING: &str = "combine convert copy create export extract generate join merge put save \
store write";
const EDITING: &str = "add append bump change comment correct decrease disable edit enable fix increase \
insert lower modify raise reduce repair replace set switch turn uncomment update";
const REMOVING: &str = "clear delete drop empty erase remove strip truncate wipe";
const ADDING: &str = "add insert prepend put";
const HANDLING: &str =
    "archive back commit compress delete drop give make move remove rename run sort";

/// The words of `text`, without the punctuation around them. A path stays whole.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"`()[]<>,;?!".contains(c));
    let words = words.map(|word| word.trim_end_matches(['.', ':']).trim_matches('\''));
    words.filter(|word| !word.is_empty()).take(MAX_WORDS)
}

/// The last extension of a word that looks like the name of a file, or like an extension alone.
pub(crate) fn extension(word: &str) -> Option<&str> {
    let (_, extension) = word.rsplit_once('.').filter(|_| !word.contains(['@', '=', ':']))?;
    let is_plain = extension.starts_with(char::is_alphabetic)
        && extension.chars().all(char::is_alphanumeric)
        && !matches!(word, "e.g" | "i.e");
    is_plain.then_some(extension)
}

/// Whether `word` looks like the name of one file, and not of a kind of them.
pub(crate) fn is_file_name(word: &str) -> bool {
    let is_kind = word.contains('*') || word.rfind('.') == Some(0);
    extension(word).is_some() && !is_kind
}

pub(crate) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

pub(crate) fn has_any(task: &str, list: &str) -> bool {
    words(task).any(|word| is_among(word, list))
}

fn has_pair(task: &str, first: &str, second: &str) -> bool {
    words(task).zip(words(task).skip(1)).any(|(a, b)| is_among(a, first) && is_among(b, second))
}

pub(crate) fn asks_how_many(task: &str) -> bool {
    has_pair(task, "how", "many")
}

/// Whether the task wants an answer, whatever else it wants.
pub(crate) fn wants_telling(task: &str) -> bool {
    asks_how_many(task) || has_pair(task, "tell", "me") || has_pair(task, "me", "know")
}

/// Whether the task wants an answer, and has no word for a change.
pub(crate) fn only_asks(task: &str) -> bool {
    let clauses = task.split_inclusive(['\n', ',', ';', '?']).flat_map(|part| part.split(". "));
    let mut openers = clauses.filter_map(|it| words(it).find(|word| !is_among(word, LEADING)));
    let asks = openers.any(|word| is_among(word, ASKING))
        || has_pair(task, "when", "did was were is does")
        || wants_telling(task);
    asks && !makes(task) && !edits(task) && !handles(task)
}

pub(crate) fn makes(task: &str) -> bool {
    has_any(task, MAKING) || has_pair(task, "make", "a an new")
}

pub(crate) fn edits(task: &str) -> bool {
    let is_sum = |word, next| is_among(word, "add") && is_among(next, "up");
    let mut pairs = words(task).zip(words(task).skip(1).chain([""]));
    pairs.any(|(word, next)| is_among(word, EDITING) && !is_sum(word, next))
}

/// Whether anything may be meant to be thrown away.
pub(crate) fn removes(task: &str) -> bool {
    has_any(task, REMOVING) || has_any(task, "away clean discard prune purge rid rm tidy trash")
}

/// Whether the task reaches into the folders within a folder.
pub(crate) fn goes_deep(task: &str) -> bool {
    has_any(task, "nested recursive recursively subdirectories subdirs subfolders")
}

/// Whether the task asks for a word to be replaced, and says nothing but `names` that could pick one place.
pub(crate) fn only_respells(task: &str, names: &[&str]) -> bool {
    let verbs = "misspelled misspelling misspelt replace spelling typo";
    let others = "a be by correct file fix in is it of please should the there to with word";
    let is_bare = |word| {
        let mut lists = [verbs, others, LEADING].into_iter();
        names.contains(&word) || lists.any(|list| is_among(word, list))
    };
    has_any(task, verbs) && words(task).all(is_bare)
}

/// Whether `clause` is one such as `size to 4`, which leans on the verb of an earlier one.
pub(crate) fn goes_on_setting(clause: &str) -> bool {
    let words: Vec<_> = words(clause).filter(|word| !is_among(word, "the its")).collect();
    matches!(words[..], [name, "to", value] if !edits(name) && value.parse::<f64>().is_ok())
}

/// Whether a new last line may be wanted: no word asks for a change to what is there, or for another place.
pub(crate) fn adds_at_end(task: &str) -> bool {
    let is_addition = |clause: &str| {
        let is_other = has_any(clause, EDITING) || has_any(clause, REMOVING);
        let is_last = has_any(clause, "append end bottom");
        is_last || side(clause).is_none() && (has_any(clause, ADDING) || !is_other)
    };
    clauses(task).filter(|clause| words(clause).next().is_some()).any(is_addition)
}

/// Where in a file a line is to be added.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Top,
    Before,
    After,
}

/// The place that the task gives, if it only wants something added.
pub(crate) fn side(task: &str) -> Option<Side> {
    let is_change = |word| is_among(word, EDITING) || is_among(word, REMOVING);
    let mut changes = words(task).filter(|word| !is_among(word, ADDING) && is_change(word));
    let only_adds = has_any(task, ADDING) && changes.next().is_none();
    let sides = [
        (Side::Top, "beginning front start top"),
        (Side::Before, "above before"),
        (Side::After, "after below under"),
    ];
    sides.into_iter().find(|(_, words)| only_adds && has_any(task, words)).map(|(side, _)| side)
}

/// Whether all that a file holds may be meant to go.
pub(crate) fn rewrites(task: &str) -> bool {
    has_any(task, "content contents overwrite rewrite")
        || has_any(task, "clear empty truncate wipe") && !has_any(task, "line lines")
}

/// Whether the task asks about the files themselves, as in "which file".
pub(crate) fn asks_of_files(task: &str) -> bool {
    has_pair(task, "which what many", "file files")
}

/// Whether the task speaks of the folder `name` itself, and not of what is in it.
pub(crate) fn means_whole(task: &str, name: &str) -> bool {
    let words: Vec<_> = words(task).filter(|word| !is_among(word, "the my whole entire")).collect();
    let is_name = |word: &str| word.trim_end_matches('/') == name;
    let is_kind = |word: &str| is_among(word, "folder directory dir");
    words.windows(3).any(|run| {
        is_among(run[0], "copy delete move remove rename")
            && (is_name(run[1]) && is_kind(run[2]) || is_kind(run[1]) && is_name(run[2]))
    })
}

/// The parts of a task that may each be a step of its own.
pub(crate) fn clauses(task: &str) -> impl Iterator<Item = &str> {
    let parts = task.split(['\n', ';', '?', '!']).flat_map(|part| part.split(". "));
    parts.flat_map(|part| part.split(" and ")).flat_map(|part| part.split(" then "))
}

/// Whether `clause` starts with a word for an edit.
pub(crate) fn orders_edit(clause: &str) -> bool {
    words(clause).find(|word| !is_among(word, LEADING)).is_some_and(|verb| is_among(verb, EDITING))
}

/// Whether the first that is said of the file `name` is about what is in it.
pub(crate) fn looks_into(task: &str, name: &str) -> bool {
    let clause = clauses(task).find(|clause| words(clause).any(|word| word == name));
    clause.is_some_and(|clause| {
        has_pair(clause, "from in", name) || has_any(clause, "line lines row rows column columns")
    })
}

pub(crate) fn means_all(task: &str) -> bool {
    has_any(task, "all every everywhere each across any throughout")
}

/// Whether a file may be meant to go from where it is.
pub(crate) fn handles(task: &str) -> bool {
    has_any(task, HANDLING)
}

/// The files that the task may want made, if they are not there.
pub(crate) fn destinations(task: &str) -> Vec<&str> {
    let (words, makes): (Vec<_>, _) = (words(task).collect(), makes(task));
    let is_destination = |at: usize| {
        let follows = |back, list| at.checked_sub(back).is_some_and(|at| is_among(words[at], list));
        match is_file_name(words[at]) {
            true => makes || follows(1, "called named into as"),
            false => follows(1, "called named") && follows(2, "file script"),
        }
    };
    let found = (0..words.len()).filter(|&at| is_destination(at)).map(|at| words[at]);
    if only_asks(task) { Vec::new() } else { found.collect() }
}

/// The number in words such as `line 12`.
pub(crate) fn line_number(task: &str) -> Option<usize> {
    let words: Vec<_> = words(task).collect();
    words.windows(2).find_map(|pair| pair[1].parse().ok().filter(|_| is_among(pair[0], "line")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_of_a_fault_is_no_question() {
        for task in [
            "hey, which job is best",
            "When did it end?",
            "Could you count the rows?",
            "What do they add up to?",
        ] {
            assert!(only_asks(task), "{task}");
        }
        for task in [
            "mean() crashes when the list is empty",
            "a.py should count to 4 and show it",
            "Why does it fail? Fix it.",
            "Wie viele Zeilen hat a.txt?",
        ] {
            assert!(!only_asks(task), "{task}");
        }
    }

    #[test]
    fn a_destination_needs_a_word_that_makes_it_one() {
        for (task, expected) in [
            ("Create a.txt and b.txt.", &["a.txt", "b.txt"][..]),
            ("I need a file named DONE", &["DONE"]),
            ("I need a folder named done", &[]),
            ("Pack it into x.tar.gz", &["x.tar.gz"]),
            ("Make it read in.csv", &[]),
            ("Copy the .png and *.jpg files", &[]),
            ("Is there a file called x.md? Tell me.", &[]),
        ] {
            assert_eq!(destinations(task), expected, "{task}");
        }
    }
}
