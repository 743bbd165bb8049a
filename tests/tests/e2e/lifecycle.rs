//! Tests a session's lifecycle: waiting for its Repository, being mirrored from the web to Kubernetes, and deletion.

use hangar_tests::scene::{Scene, caller, condition};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, eventually_equal, gitea, unique};
use reqwest::Method;
use serde_json::{Value, json};

#[tokio::test]
async fn a_session_says_that_its_repository_is_missing_and_starts_once_it_exists() {
    let scene = Scene::new().await;
    let name = unique("later");
    let session = scene.session(&name).await;
    let dispatch = scene.dispatch(&session, "ls greet.sh").await;
    let missing = format!("no Repository named {name}");
    assert_contains(scene.reason(&session, "RepositoryNotFound").await, &missing);
    assert!(scene.phase("session", &session, "Pending").await["pod"].is_null());
    scene.until("dispatch", &dispatch, |status| status.to_string().contains(&missing)).await;

    let repository = |credential| {
        [scene.object("Repository", &name, json!({"url": gitea::url("app"), "credential": credential}))]
    };
    scene.try_apply("", &repository("typo")).await.unwrap();
    scene.until("session", &session, |status| status.to_string().contains("no credential named")).await;
    scene.try_apply("", &repository("acme")).await.unwrap();
    assert_eq!(scene.ended(&dispatch).await["reply"], "greet.sh");
}

#[tokio::test]
async fn deleting_a_session_revokes_its_token_removes_its_pod_and_frees_its_branch() {
    let scene = Scene::new().await;
    let spec = json!({"repository": "app", "person": MEMBER1, "branch": unique("topic")});
    let session = scene.apply("Session", spec.clone()).await;
    // The agent prints its token without the `hga_` prefix, since the scrubber would redact a whole token.
    let token =
        format!("hga_{}", scene.reply(&session, "git config --get-regexp extraheader | cut -d_ -f2").await);
    let pod = text(&scene.phase("session", &session, "Ready").await["pod"]).to_owned();
    // The gateway's NetworkPolicy admits only sandboxes to this port, but the node can always reach a pod. So the test,
    // which runs on the node, calls the pod's own address.
    let gateway = scene.shell.run("kubectl -n hangar get pods -l app.kubernetes.io/component=gateway --field-selector status.phase=Running -o jsonpath='{.items[-1].status.podIP}'").await;
    let fetch = async || {
        let url = format!("http://{gateway}:8080/git/app.git/info/refs?service=git-upload-pack");
        reqwest::Client::new().get(url).bearer_auth(&token).send().await.unwrap().status().as_str().to_owned()
    };
    assert_eq!(fetch().await, "200");
    let running = scene.dispatch(&session, "touch /tmp/started; sleep 100").await;
    scene.started(&session).await;

    scene.shell.run(&format!("kubectl delete session {session}")).await;
    scene.try_apply("", &[scene.object("Session", &session, spec)]).await.unwrap();
    eventually_equal("401", fetch).await;
    assert_eq!(
        condition(&scene.phase("dispatch", &running, "Cancelled").await, "Complete")["reason"],
        "SessionDeleted"
    );
    scene.gone(&format!("pod {pod}")).await;
    scene.gone(&format!("secret {pod}")).await;
    scene.phase("session", &session, "Ready").await;
}

#[tokio::test]
async fn web_requests_are_mirrored_in_kubernetes_without_their_prompt_or_reply() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = member.create("/api/sessions", json!({"repository": "app"})).await;
    let (path, secret) = (format!("/api/sessions/{}", text(&session["id"])), unique("words"));
    let turn =
        member.create(&format!("{path}/dispatches"), json!({"prompt": format!("run: echo {secret}")})).await;
    let (session_name, turn_name) = (text(&session["resource"]), text(&turn["resource"]));
    scene.phase("dispatch", turn_name, "Succeeded").await;
    assert_eq!(member.get(&format!("/api/dispatches/{}", text(&turn["id"]))).await["reply"], secret);
    let mirror = scene.get(&format!("dispatch {turn_name}")).await.unwrap();
    assert!(mirror["spec"]["person"] == MEMBER1 && !mirror.to_string().contains(&secret), "{mirror}");

    let pod = scene.phase("session", session_name, "Ready").await["pod"].take();
    assert_eq!(member.call(Method::DELETE, &path, Value::Null).await.0, 204);
    for what in
        [format!("session {session_name}"), format!("dispatch {turn_name}"), format!("pod {}", text(&pod))]
    {
        scene.gone(&what).await;
    }

    let session = member.create("/api/sessions", json!({"repository": "app"})).await;
    scene.phase("session", text(&session["resource"]), "Ready").await;
    scene.shell.run(&format!("kubectl delete session {}", text(&session["resource"]))).await;
    eventually_equal("Closed", async || {
        text(&member.get(&format!("/api/sessions/{}", text(&session["id"]))).await["phase"]).into()
    })
    .await;
}
