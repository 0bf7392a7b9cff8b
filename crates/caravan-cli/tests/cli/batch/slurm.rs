//! Arrays and the `job` tool, on a real Slurm that each test starts.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::*;
use crate::support::steps::{Scene, escalated, files_under, holds, lacks};
use crate::support::{require, skip};

const KEY: &str = "sk-test-0123456789abcdef";

/// Its daemons and jobs have a process namespace, which ends when this does.
struct Cluster {
    dir: TempDir,
    init: Child,
}

/// Runs `test` on a thread whose network is the cluster's, and reaches nothing else.
fn on_cluster(test: impl FnOnce(&Cluster) + Send) {
    let programs = ["slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare"];
    if !programs.into_iter().all(|program| require(program).is_some()) {
        return;
    }
    let has_run = std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            // SAFETY: these flags change only the namespaces of the calling thread.
            let is_apart = unsafe { libc::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWUTS) } == 0;
            is_apart.then(|| test(&Cluster::start())).is_some()
        });
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    if !has_run {
        skip("root, to start Slurm in namespaces of its own");
    }
}

impl Cluster {
    fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let mut init = Command::new("unshare")
            .args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"])
            .arg(include_str!("cluster.sh"))
            .current_dir(dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let said = BufReader::new(init.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "{}", fs::read_to_string(dir.path().join("daemons.log")).unwrap());
        Self { dir, init }
    }

    fn conf(&self) -> String {
        self.dir.path().join("slurm.conf").to_str().unwrap().into()
    }

    #[track_caller]
    fn run(&self, program: &str, args: &[&str]) -> String {
        let output = Command::new(program).args(args).env("SLURM_CONF", self.conf()).output();
        Ran::from(output.unwrap()).success().stdout
    }

    fn queue(&self, job: &str, format: &str) -> String {
        self.run("squeue", &["-h", "--array", "--states=all", "--jobs", job, "--format", format])
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.init.wait();
    }
}

/// Sends SIGKILL to one shard of this user's batch.
fn kill_shard(home: &Home, index: usize) {
    let (dir, index) = (home.outside().join("out"), format!("--index={index}"));
    let shard = fs::read_dir("/proc").unwrap().flatten().find(|process| {
        let words = fs::read(process.path().join("cmdline")).unwrap_or_default();
        let has = |word: &[u8]| words.split(|&byte| byte == 0).any(|found| found == word);
        has(dir.as_os_str().as_bytes()) && has(index.as_bytes())
    });
    let pid = shard.unwrap().file_name().to_str().unwrap().parse().unwrap();
    let pid = rustix::process::Pid::from_raw(pid).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
}

#[test]
fn an_array_ends_with_one_result_a_task_though_shards_are_killed_and_preempted() {
    on_cluster(|cluster| {
        let model = Obedient::start();
        let prompts: Vec<_> = (0..12).map(|at| format!("$ echo {at} | tee -a log")).collect();
        let prompts: Vec<_> = prompts.iter().map(String::as_str).collect();
        let task = |(at, prompt)| json!({"prompt": prompt, "dir": format!("d{at}")});
        let tasks: Value = prompts.iter().enumerate().map(task).collect();
        let home =
            Home::new(&model.server).env("SLURM_CONF", &cluster.conf()).env("OPENAI_API_KEY", KEY);
        let home = (0..12).fold(home, |home, at| home.file(format!("d{at}/log"), ""));
        let home = home.file("tasks.jsonl", tasks.to_string());
        let flags =
            ["--write", "--jobs=1", "--slurm", "--shards=50", "--time=20", "--system=Be 'brief'."];

        // Each of two shards has finished one task, and is in the middle of the next.
        model.hold(&[prompts[3], prompts[4]]);
        let submitted = batch(&home, &flags).success().says("an array of 3");
        let job = submitted.stdout.trim();
        model.await_held(2);
        assert_eq!(cluster.queue(job, "%l"), "20:00\n".repeat(3));
        batch(&home, &flags).exits(2).says(&format!("is Slurm job {job}"));

        kill_shard(&home, 0);
        eventually("Slurm sees the death", || cluster.queue(job, "%K %T").contains("0 FAILED"));
        model.hold(&[]);
        cluster.run("scontrol", &["requeue", &format!("{job}_0,{job}_1")]);
        batch(&home, &[&flags[..], &["--wait"]].concat()).success().says("12 tasks: 12 succeeded");

        assert_eq!(column(&home, "result"), (0..12).map(|at| at.to_string()).collect::<Value>());
        for (at, prompt) in prompts.iter().enumerate() {
            assert_eq!(home.read(format!("d{at}/log")), format!("{at}\n"), "its command ran once");
            assert_eq!(model.asked(prompt), if at == 3 || at == 4 { 3 } else { 2 }, "{prompt}");
        }
        let files = files_under(&home.workspace().join(OUT));
        assert_eq!(files.iter().filter(|file| file.ends_with("result.json")).count(), 12);
        files
            .iter()
            .for_each(|file| lacks(&String::from_utf8_lossy(&fs::read(file).unwrap()), KEY));
        let request = model.server.requests().pop().unwrap();
        holds(&request.headers["authorization"], KEY);
        holds(&request.body, "Be 'brief'.");
    });
}

#[test]
fn an_array_can_be_drafted_refused_cancelled_and_submitted_again() {
    on_cluster(|cluster| {
        let model = Obedient::start();
        let home = model.home(&["a", "give up"]).env("SLURM_CONF", &cluster.conf());
        let flags =
            ["--slurm", "--dry-run", "--shards=3", "--throttle=1", "--gpus=1", "--", "--mem=4G"];
        let script = batch(&home, &flags).success().stdout;
        ["--array=0-1%1", "--gpus=1", "--mem=4G", " batch shard "]
            .iter()
            .for_each(|part| holds(&script, part));
        assert!(!home.has(OUT));
        batch(&home, &["--slurm", "--", "--array=0-9"]).exits(2).says("use --shards");
        batch(&home, &["--slurm", "--partition=none"]).exits(2).says("invalid partition");

        let job = batch(&home, &["--slurm", "--partition=closed"]).success().stdout;
        holds(status(&home)["slurm"]["state"].as_str().unwrap(), "PENDING");
        home.caravan(&["batch", "cancel", OUT]).success();
        assert_eq!(cluster.queue(job.trim(), "%T"), "CANCELLED\n");

        batch(&home, &["--slurm", "--wait"]).exits(1).says("1 succeeded, 1 failed");
        assert_eq!(status(&home)["slurm"]["state"], "COMPLETED");
    });
}

fn submit(command: &str, options: &[&str]) -> Response {
    call("job", json!({"action": "submit", "command": command, "sbatch_options": options}))
}

fn job(action: &str, id: u32) -> Response {
    call("job", json!({"action": action, "id": id}))
}

#[test]
fn slurms_own_commands_work_within_a_confined_line() {
    on_cluster(|cluster| {
        let scene = Scene::new(|home| {
            home.env("SLURM_CONF", &cluster.conf()).file("dir/job.sh", "#!/bin/sh\ntrue\n")
        });
        let [_, _, counted, partitions, shown] = scene.run(
            &["--set=allow=sbatch"],
            [
                bash("cd dir && id=$(sbatch --parsable -p closed job.sh) && echo $id >id"),
                bash("cat job.sh | sbatch -p closed 2>&1"),
                bash("squeue --me -h | wc -l"),
                bash("sinfo 2>&1"),
                bash("scontrol show job $(cat id) | grep WorkDir"),
            ],
        );
        assert_eq!(counted, "2");
        holds(&partitions, "closed");
        assert!(shown.ends_with("/work/dir"), "{shown}");
        let [read] = scene.run(&["--permissions=readonly"], [bash("squeue --me -h | wc -l")]);
        assert_eq!(read, "2");
    });
}

#[test]
fn the_job_tool_submits_only_when_allowed_and_sleeps_until_the_end() {
    on_cluster(|cluster| {
        let scene =
            Scene::new(|home| home.env("SLURM_CONF", &cluster.conf()).env("OPENAI_API_KEY", KEY));
        let [refused] = scene.run(&[], [submit("true", &[])]);
        holds(&refused, "ERR_APPROVAL_REQUIRED");
        assert_eq!(cluster.run("squeue", &["-h", "--states=all"]), "");

        let flags = ["--session=s", "--set=allow=sbatch", "--set=deny=rm"];
        let script = r#"sleep 1; printf '%s\n' "$SLURM_JOB_NAME in ${PWD##*/}, key ${OPENAI_API_KEY-none}"; exit 3"#;
        let [denied, unknown, submitted, ended, queued, unconfined] = scene.run(
            &flags,
            [
                submit("cd data && rm -r old", &[]),
                submit("true", &["--partition=none"]),
                submit(script, &["--job-name=it's mine"]),
                job("wait", 1),
                submit("true", &["--partition=closed"]),
                escalated("true"),
            ],
        );
        holds(&denied, "deny rules forbid `rm`");
        holds(&unknown, "invalid partition");
        holds(&submitted, "Submitted job 1");
        holds(&ended, "FAILED with exit status 3");
        holds(&ended, "it's mine in work, key none");
        holds(&queued, "Submitted job 2");
        holds(&unconfined, "ERR_APPROVAL_REQUIRED");

        let [listed, cancelled] = scene.run(&flags, [job("list", 0), job("cancel", 2)]);
        holds(&listed, "Job 2: on Slurm, PENDING");
        holds(&cancelled, "cancelled");
        assert_eq!(cluster.run("squeue", &["-h"]), "");
    });
}
