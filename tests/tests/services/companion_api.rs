//! Tests the server's companion API: what a companion's token can and cannot do.

use std::time::{Duration, Instant};

use hangar_domain::companion::{MAX_CHECKPOINT_BYTES, SandboxSettings};
use hangar_domain::outcome::Cause;
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::harness::{Sandbox, World};

/// Queues a turn in the sandbox's session, and returns the dispatch's id.
async fn queue(world: &World, sandbox: &Sandbox, prompt: &str) -> String {
    let path = format!("/api/sessions/{}/dispatches", sandbox.session);
    text(&world.caller(MEMBER1).await.create(&path, json!({"prompt": prompt})).await["id"]).into()
}

fn success_report(reply: &str) -> Value {
    json!({"phase": "Succeeded", "cause": {"reason": "Succeeded", "message": ""}, "reply": reply})
}

#[tokio::test]
async fn a_waiting_claim_is_woken_and_turns_come_one_at_a_time_in_order() {
    let world = World::new().await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    let started = Instant::now();
    let ((_, turn), first) = tokio::join!(sandbox.call("claim", json!(null)), async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        queue(&world, &sandbox, "one").await
    });
    assert!(turn["id"] == first && started.elapsed() < Duration::from_secs(20), "{turn}");
    let second = queue(&world, &sandbox, "two").await;
    assert_eq!(sandbox.call("claim", json!(null)).await.1, turn);
    sandbox.call(&format!("dispatches/{first}/finish"), success_report("done")).await;
    assert_eq!(sandbox.call("claim", json!(null)).await.1["id"], second);
}

#[tokio::test]
async fn repeated_reports_change_nothing_and_other_tokens_reach_nothing() {
    let world = World::new().await;
    let (mine, other) = (world.joined(MEMBER1, "one").await, world.joined(MEMBER2, "two").await);
    let id = queue(&world, &mine, "go").await;
    mine.call("claim", json!(null)).await;
    let (events, finish) = (format!("dispatches/{id}/events"), format!("dispatches/{id}/finish"));
    let batch = json!({"first_number": 0, "events": [{"kind": "text", "text": "a\0b"}, {"kind": "notice", "text": "c"}]});

    assert_eq!(other.call(&events, batch.clone()).await.1["reason"], "NotClaimed");
    assert_eq!(other.call(&finish, success_report("forged")).await.1["reason"], "NotClaimed");
    let as_agent =
        mine.request(reqwest::Method::POST, format!("{}/companion/v1/claim", world.server.url(8081)));
    assert_eq!(as_agent.send().await.unwrap().status(), 401);
    for _ in 0..2 {
        assert_eq!(mine.call(&events, batch.clone()).await, (200, json!({"cancel": false})));
    }
    for reply in ["first\0", "second"] {
        assert_eq!(mine.call(&finish, success_report(reply)).await.0, 200);
    }
    let caller = world.caller(MEMBER1).await;
    assert_eq!(caller.get(&format!("/api/dispatches/{id}")).await["reply"], "first\u{fffd}");
    let console = caller.items(&format!("/api/dispatches/{id}/console")).await;
    assert_eq!(
        console.iter().map(|entry| text(&entry["event"]["text"])).collect::<Vec<_>>(),
        ["a\u{fffd}b", "c"]
    );
}

#[tokio::test]
async fn without_isolation_a_sandbox_gets_nothing_unless_the_chart_waives_it() {
    let world = World::new().await;
    let fetch = format!("git ls-remote {}", world.gateway.git("app"));
    for isolation_waived in [false, true] {
        let session = world.open(MEMBER1, "").await.unwrap().id;
        let sandbox =
            world.launch(session, &SandboxSettings { isolation_waived, ..Default::default() }).await;
        sandbox.shell.fail(&fetch).await;
        let (status, answer) = sandbox.call("join", json!({"isolated": false})).await;
        assert_eq!(
            (status, answer["reason"] == "NotIsolated"),
            if isolation_waived { (200, false) } else { (409, true) }
        );
        assert_eq!(sandbox.shell.attempt(&fetch).await.is_ok(), isolation_waived);
    }
}

#[tokio::test]
async fn a_turn_lost_with_its_sandbox_fails_and_the_next_waits_for_a_new_one() {
    let world = World::new().await;
    let sandbox = world.joined(MEMBER1, "topic").await;
    queue(&world, &sandbox, "one").await;
    queue(&world, &sandbox, "two").await;
    sandbox.call("claim", json!(null)).await;
    sandbox.call("fail", json!(Cause::new("PodDeleted", "gone"))).await;
    let phases = "SELECT prompt, phase, cause->>'reason' FROM dispatches ORDER BY position";
    assert_eq!(world.database.read(phases).await, "one Failed PodDeleted\ntwo Queued -");
    assert_eq!(sandbox.call("claim", json!(null)).await.0, 401);
}

#[tokio::test]
async fn a_base_planted_after_the_session_opened_is_refused_before_anything_runs() {
    let world = World::new().await;
    let wanted = json!({"repository": "app", "base_branch": "hangar/later"});
    let session = world.caller(MEMBER1).await.create("/api/sessions", wanted).await;
    let victim =
        world.launch(serde_json::from_value(session["id"].clone()).unwrap(), &Default::default()).await;
    victim.call("join", json!({"isolated": true})).await;
    assert_eq!(victim.call("check-base", json!(null)).await.0, 200);
    world
        .sandbox(MEMBER2, "other")
        .await
        .shell
        .run("commit planted; git push -q origin HEAD:refs/heads/hangar/later")
        .await;
    assert_contains(
        &victim.call("check-base", json!(null)).await.1["detail"],
        "created by a sandbox of member2@example.com",
    );
    assert_eq!(victim.call("claim", json!(null)).await.0, 401);
}

#[tokio::test]
async fn a_checkpoint_reaches_only_its_sessions_next_sandbox_and_goes_when_the_session_closes() {
    let world = World::new().await;
    let (first, other) = (world.joined(MEMBER1, "one").await, world.joined(MEMBER1, "two").await);
    let send = async |sandbox: &Sandbox, action: &str, body: Vec<u8>| {
        let url = format!("{}/companion/v1/checkpoint/{action}", world.server.url(8081));
        sandbox.http.post(url).bearer_auth(sandbox.token.expose()).body(body).send().await.unwrap()
    };
    let load = async |sandbox| send(sandbox, "load", Vec::new()).await.bytes().await.unwrap().len();
    queue(&world, &first, "go").await;
    first.call("claim", json!(null)).await;
    assert_eq!(send(&first, "save", vec![0; MAX_CHECKPOINT_BYTES]).await.status(), 200);
    let refusal = send(&first, "save", vec![0; MAX_CHECKPOINT_BYTES + 1]).await;
    assert_contains(refusal.text().await.unwrap(), "past the limit of 32 MiB");
    first.call("fail", json!(Cause::new("PodDeleted", "gone"))).await;

    let next = world.launch(first.session, &Default::default()).await;
    next.call("join", json!({"isolated": true})).await;
    assert_eq!((load(&next).await, load(&other).await), (MAX_CHECKPOINT_BYTES, 0));
    world.operator.close_session(first.session, &Cause::new("Closed", "done")).await.unwrap();
    assert_eq!(world.database.read("SELECT count(*) FROM checkpoints").await, "0");
}

#[tokio::test]
async fn a_queued_turn_survives_two_pods_lost_at_startup_but_not_a_third_or_a_failed_setup() {
    let world = World::new().await;
    for (reasons, expected) in [
        (&["SetupFailed"][..], "Failed"),
        (&["PodDeleted", "Evicted"], "Queued"),
        (&["Evicted"; 3], "Failed"),
    ] {
        let session = world.open(MEMBER1, "").await.unwrap().id;
        let turn = world
            .caller(MEMBER1)
            .await
            .create(&format!("/api/sessions/{session}/dispatches"), json!({"prompt": "go"}))
            .await;
        for reason in reasons {
            world
                .launch(session, &Default::default())
                .await
                .call("fail", json!(Cause::new(reason, "gone")))
                .await;
        }
        assert_eq!(
            world
                .database
                .read(&format!("SELECT phase FROM dispatches WHERE id = '{}'", text(&turn["id"])))
                .await,
            expected
        );
    }
}
