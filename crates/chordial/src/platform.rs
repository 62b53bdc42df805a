//! All that the library needs of Unix. A port to another system replaces this file.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[cfg(feature = "disk")]
pub(crate) use self::files::*;

/// The time since some moment. A lease must run out while its holder is suspended, and on Linux `Instant` stands still then.
pub(crate) fn uptime() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(feature = "disk")]
mod files {
    pub(crate) use std::os::unix::fs::FileExt;
    use std::{
        fs::{self, DirBuilder, File, Metadata},
        io,
        os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
        path::Path,
    };

    use rustix::fs::{Access, AtFlags, CWD, accessat};

    /// Makes folders that only this user may enter.
    pub(crate) fn private_folders() -> DirBuilder {
        let mut builder = DirBuilder::new();
        builder.mode(0o700);
        builder
    }

    pub(crate) fn make_folder_private(path: &Path) -> io::Result<()> {
        fs::set_permissions(path, PermissionsExt::from_mode(0o700))
    }

    pub(crate) fn private_file(path: &Path) -> io::Result<File> {
        File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
    }

    /// Fails unless this user may read and write `path`, and enter it if it is a folder.
    pub(crate) fn check_access(path: &Path, metadata: &Metadata) -> io::Result<()> {
        let entering = if metadata.is_dir() { Access::EXEC_OK } else { Access::empty() };
        Ok(accessat(CWD, path, Access::READ_OK | Access::WRITE_OK | entering, AtFlags::EACCESS)?)
    }

    pub(crate) fn describe_permissions(metadata: &Metadata) -> String {
        format!("owner {} and mode {:o}", metadata.uid(), metadata.mode() & 0o777)
    }

    pub(crate) fn bytes_in_use(metadata: &Metadata) -> u64 {
        metadata.blocks() * 512
    }

    pub(crate) fn bytes_free(path: &Path) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(path)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
