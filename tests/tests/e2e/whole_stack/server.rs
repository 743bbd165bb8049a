//! Tests the server as the chart deploys it: scaling, single sign-on, its image, and the retention CronJob.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use hangar_tests::browser::{Browser, ENTER};
use hangar_tests::gitea::{self, PASSWORD};
use hangar_tests::scene::{Scene, browser, caller, in_checkout};
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually_equal, setting, unique};
use reqwest::Method;
use serde_json::{Value, json};

async fn scale(scene: &Scene, replicas: u32) {
    let wait = match replicas {
        0 => "wait --for=delete pod -l app.kubernetes.io/component=server",
        _ => "rollout status deployment hangar-server",
    };
    let scale = format!("scale deployment hangar-server --replicas {replicas}");
    scene.shell.run(&format!("kubectl -n hangar {scale}; kubectl -n hangar {wait} --timeout 2m")).await;
}

/// Waits until the last rollout's old pod is gone. Until then, it still answers on the connections that it has.
async fn await_one_server(scene: &Scene) {
    let count = "kubectl -n hangar get pods -l app.kubernetes.io/component=server -o name | wc -l";
    eventually_equal("1", async || scene.shell.run(count).await).await;
}

#[tokio::test]
async fn a_browser_that_loses_its_server_sends_later_and_misses_and_repeats_nothing() {
    let scene = Scene::alone().await;
    let room = caller(MEMBER1).await.room("outage", &[MEMBER2]).await;
    let page = room.replace("/api", "");
    let (one, two) = tokio::join!(browser(MEMBER1, &page), browser(MEMBER2, &page));
    one.say("before").await;
    two.sees(".message", "before").await;

    scale(&scene, 0).await;
    two.sees("#connection", "Reconnecting").await;
    let id = room.rsplit('/').next().unwrap();
    scene.sql(&format!("SELECT tell('{id}', 'during')")).await;
    one.write("#composer textarea", &format!("after{ENTER}")).await;
    one.sees("#outbox .state", "cannot be reached").await;
    one.screenshot("outage").await;
    scale(&scene, 2).await;
    for browser in [&one, &two] {
        browser.until("document.querySelector('#connection').hidden").await;
    }
    two.sees(".message", "after").await;
    scale(&scene, 1).await;
    scene.sql(&format!("SELECT tell('{id}', 'last')")).await;
    for browser in [one, two] {
        browser.sees(".message", "last").await;
        let words = "[...document.querySelectorAll('.message p')].map(line => line.innerText.split(' ')[0])";
        assert_eq!(browser.evaluate(words).await, json!([MEMBER1, "before", "during", "after", "last"]));
        browser.close().await;
    }
}

#[tokio::test]
async fn with_the_charts_values_a_member_of_a_group_signs_in_through_gitea() {
    let scene = Scene::alone().await;
    let (base, secret_name) = (setting("HANGAR_URL"), unique("oidc"));
    let (user, (group, team), (id, secret)) =
        (gitea::create_user().await, gitea::create_team().await, gitea::create_client(&base).await);
    gitea::api(Method::PUT, &format!("{team}/members/{user}"), Value::Null).await;
    let oidc = json!({"issuer": setting("FORGE_URL"), "clientId": id, "secretName": secret_name, "scopes": ["email", "groups"], "groups": {"members": [group]}});
    scene.shell.write(
        "values.json",
        json!({"server": {"publicUrl": base, "trustedLogin": "", "oidc": oidc}}).to_string(),
    );
    let render = format!(
        "helm get values hangar -n hangar -o json >now.json; helm template hangar {} -n hangar -f now.json -f values.json -s templates/server.yaml",
        in_checkout("charts/hangar")
    );
    let apply = "kubectl -n hangar apply --server-side --field-manager helm --force-conflicts -f -; kubectl -n hangar rollout status deployment hangar-server --timeout 2m";
    scene.shell.run(&format!("kubectl -n hangar create secret generic {secret_name} --from-literal client-secret={secret}; {render} | {apply}")).await;

    // A panic is caught and raised again later, so that the server's usual settings are restored even if the test
    // fails.
    let visit = AssertUnwindSafe(async {
        await_one_server(&scene).await;
        let browser = Browser::start(&base).await;
        browser.go("/tokens").await;
        browser.sees("#single-sign-on", "").await;
        assert_eq!(browser.count(".banner, form").await, 0);
        browser.click("#single-sign-on").await;
        browser.write("[name=user_name]", &user).await;
        browser.write("[name=password]", &format!("{PASSWORD}{ENTER}")).await;
        browser.click("#authorize-app").await;
        browser.sees("h1", "API tokens").await;
        browser.sees("#me", &user).await;
        browser.close().await;
    });
    let outcome = visit.catch_unwind().await;
    scene
        .shell
        .run(&format!(
            "{} | {apply}; kubectl -n hangar delete secret {secret_name}",
            render.replace("-f values.json", "")
        ))
        .await;
    await_one_server(&scene).await;
    outcome.unwrap();
}

#[tokio::test]
async fn the_servers_image_holds_its_program_and_no_shell() {
    let scene = Scene::new().await;
    let exec = "kubectl -n hangar exec deployment/hangar-server --";
    assert_contains(scene.shell.run(&format!("{exec} /hangar --version")).await, "hangar-server");
    for shell in ["sh", "/bin/sh", "/bin/bash", "/bin/busybox"] {
        let error = scene.shell.fail(&format!("{exec} {shell} -c true")).await;
        assert!(error.contains("not found") || error.contains("no such file"), "{error}");
    }
}

#[tokio::test]
async fn the_charts_sweep_runs_under_its_own_role() {
    let scene = Scene::new().await;
    let (talker, job) = (caller(MEMBER1).await, unique("sweep"));
    let room = talker.room("history", &[]).await;
    for (body, days) in [("old", 366), ("recent", 364)] {
        let id = talker.say(&room, body).await["id"].to_string().replace('"', "'");
        scene
            .sql(&format!("UPDATE messages SET created_at = now() - interval '{days} days' WHERE id = {id}"))
            .await;
    }
    scene.shell.run(&format!(
        "kubectl -n hangar create job {job} --from cronjob/hangar-retention
         kubectl -n hangar wait --for condition=Complete job/{job} --timeout 2m; kubectl -n hangar delete job {job}"
    )).await;
    assert_eq!(talker.transcript(&room).await, ["user: recent"]);
}
