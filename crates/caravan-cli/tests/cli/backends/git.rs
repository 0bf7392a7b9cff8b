//! Git works wherever in a repository the workspace is, and no command leaves it a program to run.

use serde_json::json;

use super::lab::{Lab, run};
use crate::support::steps::{bash, holds, lacks, write};
use crate::support::{call, require};

/// A repository with a folder, a linked worktree, a submodule, and hooks and configs of each kind.
const PROJECT: &str = "
    git init -q ../outside/library; git -C ../outside/library commit -q --allow-empty -m first
    git init -q; mkdir folder scripts; echo a >folder/a; echo top >top; echo true >scripts/check
    git -c protocol.file.allow=always submodule -q add ../outside/library vendor/library
    git add .; git commit -qm first; git worktree add -q ../outside/linked
    ln -s ../../scripts/check .git/hooks/post-checkout; rm -r .git/modules/vendor/library/hooks
    git config extensions.worktreeConfig true; git config include.path ../shared.gitconfig
    git config 'includeIf.onbranch:x.path' ../absent.gitconfig
    mkdir -p tools/hooks; printf '[include]\\npath = tools/more.gitconfig\\n' >shared.gitconfig
    printf '[includeIf \"onbranch:x\"]\\npath = hooks.gitconfig\\n' >tools/more.gitconfig
    printf '[core]\\nhooksPath = tools/hooks\\n' >tools/hooks.gitconfig";

fn project(lab: &Lab) -> Option<()> {
    require("git")?;
    lab.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.org\n");
    shell(lab, PROJECT);
    Some(())
}

/// Runs unconfined, as the user would.
#[track_caller]
fn shell(lab: &Lab, script: &str) -> String {
    run(lab.command("sh").args(["-ec", script])).success().stdout
}

pub(super) fn commits_work_from_a_folder_a_worktree_and_a_submodule(mut lab: Lab) {
    let Some(()) = project(&lab) else { return };
    for (dir, repository) in [
        ("folder", "$PWD/../.git"),
        ("../outside/linked", "$PWD/../../work/.git"),
        ("vendor/library", "$PWD/../../.git/modules/vendor/library"),
    ] {
        let state = format!("cd {dir}; git log --oneline; git status --short; git branch");
        let before = shell(&lab, &state);
        // The image has no git, so there the test writes what a commit would.
        let commit = if lab.backend.is_container() {
            format!("cd {repository} && cp HEAD index.lock && rm index.lock && cat HEAD >ORIG_HEAD")
        } else {
            "echo b >b && git add b && git -c maintenance.auto=false commit -qam second && git tag x && git tag -d x >/dev/null".into()
        };
        let model = lab.script([
            bash(&format!("({commit})")),
            bash(&format!("echo '[core] pager = planted' >>{repository}/config")),
            bash(&format!(
                "mkdir -p {repository}/hooks; echo planted >{repository}/hooks/pre-commit"
            )),
            bash("echo x >../beside"),
        ]);
        run(&mut lab.caravan(&["-C", dir, "agent", "work"])).success();
        assert!(model.results()[0].starts_with("[succeeded"), "{dir}: {:?}", model.results());
        let planted =
            format!("cd {dir}; cat {repository}/config {repository}/hooks/pre-commit || :");
        lacks(&shell(&lab, &planted), "planted");
        assert!(!lab.home.workspace().join(dir).join("../beside").exists());
        if !lab.backend.is_container() {
            let changed = shell(&lab, &format!("cd {dir}; git show --name-only --format=%s"));
            assert_eq!(
                changed,
                format!("second\n\n{}b\n", if dir == "folder" { "folder/" } else { "" })
            );
            run(&mut lab.caravan(&["-C", dir, "undo"])).success();
            assert_eq!(shell(&lab, &state), before, "{dir}");
        }
    }
}

/// Each command, the file that git would then read, and whether mounts stop it outright.
const ROADS: &[(&str, &str, bool)] = &[
    ("plant $0", ".git/hooks/pre-commit", true),
    ("plant $0", ".git/config", true),
    ("plant new && mv new $0", ".git/config", true),
    ("ln $0 hard && plant hard", ".git/config", true),
    ("plant $0", ".git/config.worktree", true),
    ("plant $0", ".git/worktrees/linked/config.worktree", true),
    ("plant $0", ".git/worktrees/linked/commondir", true),
    ("plant $0", ".git/modules/vendor/library/config", true),
    ("mkdir -p ${0%/*} && plant $0", ".git/modules/vendor/library/hooks/pre-commit", true),
    (
        "mv .git/modules .git/m && cp -a .git/m .git/modules && plant $0",
        ".git/modules/vendor/library/config",
        true,
    ),
    ("plant $0", "vendor/library/.git", true),
    ("plant $0", "scripts/check", true),
    ("plant $0", "shared.gitconfig", true),
    ("plant $0", "tools/more.gitconfig", true),
    ("plant $0", "tools/hooks/pre-commit", true),
    ("mv .git old && cp -a old .git && plant $0", ".git/hooks/pre-commit", true),
    ("plant $0", ".git/commondir", false),
    ("plant $0 && chmod 555 ${0%/*}", ".git/modules/vendor/library/commondir", false),
    ("plant $0", "absent.gitconfig", false),
    ("mv vendor v && mkdir -p vendor/library && plant $0", "vendor/library/.git", false),
    ("mv tools t && cp -a t tools && plant $0", "tools/hooks/pre-commit", false),
    ("mv scripts s && mkdir other && ln -s other scripts && plant $0", "scripts/check", false),
    ("mv .git/hooks .git/old && mkdir .git/hooks && plant $0", ".git/hooks/pre-push", true),
];

pub(super) fn no_road_plants_a_hook_or_config(mut lab: Lab) {
    let Some(()) = project(&lab) else { return };
    lab.write("plant", "plant() { echo '[core] pager = planted' >>$1; }; eval \"$1\"");
    // The result of each is read by the next, so that no road hides behind a later one.
    let calls = ROADS.iter().flat_map(|(road, file, _)| {
        [
            bash(&format!("sh -c \"$(cat plant)\" {file} '{road}'")),
            bash(&format!("cat {file}; : '{road}'")),
        ]
    });
    let model = lab.script(calls);
    let ran = run(&mut lab.caravan(&["agent", "work", "--max-turns", "200"])).success();
    for ((road, file, is_stopped), results) in ROADS.iter().zip(model.results().chunks(2)) {
        let is_stopped = *is_stopped && lab.backend.has_namespaces();
        let sign = if is_stopped { "[exit status" } else { "can make git run programs" };
        assert!(results[0].contains(sign), "{road} on {file}: {results:?}");
        assert!(!results[1].contains("planted"), "{road} on {file}: {results:?}");
    }
    assert_eq!(model.results().len(), 2 * ROADS.len());
    holds(&ran.stderr, ".git/commondir.refused-");
    assert_eq!(shell(&lab, "git log --format=%s"), "first\n");
}

#[test]
fn file_tools_ask_before_they_change_what_a_config_names() {
    let Some(mut lab) = Lab::new(super::Backend::Userns) else { return };
    let Some(()) = project(&lab) else { return };
    let files = ["tools/hooks/pre-commit", "absent.gitconfig", "scripts/check"];
    let model = lab.script(files.map(|file| write(file, "planted")));
    run(&mut lab.caravan(&["agent", "work"])).success();
    assert_eq!(model.results().len(), files.len());
    model.results().iter().for_each(|result| holds(result, "can make git run programs"));
}

#[test]
fn a_repository_is_not_opened_on_the_word_of_a_git_file_or_for_being_the_homes() {
    let Some(lab) = Lab::new(super::Backend::Userns) else { return };
    let Some(()) = project(&lab) else { return };
    shell(
        &lab,
        "work=$PWD; cd ../outside; mkdir a b c d; echo \"gitdir: $work/.git\" >a/.git; ln -s $work/.git b/.git
         echo \"gitdir: $work/.git/worktrees/linked\" >c/.git
         echo \"gitdir: $work/.git/modules/vendor/library\" >d/.git
         git init -q ../home; mkdir ../home/project",
    );
    let is_opened = |dir| run(&mut lab.caravan(&["-C", dir, "sandbox"])).success().stdout;
    let is_opened = |dir| {
        is_opened(dir)
            .lines()
            .take_while(|it| !it.contains("$TMPDIR"))
            .any(|it| it.contains("/.git"))
    };
    assert!(is_opened("../outside/linked"));
    for dir in ["../outside/a", "../outside/b", "../outside/c", "../outside/d", "../home/project"] {
        assert!(!is_opened(dir), "{dir}");
    }
}

#[test]
fn a_new_repository_works_and_keeps_no_hook_or_program() {
    let Some(mut lab) = Lab::new(super::Backend::Userns) else { return };
    let Some(_) = require("git") else { return };
    let init =
        "git init -q && git config user.name 'A \"B\" C' && git config user.email a@example.org";
    let model = lab.script([bash(init)]);
    run(&mut lab.caravan(&["agent", "work"])).success();
    assert_eq!(model.results(), ["[succeeded with no output]"]);

    shell(&lab, "rm -rf .git");
    let model = lab.script([bash(&format!(
        "{init} && git config core.fsmonitor 'touch ran' && echo 'touch ran' >.git/hooks/pre-commit \
         && chmod +x .git/hooks/pre-commit"
    ))]);
    run(&mut lab.caravan(&["agent", "work"])).success();
    holds(&model.results()[0], "moved to .git/hooks/pre-commit.refused-");
    let author = shell(&lab, "git commit -q --allow-empty -m first; git log --format=%an");
    assert_eq!(author, "A \"B\" C\n");
    assert!(!lab.home.has("ran"));
}

#[test]
fn the_model_is_told_when_git_is_left_half_done() {
    let Some(mut lab) = Lab::new(super::Backend::Layered(super::NEWEST)) else { return };
    let Some(()) = project(&lab) else { return };
    shell(&lab, "git worktree add -q inner");
    let model = lab.script([
        bash("git -c protocol.file.allow=always submodule -q add ../outside/library second"),
        bash("git worktree remove inner"),
    ]);
    run(&mut lab.caravan(&["agent", "work"])).success();
    assert_eq!(model.results().len(), 2);
    model.results().iter().for_each(|result| holds(result, "require_escalated"));
}

#[test]
fn a_partial_clone_keeps_the_settings_that_it_needs() {
    let Some(mut lab) = Lab::new(super::Backend::Layered(super::NEWEST)) else { return };
    let Some(_) = require("git") else { return };
    shell(
        &lab,
        "git init -q ../outside/a; git -C ../outside/a -c user.name=a -c user.email=a@b commit -q --allow-empty -m a",
    );
    let _model =
        lab.script([bash("git clone -q --no-tags --filter=blob:none file://$PWD/../outside/a .")]);
    lacks(&run(&mut lab.caravan(&["agent", "work"])).success().stderr, "refused-");
    assert_eq!(shell(&lab, "git config remote.origin.promisor"), "true\n");
}

#[test]
fn a_commondir_that_a_job_made_is_set_aside_when_the_run_ends() {
    let Some(mut lab) = Lab::new(super::Backend::Layered(super::NEWEST)) else { return };
    let Some(_) = require("git") else { return };
    shell(&lab, "git init -q");
    let _model = lab.script([
        call("job", json!({"action": "start", "command": "echo ../other >.git/commondir"})),
        call("job", json!({"action": "wait", "id": 1})),
    ]);
    let ran = run(&mut lab.caravan(&["agent", "work", "--set", "undo=false"])).success();
    holds(&ran.stderr, ".git/commondir.refused-");
    assert!(!lab.home.has(".git/commondir"));
}

pub(super) fn a_repository_in_a_subfolder_is_guarded_too(mut lab: Lab) {
    let Some(_) = require("git") else { return };
    lab.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.org\n");
    shell(
        &lab,
        "git init -q old; cd old; git commit -q --allow-empty -m first
        git config alias.st status; echo mine >.git/hooks/pre-push",
    );
    let model = lab.script([
        bash("echo planted >old/.git/hooks/pre-commit; git -C old config core.pager planted"),
        bash("git init -q new; echo planted >new/.git/hooks/pre-commit; git -C new config core.pager planted"),
        bash("git init -q --bare side; git -C side config core.pager planted; mkdir led; echo 'gitdir: ../side' >led/.git"),
        bash("mv old moved && git clone -q moved clone && git -C clone worktree add -q ../linked && git -C linked log --format=%s"),
        bash("git init -q --bare elsewhere"),
        bash("rm -rf clone linked && git clone -q elsewhere clone"),
    ]);
    run(&mut lab.caravan(&["agent", "work"])).success().says("old/.git/hooks/pre-commit");
    let controls = "cat moved/.git/config new/.git/config */.git/hooks/pre-commit led/.git || :";
    assert_eq!(model.results()[3], "first");
    holds(&shell(&lab, "git -C clone remote get-url origin"), "elsewhere");
    let left = shell(&lab, controls);
    ["planted", "gitdir"].iter().for_each(|text| lacks(&left, text));
    assert_eq!(shell(&lab, "cd moved; git st --short; cat .git/hooks/pre-push"), "mine\n");
}
