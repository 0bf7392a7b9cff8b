//! `caravan sandbox` itself: choosing a backend, streams, status and ending.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::Backend;
use super::lab::{Lab, run};
use crate::support::{Home, call, eventually};

pub(super) fn streams_and_status_pass_through(mut lab: Lab) {
    lab.write("input", "from stdin\n");
    lab.write("../outside/log", "");
    lab.set("ODD", "two\nlines with 'quotes', $(this) and *");
    let script =
        r#"cat >/dev/stdout; printf '%s|%s' "$ODD" "$0" >>/dev/stdout; echo no >&2; exit 7"#;
    let mut command = lab.caravan(&["sandbox", "--", "sh", "-c", script, "--an argument"]);
    command.stdin(File::open(lab.home.workspace().join("input")).unwrap());
    command.stdout(File::options().write(true).open(lab.home.outside().join("log")).unwrap());
    assert_eq!(run(&mut command).exits(7).stderr, "no\n");
    let expected = "from stdin\ntwo\nlines with 'quotes', $(this) and *|--an argument";
    assert_eq!(lab.home.read("../outside/log"), expected);

    lab.confined("sh -c 'kill -9 $$'; exit $?").exits(137);
    if !lab.backend.is_container() {
        lab.confined("kill -TERM $$").exits(143);
    }
}

pub(super) fn a_signal_to_caravan_ends_the_work(lab: Lab) {
    for (signal, code) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)]
    {
        let seconds = format!("600.{}", fastrand::u32(100_000_000..1_000_000_000));
        let script = format!("trap '' INT TERM; echo >&2; sleep {seconds} & sleep {seconds}");
        let mut command = lab.caravan(&["sandbox", "--", "sh", "-c", &script]);
        let mut caravan = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        // Caravan relays stderr only once it watches the command.
        caravan.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let sleepers = format!("sleep\0{seconds}\0");
        eventually("the start of the work", || {
            assert_eq!(caravan.try_wait().unwrap(), None);
            processes_with(&sleepers) == 2
        });
        kill_process(Pid::from_child(&caravan), signal).unwrap();
        assert_eq!(caravan.wait().unwrap().code(), code);
        eventually("the end of the work", || processes_with(&seconds) == 0);
    }
    if lab.backend == Backend::Podman {
        let containers = || run(lab.command("podman").args(["ps", "-aq"])).success().stdout;
        eventually("the removal of the containers", || containers().is_empty());
    }
}

pub(super) fn the_agents_shell_carries_state_and_times_out(mut lab: Lab) {
    let seconds = format!("600.{}", fastrand::u32(100_000_000..1_000_000_000));
    let stuck = format!("trap '' TERM; sleep {seconds} & sleep {seconds}");
    let model = lab.script([
        call("bash", json!({"command": format!("cd sub; export KEPT=yes; sleep {seconds} &")})),
        call("bash", json!({"command": "echo $KEPT >here && cat ../sub/here"})),
        call("bash", json!({"command": stuck, "idle_timeout_ms": 2000})),
    ]);
    lab.write("sub/.keep", "");
    run(&mut lab.caravan(&["agent", "work"])).success();

    let results = model.results();
    assert_eq!(results[1], "yes", "{results:?}");
    assert!(results[2].contains("ERR_SANDBOX_IDLE_TIMEOUT"), "{results:?}");
    eventually("the end of the work", || processes_with(&seconds) == 0);
}

/// Found by command line, because a process id means nothing outside its namespace.
fn processes_with(text: &str) -> usize {
    let lines = fs::read_dir("/proc").unwrap().flatten();
    let lines = lines.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
    lines.filter(|line| String::from_utf8_lossy(line).contains(text)).count()
}

pub(super) fn a_container_runs_its_images_programs(lab: Lab) {
    let in_sh = run(&mut lab.caravan(&["sandbox", "--", "bash", "-c", "readlink /bin/sh"]));
    assert_eq!(in_sh.success().stdout, "busybox\n");
    lab.confined("cc --version").exits(127).says("`sandbox_image`");
}

#[test]
fn auto_takes_the_backend_that_enforces_most_and_shows_its_limits() {
    let Some(mut lab) = Lab::new(Backend::Landlock(2)).and(Lab::new(Backend::Userns)) else {
        return;
    };
    lab.set("CARAVAN_SANDBOX_TYPE", "auto");
    for (abi, name, limit) in [
        ("2", "userns+landlock", "abstract"),
        ("1", "userns", "created or replaced"),
        ("0", "userns", "abstract"),
    ] {
        lab.set("CARAVAN_LANDLOCK_ABI", abi);
        let shown = run(&mut lab.caravan(&["sandbox"])).success().stdout;
        let workspace = lab.home.workspace().display().to_string();
        assert!(
            shown.starts_with(&format!("Sandbox   {name}\nWritable  {workspace}\n")),
            "{shown}"
        );
        assert!(shown.contains(limit), "{shown}");
    }

    let forbid = "for kind in user mnt; do echo 0 >/proc/sys/user/max_${kind}_namespaces; done";
    let Some(mut lab) = lab.on_machine(forbid) else { return };
    lab.set("CARAVAN_LANDLOCK_ABI", "2");
    let shown = run(&mut lab.caravan(&["sandbox"])).success().stdout;
    assert!(shown.starts_with("Sandbox   landlock\n") && shown.contains("modes"), "{shown}");
}

#[test]
fn nothing_runs_when_the_chosen_sandbox_cannot() {
    for (kind, abi, reason) in [
        ("landlock", "0", "landlock: it needs Linux 5.13"),
        ("landlock", "three", "CARAVAN_LANDLOCK_ABI must be a whole number"),
        ("bwrap", "", "bwrap: it is not on PATH"),
        ("seatbelt", "", "not for this system"),
        ("chroot", "", "chroot"),
    ] {
        let home = Home::empty().env("CARAVAN_LANDLOCK_ABI", abi).env("PATH", ".");
        let home = home.file("bwrap", "#!/bin/sh\n: >ran\n");
        make_executable(&home, "bwrap");
        let args = ["--sandbox-type", kind, "sandbox", "--", "/bin/sh", "-c", ": >ran"];
        home.caravan(&args).exits(2).says(reason);
        assert!(!home.has("ran"));
    }
}

/// There is no Docker engine in the tests. A stand-in records what it is asked to do.
#[test]
fn docker_is_asked_for_a_closed_container_and_to_remove_it() {
    let home = Home::empty().file(".git/config", "").env("PRIVATE", "classified");
    let (outside, work) = (home.outside(), home.workspace());
    let (outside, work) = (outside.display(), work.display());
    let stand_in = format!(
        "#!/bin/sh\necho \"$* $PRIVATE\" >>{outside}/calls\ncase $* in *forever) exec sleep 600; esac\n"
    );
    let home =
        home.file("../outside/docker", stand_in).env("PATH", &format!("{outside}:/usr/bin:/bin"));
    make_executable(&home, "../outside/docker");
    let calls = || fs::read_to_string(home.outside().join("calls")).unwrap_or_default();

    let mut command = home.command(&["--sandbox-type", "docker", "sandbox", "--", "forever"]);
    let mut caravan = command.stderr(Stdio::inherit()).spawn().unwrap();
    eventually("the start of the container", || calls().contains("forever"));
    let asked = calls().lines().last().unwrap().to_owned();
    kill_process(Pid::from_child(&caravan), Signal::INT).unwrap();
    caravan.wait().unwrap();

    for part in [
        "run --rm --interactive --pull=never ",
        " --read-only ",
        " --cap-drop=ALL --security-opt=no-new-privileges ",
        " --network=none ",
        &format!(" --user={}:", rustix::process::geteuid().as_raw()),
        &format!(r#" --mount=type=bind,"source={work}","destination={work}" "#),
        &format!(r#""destination={work}/.git/config",readonly "#),
        " -- debian:stable-slim ",
    ] {
        assert!(asked.contains(part), "no {part:?} in {asked}");
    }
    let name = asked.split(' ').skip_while(|word| *word != "--name").nth(1).unwrap();
    eventually("the removal of the container", || calls().contains(&format!("rm --force {name}")));
    assert!(!calls().contains("classified"));
}

fn make_executable(home: &Home, path: &str) {
    fs::set_permissions(home.workspace().join(path), fs::Permissions::from_mode(0o755)).unwrap();
}
