//! Holds the manual's reference pages and the released surface against the command line and the schema.
//!
//! `UPDATE_REFERENCE=1 cargo test reference` rewrites the pages and adds what is new to the baseline.
//! It takes nothing out of the baseline: that is a breaking change, and is made by hand.

mod commands;
mod settings;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const UPDATE: &str = "run `UPDATE_REFERENCE=1 cargo test reference`";

fn is_updating() -> bool {
    std::env::var_os("UPDATE_REFERENCE").is_some()
}

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A row of a Markdown table.
fn row(cells: &[&str]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

fn head(names: &[&str]) -> String {
    format!("\n{}{}|\n", row(names), "|---".repeat(names.len()))
}

#[test]
fn the_reference_pages_are_what_the_code_declares() {
    for (name, body) in [("commands", commands::page()), ("settings", settings::page())] {
        let path = in_crate(&format!("../../docs/{name}.md"));
        let page = format!("<!-- Generated from the code: {UPDATE}. -->\n\n{body}");
        if is_updating() {
            fs::write(&path, &page).unwrap();
        }
        assert!(fs::read_to_string(path).unwrap() == page, "{name}.md is out of date: {UPDATE}");
    }
}

#[test]
fn no_released_flag_or_setting_is_removed_or_changed() {
    let path = in_crate("tests/fixtures/baseline.txt");
    let released: BTreeSet<_> =
        fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
    let now: BTreeSet<_> = commands::promises().into_iter().chain(settings::promises()).collect();
    let broken: Vec<_> = released.difference(&now).collect();
    assert!(
        broken.is_empty(),
        "scripts and configs rely on these, which no longer hold: {broken:#?}"
    );
    if is_updating() {
        return fs::write(path, now.iter().map(|line| format!("{line}\n")).collect::<String>())
            .unwrap();
    }
    let new: Vec<_> = now.difference(&released).collect();
    assert!(new.is_empty(), "these are new, and break nothing; {UPDATE} to add them: {new:#?}");
}
