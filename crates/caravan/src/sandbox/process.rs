//! A running child and everything it starts, which end together.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::time::{sleep, timeout};

use super::{Launch, supervisor, watchdog};

/// How long a command has between `SIGTERM` and `SIGKILL`.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

/// How long a supervisor can need: a `SIGTERM` from elsewhere gets a grace before ours does.
pub(super) const LONGEST_ENDING: Duration = GRACE.saturating_mul(3);

/// Has a supervisor end its command. No scheduler or shell sends this signal for another reason.
pub(super) const END: Signal = Signal::VTALARM;

const HELPERS_END_WITHIN: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A child in a session of its own, with no terminal.
///
/// It is ended when this is dropped, and when our own process dies. Under a supervisor, so is
/// everything that it started. Without one, its process group is killed.
#[derive(Debug)]
pub struct Process {
    child: Child,
    group: Pid,
    stop: Vec<String>,
    /// Our end of the supervisor's socket, if `child` is one.
    supervisor: Option<UnixStream>,
    report: Option<Report>,
    detached: bool,
}

/// What a supervisor tells us when the command itself has ended.
#[derive(Debug, Clone, Copy)]
pub(super) struct Report {
    pub(super) status: ExitStatus,
    pub(super) has_survivors: bool,
}

impl Report {
    pub(super) fn to_bytes(self) -> [u8; 5] {
        let [a, b, c, d] = self.status.into_raw().to_ne_bytes();
        [a, b, c, d, self.has_survivors.into()]
    }

    fn from_bytes([status @ .., survivors]: [u8; 5]) -> Self {
        let status = ExitStatus::from_raw(i32::from_ne_bytes(status));
        Self { status, has_survivors: survivors != 0 }
    }
}

impl Process {
    /// Starts the command.
    pub fn spawn(launch: Launch) -> io::Result<Self> {
        let Launch { command, stop, supervisor } = launch;
        let supervisor = match supervisor {
            Some(socket) => {
                supervisor::tie(&socket)?;
                socket.set_nonblocking(true)?;
                Some(UnixStream::from_std(socket)?)
            }
            None => watchdog::start().map(|()| None)?,
        };
        let child = tokio::process::Command::from(command).spawn()?;
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
            .ok_or(io::ErrorKind::NotFound)?;
        let process = Self { child, group, stop, supervisor, report: None, detached: false };
        if !process.is_supervised() {
            watchdog::watch(process.group(), &process.stop)?;
        }
        Ok(process)
    }

    /// The ends of the streams that were set to [`Stdio::piped`].
    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.child.stdin.take(), self.child.stdout.take(), self.child.stderr.take())
    }

    /// Waits for the command itself; what it started in the background may still run.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        if let (Some(socket), None) = (&mut self.supervisor, self.report) {
            let mut bytes = [0; 5];
            // It is sent in one piece. There is none if the supervisor was killed.
            let read = socket.read(&mut bytes).await;
            self.report = matches!(read, Ok(5)).then(|| Report::from_bytes(bytes));
        }
        match self.report {
            Some(report) => Ok(report.status),
            None => self.child.wait().await,
        }
    }

    /// Gives what the ended command has left a moment to follow it, as the helpers of `git commit`
    /// and of Python's `multiprocessing` do.
    pub(crate) async fn wait_for_helpers(&mut self) {
        if self.is_supervised() && self.is_running() {
            let _ = timeout(HELPERS_END_WITHIN, self.child.wait()).await;
        }
    }

    /// Sends `SIGTERM` to whatever still runs, kills what outlasts the grace, and waits for that.
    pub async fn end(&mut self) {
        if !self.is_running() {
            return;
        }
        if self.is_supervised() {
            end_supervised(self.group());
            let _ = timeout(LONGEST_ENDING, self.child.wait()).await;
            return;
        }
        self.terminate();
        let ended = async {
            while self.is_running() {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(GRACE, ended).await;
        // An engine may exit on SIGTERM and leave its container running.
        end_group(self.group(), &std::mem::take(&mut self.stop));
    }

    pub(crate) fn group(&self) -> i32 {
        self.group.as_raw_nonzero().get()
    }

    pub(crate) fn is_supervised(&self) -> bool {
        self.supervisor.is_some()
    }

    /// Asks the group to end.
    pub(crate) fn terminate(&self) {
        terminate_group(self.group());
    }

    /// Whether the command, or anything that it started, is left.
    pub(crate) fn is_running(&mut self) -> bool {
        let has_child = matches!(self.child.try_wait(), Ok(None));
        if self.is_supervised() {
            return has_child && self.report.is_none_or(|report| report.has_survivors);
        }
        has_child || {
            // Where undo has made us adopt orphans, those that have ended wait for us.
            while let Ok(Some(_)) = rustix::process::waitpgid(self.group, WaitOptions::NOHANG) {}
            rustix::process::test_kill_process_group(self.group).is_ok()
        }
    }

    /// What [`end_group`] needs besides the group's id.
    pub(crate) fn stop_command(&self) -> &[String] {
        &self.stop
    }

    /// Lets it outlive us.
    pub(crate) fn detach(mut self) {
        self.detached = true;
        self.supervisor.iter().for_each(supervisor::untie);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A supervisor does the rest when its socket closes.
        if self.is_supervised() {
            return;
        }
        if !self.detached {
            let ended_by_itself =
                matches!(self.child.try_wait(), Ok(Some(status)) if status.code().is_some());
            end_group(self.group(), if ended_by_itself { &[] } else { &self.stop });
        }
        watchdog::forget(self.group());
    }
}

/// Has the supervisor in this group end its command, without waiting for that.
pub(crate) fn end_supervised(group: i32) {
    signal_group(group, END);
}

pub(crate) fn terminate_group(group: i32) {
    signal_group(group, Signal::TERM);
}

/// Kills a process group, and starts `stop` without waiting for it.
pub(crate) fn end_group(group: i32, stop: &[String]) {
    signal_group(group, Signal::KILL);
    start_stopper(stop);
}

fn signal_group(group: i32, signal: Signal) {
    if let Some(group) = Pid::from_raw(group.max(0)).filter(|group| !group.is_init()) {
        let _ = rustix::process::kill_process_group(group, signal);
    }
}

fn start_stopper(stop: &[String]) {
    let [program, args @ ..] = stop else { return };
    let stopper = std::process::Command::new(program)
        .args(args)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| watchdog::is_needed_by_engines(name)))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn();
    if let Ok(mut stopper) = stopper {
        std::thread::spawn(move || stopper.wait());
    }
}
