//! The layers of the system prompt, skills, and `caravan prompt`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use crate::agent::content;
use crate::support::{Home, Ran, Server, eventually, finish, require};

const PROMPTS: &str = "../home/.caravan/prompts";
const SKILL: &str = ".agents/skills/plot/SKILL.md";

fn home() -> Home {
    Home::new(&Server::script([]))
}

/// The system prompt, and the run that printed it.
#[track_caller]
fn system(home: &Home, flags: &[&str]) -> (String, Ran) {
    let ran = home.caravan(&[&["prompt", "--json"], flags].concat()).success();
    (ran.json()["system"].as_str().unwrap().to_owned(), ran)
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("{part:?} is out of place in:\n{text}"))
            .1;
    }
}

fn layered(home: Home) -> Home {
    home.file(format!("{PROMPTS}/IDENTITY.md"), "I am the identity.")
        .file(format!("{PROMPTS}/AGENTS.md"), "Rules for everywhere.")
        .file(format!("{PROMPTS}/USER.md"), "About the user.")
        .file("AGENTS.md", "Rules of the project.")
        .file(SKILL, "---\nname: plot\ndescription: Draws figures.\n---\nThe body.")
}

#[test]
fn layers_come_in_order_from_the_repository_root_down() {
    let home = layered(home())
        .file(".git/HEAD", "ref: refs/heads/trunk\n")
        .file("../AGENTS.md", "Unwanted: above the repository.")
        .file("CLAUDE.md", "Unwanted: beside an AGENTS.md.")
        .file("a/CLAUDE.md", "Rules of a.")
        .file("a/b/Agents.md", "Rules of b.")
        .file("a/b/c/AGENTS.md", "Unwanted: below the workspace.")
        .file("a/b/.unwanted", "")
        .file("../home/.agents/skills/x/SKILL.md", "# Tidy\n\nCleans up.");
    let (text, ran) = system(&home, &["-C", "a/b", "-s", "From the flag."]);
    let parts = [
        "You are Caravan",
        "I am the identity.",
        "for everywhere",
        "of the project",
        "of a.",
        "of b.",
        "/work/a/b\nOS: ",
        "Date: 2",
        "branch trunk",
        "Files: Agents.md, c/\n",
        "Permissions: sandbox",
        "About the user.",
        "From the flag.",
        "- Tidy: Cleans up.",
    ];
    assert_in_order(&text, &parts);
    assert!(!text.contains("nwanted"), "{text}");
    assert_eq!(ran.stderr, "");
}

#[test]
fn prompt_files_and_skills_come_from_where_the_settings_say() {
    let home = layered(home())
        .file("../outside/USER.md", "About another user.")
        .file("../outside/x/SKILL.md", "# Tidy\n\nCleans up.");
    let (text, _) = system(&home, &["--prompt-config-dir=../outside", "--skills-dirs=../outside"]);
    assert_in_order(&text, &["About another user.", "Cleans up."]);
    assert!(!text.contains("I am the identity.") && !text.contains("Draws figures."), "{text}");
}

#[test]
fn system_replace_leaves_only_the_users_text() {
    let flags = ["-s", "Only this.", "--set", "system_replace=true"];
    assert_eq!(system(&layered(home()), &flags).0, "Only this.");
}

#[test]
fn prompt_prints_exactly_what_the_server_then_gets() {
    for mode in ["native", "text"] {
        let server = Server::script([finish("Done")]);
        let home = layered(Home::new(&server)).env("CARAVAN_TOOL_CALL_MODE", mode);
        // What a small model gets in a form depends on the task.
        let home = home.env("CARAVAN_AIDS", "moves");
        let home = home.env("CARAVAN_MODEL_CLASS", if mode == "text" { "small" } else { "auto" });
        let (report, shown) = (system(&home, &[]).1.json(), home.caravan(&["prompt"]).success());
        assert!(server.requests().is_empty() && !home.state().join("logs").exists());
        home.caravan(&["agent", "Count"]).success();

        let sent = &server.requests()[0];
        let [first, _task] = &sent.messages()[..] else { panic!() };
        let tools = sent.json()["tools"].as_array().cloned().unwrap_or_default();
        let tools: Vec<_> = tools.iter().map(|tool| &tool["function"]).collect();
        assert_eq!(tools.is_empty(), mode == "text");
        assert_eq!(report["system"], first["content"]);
        assert_eq!((&report["tools"], &report["messages"]), (&json!(tools), &json!([])));
        let tools = tools.iter().map(|tool| format!("\n[tool] {tool}\n"));
        assert_eq!(shown.stdout, format!("{}\n{}", content(first), tools.collect::<String>()));

        let layers = report["layers"].as_array().unwrap();
        let sum: u64 = layers.iter().map(|layer| layer["tokens"].as_u64().unwrap()).sum();
        assert_eq!(report["tokens"], sum);
        assert_in_order(
            &shown.stderr,
            &["rules", "IDENTITY.md", "USER.md", "skills", "tools", &format!("{sum}  in all")],
        );
    }
}

#[test]
fn prompt_reports_a_failure_as_json_too() {
    let report = home().caravan(&["prompt", "--json", "-p", "nowhere"]).exits(2).json();
    assert_eq!((&report["ok"], &report["code"]), (&Value::Bool(false), &json!("ERR_CONFIG")));
}

#[test]
fn a_layer_too_large_is_cut_between_lines_with_a_warning_and_spares_the_rest() {
    let home = layered(home()).file("AGENTS.md", "Garde ça propre.\n".repeat(20_000));
    let (text, ran) = system(&home, &["--context-window", "4096"]);
    assert_in_order(
        &text,
        &["for everywhere.", "propre.\n[… cut", "About the user.", "Draws figures."],
    );
    assert!(ran.json()["tokens"].as_u64().unwrap() < 2048);
    assert_eq!(ran.says("AGENTS.md was cut").stderr.lines().count(), 1);
}

#[test]
fn a_file_gives_the_same_prompt_however_it_was_saved() {
    let (rules, skill) = ("# Rules\nBe brief.\n", "---\nname: plot\ndescription: Draws.\n---\n");
    let home = home().file("AGENTS.md", rules).file(SKILL, skill);
    let clean = system(&home, &[]).0;
    for (start, newline) in [("\u{feff}", "\r\n"), ("\n\n", "\r")] {
        for (path, text) in [("AGENTS.md", rules), (SKILL, skill)] {
            fs::write(
                home.workspace().join(path),
                format!("{start}{}", text.replace('\n', newline)),
            )
            .unwrap();
        }
        assert_eq!(system(&home, &[]).0, clean);
    }
}

#[test]
fn a_file_that_cannot_be_used_draws_a_warning() {
    let warning = |make: &dyn Fn(&std::path::Path), cause: &str| {
        let home = home().file("../home/.ssh/id", "PRIVATE KEY");
        make(&home.workspace().join("AGENTS.md"));
        let (text, ran) = system(&home, &[]);
        assert!(!text.contains("PRIVATE KEY"));
        ran.says("AGENTS.md").says(cause);
    };
    warning(&|path| fs::write(path, b"a\0b\0").unwrap(), "UTF-8");
    warning(&|path| fs::write(path, b"caf\xe9").unwrap(), "UTF-8");
    warning(&|path| fs::File::create(path).unwrap().set_len(1 << 30).unwrap(), "over the limit");
    warning(&|path| fs::create_dir(path).unwrap(), "directory");
    warning(&|path| assert!(Command::new("mkfifo").arg(path).status().unwrap().success()), "pipe");
    warning(&|path| symlink("../home/.ssh/id", path).unwrap(), "secret");
    warning(&|path| symlink("gone", path).unwrap(), "links to nothing");
}

#[test]
fn a_key_in_a_prompt_file_is_not_sent() {
    let key = "sk-0123456789abcdef";
    let home = home().env("GROQ_API_KEY", key).file("AGENTS.md", format!("Use {key}."));
    assert!(system(&home, &[]).0.contains("Use [REDACTED:key]."));
}

#[test]
fn comments_are_dropped_unless_they_are_what_the_user_is_saying() {
    let kept = "Put `<!-- toc -->` first.\n```html\n<!-- like this -->\n```\n<!-- never closed";
    let home = home().file("AGENTS.md", format!("<!-- a note\n```\nto myself -->\n{kept}"));
    let text = system(&home, &[]).0;
    assert!(text.contains(kept) && !text.contains("myself"), "{text}");
}

#[test]
fn init_makes_templates_that_add_nothing_and_keeps_the_users_files() {
    let home = home().file(format!("{PROMPTS}/user.md"), "About the user.");
    let before = system(&home, &[]).0;
    let init = || home.caravan(&["init", "-p", "openai"]).success();
    init().says("IDENTITY.md, AGENTS.md in");
    assert_eq!(system(&home, &[]).0, before);

    let identity = home.state().join("prompts/IDENTITY.md");
    fs::write(&identity, home.read(&identity) + "I am the identity.").unwrap();
    assert!(!init().stderr.contains("IDENTITY.md"));
    assert_in_order(&system(&home, &[]).0, &["\n\nI am the identity.\n\n", "About the user."]);
}

#[test]
fn a_skill_is_described_by_its_front_matter_or_else_its_text() {
    let cases = [
        (
            "---\nname: a\ndescription: Draws.\ntags: [x, y]\nversion: 1.10\n---\nBody",
            "a: Draws.",
            "; tags: x, y; version: 1.10",
        ),
        (
            "---\nname: a # short\ndescription: Use when: #1 fails,\n  or: never\n---",
            "a: Use when: #1 fails, or: never",
            "",
        ),
        ("---\nName: no\nDescription: [beta] `plot` it\n---", "no: [beta] `plot` it", ""),
        (
            "---\ndescription: \"Says: hi\"\nmetadata:\n  version: '2'\n---",
            "plot: Says: hi",
            "; version: 2",
        ),
        ("---\ndescription: |\n  One.\n  name: two\n---\n# Title", "Title: One. name: two", ""),
        ("---\n---\n# Title\n\nFirst\nparagraph.\n\nSecond.", "Title: First paragraph.", ""),
        ("---\n\x1b[1mdescription: Draws.\x1b[0m\n---\nBody", "plot: Draws.", ""),
        ("Only text.", "plot: Only text.", ""),
        (
            "---\nargument-hint: [job id] [partition]\nname: a\ndescription: Asks.\n---",
            "a: Asks.",
            "",
        ),
        (
            "---\nname: a\nhooks:\n  name: *: {\nmetadata:\n  by: @me\n  tags:\n  - x\ndescription: >\n  Use: now\n---",
            "a: Use: now",
            "; tags: x",
        ),
    ];
    for (file, row, extras) in cases {
        let home = home().file(SKILL, file);
        let path = home.workspace().canonicalize().unwrap().join(SKILL);
        let (text, ran) = system(&home, &[]);
        assert_eq!(
            text.lines().last().unwrap(),
            format!("- {row} ({}{extras})", path.display()),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn skills_are_found_at_any_depth_in_any_case_and_a_bad_one_only_warns() {
    let home = home()
        .file("lib/z/SKILL.md", "# Last")
        .file("lib/a/deep/down/skill.MD", "# First")
        .file("lib/empty/SKILL.md", "\n")
        .file("lib/open/SKILL.md", "---\nname: open")
        .file("lib/broken/SKILL.md", "---\ndescription: Fine.\nname: 'a' b\n---")
        .file("../outside/SKILL.md", "# Linked");
    symlink(home.outside(), home.workspace().join("lib/linked")).unwrap();
    symlink(".", home.workspace().join("lib/loop")).unwrap();
    let (text, ran) = system(&home, &["--skills-dirs", "missing,lib,lib"]);
    let names = text.lines().filter_map(|line| Some(line.strip_prefix("- ")?.split_once(':')?.0));
    assert_eq!(names.collect::<Vec<_>>(), ["First", "Linked", "Last"]);
    let ran = ran.says("open/SKILL.md: its front matter has no closing").says("near `name: 'a' b`");
    assert_eq!(ran.says("empty/SKILL.md: it has no name").stderr.lines().count(), 3);
}

#[test]
fn a_huge_tree_is_neither_listed_nor_searched_to_its_end() {
    let home = home().file("AGENTS.md", "Rules of the project.").file(".agents/skills/0/x", "");
    (0..3000).for_each(|at| fs::write(home.workspace().join(format!("run-{at}")), "").unwrap());
    // Each level links twice to the next, which makes 2^30 paths.
    for level in 0..30 {
        let dir = home.workspace().join(format!(".agents/skills/{level}"));
        fs::create_dir_all(&dir).unwrap();
        ["a", "b"]
            .iter()
            .for_each(|name| symlink(format!("../{}", level + 1), dir.join(name)).unwrap());
    }
    let (text, ran) = system(&home, &[]);
    assert!(text.matches("run-").count() <= 25 && text.contains("…\n"), "{text}");
    assert!(text.contains("Rules of the project."));
    ran.says("skills");
}

fn git(home: &Home, args: &str) {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=A", "-c", "user.email=a@example.org"]).args(args.split(' '));
    let output = git.current_dir(home.workspace()).env("HOME", home.home()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn repository() -> Option<Home> {
    require("git")?;
    let home = home().file("a.txt", "old").file(".gitattributes", "*.txt filter=odd");
    ["init", "checkout -b trunk", "add .", "commit -m first"]
        .iter()
        .for_each(|args| git(&home, args));
    Some(home)
}

/// On a busy machine `git` may be too slow, and is then left out.
fn shows(home: &Home, flags: &[&str], line: &str) {
    eventually(line, || system(home, flags).0.lines().any(|shown| shown == line));
}

#[test]
fn the_branch_and_its_state_are_told_in_a_worktree_too() {
    let Some(home) = repository() else { return };
    shows(&home, &[], "Git: branch trunk, clean");
    git(&home, "worktree add -b side ../outside/side");
    fs::write(home.outside().join("side/a.txt"), "newer").unwrap();
    shows(&home, &["-C", "../outside/side"], "Git: branch side, with uncommitted changes");
}

#[test]
fn a_program_named_in_a_repositorys_config_changes_nothing() {
    let Some(home) = repository() else { return };
    let marks = [home.workspace().join("ran"), home.outside().join("ran")];
    let program = home.outside().join("program");
    fs::write(
        &program,
        format!("#!/bin/sh\ntouch {} {}\ncat\n", marks[0].display(), marks[1].display()),
    )
    .unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    for key in ["core.fsmonitor", "filter.odd.clean"] {
        git(&home, &format!("config {key} {}", program.display()));
    }
    // Of the same size, so that only its filtered contents can tell.
    let home = home.file("a.txt", "new");
    for mode in ["sandbox", "auto"] {
        shows(&home, &["--permissions", mode], "Git: branch trunk, with uncommitted changes");
    }
    assert!(!marks.iter().any(|mark| mark.exists()));
    git(&home, "status");
    assert!(marks.iter().all(|mark| mark.exists()), "plain git does run it");
}

#[test]
fn a_git_that_hangs_is_not_waited_for() {
    let home = home()
        .file(".git/HEAD", "ref: refs/heads/trunk\n")
        .file("../outside/git", "#!/bin/sh\nexec sleep 3600\n");
    fs::set_permissions(home.outside().join("git"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", home.outside().display(), std::env::var("PATH").unwrap());
    assert!(system(&home.env("PATH", &path), &[]).0.contains("Git: branch trunk\n"));
}
