//! The operator, restarted over many suspended Sessions.

use std::time::Duration;

use futures::{StreamExt, stream};
use hangar_tests::{eventually, unique};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::json;
use tokio::time::sleep;

use crate::report::{Report, Samples};
use crate::scene::Scene;

const OPERATOR: &str = "-n hangar -l app.kubernetes.io/component=operator";

async fn passes(address: &str) -> Option<usize> {
    let metrics = reqwest::get(format!("http://{address}:9090/metrics")).await.ok()?.text().await.ok()?;
    let count = metrics
        .lines()
        .find_map(|line| line.strip_prefix(r#"hangar_reconciles_total{kind="Session",result="ok"} "#))?;
    count.parse::<f64>().ok().map(|count| count as usize)
}

async fn operator(scene: &Scene, field: &str) -> String {
    scene.shell.run(&format!("kubectl get pods {OPERATOR} -o jsonpath='{{.items[0].{field}}}'")).await
}

/// From its taking the lead until it has made as many passes as there are Sessions.
async fn restart(scene: &Scene, sessions: usize) -> Duration {
    scene.shell.run(&format!("kubectl delete pod {OPERATOR}")).await;
    let address = eventually(async || {
        Some(operator(scene, "status.podIP").await)
            .filter(|address| !address.is_empty())
            .ok_or("no address".into())
    })
    .await;
    let began = jiff::Timestamp::now();
    while passes(&address).await < Some(sessions) {
        sleep(Duration::from_millis(20)).await;
    }
    let (ended, log) = (
        jiff::Timestamp::now(),
        scene.shell.run(&format!("kubectl logs {OPERATOR} --tail=-1 | grep 'this replica leads'")).await,
    );
    assert!(ended.duration_since(began).as_millis() > 20, "it had settled before its address was known");
    ended
        .duration_since(
            log.parse::<serde_json::Value>().unwrap()["timestamp"].as_str().unwrap().parse().unwrap(),
        )
        .unsigned_abs()
}

async fn writes(scene: &Scene) -> [String; 2] {
    let requests = r#"kubectl get --raw /metrics | grep -E '^apiserver_request_total.*group="hangar.dev".*verb="(PUT|PATCH|POST|DELETE)"'"#;
    [scene.shell.run(requests).await, scene.sql("SELECT max(xmin::text::bigint) FROM (SELECT xmin FROM sessions UNION ALL SELECT xmin FROM rooms) written").await]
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
        let mut before = writes(&scene).await;
        while {
            sleep(Duration::from_secs(10)).await;
            std::mem::replace(&mut before, writes(&scene).await) != before
        } {}
        assert_eq!(
            scene.shell.run("kubectl get sessions --no-headers | grep -c Suspended").await,
            sessions.to_string()
        );
        for _ in 0..3 {
            samples.0.push(restart(&scene, sessions).await);
        }
        sleep(Duration::from_secs(20)).await;
        assert_eq!(writes(&scene).await, before, "a settled operator wrote something");
    }
    report.compare("Operator settling 5,000 Sessions, against 500, with no write", both, 11.0);
    let pod = format!("-n hangar {}", operator(&scene, "metadata.name").await);
    report.peak("Operator, with 5,000 Sessions", scene.peak_memory_mib(&pod).await, 128);
    // They go with the stack, which is faster than deleting each.
    std::mem::forget(scene);
}
