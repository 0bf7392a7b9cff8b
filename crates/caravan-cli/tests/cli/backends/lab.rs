//! An ordinary user with one backend set up, and tables of commands to try in it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use super::Backend;
use crate::support::{Home, Pty, Ran, Response, Server, finish, require, skip};

/// Whom the commands run as when the tests run as root.
const NOBODY: u32 = 65534;

/// Settings that need no systemd, FUSE or capabilities.
const PODMAN_CONFIG: &str = r#"
[containers]
default_ulimits = ["nofile=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
"#;

/// `probe.c`, linked statically so that it runs in any image.
static PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("probe.c"), include_str!("probe.c")).unwrap();
    run(Command::new("cc").args(["-static", "-o", "probe", "probe.c"]).current_dir(&dir)).success();
    fs::read(dir.path().join("probe")).unwrap()
});

/// A shell command, and whether it must succeed when confined. Unconfined, each must.
pub(super) type Case<'a> = (&'a str, bool);

pub(super) struct Lab {
    pub(super) backend: Backend,
    pub(super) home: Home,
    /// Holds the binary where any user can reach it.
    bin: TempDir,
    user: Option<u32>,
    /// Commands that make a private namespace look like another machine, for Caravan to run in.
    machine: Option<&'static str>,
    env: Vec<(String, PathBuf)>,
}

impl Lab {
    pub(super) fn new(backend: Backend) -> Option<Self> {
        let bin = TempDir::new().unwrap();
        fs::set_permissions(&bin, fs::Permissions::from_mode(0o755)).unwrap();
        let (built, ours) = (env!("CARGO_BIN_EXE_caravan"), bin.path().join("caravan"));
        if fs::hard_link(built, &ours).is_err() {
            run(Command::new("cp").arg(built).arg(ours)).success();
        }
        // Bubblewrap fails if another test closes a socket that it is about to cover. It covers only
        // those that its user may write, so it gets a user that no other test has.
        static UNUSED: AtomicU32 = AtomicU32::new(60_000);
        let user = rustix::process::geteuid().is_root().then(|| match backend {
            Backend::Bwrap => UNUSED.fetch_add(1, Ordering::Relaxed),
            _ => NOBODY,
        });
        let mut lab =
            Self { backend, home: Home::empty(), bin, user, machine: None, env: Vec::new() };
        lab.set("CARAVAN_SANDBOX_TYPE", backend.name());
        require("cc")?;
        if let Backend::Landlock(cap) | Backend::Layered(cap) = backend {
            lab.set("CARAVAN_LANDLOCK_ABI", cap.to_string());
            let oldest = if backend.has_namespaces() { 2 } else { 1 };
            let needed = if cap == super::NEWEST { oldest } else { cap };
            has(kernel_abi() >= needed, &format!("Landlock ABI {needed}"))?;
        }
        match backend {
            Backend::Landlock(_) => {}
            _ if !lab.may_make_namespaces() => has(false, "user namespaces")?,
            Backend::Userns | Backend::Layered(_) => {}
            Backend::OldUserns => lab.set("CARAVAN_LANDLOCK_ABI", "0"),
            Backend::Bwrap => _ = require("bwrap")?,
            Backend::Podman => lab.import_image()?,
            Backend::Apptainer => {
                require("apptainer")?;
                let image = lab.make_image()?;
                lab.set("CARAVAN_SANDBOX_IMAGE", image);
            }
        }
        Some(lab)
    }

    /// For tools that only the user who runs the tests can reach.
    pub(super) fn without_changing_user(mut self) -> Self {
        self.user = self.user.map(|_| 0);
        self
    }

    pub(super) fn on_machine(mut self, setup: &'static str) -> Option<Self> {
        has(self.may_make_namespaces(), "user namespaces")?;
        self.machine = Some(setup);
        Some(self)
    }

    /// Whether this is Landlock, without what came with ABI `version`.
    pub(super) fn is_landlock_before(&self, version: u32) -> bool {
        matches!(self.backend, Backend::Landlock(cap) if cap.min(kernel_abi()) < version)
    }

    /// Whether Landlock is in use, alone or on top, with what came with ABI `version`.
    pub(super) fn has_landlock(&self, version: u32) -> bool {
        let (Backend::Landlock(cap) | Backend::Layered(cap)) = self.backend else { return false };
        cap.min(kernel_abi()) >= version
    }

    /// Has the agent's model make these calls and then finish.
    pub(super) fn script(&mut self, calls: impl IntoIterator<Item = Response>) -> Server {
        let model = Server::script(calls.into_iter().chain([finish("done")]));
        self.set("CARAVAN_PROVIDER", "openai");
        self.set("CARAVAN_MODEL", "gpt-4o-mini");
        self.set("CARAVAN_BASE_URL", format!("{}/v1", model.url()));
        model
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<PathBuf>) {
        self.env.push((name.into(), value.into()));
    }

    /// Writes a file, relative to the workspace.
    pub(super) fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.home.workspace().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(super) fn install_probe(&self) {
        // Copied by a child: a file that one of our threads has had open may refuse to run.
        self.write("probe.bytes", &*PROBE);
        run(self.command("install").args(["probe.bytes", "probe"])).success();
    }

    /// A program to run unconfined as the user, who is given every file made so far.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let model = self.home.command(&[]);
        let mut command = Command::new(program);
        command.current_dir(self.home.workspace()).stdin(Stdio::null()).env_clear();
        command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(self.env.iter().cloned());
        if let Some(user) = self.user {
            let owner = format!("{user}:{user}");
            // It fails harmlessly on a file that a running command has just removed.
            run(Command::new("chown").args(["-R", &owner]).arg(self.root()));
            command.uid(user).gid(user);
        }
        command
    }

    pub(super) fn binary(&self) -> PathBuf {
        self.bin.path().join("caravan")
    }

    pub(super) fn caravan(&self, args: &[&str]) -> Command {
        let mut command = self.command(if self.machine.is_some() { "unshare" } else { "env" });
        if let Some(setup) = self.machine {
            command.args(["-Urm", "sh", "-ec", &format!("{setup}\nexec \"$@\""), "sh"]);
        }
        command.arg(self.binary()).args(args);
        command
    }

    /// Starts one of the user's commands on a terminal, which would not keep its user by itself.
    pub(super) fn on_terminal(&self, command: &Command) -> Pty {
        let mut as_user = self.command("setpriv");
        if let Some(user) = self.user {
            as_user.args([
                &format!("--reuid={user}"),
                &format!("--regid={user}"),
                "--clear-groups",
            ]);
        }
        as_user.arg(command.get_program()).args(command.get_args());
        Pty::spawn(
            as_user.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))),
        )
    }

    pub(super) fn confined(&self, script: &str) -> Ran {
        let attempt = || run(&mut self.caravan(&["sandbox", "--", "sh", "-c", script]));
        // Another test may close a socket just as bubblewrap is about to cover it.
        let settled = (0..3).map(|_| attempt()).find(|ran| !ran.stderr.contains("run it again"));
        settled.unwrap_or_else(attempt)
    }

    /// Runs all the cases in one confined shell, since a container is slow to start.
    #[track_caller]
    pub(super) fn check(&self, cases: &[Case]) {
        compare(cases, &self.confined(&script(cases)), "confined");
    }

    /// Shows that it was the sandbox which stopped the cases that failed.
    #[track_caller]
    pub(super) fn check_unconfined(&self, cases: &[Case]) {
        let denied = cases.iter().filter(|(_, allowed)| !allowed);
        let denied: Vec<_> = denied.map(|(case, _)| (*case, true)).collect();
        compare(&denied, &run(self.command("sh").args(["-c", &script(&denied)])), "unconfined");
    }

    fn root(&self) -> PathBuf {
        self.home.home().parent().unwrap().into()
    }

    pub(super) fn may_make_namespaces(&self) -> bool {
        let trial = self.command("unshare").args(["--user", "--mount", "--net", "true"]).output();
        trial.is_ok_and(|output| output.status.success())
    }

    /// A root file system with BusyBox and no bash.
    fn make_image(&self) -> Option<PathBuf> {
        let (busybox, image) = (require("busybox")?, self.root().join("image"));
        for dir in ["bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp"] {
            fs::create_dir_all(image.join(dir)).unwrap();
        }
        self.write(image.join("etc/passwd"), "");
        self.write(image.join("etc/group"), "");
        run(Command::new("cp").arg(&busybox).arg(image.join("bin/busybox"))).success();
        for applet in run(Command::new(busybox).arg("--list")).stdout.lines() {
            let _ = symlink("busybox", image.join("bin").join(applet));
        }
        Some(image)
    }

    fn import_image(&mut self) -> Option<()> {
        require("podman")?;
        require("runc")?;
        let image = self.make_image()?;
        let config = self.home.home().join(".config/containers");
        self.write(config.join("containers.conf"), PODMAN_CONFIG);
        self.write(config.join("storage.conf"), "[storage]\ndriver = \"vfs\"\n");
        fs::create_dir(self.root().join("run")).unwrap();
        self.set("XDG_RUNTIME_DIR", self.root().join("run"));
        self.set("CARAVAN_SANDBOX_IMAGE", "localhost/busybox");
        let import = r#"tar -C "$0" --owner=0 --group=0 -c . | podman import - localhost/busybox"#;
        run(self.command("sh").args(["-c", import]).arg(image)).success();
        Some(())
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.root().join("run").exists() {
            // Ends the process that holds rootless Podman's namespace open.
            let _ = self.command("podman").args(["system", "migrate"]).output();
        }
    }
}

pub(super) fn run(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

pub(super) fn has(present: bool, what: &str) -> Option<()> {
    if !present {
        skip(what);
    }
    present.then_some(())
}

fn kernel_abi() -> u32 {
    // SAFETY: with this flag the call only returns the version.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1) };
    version.try_into().unwrap_or(0)
}

fn script(cases: &[Case]) -> String {
    let line = |(case, _): &Case| format!("if ({case}) >&2; then echo true; else echo false; fi\n");
    cases.iter().map(line).collect()
}

#[track_caller]
fn compare(cases: &[Case], ran: &Ran, how: &str) {
    let results: Vec<_> = ran.stdout.lines().collect();
    assert_eq!(results.len(), cases.len(), "{how}: {}", ran.stderr);
    let wrong =
        cases.iter().zip(results).filter(|((_, works), result)| works.to_string() != *result);
    let wrong: Vec<_> = wrong.map(|(case, _)| case).collect();
    assert!(wrong.is_empty(), "{how}, these went the other way: {wrong:#?}\n{}", ran.stderr);
}
