//! Tests schedules through kubectl and in the browser, with the real operator.

use hangar_tests::browser::ENTER;
use hangar_tests::scene::{Scene, browser, caller, condition};
use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually_equal};
use serde_json::{Value, json};

async fn ready(scene: &Scene, name: &str, reason: &str) -> Value {
    scene.until("schedule", name, |status| condition(status, "Ready")["reason"] == reason).await
}

/// Moves the schedule's next tick into the past, as an outage would. Several leap days have passed since then.
async fn miss_ticks(scene: &Scene, id: &str) {
    scene.sql(&format!("UPDATE schedules SET next_at = now() - interval '12 years' WHERE id = '{id}'; NOTIFY hangar_schedule")).await;
}

#[tokio::test]
async fn a_schedule_resource_runs_by_the_clock_and_skips_while_its_pull_request_is_open() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"forge": "Gitea"})).await;
    let spec = json!({"repository": repository, "person": MEMBER1, "cron": "* * * * *", "timeZone": "Berlin", "prompt": "run: date >today"});
    let name = scene.apply("Schedule", spec).await;
    let what = format!("schedule {name}");
    assert_contains(
        condition(&ready(&scene, &name, "InvalidSchedule").await, "Ready"),
        "such as Europe/Berlin",
    );

    scene.patch(&what, json!({"timeZone": "Europe/Berlin"})).await;
    let id = scene.id("schedule", &name).await;
    scene.until("schedule", &name, |status| status["lastRuns"][0].is_object()).await;
    scene.patch(&what, json!({"cron": "0 6 29 2 *"})).await;
    let has_pull_request = |run: &Value| run["phase"] == "Succeeded" && run["pullRequest"].is_string();
    scene
        .until("schedule", &name, |status| {
            status["lastRuns"].as_array().unwrap().iter().any(has_pull_request)
        })
        .await;

    miss_ticks(&scene, &id).await;
    let status =
        scene.until("schedule", &name, |status| status["lastRuns"][0]["reason"] == "PullRequestOpen").await;
    assert!(text(&status["nextRunAt"]).ends_with("-02-29T05:00:00Z"), "{status}");
    let (owner, path) = (caller(MEMBER1).await, format!("/api/schedules/{id}"));
    assert_eq!(owner.items(&format!("/api/jobs?repository={repository}")).await.len(), 1);
    assert_eq!(owner.patch(&path, json!({"prompt": "other"})).await.1["reason"], "DeclaredInKubernetes");

    // A spec that is not valid stops the one before it.
    scene.patch(&what, json!({"cron": "0 25 * * *"})).await;
    assert!(ready(&scene, &name, "InvalidSchedule").await["nextRunAt"].is_null());
    assert_eq!(owner.post(&format!("{path}/run"), Value::Null).await.1["reason"], "InvalidSchedule");
    scene.patch(&what, json!({"cron": "@daily", "suspend": true})).await;
    ready(&scene, &name, "Suspended").await;
    scene.shell.run(&format!("kubectl delete {what}")).await;
    eventually_equal("404", async || owner.status(&path).await.to_string()).await;
}

#[tokio::test]
async fn only_someone_who_may_name_both_the_old_and_the_new_person_changes_a_schedule() {
    let scene = Scene::new().await;
    let acting = |person: &str| format!("--as oidc:{person} --as-group developers");
    let apply = async |user: &str, person: &str, cron: &str| {
        let spec =
            json!({"repository": "app", "person": person, "cron": cron, "prompt": "go", "suspend": true});
        scene.try_apply(&acting(user), &[scene.object("Schedule", &scene.label, spec)]).await
    };
    assert_contains(apply(MEMBER1, ADMIN, "@daily").await.unwrap_err(), &format!("may not name {ADMIN}"));
    assert_contains(apply(MEMBER1, MEMBER1, "every day").await.unwrap_err(), "cron takes five fields");
    apply(MEMBER1, MEMBER1, "@daily").await.unwrap();
    assert_contains(
        apply(MEMBER2, MEMBER1, "@hourly").await.unwrap_err(),
        &format!("may not name {MEMBER1}"),
    );
    for person in [MEMBER2, ""] {
        assert_contains(
            apply(MEMBER2, person, "@daily").await.unwrap_err(),
            &format!("may not change a Schedule of {MEMBER1}"),
        );
    }
    assert_contains(apply(MEMBER1, MEMBER2, "@daily").await.unwrap_err(), &format!("may not name {MEMBER2}"));
    apply(MEMBER1, MEMBER1, "@hourly").await.unwrap();
    scene.shell.run(&format!("kubectl label {} schedule {} team=web", acting(MEMBER2), scene.label)).await;
}

#[tokio::test]
async fn a_member_makes_runs_and_deletes_a_schedule_in_the_browser() {
    let scene = Scene::new().await;
    let repository = scene.repository("true", json!({"forge": "Gitea"})).await;
    let page = browser(MEMBER2, "/new/schedule").await;
    page.click(&format!("option[value={repository}]")).await;
    page.write("[name=prompt]", "Update the dependencies\nerror: the model is away").await;
    page.write("[name=cron]", &format!("0 6 29 2{ENTER}")).await;
    page.sees("form .error", "does not have five fields").await;
    page.write("[name=cron]", &format!(" *{ENTER}")).await;
    page.sees("#state", "Next run").await;
    let path = text(&page.evaluate("location.pathname").await).to_owned();

    page.click("[data-api$='/run']").await;
    page.sees("main", "The job failed").await;
    miss_ticks(&scene, path.trim_start_matches("/schedules/")).await;
    let member = caller(MEMBER2).await;
    let runs =
        async || member.get(&format!("/api{path}")).await["runs"].as_array().unwrap().len().to_string();
    eventually_equal("2", runs).await;
    page.go(&path).await;
    page.sees("table", "the model is away").await;
    assert_eq!(runs().await, "2", "only one of the missed ticks is caught up");
    page.click("[data-body*=true]").await;
    page.sees("#state", "Suspended").await;
    page.screenshot("schedule").await;
    page.click("[data-api^=DELETE]").await;
    page.sees("main", "No schedules yet").await;
    page.close().await;
}
