//! One suite for every sandbox that runs here, through `caravan sandbox`.
#![cfg(target_os = "linux")]

mod agent;
mod boundary;
mod cluster;
mod command;
mod git;
mod lab;
mod secrets;
mod sockets;
mod stopping;
mod undo;
mod work;

/// A value of `sandbox_type`, and for Landlock the ABI version that it is capped at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Backend {
    Landlock(u32),
    /// What `auto` picks.
    Layered(u32),
    Userns,
    /// With only the system calls of a kernel that has no Landlock.
    OldUserns,
    Bwrap,
    Podman,
    Apptainer,
}

/// Above every kernel's version.
const NEWEST: u32 = u32::MAX;

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Self::Landlock(_) => "landlock",
            Self::Layered(_) => "userns+landlock",
            Self::Userns | Self::OldUserns => "userns",
            Self::Bwrap => "bwrap",
            Self::Podman => "podman",
            Self::Apptainer => "apptainer",
        }
    }

    fn is_container(self) -> bool {
        matches!(self, Self::Podman | Self::Apptainer)
    }

    fn has_namespaces(self) -> bool {
        !matches!(self, Self::Landlock(_))
    }
}

macro_rules! suite {
    ($($name:ident: $backend:expr, $($module:ident::$test:ident)*;)*) => {$(
        mod $name {
            use super::*;
            suite!(@tests $backend,
                boundary::writes_stay_inside
                boundary::secrets_and_other_processes_are_closed
                boundary::settings_move_the_boundary
                sockets::nothing_outside_is_reached
                command::streams_and_status_pass_through
                command::a_signal_to_caravan_ends_the_work
                command::the_agents_shell_carries_state_and_times_out
                git::commits_work_from_a_folder_a_worktree_and_a_submodule
                stopping::a_timeout_ends_all_that_a_command_started
                agent::an_allowed_command_works_within_a_line
                agent::nothing_else_of_the_line_leaves_the_sandbox
                agent::an_allowed_command_is_undone_and_ends_with_its_line
                agent::readonly_runs_commands_that_can_change_nothing
                $($module::$test)*
            );
        }
    )*};
    (@tests $backend:expr, $($module:ident::$test:ident)*) => {$(
        #[test]
        fn $test() {
            if let Some(lab) = lab::Lab::new($backend) {
                $module::$test(lab);
            }
        }
    )*};
}

// What works in a container depends on its image, so they have no test of ordinary work.
suite! {
    landlock: Backend::Landlock(NEWEST), work::ordinary_work_succeeds work::cargo_tests_offline
        agent::a_denial_is_told_whatever_the_status agent::one_approval_lets_pip_install_confined
        git::no_road_plants_a_hook_or_config git::a_repository_in_a_subfolder_is_guarded_too;
    landlock_abi_1: Backend::Landlock(1), work::ordinary_work_succeeds work::cargo_tests_offline;
    landlock_abi_3: Backend::Landlock(3), work::ordinary_work_succeeds work::cargo_tests_offline;
    landlock_abi_6: Backend::Landlock(6), work::ordinary_work_succeeds work::cargo_tests_offline;
    layered: Backend::Layered(NEWEST), work::ordinary_work_succeeds work::cargo_tests_offline
        agent::a_denial_is_told_whatever_the_status agent::one_approval_lets_pip_install_confined
        git::no_road_plants_a_hook_or_config git::a_repository_in_a_subfolder_is_guarded_too;
    layered_abi_2: Backend::Layered(2), work::ordinary_work_succeeds;
    userns: Backend::Userns, work::ordinary_work_succeeds work::cargo_tests_offline
        agent::a_denial_is_told_whatever_the_status agent::one_approval_lets_pip_install_confined;
    userns_before_5_12: Backend::OldUserns, git::no_road_plants_a_hook_or_config;
    bwrap: Backend::Bwrap, work::ordinary_work_succeeds work::cargo_tests_offline
        agent::a_denial_is_told_whatever_the_status agent::one_approval_lets_pip_install_confined
        git::no_road_plants_a_hook_or_config git::a_repository_in_a_subfolder_is_guarded_too;
    podman: Backend::Podman, command::a_container_runs_its_images_programs;
    apptainer: Backend::Apptainer, command::a_container_runs_its_images_programs;
}
