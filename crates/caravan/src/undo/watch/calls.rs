//! The system calls that change files, and what each is about to do.

use std::io;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, O_APPEND, O_CREAT, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY, c_long};

use super::caller::{Caller, Last};
use super::listener::{Notification, When};
use crate::undo::Act;
use crate::undo::image::is_too_long;

const WRITING: i32 = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;

/// Too new for `libc`, and the same on every architecture.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const RWF_NOAPPEND: i32 = 0x20;

/// What a call will do if it succeeds. Paths are resolved.
pub(super) enum Intent {
    Nothing,
    Change(PathBuf, Act),
    Link { from: PathBuf, to: PathBuf },
    Move { from: PathBuf, to: PathBuf },
    Exchange(PathBuf, PathBuf),
}

/// Which arguments name a file.
#[derive(Clone, Copy)]
enum Target {
    /// A path from the working directory.
    Path(usize),
    /// A folder's descriptor, and in the next argument a path from there.
    At(usize),
    /// A descriptor, in the first argument.
    Descriptor,
}

/// The numbers are those of the arguments that hold flags.
#[derive(Clone, Copy)]
enum Shape {
    Open(Target, usize),
    OpenHow,
    #[cfg(target_arch = "x86_64")]
    Creat,
    Make(Target),
    Remove(Target),
    Rename(Target, Target, Option<usize>),
    Link(Target, Target, Option<usize>),
    Metadata(Target, Last),
    MetadataAt(usize),
    Truncate,
    /// It lets a descriptor that was opened for appending change the rest of its file.
    EndAppending(When),
}

fn shapes() -> impl Iterator<Item = (c_long, Shape)> {
    use Last::{Followed, Itself};
    use Shape::*;
    use Target::{At, Descriptor, Path};
    const EVERYWHERE: &[(c_long, Shape)] = &[
        (libc::SYS_openat, Open(At(0), 2)),
        (libc::SYS_openat2, OpenHow),
        (libc::SYS_unlinkat, Remove(At(0))),
        (libc::SYS_mkdirat, Make(At(0))),
        (libc::SYS_mknodat, Make(At(0))),
        (libc::SYS_symlinkat, Make(At(1))),
        (libc::SYS_renameat, Rename(At(0), At(2), None)),
        (libc::SYS_renameat2, Rename(At(0), At(2), Some(4))),
        (libc::SYS_linkat, Link(At(0), At(2), Some(4))),
        (libc::SYS_truncate, Truncate),
        (libc::SYS_ftruncate, EndAppending(When::Always)),
        (libc::SYS_fallocate, EndAppending(When::Always)),
        (libc::SYS_fcntl, EndAppending(When::Is(1, libc::F_SETFL))),
        (libc::SYS_pwritev2, EndAppending(When::HasBits(5, RWF_NOAPPEND))),
        (libc::SYS_fchmod, Metadata(Descriptor, Followed)),
        (libc::SYS_fchmodat, Metadata(At(0), Followed)),
        (SYS_FCHMODAT2, MetadataAt(3)),
        (libc::SYS_fchown, Metadata(Descriptor, Followed)),
        (libc::SYS_fchownat, MetadataAt(4)),
        (libc::SYS_utimensat, MetadataAt(3)),
        (libc::SYS_setxattr, Metadata(Path(0), Followed)),
        (libc::SYS_lsetxattr, Metadata(Path(0), Itself)),
        (libc::SYS_fsetxattr, Metadata(Descriptor, Followed)),
        (SYS_SETXATTRAT, MetadataAt(2)),
        (libc::SYS_removexattr, Metadata(Path(0), Followed)),
        (libc::SYS_lremovexattr, Metadata(Path(0), Itself)),
        (libc::SYS_fremovexattr, Metadata(Descriptor, Followed)),
        (SYS_REMOVEXATTRAT, MetadataAt(2)),
    ];
    #[cfg(target_arch = "x86_64")]
    const OLDER: &[(c_long, Shape)] = &[
        (libc::SYS_open, Open(Path(0), 1)),
        (libc::SYS_creat, Creat),
        (libc::SYS_unlink, Remove(Path(0))),
        (libc::SYS_rmdir, Remove(Path(0))),
        (libc::SYS_mkdir, Make(Path(0))),
        (libc::SYS_mknod, Make(Path(0))),
        (libc::SYS_symlink, Make(Path(1))),
        (libc::SYS_rename, Rename(Path(0), Path(1), None)),
        (libc::SYS_link, Link(Path(0), Path(1), None)),
        (libc::SYS_chmod, Metadata(Path(0), Followed)),
        (libc::SYS_chown, Metadata(Path(0), Followed)),
        (libc::SYS_lchown, Metadata(Path(0), Itself)),
        (libc::SYS_utime, Metadata(Path(0), Followed)),
        (libc::SYS_utimes, Metadata(Path(0), Followed)),
        (libc::SYS_futimesat, Metadata(At(0), Followed)),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    const OLDER: &[(c_long, Shape)] = &[];
    EVERYWHERE.iter().chain(OLDER).copied()
}

/// The calls that must wait for us. Reading never does.
pub(super) fn watched() -> Vec<(c_long, When)> {
    let when = |shape| match shape {
        Shape::Open(_, flags) => When::HasBits(flags as u32, WRITING),
        Shape::EndAppending(when) => when,
        _ => When::Always,
    };
    shapes().map(|(number, shape)| (number, when(shape))).collect()
}

pub(super) fn intent(call: &Notification) -> io::Result<Intent> {
    let (caller, args) = (Caller(call.thread), call.args);
    // The kernel reads only the low 32 bits of a descriptor or of flags.
    let int = |index: usize| args[index] as i32;
    let named = |target| match target {
        Target::Path(path) => Ok((AT_FDCWD, caller.text(args[path])?)),
        Target::At(dir) => Ok((int(dir), caller.text(args[dir + 1])?)),
        Target::Descriptor => io::Result::Ok((int(0), PathBuf::new())),
    };
    let find =
        |target, last| named(target).and_then(|(dir, path)| caller.resolve(dir, &path, last));
    let following = |is_followed| if is_followed { Last::Followed } else { Last::Itself };
    let Some((_, shape)) = shapes().find(|(number, _)| *number == call.number) else {
        return Ok(Intent::Nothing);
    };
    Ok(match shape {
        Shape::Open(target, flags) => open(caller, named(target)?, int(flags))?,
        #[cfg(target_arch = "x86_64")]
        Shape::Creat => open(caller, named(Target::Path(0))?, O_WRONLY | O_CREAT | O_TRUNC)?,
        Shape::OpenHow => {
            let mut how = [[0; 8]; 3];
            caller.read(args[2], how.as_flattened_mut())?;
            let [flags, _, resolve] = how.map(u64::from_ne_bytes);
            let (dir, mut path) = named(Target::At(0))?;
            if resolve & libc::RESOLVE_IN_ROOT != 0 {
                path = path.strip_prefix("/").unwrap_or(&path).to_owned();
            }
            open(caller, (dir, path), flags as i32)?
        }
        Shape::Make(target) => match find(target, Last::Itself)? {
            path if exists(&path) => Intent::Nothing,
            path => Intent::Change(path, Act::Touch),
        },
        Shape::Remove(target) => if_present(find(target, Last::Itself)?, Act::Remove),
        Shape::Truncate => if_present(find(Target::Path(0), Last::Followed)?, Act::Rewrite),
        Shape::Metadata(target, last) => if_present(find(target, last)?, Act::Touch),
        Shape::MetadataAt(flags) => {
            let last = following(int(flags) & libc::AT_SYMLINK_NOFOLLOW == 0);
            if_present(find(Target::At(0), last)?, Act::Touch)
        }
        Shape::EndAppending(_) if call.number == libc::SYS_fcntl && int(2) & O_APPEND != 0 => {
            Intent::Nothing
        }
        Shape::EndAppending(_) => match caller.file(int(0))? {
            path if caller.appends_to(int(0))? => if_present(path, Act::Rewrite),
            _ => Intent::Nothing,
        },
        Shape::Link(from, to, flags) => {
            let last = following(flags.map_or(0, int) & libc::AT_SYMLINK_FOLLOW != 0);
            Intent::Link { from: find(from, last)?, to: find(to, Last::Itself)? }
        }
        Shape::Rename(from, to, flags) => {
            let (from, to) = (find(from, Last::Itself)?, find(to, Last::Itself)?);
            match flags.map_or(0, int).cast_unsigned() {
                flags if flags & libc::RENAME_EXCHANGE != 0 => Intent::Exchange(from, to),
                flags if flags & libc::RENAME_NOREPLACE != 0 && exists(&to) => Intent::Nothing,
                _ => Intent::Move { from, to },
            }
        }
    })
}

fn open(caller: Caller, (dir, path): (i32, PathBuf), flags: i32) -> io::Result<Intent> {
    let has = |bits| flags & bits == bits;
    // A file opened with `O_TMPFILE`, which includes `O_DIRECTORY`, has no name until it is linked.
    if flags & WRITING == 0
        || has(libc::O_DIRECTORY)
        || has(libc::O_PATH)
        || path == Path::new("/dev/null")
    {
        return Ok(Intent::Nothing);
    }
    let is_exclusive = has(O_CREAT | O_EXCL);
    let last = if is_exclusive || has(libc::O_NOFOLLOW) { Last::Itself } else { Last::Followed };
    let path = caller.resolve(dir, &path, last)?;
    let act = match path.symlink_metadata() {
        Err(_) if is_too_long(&path) && !is_exclusive => Act::Rewrite,
        Err(_) if has(O_CREAT) => Act::Touch,
        Ok(found) if found.is_file() && !is_exclusive => {
            match flags & (O_WRONLY | O_RDWR | O_TRUNC) {
                0 => return Ok(Intent::Nothing),
                // One that can also be read can be mapped, and changed anywhere through that.
                O_WRONLY if has(O_APPEND) => Act::Append,
                _ => Act::Rewrite,
            }
        }
        _ => return Ok(Intent::Nothing),
    };
    Ok(Intent::Change(path, act))
}

fn if_present(path: PathBuf, act: Act) -> Intent {
    if exists(&path) || is_too_long(&path) { Intent::Change(path, act) } else { Intent::Nothing }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
