//! Every way of stopping ends all that a command started, and nothing else.

use std::fs::{self, File};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::lab::{Lab, run};
use super::{Backend, NEWEST};
use crate::support::steps::{Sleeper, bash, holds};
use crate::support::{Ran, call, eventually};

/// Saves its state on SIGTERM, and prints as it does. A second SIGTERM ends it at once.
const TRAINER: &str = "trap 'trap - TERM; echo saving; sleep 0.2; echo saved >state; exit' TERM
    : >began; while :; do sleep 0.05; done";

/// Each way of running a command under a supervisor. The last is unconfined.
fn labs() -> impl Iterator<Item = Lab> {
    let backends = [Backend::Layered(NEWEST), Backend::Landlock(NEWEST), Backend::Bwrap];
    let unconfined = Lab::new(Backend::Landlock(NEWEST)).map(|mut lab| {
        lab.set("CARAVAN_PERMISSIONS", "auto");
        lab
    });
    backends.into_iter().filter_map(Lab::new).chain(unconfined)
}

fn start(lab: &Lab, args: &[&str]) -> Child {
    lab.caravan(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn send(caravan: &Child, signal: Signal) {
    kill_process(Pid::from_child(caravan), signal).unwrap();
}

pub(super) fn a_timeout_ends_all_that_a_command_started(mut lab: Lab) {
    let (daemon, grouped) = (Sleeper::new(), Sleeper::new());
    let command = format!("(setsid {daemon} &); timeout 600 {grouped}");
    let model = lab.script([call("bash", json!({"command": command, "idle_timeout_ms": 1000}))]);
    run(&mut lab.caravan(&["agent", "work"])).success();
    holds(&model.results()[0], "IDLE_TIMEOUT");
    eventually("the end of the work", || !daemon.is_running() && !grouped.is_running());
}

#[test]
fn a_signal_or_our_death_ends_other_groups_and_sessions_but_no_job_or_stranger() {
    for mut lab in labs() {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
            let [earlier, daemon, grouped] = [(); 3].map(|()| Sleeper::new());
            let (hold, done) =
                (format!("hold{}", signal.as_raw()), format!("done{}", signal.as_raw()));
            lab.write(&hold, "");
            let job = format!("while [ -e {hold} ]; do sleep 0.05; done; touch {done}");
            let _model = lab.script([
                call("job", json!({"action": "start", "command": job})),
                bash(&format!("(setsid {earlier} &)")),
                bash(&format!("(setsid {daemon} &); timeout 600 {grouped}")),
            ]);
            let mut stranger = lab.command("cat").stdin(Stdio::piped()).spawn().unwrap();
            let caravan = start(&lab, &["agent", "work", "--set", "undo=false"]);
            let running = || [&earlier, &daemon, &grouped].map(Sleeper::is_running);
            eventually("the start of the work", || running() == [true; 3]);
            send(&caravan, signal);
            let ran = Ran::from(caravan.wait_with_output().unwrap());
            if signal == Signal::KILL {
                eventually("the end of the work", || running() == [false; 3]);
            } else {
                ran.exits(130);
                assert_eq!(running(), [false; 3], "{:?} {signal:?}", lab.backend);
            }
            fs::remove_file(lab.home.workspace().join(hold)).unwrap();
            eventually("the job's own end", || lab.home.has(&done));
            assert!(stranger.wait().unwrap().success());
        }
    }
}

#[test]
fn a_stopped_command_may_save_its_state_and_undo_records_that() {
    for mut lab in labs() {
        lab.write("train.sh", TRAINER);
        let _model = lab.script([bash("setsid -w sh train.sh; echo not reached")]);
        let caravan = start(&lab, &["agent", "work"]);
        eventually("the start of the work", || lab.home.has("began"));
        send(&caravan, Signal::INT);
        Ran::from(caravan.wait_with_output().unwrap()).exits(130);
        assert_eq!(lab.home.read("state"), "saved\n", "{:?}", lab.backend);
        run(&mut lab.caravan(&["undo"])).success();
        assert!(!lab.home.has("state"));
    }
}

#[test]
fn sigterm_to_every_process_of_a_run_leaves_time_to_save() {
    for mut lab in labs() {
        lab.write("train.sh", TRAINER);
        let _model = lab.script([bash("sh train.sh; echo not reached")]);
        let caravan = start(&lab, &["agent", "work"]);
        eventually("the start of the work", || lab.home.has("began"));
        // Caravan comes last, so that however slow this loop is, the supervisors have had theirs.
        for process in descendants(&caravan.id().to_string()) {
            let _ = kill_process(Pid::from_raw(process.parse().unwrap()).unwrap(), Signal::TERM);
        }
        send(&caravan, Signal::TERM);
        caravan.wait_with_output().unwrap();
        assert_eq!(lab.home.read("state"), "saved\n", "{:?}", lab.backend);
    }
}

/// Each comes before its own descendants.
fn descendants(process: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let children = lists.collect::<String>();
    children.split_whitespace().flat_map(|it| [vec![it.into()], descendants(it)].concat()).collect()
}

#[test]
fn a_hang_up_with_redirected_output_gives_a_result_and_cleans_up_unless_under_nohup() {
    let Some(mut lab) = Lab::new(Backend::Landlock(NEWEST)) else { return };
    lab.set("CARAVAN_SANDBOX_TYPE", "auto");
    for (wrapper, code) in [("env", 130), ("nohup", 0)] {
        let work =
            format!("echo $TMPDIR >temp; mv temp {wrapper}; until [ -e go ]; do sleep 0.05; done");
        let _model = lab.script([bash(&work)]);
        let mut command = lab.command(wrapper);
        command.arg(lab.binary()).args(["agent", "work", "--json"]).stderr(Stdio::null());
        command.stdout(File::create(lab.home.outside().join("result")).unwrap());
        let mut caravan = command.spawn().unwrap();
        eventually("the start of the work", || lab.home.has(wrapper));
        send(&caravan, Signal::HUP);
        if wrapper == "nohup" {
            lab.write("go", "");
        }
        assert_eq!(caravan.wait().unwrap().code(), Some(code));
        let result: serde_json::Value =
            serde_json::from_str(&lab.home.read("../outside/result")).unwrap();
        assert_eq!(result["ok"], code == 0, "{result}");
        assert!(!lab.home.has(lab.home.read(wrapper).trim()));
    }
}

#[test]
fn cancelling_a_job_lets_it_save_and_ends_its_daemons() {
    for mut lab in labs() {
        let daemon = Sleeper::new();
        lab.write("train.sh", TRAINER);
        let command = format!("(trap '' TERM; setsid {daemon} &); sh train.sh");
        let model = lab.script([
            call("job", json!({"action": "start", "command": command})),
            bash("until [ -e began ]; do sleep 0.05; done"),
            call("job", json!({"action": "cancel", "id": 1})),
        ]);
        run(&mut lab.caravan(&["agent", "work", "--set", "undo=false"])).success();
        assert_eq!(model.results()[2], "Job 1: cancelled.");
        assert_eq!(lab.home.read("state"), "saved\n", "{:?}", lab.backend);
        eventually("the end of the daemon", || !daemon.is_running());
    }
}

#[test]
fn by_default_a_later_command_reaches_a_server_that_was_left_running() {
    let Some(mut lab) = Lab::new(Backend::Userns) else { return };
    let Some(_) = crate::support::require("busybox") else { return };
    lab.set("CARAVAN_SANDBOX_TYPE", "auto");
    lab.write("index.html", "served");
    let fetch = "busybox wget -qO- http://127.0.0.1:8080/";
    let model = lab.script([
        bash(&format!("busybox httpd -p 127.0.0.1:8080; until {fetch} 2>&-; do sleep 0.05; done")),
        bash(fetch),
    ]);
    run(&mut lab.caravan(&["agent", "work"])).success();
    let results = model.results();
    holds(&results[0], "It left processes running");
    assert_eq!(results[1], "served");
}
