//! Finds out how much more can be written to the disk. Kubernetes evicts a pod that passes its limit, and the file
//! system knows nothing of that limit.

use std::path::PathBuf;

use super::Checkout;
use crate::process;

/// A limit on the total size of some folders.
#[derive(Clone)]
pub struct DiskLimit {
    pub bytes: u64,
    pub folders: Vec<PathBuf>,
}

impl Checkout {
    pub(super) async fn free_bytes(&self) -> u64 {
        let on_disk =
            rustix::fs::statvfs(self.folder()).map_or(u64::MAX, |found| found.f_bavail * found.f_frsize);
        let Some(limit) = &self.disk_limit else { return on_disk };
        // `du` fails if a file vanishes meanwhile, but still prints its totals.
        let output =
            process::output(self.git.process_env.command("du").arg("-sk").args(&limit.folders)).await;
        let totals =
            output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        let kibibytes: u64 =
            totals.lines().filter_map(|line| line.split_once('\t')?.0.parse::<u64>().ok()).sum();
        on_disk.min(limit.bytes.saturating_sub(kibibytes << 10))
    }
}
