//! Makes `git status` quick in a new checkout. Git cannot trust the time of a file that was written in the same second
//! as the index, so every `git status` reads all such files again. Claude Code runs one before its first request.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

use super::Checkout;
use super::status::to_path;

impl Checkout {
    /// Dates those files a second before the index. The next `git status` reads them once more and records the new time,
    /// which no later write can have. Call this only if nothing has been built from the files, since `make` compares
    /// their times.
    pub async fn backdate_files(&self) -> anyhow::Result<()> {
        let indexed_at = self.git_dir.join("index").metadata()?.mtime();
        let listing = self.git.pipe(&["ls-files", "-z"], &[]).await?;
        for name in listing.split(|byte| *byte == 0) {
            backdate(&self.folder().join(to_path(name)), indexed_at)?;
        }
        Ok(())
    }
}

fn backdate(path: &Path, indexed_at: i64) -> rustix::io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.is_file() && found.mtime() >= indexed_at) {
        let earlier = Timespec { tv_sec: indexed_at - 1, tv_nsec: 0 };
        let times = Timestamps { last_access: earlier, last_modification: earlier };
        utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}
