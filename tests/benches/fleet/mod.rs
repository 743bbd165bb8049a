//! Benchmarks an install with many busy sandboxes. The server, the gateway, the operator, Postgres and the Kubernetes API
//! server are real. The companions are simulated, and no kubelet runs their pods.

mod cluster;
mod companion;
mod usage;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cluster::Cluster;
use companion::{CYCLE, Fleet, PROBE};
use futures::{StreamExt, stream};
use hangar_tests::scene::{Scene, caller};
use hangar_tests::web::Caller;
use hangar_tests::{MEMBER1, eventually_equal};
use serde_json::json;
use tokio::time::sleep;
use usage::{HANGAR, Usage};

use crate::report::{Report, Samples};

/// Two cores hold 10,000 quiet sandboxes, but only about 4,000 busy ones. `FLEET_SIZES` names other sizes.
const SIZES: &str = "100,1000,3000,4000";
/// The size with which the largest is compared, and at which replicas are killed.
const REFERENCE_SIZE: usize = 1000;
const STARTING_AT_ONCE: usize = 24;
const PROBES: usize = 100;
/// A quiet turn polls twice in this time.
const QUIET_TIME: Duration = Duration::from_secs(50);

struct Run {
    scene: Scene,
    cluster: Cluster,
    fleet: Arc<Fleet>,
    member: Caller,
    /// The path at which the one idle session takes dispatches.
    probed: String,
}

pub async fn run(report: &mut Report) {
    let sizes = std::env::var("FLEET_SIZES").unwrap_or(SIZES.into());
    let sizes = Vec::from_iter(sizes.split(',').map(|size| size.trim().parse::<usize>().unwrap()));
    let scene = Scene::new().await;
    let (cluster, fleet) = Cluster::prepare(&scene).await;
    let idle = scene.session("app").await;
    scene.phase("session", &idle, "Ready").await;
    let probed = format!("/api/sessions/{}/dispatches", scene.id("session", &idle).await);
    let run = Run { member: caller(MEMBER1).await, scene, cluster, fleet, probed };

    let idle_claim = run.claims().await.milliseconds(95);
    report.fleet(0, "p95 of a new dispatch's claim, ms", idle_claim);
    let (mut started, mut reference_cost) = (0, None);
    for size in sizes {
        run.grow(std::mem::replace(&mut started, size), size, report).await;
        run.measure_quiet(size, report).await;
        run.fleet.is_busy.send_replace(true);
        let cost = run.measure_busy(size, report).await;
        let claim = run.claims().await.milliseconds(95);
        report.fleet(size, "p95 of a new dispatch's claim, ms", claim);
        if size == REFERENCE_SIZE {
            reference_cost = Some(cost);
            run.kill_one_of_each().await;
        } else if let Some(reference) = reference_cost {
            report.figure(
                &format!("CPU for each of {size} sandboxes, against {REFERENCE_SIZE}"),
                cost / reference,
                1.2,
            );
            report.figure(
                &format!("p95 of a claim among {size} sandboxes, against none"),
                claim / idle_claim,
                3.0,
            );
        }
        run.assert_nothing_lost(size, report).await;
    }
    let operator = &cluster::pods_of(&run.scene, "operator", "metadata.name").await[0];
    let peak = run.scene.peak_memory_mib(&format!("-n hangar {operator}")).await;
    report.peak(&format!("Operator, with {started} busy sandboxes"), peak, 256);
    // Removing the whole stack afterwards is far faster than the scene's cleanup.
    std::mem::forget(run);
}

impl Run {
    /// Starts sandboxes until there are `size`, each with a turn that it has claimed.
    async fn grow(&self, from: usize, size: usize, report: &mut Report) {
        let started = Instant::now();
        let start = async |number| {
            while number >= self.fleet.running.load(Relaxed) + STARTING_AT_ONCE {
                sleep(Duration::from_millis(20)).await;
            }
            self.cluster.start_sandbox(&self.scene, number).await;
        };
        stream::iter(from..size).for_each_concurrent(4, start).await;
        eventually_equal(&size.to_string(), async || self.fleet.running.load(Relaxed).to_string()).await;
        report.fleet(
            size,
            "sandboxes started a second",
            (size - from) as f64 / started.elapsed().as_secs_f64(),
        );
        // A listening connection reports its transactions only at its next ping, which comes after 30 quiet seconds.
        sleep(Duration::from_secs(45)).await;
    }

    /// Times new dispatches from their POST until the idle session's companion has claimed them.
    async fn claims(&self) -> Samples {
        let mut samples = Samples::default();
        for _ in 0..PROBES {
            sleep(Duration::from_millis(150)).await;
            let (mut claimed, sent) = (self.fleet.probe_claimed.subscribe(), Instant::now());
            self.member.create(&self.probed, json!({"prompt": PROBE})).await;
            claimed.changed().await.unwrap();
            samples.0.push(*claimed.borrow() - sent);
        }
        samples
    }

    async fn measure_quiet(&self, size: usize, report: &mut Report) {
        let usage = Usage::over(&self.scene, QUIET_TIME).await;
        report.fleet(
            size,
            "quiet: transactions in 10 s for each sandbox",
            10.0 * usage.transactions / size as f64,
        );
        for part in HANGAR {
            report.fleet(size, &format!("quiet: {part}, millicores"), usage.millicores(part));
        }
    }

    /// Returns the millicores that Hangar and its Postgres use for each sandbox.
    async fn measure_busy(&self, size: usize, report: &mut Report) -> f64 {
        // By the end of one cycle, every sandbox has begun.
        sleep(CYCLE).await;
        let (events_before, started) = (self.fleet.events_acknowledged.load(Relaxed), Instant::now());
        let usage = Usage::over(&self.scene, 2 * CYCLE).await;
        let events = (self.fleet.events_acknowledged.load(Relaxed) - events_before) as f64;
        let per_cycle = |per_second: f64| per_second * CYCLE.as_secs_f64() / size as f64;
        report.fleet(
            size,
            "console events in 20 s for each sandbox",
            per_cycle(events / started.elapsed().as_secs_f64()),
        );
        report.fleet(size, "transactions in 20 s for each sandbox", per_cycle(usage.transactions));
        report.fleet(size, "commits that write, in 20 s for each sandbox", per_cycle(usage.writing_commits));
        for part in HANGAR.into_iter().chain(["kube-apiserver", "etcd", usage::SIMULATOR]) {
            report.fleet(size, &format!("{part}, millicores"), usage.millicores(part));
            report.fleet(size, &format!("{part}, MiB"), usage.mebibytes(part));
        }
        for part in ["server", "gateway"] {
            report.fleet(size, &format!("the busier {part}'s share of the CPU"), usage.largest_share(part));
        }
        let cost = HANGAR.map(|part| usage.millicores(part)).iter().sum::<f64>() / size as f64;
        report.fleet(size, "millicores for each sandbox", cost);
        cost
    }

    async fn kill_one_of_each(&self) {
        let failures = self.fleet.failed_calls.load(Relaxed);
        for part in ["server", "gateway"] {
            let pod = &cluster::pods_of(&self.scene, part, "metadata.name").await[0];
            self.scene.kill(&format!("-n hangar {pod}")).await;
            sleep(CYCLE / 2).await;
        }
        assert!(self.fleet.failed_calls.load(Relaxed) > failures, "no sandbox noticed the kills");
    }

    /// Lets the sandboxes go quiet, and compares what was acknowledged to them with what is stored.
    async fn assert_nothing_lost(&self, size: usize, report: &mut Report) {
        let Self { fleet, scene, .. } = self;
        fleet.is_busy.send_replace(false);
        eventually_equal("0", async || fleet.in_cycle.load(Relaxed).to_string()).await;
        let count = async |query| scene.sql(query).await.parse::<usize>().unwrap();
        let ours = "dispatch_id IN (SELECT id FROM dispatches WHERE resource_name LIKE 'fleet-%')";
        let (events, requests) = (
            format!("SELECT count(*) FROM console_events WHERE {ours}"),
            format!("SELECT sum(requests) FROM model_usage WHERE {ours}"),
        );
        assert_eq!(count(&*events).await, fleet.events_acknowledged.load(Relaxed));
        // A request whose gateway died may have been metered although its answer never ended.
        let (metered, answered) = (count(&*requests).await, fleet.requests_answered.load(Relaxed));
        assert!(
            (answered..=fleet.requests_served.load(Relaxed)).contains(&metered),
            "{metered} of {answered}"
        );
        let running =
            "SELECT count(*) FROM dispatches WHERE phase = 'Running' AND resource_name LIKE 'fleet-%'";
        assert_eq!(count(running).await, size);
        report.fleet(
            size,
            "calls so far that failed and were repeated",
            fleet.failed_calls.load(Relaxed) as f64,
        );
    }
}
