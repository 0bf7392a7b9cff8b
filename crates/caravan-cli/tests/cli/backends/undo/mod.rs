//! Undo under each sandbox, as an ordinary user with default settings.

mod kinds;
mod losses;
mod random;
mod servers;

use std::collections::VecDeque;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::lab::{Lab, run};
use super::{Backend, NEWEST};
use crate::support::steps::bash;
use crate::support::{Ran, Response, Server, finish};
use crate::undo::{GIT, Tree, tree};

/// Gives the model's next reply. It may first change files, as somebody else would during a run.
type Turn = Box<dyn FnOnce() -> Response + Send>;

fn turn(response: Response) -> Turn {
    Box::new(|| response)
}

struct Project {
    lab: Lab,
    model: Server,
    turns: Arc<Mutex<VecDeque<Turn>>>,
}

impl Project {
    fn new(backend: Backend) -> Option<Self> {
        let turns: Arc<Mutex<VecDeque<Turn>>> = Arc::default();
        let next = turns.clone();
        let model = Server::serve(move |request| match request.method.as_str() {
            "POST" => {
                let turn = next.lock().unwrap().pop_front();
                turn.map_or_else(|| finish("done"), |turn| turn())
            }
            _ => Response::json(404, &json!({})),
        });
        let mut lab = Lab::new(backend)?;
        lab.set("CARAVAN_PROVIDER", "openai");
        lab.set("CARAVAN_MODEL", "gpt-4o-mini");
        lab.set("CARAVAN_BASE_URL", format!("{}/v1", model.url()));
        Some(Self { lab, model, turns })
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = self.lab.command("bash");
        shell.args(["-ec", &format!("{GIT}{script}")]).env("caravan", self.lab.binary());
        shell
    }

    /// Runs `script` as the user, outside any run.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        run(&mut self.shell(script)).success().stdout
    }

    /// The user runs `script` while the model thinks of `response`.
    fn meanwhile(&self, script: &str, response: Response) -> Turn {
        let mut shell = self.shell(script);
        Box::new(move || {
            run(&mut shell).success();
            response
        })
    }

    fn plan(&self, turns: impl IntoIterator<Item = Turn>) {
        *self.turns.lock().unwrap() = turns.into_iter().collect();
    }

    #[track_caller]
    fn agent(&self, turns: impl IntoIterator<Item = Turn>) -> Ran {
        self.plan(turns);
        self.caravan(&["agent", "go"]).success()
    }

    /// A run in which the model runs `script`, which must succeed.
    #[track_caller]
    fn run(&self, script: &str) -> Ran {
        let ran = self.agent([turn(bash(&format!("{GIT}(set -e\n{script}\n); echo status $?")))]);
        assert!(self.last_result().ends_with("status 0"), "{script}: {}", self.last_result());
        ran
    }

    fn last_result(&self) -> String {
        self.model.results().pop().unwrap()
    }

    fn caravan(&self, args: &[&str]) -> Ran {
        run(&mut self.lab.caravan(args))
    }

    fn start(&self, args: &[&str]) -> Child {
        self.lab.caravan(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    #[track_caller]
    fn undo(&self) -> String {
        self.caravan(&["undo"]).success().stdout
    }

    fn tree(&self) -> Tree {
        tree(&self.lab.home.workspace())
    }

    /// Has a run do `script`, and checks undo, redo and undo again byte for byte.
    #[track_caller]
    fn round_trip(&self, script: &str) {
        let before = self.tree();
        self.run(script);
        let after = self.tree();
        assert_ne!(after, before, "{script} changed nothing");
        for (command, wanted) in [("undo", &before), ("redo", &after), ("undo", &before)] {
            self.caravan(&[command]).success();
            assert_eq!(&self.tree(), wanted, "after {command} of {script}");
        }
    }
}

macro_rules! suite {
    ($($name:ident: $backend:expr, $tests:tt;)*) => {$(
        mod $name {
            use super::*;
            suite!(@tests $backend, $tests);
        }
    )*};
    (@tests $backend:expr, watched) => {
        suite!(@tests $backend, [
            losses::ignored_data_comes_back
            losses::the_latest_run_is_undone_even_if_it_changed_only_an_ignored_file
            losses::large_files_come_back_and_removing_one_copies_nothing
            losses::what_a_full_store_cannot_save_is_not_changed
            losses::a_live_log_stays_with_its_writer
            losses::what_the_user_saves_during_a_run_stays
            losses::a_write_from_a_stale_copy_is_refused
            losses::a_job_that_outlives_the_run_is_undone_with_it
            losses::an_interrupted_undo_finishes_when_run_again
            losses::undo_works_on_a_full_disk
            losses::what_a_move_replaces_is_named_and_comes_back
            losses::a_commit_in_a_linked_worktree_is_undone
            losses::an_edit_keeps_an_acl_and_a_hard_link
            losses::a_task_that_went_on_is_one_step
            losses::each_undo_goes_back_one_run_and_each_redo_forward
            kinds::every_way_of_changing_a_file_is_undone
            kinds::hard_links_come_back_as_links
            kinds::a_store_on_another_file_system_keeps_large_files_beside_them
            kinds::adding_to_a_large_log_copies_nothing
            kinds::build_folders_are_free_unless_the_run_marked_them
            kinds::what_no_build_remakes_is_recorded_in_a_marked_folder
            kinds::a_write_through_one_link_is_told_from_other_work_on_the_rest
            kinds::a_file_that_another_writer_had_open_is_not_taken_for_the_runs
            kinds::what_a_hook_does_to_a_written_file_is_undone_with_it
            kinds::a_resumed_session_overwrites_no_edit_from_its_pause
            kinds::a_resumed_session_overwrites_no_edit_from_before_its_pause
            kinds::a_path_past_the_systems_limit_is_not_lost_unasked
            servers::what_an_mcp_server_changes_in_a_call_is_undone
            kinds::a_move_is_undone_whole_or_not_at_all
            kinds::an_edit_during_a_long_command_is_not_taken_for_its_work
            random::a_file_that_both_changed_keeps_the_outsiders_work
            random::the_runs_changes_go_and_the_outsiders_stay
        ]);
    };
    (@tests $backend:expr, [$($module:ident::$test:ident)*]) => {$(
        #[test]
        fn $test() {
            if let Some(project) = Project::new($backend) {
                $module::$test(project);
            }
        }
    )*};
}

suite! {
    landlock: Backend::Landlock(NEWEST), watched;
    layered: Backend::Layered(NEWEST), watched;
    userns: Backend::Userns, watched;
    bwrap: Backend::Bwrap, watched;
    podman: Backend::Podman, [kinds::unwatched_commands_are_undone_from_a_copy_or_refused];
    apptainer: Backend::Apptainer, [kinds::unwatched_commands_are_undone_from_a_copy_or_refused];
    unwatched: Backend::Landlock(NEWEST), [
        kinds::unwatched_commands_are_undone_from_a_copy_or_refused
        servers::what_an_unwatched_mcp_server_changes_is_undone_from_a_copy
    ];
}
