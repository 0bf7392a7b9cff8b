//! A running child and everything it starts, which end together.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitOptions};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use super::{Launch, watchdog};

/// A child in a session of its own, with no terminal.
///
/// Its process group is killed when this is dropped, and when our own process dies.
#[derive(Debug)]
pub struct Process {
    child: Child,
    group: Pid,
    stop: Vec<String>,
    detached: bool,
}

impl Process {
    /// Starts the command.
    pub fn spawn(launch: Launch) -> io::Result<Self> {
        let Launch { command, stop } = launch;
        watchdog::start()?;
        let child = tokio::process::Command::from(command).spawn()?;
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
            .ok_or(io::ErrorKind::NotFound)?;
        let process = Self { child, group, stop, detached: false };
        watchdog::watch(process.group(), &process.stop)?;
        Ok(process)
    }

    /// The ends of the streams that were set to [`Stdio::piped`].
    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.child.stdin.take(), self.child.stdout.take(), self.child.stderr.take())
    }

    /// Waits for the child itself; what it started in the background may still run.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    pub(crate) fn group(&self) -> i32 {
        self.group.as_raw_nonzero().get()
    }

    /// Asks the group to end.
    pub(crate) fn terminate(&self) {
        let _ = rustix::process::kill_process_group(self.group, Signal::TERM);
    }

    /// Whether any process of the group is left, once the child itself has been waited for.
    pub(crate) fn has_survivors(&self) -> bool {
        // Where undo has made us adopt orphans, those that have ended wait for us.
        while let Ok(Some(_)) = rustix::process::waitpgid(self.group, WaitOptions::NOHANG) {}
        rustix::process::test_kill_process_group(self.group).is_ok()
    }

    /// What [`end_group`] needs besides the group's id.
    pub(crate) fn stop_command(&self) -> &[String] {
        &self.stop
    }

    /// Lets the group outlive us.
    pub(crate) fn detach(mut self) {
        self.detached = true;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.detached {
            let ended_by_itself =
                matches!(self.child.try_wait(), Ok(Some(status)) if status.code().is_some());
            end_group(self.group(), if ended_by_itself { &[] } else { &self.stop });
        }
        watchdog::forget(self.group());
    }
}

/// Kills a process group, and starts `stop` without waiting for it.
pub(crate) fn end_group(group: i32, stop: &[String]) {
    if let Some(group) = Pid::from_raw(group.max(0)).filter(|group| !group.is_init()) {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
    if let [program, args @ ..] = stop {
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
}
