//! Extended attributes, which is where Linux keeps a file's ACL.

use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, lgetxattr, llistxattr, lremovexattr, lsetxattr};

/// Names and values, by name.
pub(crate) type Attributes = Vec<(String, Vec<u8>)>;

/// Those that can be read, less the ones that the system gives to every file by itself.
pub(crate) fn read(path: &Path) -> Attributes {
    let names = fetch(|buffer| llistxattr(path, buffer)).unwrap_or_default();
    let names = names.split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok());
    let is_ours = |name: &&str| {
        !name.is_empty() && !name.starts_with("security.") && *name != "com.apple.provenance"
    };
    let with_value =
        |name: &str| Some((name.to_owned(), fetch(|buffer| lgetxattr(path, name, buffer))?));
    let mut attributes: Attributes = names.filter(is_ours).filter_map(with_value).collect();
    attributes.sort();
    attributes
}

/// Gives `path` these attributes and no others.
pub(crate) fn write(path: &Path, wanted: &Attributes) -> io::Result<()> {
    let present = read(path);
    for (name, _) in present.iter().filter(|(name, _)| wanted.iter().all(|it| it.0 != *name)) {
        lremovexattr(path, name.as_str())?;
    }
    for (name, value) in wanted.iter().filter(|attribute| !present.contains(attribute)) {
        lsetxattr(path, name.as_str(), value, XattrFlags::empty())?;
    }
    Ok(())
}

/// With an empty buffer, these calls give the size that they need.
fn fetch(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; call(&mut []).ok()?];
    if !bytes.is_empty() {
        let length = call(&mut bytes).ok()?;
        bytes.truncate(length);
    }
    Some(bytes)
}
