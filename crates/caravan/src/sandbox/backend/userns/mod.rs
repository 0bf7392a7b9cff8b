//! Confines a command in user, mount, process, IPC and network namespaces that it makes itself.
//!
//! It needs no helper program, and no system call newer than Linux 4.18. Everything is planned
//! before `fork`; the child only makes system calls.

mod init;
mod mounts;

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::DumpableBehavior;
use rustix::thread::UnshareFlags;

use self::mounts::Plan;
use super::explain::{self, Walls};
use super::seccomp::{Deny, Filter};
use super::{environment, sockets, trial, view};
use crate::sandbox::{Confinement, Exec, Inspection, Launch, Sandbox};

pub(super) struct Userns {
    /// Many clusters allow user namespaces but no network namespaces. Seccomp stands in there.
    has_network_namespace: bool,
}

impl Userns {
    pub(super) fn open() -> io::Result<Self> {
        let try_with = |has_network_namespace| {
            let userns = Self { has_network_namespace };
            trial::run(&userns).map(|()| userns)
        };
        try_with(true)
            .or_else(|_| try_with(false))
            .map_err(|why| io::Error::other(format!("cannot set up a user namespace: {why}")))
    }
}

impl Sandbox for Userns {
    fn name(&self) -> &str {
        "userns"
    }

    fn confine(&self, exec: &Exec, confinement: &Confinement) -> io::Result<Launch> {
        confinement.prepare()?;
        let mut view = view::of(confinement);
        sockets::hide(&mut view, confinement);
        let plan = Plan::new(&view)?;
        let own_network = !confinement.network && self.has_network_namespace;
        let no_sockets = !confinement.network && !self.has_network_namespace;
        let filter = Filter::new(Deny {
            unusual_sockets: !confinement.network,
            internet_sockets: no_sockets,
            unix_sockets: no_sockets,
            truncation: false,
        })?;
        let identity = Identity::ours();
        let dir = CString::new(std::path::absolute(&exec.dir)?.as_os_str().as_bytes())?;

        let mut launch = exec.on_host();
        launch.command.envs(environment::confined(exec, confinement));
        // SAFETY: the closure only makes system calls, on values that were built before the fork.
        unsafe {
            launch.command.pre_exec(move || {
                enter_namespaces(&identity, own_network)?;
                plan.carry_out()?;
                // The directory that we were started in lies under the new mounts.
                rustix::process::chdir(&dir)?;
                init::continue_under_init(|| plan.mount_proc())?;
                filter.enforce()
            })
        };
        Ok(launch)
    }

    fn inspection(&self) -> Inspection {
        Inspection::ByOwner
    }

    fn gaps(&self) -> Vec<String> {
        let mut gaps = sockets::GAPS.to_vec();
        gaps.push("An automounted directory is missing unless it was mounted before the command.");
        if !self.has_network_namespace {
            gaps.push(
                "This system allows no network namespaces, so without `sandbox_network` local \
                 sockets are denied too.",
            );
        }
        gaps.into_iter().map(String::from).collect()
    }

    fn explain(&self, status: i32, output: &str, confinement: &Confinement) -> Option<String> {
        let walls = if self.has_network_namespace || confinement.network {
            Walls::NAMESPACES
        } else {
            Walls { loopback: false, unix_sockets: false, ..Walls::NAMESPACES }
        };
        explain::denial(status, output, confinement, walls)
    }

    fn guards_git(&self) -> bool {
        true
    }
}

/// The maps that make a command the same user inside as outside.
struct Identity {
    user: String,
    group: String,
}

impl Identity {
    fn ours() -> Self {
        let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
        let same = |id: u32| format!("{id} {id} 1");
        Self { user: same(user.as_raw()), group: same(group.as_raw()) }
    }
}

fn enter_namespaces(identity: &Identity, own_network: bool) -> io::Result<()> {
    let mut kinds =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    kinds.set(UnshareFlags::NEWNET, own_network);
    // SAFETY: the table of open files stays as it is.
    unsafe { rustix::thread::unshare_unsafe(kinds) }?;
    // Only a dumpable process may write its maps. After that, this copy of our memory is closed.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    write(c"/proc/self/setgroups", "deny")?;
    write(c"/proc/self/uid_map", &identity.user)?;
    write(c"/proc/self/gid_map", &identity.group)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if own_network { raise_loopback() } else { Ok(()) }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
