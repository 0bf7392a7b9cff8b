//! Random work by a run and by somebody else, with kills. `UNDO_SEEDS=100..200` tries other seeds.

use std::time::Duration;

use fastrand::Rng;

use super::{Project, turn};
use crate::support::steps::{bash, write};
use crate::support::{eventually, finish};
use crate::undo::Tree;

/// Both work in the same folders, but never on the same name.
const FOLDERS: [&str; 2] = [".", "shared"];

fn path(random: &mut Rng, owner: &str) -> String {
    let inner =
        if random.u8(..3) == 0 { format!("/{owner}{}", random.u8(..2)) } else { String::new() };
    format!("{}/{owner}{}{inner}", FOLDERS[random.usize(..2)], random.u8(..4))
}

/// Many of them fail, which must do no harm either.
fn operations(random: &mut Rng, owner: &str, count: usize) -> String {
    let operation = |_| {
        let (a, b, text) = (path(random, owner), path(random, owner), random.u32(..));
        match random.u8(..14) {
            0 | 1 => format!("echo {text} > {a}"),
            2 => format!("echo {text} >> {a}"),
            3 => format!("rm -rf {a}"),
            4 | 5 => format!("mv -T {a} {b}"),
            6 | 7 => format!("mkdir {a}"),
            8 => format!("test -L {a} || chmod 7{}0 {a}", random.u8(..8)),
            9 => format!("ln -sfT {owner}{} {a}", random.u8(..4)),
            10 => format!("ln -T {a} {b}"),
            11 => format!("sed -i s/1/{text}/ {a}"),
            12 => format!("truncate -s {} {a}", random.u8(..20)),
            _ => format!("cp -aT {a} {b}"),
        }
    };
    format!(
        "set +e; {{ {}; }} 2>/dev/null; true",
        (0..count).map(operation).collect::<Vec<_>>().join("; ")
    )
}

/// The part of the workspace whose names start with `owner`.
fn part(project: &Project, owner: &str) -> Tree {
    let mut tree = project.tree();
    tree.retain(|path, _| path.file_name().unwrap().to_string_lossy().starts_with(owner));
    tree
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("UNDO_SEEDS").unwrap_or_else(|_| "0..8".into());
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

pub(super) fn the_runs_changes_go_and_the_outsiders_stay(project: Project) {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        project.sh("rm -rf ./* ~/.caravan/snapshots; mkdir shared");
        project.sh(&operations(random, "r", 40));
        project.sh(&operations(random, "o", 10));
        let before = part(&project, "r");

        let scripts = [operations(random, "r", 20), operations(random, "r", 20)];
        project.plan([
            turn(bash(&format!("echo x > r-first; {}", scripts[0]))),
            turn(write(&path(random, "r"), "written")),
            project.meanwhile(&operations(random, "o", 5), bash(&scripts[1])),
            turn(finish("done")),
        ]);
        let mut outsider = project.shell(&operations(random, "o", 40));
        let mut agent = project.start(&["agent", "go"]);
        eventually("the run begins", || project.lab.home.has("r-first"));
        let mut outsider = outsider.spawn().unwrap();
        if random.bool() {
            std::thread::sleep(Duration::from_millis(random.u64(..150)));
            agent.kill().unwrap();
        }
        agent.wait().unwrap();
        outsider.wait().unwrap();
        // The model's turn may still be running the outsider's second script.
        std::thread::sleep(Duration::from_millis(300));
        let outsiders = part(&project, "o");

        let mut undo = project.start(&["undo"]);
        std::thread::sleep(Duration::from_micros(random.u64(..40_000)));
        undo.kill().unwrap();
        undo.wait().unwrap();
        let again = project.caravan(&["undo"]);
        let context = format!("seed {seed}: {again:?}\n{scripts:#?}");
        assert!(again.code == Some(0) || again.stderr.contains("no run has changed"), "{context}");
        assert_eq!(part(&project, "r"), before, "{context}");
        assert_eq!(part(&project, "o"), outsiders, "{context}");
        assert_eq!(part(&project, ".caravan-undo"), Tree::new(), "{context}");
    }
}

pub(super) fn a_file_that_both_changed_keeps_the_outsiders_work(project: Project) {
    for seed in seeds() {
        let random = &mut Rng::with_seed(seed);
        project.sh("rm -rf ./* ~/.caravan/snapshots; for f in a b c d e f; do echo old > $f; done");
        let mut edits = |line: &str| {
            let edit = |_| match (random.char('a'..='f'), random.u8(..3)) {
                (file, 0) => format!("echo {line} >> {file}"),
                (file, 1) => format!("sed -i '$a {line}' {file}"),
                (file, _) => format!("(cat {file}; echo {line}) > draft; mv draft {file}"),
            };
            (0..2).map(edit).collect::<Vec<_>>().join("; ")
        };
        project.agent([
            turn(bash(&edits("run"))),
            project.meanwhile(&edits("theirs"), bash(&edits("run"))),
            project.meanwhile(&edits("theirs"), finish("done")),
        ]);
        let files = ["a", "b", "c", "d", "e", "f"];
        let before = files.map(|file| project.lab.home.read(file));
        let undone = project.caravan(&["undo"]);
        let mut has_left = false;
        for (file, before) in files.into_iter().zip(before) {
            let context = format!("seed {seed}, {file} was {before:?}: {undone:?}");
            let is_named = undone.stderr.contains(&format!(" {file}: somebody else"));
            let theirs: String = before.split_inclusive('\n').filter(|it| *it != "run\n").collect();
            // Their work can be told from the run's only if it all came first.
            assert_eq!(is_named, !before.starts_with(&theirs), "{context}");
            let wanted = if is_named { before } else { theirs };
            assert_eq!(project.lab.home.read(file), wanted, "{context}");
            has_left |= is_named;
        }
        undone.exits(has_left.into());
    }
}
