//! Measures the processor time and memory of each part of the install, and the transactions in Postgres.

use std::collections::BTreeMap;
use std::fs::{read_dir, read_to_string};
use std::path::Path;
use std::time::{Duration, Instant};

use hangar_tests::scene::Scene;

pub const HANGAR: [&str; 4] = ["server", "gateway", "operator", "postgres"];
pub const SIMULATOR: &str = "simulator";
/// The kernel counts processor time in ticks of this length.
const MILLISECONDS_PER_TICK: f64 = 10.0;

/// The processes of one pod, or one process outside a pod.
#[derive(Default)]
struct Part {
    ticks: f64,
    kibibytes: f64,
}

/// The rates are for one second.
pub struct Usage {
    parts: BTreeMap<String, Part>,
    /// Each query is a transaction, and so is each read of notifications by a listener.
    pub transactions: f64,
    pub writing_commits: f64,
}

impl Usage {
    pub async fn over(scene: &Scene, time: Duration) -> Self {
        let (counts_before, before, started) = (transaction_counts(scene).await, parts(), Instant::now());
        tokio::time::sleep(time).await;
        let (counts, mut parts, seconds) =
            (transaction_counts(scene).await, parts(), started.elapsed().as_secs_f64());
        for (name, part) in &mut parts {
            part.ticks = (part.ticks - before.get(name).map_or(0.0, |earlier| earlier.ticks)) / seconds;
        }
        let [transactions, writing_commits] =
            [0, 1].map(|which| (counts[which] - counts_before[which]) / seconds);
        Self { parts, transactions, writing_commits }
    }

    fn replicas(&self, of: &str) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(move |(name, _)| name.starts_with(of)).map(|(_, part)| part)
    }

    pub fn millicores(&self, of: &str) -> f64 {
        self.replicas(of).map(|part| part.ticks * MILLISECONDS_PER_TICK).sum()
    }

    pub fn mebibytes(&self, of: &str) -> f64 {
        self.replicas(of).map(|part| part.kibibytes / 1024.0).sum()
    }

    pub fn largest_share(&self, of: &str) -> f64 {
        self.replicas(of).map(|part| part.ticks * MILLISECONDS_PER_TICK).fold(0.0, f64::max)
            / self.millicores(of)
    }
}

async fn transaction_counts(scene: &Scene) -> Vec<f64> {
    let counts = "SELECT xact_commit, pg_snapshot_xmax(pg_current_snapshot()) FROM pg_stat_database WHERE datname = current_database()";
    scene.sql(counts).await.split('|').map(|count| count.parse().unwrap()).collect()
}

fn parts() -> BTreeMap<String, Part> {
    let mut parts = BTreeMap::<_, Part>::new();
    for (name, used) in read_dir("/proc").unwrap().flatten().filter_map(|entry| read_process(&entry.path())) {
        let part = parts.entry(name).or_default();
        part.ticks += used.ticks;
        part.kibibytes += used.kibibytes;
    }
    parts
}

/// Names a process after its pod, or else after its program. Returns `None` for anything that is not a live process.
fn read_process(folder: &Path) -> Option<(String, Part)> {
    let id: u32 = folder.file_name()?.to_str()?.parse().ok()?;
    let read = |file| read_to_string(folder.join(file)).ok();
    let pod =
        read("root/etc/hostname").and_then(|name| Some(name.trim().strip_prefix("hangar-")?.to_owned()));
    let is_simulator = id == std::process::id();
    let name = if is_simulator {
        SIMULATOR.into()
    } else {
        pod.or(read("comm").filter(|name| !name.starts_with("postgres")))?
    };
    // The four fields are the user and system time of the process, and of its children that have ended.
    let ticks =
        read("stat")?.rsplit_once(") ")?.1.split(' ').skip(11).take(4).flat_map(str::parse::<f64>).sum();
    // The proportional size counts Postgres's shared buffers once, however many of its processes map them.
    let kibibytes = read("smaps_rollup")?.split_once("Pss:")?.1.split_whitespace().next()?.parse().ok()?;
    Some((name, Part { ticks, kibibytes }))
}
