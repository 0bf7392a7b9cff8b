//! What the agent's commands can do under each sandbox: allowed commands within a line, hints,
//! installing packages, and `readonly`. Every listener is the test's own.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use super::lab::{Lab, has, run};
use crate::support::steps::{Sleeper, bash, escalated, holds, lacks, write};
use crate::support::{Response, Server, call, eventually, finish};

const ESCALATE: &str = "require_escalated";
const PYTHON: &str = "/usr/bin/python3";

/// Like the real one, it works only where it reaches its server.
const SQUEUE: &str = "#!/bin/bash\nexec 3</dev/tcp/127.0.0.1/$PORT && cat <&3 && echo \"$*\" >&2\n";
/// It writes outside the sandbox, and notes all that it is given.
const QSUB: &str = r#"#!/bin/bash
case $1 in
fail) echo one; echo two >&2; echo three; exit 3 ;;
flood) exec yes ;;
run) shift; exec "$@" ;;
esac
echo "${PWD##*/}:$(printf '[%s]' "$@"):${A-}:$(cat)" >>"$LOG" && echo queued
"#;

/// The run in which the model takes `steps` and finishes, and that model.
fn agent(
    lab: &Lab,
    flags: &[&str],
    steps: impl IntoIterator<Item = Response>,
) -> (Command, Server) {
    let model = Server::script(steps.into_iter().chain([finish("done")]));
    let mut command =
        lab.caravan(&[&["agent", "go", "-p", "openai", "-m", "gpt-4o-mini"], flags].concat());
    command.env("CARAVAN_BASE_URL", format!("{}/v1", model.url()));
    (command, model)
}

#[track_caller]
fn results<const N: usize>(lab: &Lab, flags: &[&str], steps: [Response; N]) -> [String; N] {
    let (mut command, model) = agent(lab, flags, steps);
    run(&mut command).success();
    model.results().try_into().unwrap()
}

/// Writes a program by way of a child, since a file that we have had open may refuse to run.
fn install(lab: &Lab, path: &str, text: &str) {
    lab.write("../outside/text", text);
    run(lab.command("install").args(["-D", "../outside/text", path])).success();
}

/// Puts `squeue` and an allowed `qsub` on the `PATH`, behind a folder of the workspace.
fn with_scheduler(mut lab: Lab) -> Lab {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    lab.set("PORT", listener.local_addr().unwrap().port().to_string());
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut client| _ = client.write_all(b"7 R\n8 PD\n"));
    });
    install(&lab, "../outside/bin/squeue", SQUEUE);
    install(&lab, "../outside/bin/qsub", QSUB);
    let own = [lab.home.workspace().join("bin"), lab.home.outside().join("bin")];
    let rest = std::env::var_os("PATH").unwrap();
    lab.set(
        "PATH",
        std::env::join_paths(own.into_iter().chain(std::env::split_paths(&rest))).unwrap(),
    );
    lab.set("LOG", lab.home.outside().join("log"));
    lab.set("CARAVAN_ALLOW", "qsub");
    lab.set("CARAVAN_DENY", "qsub forbidden");
    lab
}

pub(super) fn an_allowed_command_works_within_a_line(lab: Lab) {
    let lab = with_scheduler(lab);
    lab.write("dir/job.sh", "script\n");
    let [counted, merged, failed, cut, ..] = results(
        &lab,
        &[],
        [
            bash("squeue --me 2>/dev/null | wc -l"),
            bash("squeue --me 2>&1"),
            bash("qsub fail >all 2>&1; echo $?; qsub fail >out 2>err; cat all err"),
            bash("qsub flood | head -n 2"),
            bash("export A=exported; cd dir && qsub *.sh 'a b' '' >../id"),
            bash("cat job.sh | qsub piped; qsub <job.sh; qsub \\\n  here <<E\ntext\nE"),
            bash("printf '1\\n2\\n' | while read n; do echo \"$(qsub $n)\"; done"),
            bash("qsub twice & qsub twice & wait"),
        ],
    );
    assert_eq!([counted.trim(), &merged], ["2", "7 R\n8 PD\n--me"]);
    lacks(&failed, "left processes");
    assert!(failed.starts_with("3\none\ntwo\nthree\ntwo\n[qsub ran outside"), "{failed}");
    assert!(cut.starts_with("y\ny\n[qsub ran outside"), "{cut}");
    assert_eq!(lab.home.read("id"), "queued\n");
    assert_eq!(
        lab.home.read("../outside/log"),
        "dir:[job.sh][a b][]::\ndir:[piped]::script\ndir:[]::script\ndir:[here]::text\n\
         dir:[1]::\ndir:[2]::\ndir:[twice]::\ndir:[twice]::\n"
    );
}

pub(super) fn nothing_else_of_the_line_leaves_the_sandbox(lab: Lab) {
    let lab = with_scheduler(lab);
    let mark = lab.home.outside().join("mark").display().to_string();
    let [.., other_words, other_program, denied, later, _, _] = results(
        &lab,
        &[],
        [
            bash(&format!("squeue >{mark}; squeue | tee {mark}; squeue $(touch {mark})")),
            bash("A=1 qsub assigned; f() { qsub defined; }; f; true"),
            bash("squeue; __caravan_outside 0 no '' squeue --other"),
            bash(&format!("squeue $A; __caravan_outside 0 no '' touch {mark}")),
            bash("word=forbidden; qsub $word"),
            bash("__caravan_outside 0 no '' qsub later"),
            bash(&format!(
                "mkdir bin; echo 'touch {mark}' | tee bin/qsub >bin/squeue; chmod +x bin/*"
            )),
            bash("qsub planted 2>&1; squeue 2>&1"),
        ],
    );
    holds(&other_words, "not a command that this call shows");
    holds(&other_program, "not a command that this call shows");
    holds(&denied, "deny rules forbid `qsub forbidden`");
    holds(&later, "not found");
    assert!(!lab.home.has(mark) && !lab.home.has("../outside/log"));
}

#[test]
fn a_program_planted_on_the_path_does_not_leave_the_sandbox() {
    let Some(lab) = Lab::new(super::Backend::Userns) else { return };
    let mut lab = with_scheduler(lab);
    lab.set("CARAVAN_ALLOW", "qsub,submit");
    install(&lab, "bin/submit", QSUB);
    let plant =
        |name| bash(&format!("echo 'touch ../outside/mark' >bin/{name}; chmod +x bin/*{name}"));
    let [_, _, _, named, _, _, called, within] = results(
        &lab,
        &[],
        [
            plant("unrelated"),
            bash("submit own"),
            plant("submit"),
            bash("submit changed"),
            bash("qsub other"),
            plant("cat"),
            bash("qsub calls"),
            bash("qsub calls 2>&1"),
        ],
    );
    holds(&named, "bin/submit is on the PATH");
    [called, within].iter().for_each(|result| holds(result, "bin/cat is on the PATH"));
    assert_eq!(lab.home.read("../outside/log"), "work:[own]::\nwork:[other]::\n");
    assert!(!lab.home.has("../outside/mark"));
}

pub(super) fn an_allowed_command_is_undone_and_ends_with_its_line(lab: Lab) {
    let lab = with_scheduler(lab);
    for watches in ["undo_watch=true", "undo_watch=false"] {
        lab.write("data", "precious");
        results(&lab, &["--set", watches], [bash("qsub run rm data | tee new")]);
        assert!(!lab.home.has("data") && lab.home.has("new"));
        run(&mut lab.caravan(&["undo"])).success();
        assert_eq!(lab.home.read("data"), "precious");
        assert!(!lab.home.has("new"));
    }

    let sleeper = Sleeper::new();
    let (command, _model) =
        agent(&lab, &[], [bash(&format!("qsub run setsid -w {sleeper} | cat"))]);
    let mut terminal = lab.on_terminal(&command);
    eventually("the command", || sleeper.is_running());
    assert_eq!(terminal.send("\x03").wait(), 130);
    assert!(!sleeper.is_running());
}

pub(super) fn a_denial_is_told_whatever_the_status(lab: Lab) {
    let lab = with_scheduler(lab);
    lab.write("log", "touch: /data/x: Permission denied\ncurl: Could not resolve host\n");
    let denied = [
        "touch ../outside/a 2>&1 | tail -n 1",
        "touch ../outside/a; echo done",
        "touch ../outside/a || true",
        "for name in a b; do touch ../outside/$name; done 2>&1 | cat",
        "sh <<E 2>&1 | cat\ntouch ../outside/a\nE",
        "sh <<E | cat\ntouch ../outside/a\nE",
        "timeout 60 squeue | wc -l",
    ];
    results(&lab, &[], denied.map(bash)).iter().for_each(|result| holds(result, ESCALATE));
    let innocent = ["cat log", "cat log | tail", "yes \"$(cat log)\" | head", "cd . && grep . log"];
    results(&lab, &[], innocent.map(bash)).iter().for_each(|result| lacks(result, "sandbox"));

    let unchanged = "mkdir d && echo $_; false | true; echo ${PIPESTATUS[0]} $_; false | cat";
    assert_eq!(results(&lab, &[], [bash(unchanged)]), ["d\n1 d"]);

    let job = |arguments| call("job", arguments);
    let [_, waited, _, counted] = results(
        &lab,
        &["--set=undo=false"],
        [
            job(json!({"action": "start", "command": "touch ../outside/a"})),
            job(json!({"action": "wait", "id": 1})),
            job(json!({"action": "start", "command": "squeue | wc -l"})),
            job(json!({"action": "wait", "id": 2})),
        ],
    );
    holds(&waited, ESCALATE);
    assert!(counted.ends_with("\n2"), "{counted}");
}

pub(super) fn readonly_runs_commands_that_can_change_nothing(lab: Lab) {
    let mut lab = with_scheduler(lab);
    lab.write("data", "one\ntwo\n");
    lab.set("CARAVAN_WRITABLE_ROOTS", lab.home.outside());
    lab.set("CARAVAN_SANDBOX_NETWORK", "true");
    lab.set("PATH", std::env::var_os("PATH").unwrap());
    let qsub = lab.home.outside().join("bin/qsub").display().to_string();
    lab.set("CARAVAN_ALLOW", format!("{qsub},rm"));
    let steps = [
        bash("gzip <data >$TMPDIR/data.gz && zcat $TMPDIR/data.gz | wc -l"),
        bash("rm data"),
        bash(&format!("rm data | cat; {qsub} job; touch new ../outside/new")),
        bash("bash ../outside/bin/squeue"),
        escalated("rm data"),
        write("data", ""),
    ];
    let (mut command, model) = agent(&lab, &["--permissions=readonly"], steps);
    run(&mut command).success();
    let [counted, removed, _, connected, escalated, written] = &model.results()[..] else {
        panic!("{:?}", model.results())
    };
    assert_eq!(counted.trim(), "2");
    [removed, escalated, written].iter().for_each(|result| holds(result, "mode is readonly"));
    lacks(connected, "8 PD");
    assert_eq!(lab.home.read("data"), "one\ntwo\n");
    assert!(["new", "../outside/new", "../outside/log"].iter().all(|path| !lab.home.has(path)));
    let offered = model.requests()[0].tools();
    let is_offered = |name: &&str| offered.iter().any(|tool| tool == name);
    assert!(["bash", "read_file"].iter().all(is_offered));
    assert!(!["write_file", "patch", "sed", "touch", "mkdir"].iter().any(is_offered));
}

/// Makes `demo-1-py3-none-any.whl`.
const WHEEL: &str = r#"import zipfile
with zipfile.ZipFile('demo-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('demo.py', 'ANSWER = 42')
    wheel.writestr('demo-1.dist-info/METADATA', 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n')
    wheel.writestr('demo-1.dist-info/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n')
    wheel.writestr('demo-1.dist-info/RECORD', '')
"#;

pub(super) fn one_approval_lets_pip_install_confined(mut lab: Lab) {
    let venv = ["-m", "venv", "--without-pip", "--system-site-packages", "../home/env"];
    let has_pip = lab.command(PYTHON).args(["-m", "pip", "--version"]).output();
    if has(has_pip.is_ok_and(|ran| ran.status.success()), "pip").is_none() {
        return;
    }
    run(lab.command(PYTHON).args(venv)).success();
    run(lab.command(PYTHON).args(["-c", WHEEL])).success();
    let wheel = std::fs::read(lab.home.workspace().join("demo-1-py3-none-any.whl")).unwrap();
    let index = Server::serve(move |request| match request.path.ends_with(".whl") {
        true => Response::new(200, "application/zip", wheel.clone()),
        false => Response::new(200, "text/html", "<a href='/demo-1-py3-none-any.whl'>demo</a>"),
    });
    lab.set("PIP_CONFIG_FILE", "/dev/null");
    lab.set("PIP_INDEX_URL", index.url());
    lab.set("PIP_RETRIES", "0");
    lab.set("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    let install = "python -m pip install demo 2>&1 | tail -n 1";
    let steps = [
        bash("source ~/env/bin/activate"),
        bash(install),
        escalated(&format!("{install}; touch ../outside/a")),
        bash("python -c 'import demo; print(demo.ANSWER)'"),
    ];
    let (command, model) = agent(&lab, &["--quiet"], steps);
    let mut terminal = lab.on_terminal(&command);
    terminal.expect("grant the network and writing in").expect("home/env").expect("Allow?");
    assert_eq!(terminal.send("i").wait(), 0);
    let results = model.results();
    holds(&results[1], "sandbox_network");
    holds(&results[2], "Successfully installed demo-1");
    assert_eq!(results[3], "42");
    assert!(!lab.home.has("../outside/a"));
}
