//! Collects a command's output until the command, or our patience, ends.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use super::Running;
use crate::message::{EventKind, Events};
use crate::tool::capture::Capture;

#[derive(Debug, Clone, Copy)]
pub(in crate::tool) struct Timeouts {
    pub(in crate::tool) total: Duration,
    /// The longest silence.
    pub(in crate::tool) idle: Option<Duration>,
}

pub(super) enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Idle(Duration),
}

pub(super) async fn wait(
    running: &mut Running,
    capture: &mut Capture,
    timeouts: Timeouts,
    events: &Events,
) -> io::Result<Ending> {
    let mut deadline = std::pin::pin!(sleep(timeouts.total));
    let mut chunk = vec![0; 64 * 1024];
    let (mut is_open, idle) = (true, timeouts.idle.unwrap_or(Duration::MAX));
    let status = loop {
        tokio::select! {
            status = running.process.wait() => break status?,
            read = running.output.read(&mut chunk), if is_open => {
                let read = read?;
                is_open = read > 0;
                capture.push(&chunk[..read]).await?;
                events.emit(EventKind::ToolProgress { tail: capture.latest() });
            }
            () = &mut deadline => return Ok(Ending::TimedOut),
            () = sleep(idle) => return Ok(Ending::Idle(idle)),
        }
    };
    // A background child may hold the pipe open for ever, so take only what is in it now.
    let mut waiting = rustix::io::ioctl_fionread(&running.output)?;
    while waiting > 0
        && let read @ 1.. = running.output.read(&mut chunk).await?
    {
        capture.push(&chunk[..read]).await?;
        waiting = waiting.saturating_sub(read as u64);
    }
    Ok(Ending::Exited(status))
}
