//! Tests pools of warm sandboxes.

use hangar_tests::scene::{Scene, condition};
use hangar_tests::{assert_contains, eventually};
use serde_json::json;

/// Waits until a pool of size one holds a pod that has passed its isolation check and is not in `earlier`. Returns the
/// pod's name.
async fn warm_pod(scene: &Scene, class: &str, earlier: &[&str]) -> String {
    let list = format!("kubectl get pods -l hangar.dev/pool={class} -o jsonpath={{.items[*].metadata.name}}");
    eventually(async || {
        let pod = scene.shell.run(&list).await;
        let checked = format!("SELECT isolation FROM sandboxes WHERE pod_name = '{pod}'");
        if !earlier.contains(&&*pod) && scene.sql(&checked).await == "enforced" { Ok(pod) } else { Err(pod) }
    })
    .await
}

#[tokio::test]
async fn a_warm_sandbox_is_assigned_once_and_the_pool_refills_and_follows_class_changes() {
    let scene = Scene::new().await;
    let colour = |value| json!({"warm": 1, "env": [{"name": "COLOUR", "value": value}]});
    let class = scene.apply("SandboxClass", colour("red")).await;
    let repository = scene.app_with(json!({"sandboxClass": class})).await;
    let first = warm_pod(&scene, &class, &[]).await;
    scene.until("sandboxclass", &class, |status| condition(status, "Warm")["reason"] == "Filled").await;

    let early = scene.session(&repository).await;
    assert_eq!(scene.reply(&early, "touch /tmp/used; echo $COLOUR $HOSTNAME").await, format!("red {first}"));
    let refill = warm_pod(&scene, &class, &[&first]).await;
    scene.patch(&format!("sandboxclass {class}"), colour("blue")).await;
    let rolled = warm_pod(&scene, &class, &[&refill]).await;
    assert_eq!(scene.reply(&early, "echo $COLOUR $HOSTNAME").await, format!("red {first}"));
    scene.shell.run(&format!("kubectl delete session {early}")).await;
    scene.gone(&format!("pod {first}")).await;

    let late = scene.session(&repository).await;
    let look = "ls /tmp | grep -c used; echo $COLOUR $HOSTNAME";
    assert_eq!(scene.reply(&late, look).await, format!("0\nblue {rolled}"));
    let last = warm_pod(&scene, &class, &[&rolled]).await;
    scene.shell.run(&format!("kubectl delete sandboxclass {class}")).await;
    scene.gone(&format!("pod {last}")).await;
    assert_eq!(scene.reply(&late, "echo $HOSTNAME").await, rolled);
}

#[tokio::test]
async fn a_pool_that_cannot_fill_says_why() {
    let scene = Scene::new().await;
    let class = scene.apply("SandboxClass", json!({"warm": 1, "image": "localhost/pause:stack"})).await;
    let status = scene
        .until("sandboxclass", &class, |status| condition(status, "Warm")["reason"] == "ImageUnfit")
        .await;
    assert_contains(&condition(&status, "Warm")["message"], "0 of 1 warm sandboxes");
}
