//! Benchmarks how long a restarted operator takes to reconcile many suspended Sessions.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use hangar_tests::scene::Scene;
use hangar_tests::unique;
use hangar_tests::web::text;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::report::{Report, Samples};

const OPERATOR: &str = "-n hangar -l app.kubernetes.io/component=operator";

/// How many successful Session reconciles the operator at `address` reports, or `None` if it reports none yet.
async fn reconcile_count(client: &reqwest::Client, address: &str) -> Option<usize> {
    let metrics =
        client.get(format!("http://{address}:9090/metrics")).send().await.ok()?.text().await.ok()?;
    let count = metrics
        .lines()
        .find_map(|line| line.strip_prefix(r#"hangar_reconciles_total{kind="Session",result="ok"} "#))?;
    count.parse::<f64>().ok().map(|count| count as usize)
}

/// Reads one JSONPath field from the first operator pod that matches `filter`.
async fn operator_pod_field(scene: &Scene, filter: &str, field: &str) -> String {
    scene
        .shell
        .run(&format!("kubectl get pods {OPERATOR} {filter} -o jsonpath='{{.items[0].{field}}}'"))
        .await
}

/// Replaces the operator's pod. Returns the time from the new replica becoming leader until it has made as many
/// reconciles as there are Sessions. The new replica starts as a standby, since otherwise it might finish before the
/// kubelet has reported its IP address.
async fn restart(scene: &Scene, sessions: usize) -> Duration {
    let scale = "kubectl -n hangar scale deployment hangar-operator --replicas";
    let old = operator_pod_field(scene, "", "metadata.name").await;
    scene
        .shell
        .run(&format!(
            "kubectl -n hangar annotate pod {old} controller.kubernetes.io/pod-deletion-cost=-1
            {scale} 2; kubectl -n hangar rollout status deployment hangar-operator --timeout 2m"
        ))
        .await;
    let others = format!("--field-selector metadata.name!={old}");
    let (new, address) = (
        operator_pod_field(scene, &others, "metadata.name").await,
        operator_pod_field(scene, &others, "status.podIP").await,
    );
    scene.shell.run(&format!("{scale} 1")).await;
    let (client, began) = (reqwest::Client::new(), Instant::now());
    while reconcile_count(&client, &address).await < Some(sessions) {
        assert!(began.elapsed() < Duration::from_secs(300), "the operator did not settle");
        sleep(Duration::from_millis(20)).await;
    }
    let ended = jiff::Timestamp::now();
    scene.shell.run(&format!("kubectl -n hangar wait --for delete pod {old} --timeout 2m")).await;
    let log = scene.shell.run(&format!("kubectl -n hangar logs {new} | grep 'this replica leads'")).await;
    let led = text(&log.parse::<Value>().unwrap()["timestamp"]).parse().unwrap();
    ended.duration_since(led).unsigned_abs()
}

/// A fingerprint that changes with every write to a Hangar resource, a Session's Events, or a session's or a room's
/// row.
async fn write_fingerprint(scene: &Scene) -> [String; 3] {
    let requests = r#"kubectl get --raw /metrics | grep -E '^apiserver_request_total.*group="hangar.dev".*verb="(PUT|PATCH|POST|DELETE|APPLY)"'"#;
    let events = "kubectl get events --field-selector involvedObject.kind=Session --no-headers -o custom-columns=:.metadata.resourceVersion | sort -n | tail -1";
    let rows = "SELECT max(xmin::text::bigint) FROM (SELECT xmin FROM sessions UNION ALL SELECT xmin FROM rooms) written";
    [scene.shell.run(requests).await, scene.shell.run(events).await, scene.sql(rows).await]
}

pub async fn run(report: &mut Report) {
    let scene = Scene::new().await;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("hangar.dev", "v1alpha1", "Session"));
    let api =
        Api::<DynamicObject>::default_namespaced_with(kube::Client::try_default().await.unwrap(), &kind);
    let (mut both, mut made) = ([Samples::default(), Samples::default()], 0);
    for (samples, sessions) in both.iter_mut().zip([5000, 500]).rev() {
        let create = async |_| {
            let session =
                scene.object("Session", &unique("idle"), json!({"repository": "app", "suspend": true}));
            api.create(&Default::default(), &serde_json::from_value(session).unwrap()).await.unwrap();
        };
        stream::iter(std::mem::replace(&mut made, sessions)..sessions).for_each_concurrent(4, create).await;
        let mut before = write_fingerprint(&scene).await;
        while {
            sleep(Duration::from_secs(10)).await;
            std::mem::replace(&mut before, write_fingerprint(&scene).await) != before
        } {}
        assert_eq!(
            scene.shell.run("kubectl get sessions --no-headers | grep -c Suspended").await,
            sessions.to_string()
        );
        for _ in 0..5 {
            samples.0.push(restart(&scene, sessions).await);
        }
        sleep(Duration::from_secs(20)).await;
        assert_eq!(write_fingerprint(&scene).await, before, "a settled operator wrote something");
    }
    report.compare("Operator settling 5,000 Sessions, against 500, with no write", both, 11.0);
    let pod = format!("-n hangar {}", operator_pod_field(&scene, "", "metadata.name").await);
    report.peak("Operator, with 5,000 Sessions", scene.peak_memory_mib(&pod).await, 128);
    // This is far faster than the scene's cleanup, which deletes one Session at a time.
    scene
        .shell
        .run("kubectl delete --raw /apis/hangar.dev/v1alpha1/namespaces/hangar-sandboxes/sessions >/dev/null")
        .await;
}
