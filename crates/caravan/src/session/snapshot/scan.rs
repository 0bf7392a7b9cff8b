//! Reads a workspace into a manifest and blobs. It writes nothing there and follows no link.
//!
//! A scan that will be compared with an earlier one covers what that one covered and leaves out what
//! it left out, whatever the ignore files say by now.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, DirEntry, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Instant;

use super::blobs::{self, Blobs, PutError};
use super::manifest::{Contents, Kind, Manifest, Name, Node, SECOND, Stat, Time, time_of};
use super::{Limits, SnapshotError, Uncovered};
use crate::ignores::{self, Rules};

/// A file changed this recently may change again and keep its times: some file systems count in
/// whole seconds, and the workspace's clock may not be the store's.
const RACY: Time = 2 * SECOND;

/// The entries of one folder that must be compared, whatever the limits say.
const MAX_FOLDER: usize = 1_000_000;

/// The earlier snapshot that a scan will be compared with.
pub(super) struct Base<'a> {
    manifest: &'a Manifest,
    taken: Time,
    covered_inodes: HashSet<u64>,
}

impl<'a> Base<'a> {
    pub(super) fn new(manifest: &'a Manifest, taken: Time) -> Self {
        let covered = manifest.iter().filter(|(_, node)| node.uncovered().is_none());
        Self { manifest, taken, covered_inodes: covered.map(|(_, node)| node.stat.inode).collect() }
    }

    /// Whether this existed before the snapshot without being in it, so that it may be the only copy
    /// of someone's work.
    fn missed(&self, name: &Name, found: &Metadata, stat: Stat) -> bool {
        // Where there are no birth times, a move at least keeps the modification time.
        let born = found.created().map_or(stat.mtime, time_of);
        let taken = if born % SECOND == 0 { self.taken - self.taken % SECOND } else { self.taken };
        // Some file systems do not keep inode numbers.
        let is_same = |old: &Node| old.stat.mtime == stat.mtime || (old.is_dir() && found.is_dir());
        born < taken
            && !self.covered_inodes.contains(&stat.inode)
            && !self.manifest.get(&name.0).is_some_and(is_same)
    }
}

pub(super) struct Scan<'a> {
    pub(super) workspace: &'a Path,
    pub(super) secret: HashSet<Name>,
    pub(super) limits: &'a Limits,
    pub(super) base: Option<Base<'a>>,
    /// The latest manifest. A file whose times are as they were then is not read.
    pub(super) cache: &'a Manifest,
    pub(super) now: Time,
    pub(super) deadline: Instant,
    pub(super) cancelled: &'a dyn Fn() -> bool,
}

/// An entry whose contents are still to be read.
enum Met {
    Done(Node),
    Dir(Stat),
    File(Stat, Unread),
}

#[derive(Clone, Copy)]
struct Unread {
    size: u64,
    ctime: Time,
}

fn uncovered(why: Uncovered, stat: Stat) -> Node {
    Node { kind: Kind::Uncovered(why), stat }
}

impl Scan<'_> {
    pub(super) fn run(&self, blobs: &mut Blobs) -> Result<Manifest, SnapshotError> {
        let (mut nodes, mut files, mut dirs) = (Vec::new(), Vec::new(), VecDeque::new());
        let root = Name::default();
        let mut rules = Rules::around(self.workspace);
        let mut met = match self.meet(&root, || false, || fs::symlink_metadata(self.workspace)) {
            Ok(met) => vec![(root, met)],
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(_) => vec![(root, Met::Done(uncovered(Uncovered::Unreadable, Stat::default())))],
        };
        let known = self.base.as_ref().map_or(0, |base| base.manifest.iter().len());
        let mut room = self.limits.entries.saturating_add(known);
        // Breadth first, so that a cap cuts off what is deep and not what sorts last.
        loop {
            room = room.saturating_sub(met.len());
            for (name, met) in met.drain(..) {
                match met {
                    Met::Done(node) => nodes.push((name, node)),
                    Met::File(stat, unread) => files.push((name, stat, unread)),
                    Met::Dir(stat) => dirs.push_back((name, stat, rules.clone())),
                }
            }
            let Some((dir, stat, outer)) = dirs.pop_front() else { break };
            rules = outer;
            let kind = match self.list(&dir, &mut rules, room)? {
                Ok(entries) => {
                    met = entries;
                    Kind::Dir
                }
                Err(why) => Kind::Uncovered(why),
            };
            nodes.push((dir, Node { kind, stat }));
        }
        self.save(files, blobs, &mut nodes)?;
        Ok(nodes.into_iter().collect())
    }

    fn earlier(&self, name: &Name) -> Option<&Node> {
        self.base.as_ref()?.manifest.get(&name.0)
    }

    fn is_late(&self) -> Result<bool, SnapshotError> {
        if (self.cancelled)() {
            return Err(SnapshotError::Cancelled);
        }
        Ok(Instant::now() >= self.deadline)
    }

    /// All the entries of `dir`, or why it is left out whole.
    fn list(
        &self,
        dir: &Name,
        rules: &mut Rules,
        room: usize,
    ) -> Result<Result<Vec<(Name, Met)>, Uncovered>, SnapshotError> {
        let path = self.workspace.join(dir.path());
        let was_covered = self.earlier(dir).is_some_and(Node::is_dir);
        let room = if was_covered { MAX_FOLDER } else { room };
        let listed = fs::read_dir(&path).and_then(|all| all.take(room.saturating_add(1)).collect());
        let Ok(entries): io::Result<Vec<DirEntry>> = listed else {
            return Ok(Err(Uncovered::Unreadable));
        };
        match entries.len() > room {
            true if was_covered => return Err(SnapshotError::Crowded { path }),
            true => return Ok(Err(Uncovered::TooMany)),
            false => {}
        }
        let names: Vec<_> = entries.iter().map(DirEntry::file_name).collect();
        if dir.in_git().is_some() {
            *rules = Rules::default();
        } else if names.iter().any(|name| ignores::holds_rules(name)) {
            *rules = std::mem::take(rules).inside(&path);
        }

        // A new folder that ignores all of itself, as a virtual environment does, stays whole.
        let guards_ignore_files = self.base.is_none() || was_covered;
        let mut met = Vec::with_capacity(entries.len());
        for (entry, file_name) in entries.iter().zip(names) {
            if self.is_late()? && !was_covered {
                return Ok(Err(Uncovered::OutOfTime));
            }
            let is_ignored = || {
                !rules.is_empty()
                    && file_name != ".git"
                    && !(guards_ignore_files
                        && ignores::FILES.iter().any(|file| file_name == *file))
                    && rules
                        .ignore(&entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()))
            };
            let name = dir.join(&file_name);
            match self.meet(&name, is_ignored, || entry.metadata()) {
                Ok(found) => met.push((name, found)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied && is_shut(&path) => {
                    return Ok(Err(Uncovered::Unreadable));
                }
                Err(_) => {
                    met.push((name, Met::Done(uncovered(Uncovered::Unreadable, Stat::default()))));
                }
            }
        }
        Ok(Ok(met))
    }

    fn meet(
        &self,
        name: &Name,
        is_ignored: impl FnOnce() -> bool,
        metadata: impl FnOnce() -> io::Result<Metadata>,
    ) -> io::Result<Met> {
        let earlier = self.earlier(name);
        let left_out = match earlier {
            _ if self.secret.contains(name) => Some(Uncovered::Secret),
            Some(earlier) => earlier.uncovered(),
            None => is_ignored().then_some(Uncovered::Ignored),
        };
        if let Some(why @ (Uncovered::Secret | Uncovered::Ignored)) = left_out {
            return Ok(Met::Done(uncovered(why, Stat::default())));
        }
        let found = metadata()?;
        let nanos = |seconds: i64, rest| seconds.saturating_mul(SECOND).saturating_add(rest);
        let stat = Stat {
            mode: found.mode() & 0o7777,
            uid: found.uid(),
            gid: found.gid(),
            inode: found.ino(),
            mtime: nanos(found.mtime(), found.mtime_nsec()),
        };
        Ok(if let Some(why) = left_out {
            Met::Done(uncovered(why, stat))
        } else if self.base.as_ref().is_some_and(|base| base.missed(name, &found, stat)) {
            Met::Done(uncovered(Uncovered::MovedIn, stat))
        } else if found.is_dir() {
            Met::Dir(stat)
        } else if found.is_symlink() {
            let target = fs::read_link(self.workspace.join(name.path()).components().as_path())?;
            Met::Done(Node { kind: Kind::Link(Name::of(&target)), stat })
        } else if !found.is_file() {
            Met::Done(uncovered(Uncovered::Special, stat))
        } else if found.len() > self.limits.file_bytes && name.in_git().is_none() {
            Met::Done(uncovered(Uncovered::TooLarge, stat))
        } else {
            Met::File(
                stat,
                Unread { size: found.len(), ctime: nanos(found.ctime(), found.ctime_nsec()) },
            )
        })
    }

    fn save(
        &self,
        mut files: Vec<(Name, Stat, Unread)>,
        blobs: &mut Blobs,
        nodes: &mut Vec<(Name, Node)>,
    ) -> Result<(), SnapshotError> {
        // Small files are the ones that people write.
        files.sort_by_cached_key(|(name, _, file)| (self.earlier(name).is_none(), file.size));
        // The session log must still fit, and some file systems report no size at all.
        let disk = rustix::fs::statvfs(&blobs.dir).ok().filter(|disk| disk.f_blocks > 0);
        let room = disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize) / 2);
        let room = room.saturating_add(blobs.added);
        let mut total: u64 = 0;
        for (name, stat, file) in files {
            let cached = self.cached(&name, stat, file);
            // What a comparison has no need to copy costs it nothing.
            let cost = if cached.is_some() && self.base.is_some() { 0 } else { file.size };
            let kind = if total.saturating_add(cost) > self.limits.total_bytes {
                Kind::Uncovered(Uncovered::OverTotal)
            } else if let Some(contents) = cached {
                Kind::File(contents.clone())
            } else if self.is_late()? && self.earlier(&name).is_none() {
                Kind::Uncovered(Uncovered::OutOfTime)
            } else if blobs.added.saturating_add(blobs::footprint(file.size)) > room {
                Kind::Uncovered(Uncovered::NoRoom)
            } else {
                match self.read(&name, file, blobs) {
                    Ok(contents) => Kind::File(contents),
                    Err(PutError::Source(error)) if error.kind() == ErrorKind::NotFound => continue,
                    Err(PutError::Source(_)) => Kind::Uncovered(Uncovered::Unreadable),
                    Err(PutError::Store(cause)) => {
                        return Err(SnapshotError::store(&blobs.dir)(cause));
                    }
                }
            };
            total += if matches!(kind, Kind::File(_)) { cost } else { 0 };
            nodes.push((name, Node { kind, stat }));
        }
        Ok(())
    }

    fn cached(&self, name: &Name, stat: Stat, file: Unread) -> Option<&Contents> {
        let node = self.cache.get(&name.0).filter(|node| node.stat == stat)?;
        let Kind::File(contents) = &node.kind else { return None };
        (contents.size == file.size && contents.ctime == Some(file.ctime)).then_some(contents)
    }

    fn read(&self, name: &Name, file: Unread, blobs: &mut Blobs) -> Result<Contents, PutError> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let path = self.workspace.join(name.path());
        let source = OpenOptions::new().read(true).custom_flags(flags).open(path);
        let (blob, size) = blobs.put(source.map_err(PutError::Source)?, file.size)?;
        let is_settled = file.ctime < self.now.saturating_sub(RACY);
        Ok(Contents { blob, size, ctime: is_settled.then_some(file.ctime) })
    }
}

/// Whether a folder lacks the permission to look anything up in it.
fn is_shut(dir: &Path) -> bool {
    fs::symlink_metadata(dir.join(".")).is_err()
}
