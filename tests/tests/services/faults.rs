//! Tests that no branch is created without a creator record or a pending claim, whichever fault happens at whichever
//! step of a push.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hangar_domain::outcome::Cause;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, eventually_equal, setting};
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::watch;

use crate::harness::backend::Mishap;
use crate::harness::program::Program;
use crate::harness::{World, ZERO};

/// The steps of a push, in order. During `sending` the client is still uploading, and the gateway has not recorded its
/// claim. The others are the forge's steps, which `Backend::pause_at` describes.
const STEPS: [&str; 5] = ["sending", "listing", "receiving", "checking", "reporting"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillGateway,
    DropClient,
    CutPostgres,
}

/// Starts a gateway that reaches Postgres through a relay. Sending `false` on the returned channel cuts the link, and
/// `true` restores it.
async fn gateway_with_database_switch(world: &World) -> (Program, Arc<watch::Sender<bool>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = world.database.url_at("hangar_gateway", &listener.local_addr().unwrap().to_string());
    let switch = Arc::new(watch::Sender::new(true));
    let link = switch.clone();
    tokio::spawn(async move {
        loop {
            let (mut client, mut up) = (listener.accept().await.unwrap().0, link.subscribe());
            client.set_nodelay(true).unwrap();
            let mut postgres =
                UnixStream::connect(setting("TEST_POSTGRES") + "/.s.PGSQL.5432").await.unwrap();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = up.wait_for(|up| !up) => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut postgres) => {}
                }
            });
        }
    });
    (world.another_gateway(&[("HANGAR_DATABASE_URL", url)]).await, switch)
}

/// Injects `fault` at one step of a push that creates a branch. Checks that the records agree with the forge, both
/// straight afterwards and once another gateway has settled the claim.
async fn push_with_fault(fault: Fault, step: &str) {
    let mut world = World::new().await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    // Kill the default gateway, so that it cannot settle the pending claim before the test has inspected it.
    world.gateway.kill();
    let (mut gateway, postgres) = gateway_with_database_switch(&world).await;
    let size = if step == "receiving" { "30M" } else { "1K" };
    let head =
        sandbox.shell.run(&format!("head -c {size} /dev/urandom >file; commit a; git rev-parse HEAD")).await;
    let mut body = sandbox.push_body(&[format!("{ZERO} {head} refs/heads/hangar/new")]).await;
    let end = body.split_off(body.len() - 100);
    let (client, chunks) = futures::channel::mpsc::unbounded::<Vec<u8>>();
    let request =
        sandbox.receive_pack(&gateway, reqwest::Body::wrap_stream(chunks.map(Ok::<_, std::io::Error>)));
    client.unbounded_send(body).unwrap();
    let finish_sending = move || drop(client.unbounded_send(end));
    let mut finish_sending = Some(finish_sending);

    world.backend.pause_at(step);
    let response = request.send().await.unwrap();
    let push = tokio::spawn(response.text());
    if step != "sending" {
        finish_sending.take().unwrap()();
        world.backend.paused().await;
    }
    match fault {
        Fault::KillGateway => gateway.kill(),
        Fault::DropClient => push.abort(),
        Fault::CutPostgres => drop(postgres.send_replace(false)),
    }
    tokio::time::sleep(Duration::from_millis(300)).await;
    match (finish_sending, fault) {
        (Some(unsent), Fault::DropClient) => drop(unsent),
        (Some(finish_sending), _) => finish_sending(),
        (None, _) => world.backend.resume(),
    }
    push.await.ok();
    tokio::time::sleep(Duration::from_secs(2)).await;

    let case = format!("{fault:?} while {step}");
    let exists = world.tip("hangar/new").await.is_some();
    let claimed =
        world.database.read("SELECT count(*) FROM creations WHERE branch = 'hangar/new'").await == "1";
    assert!(claimed || !exists, "{case}: the branch has neither a record nor a claim");
    assert!(exists || step != "reporting", "{case}: the forge had made the branch");
    if exists {
        assert_eq!(
            world.open(MEMBER2, "hangar/new").await.unwrap_err().reason,
            "BranchCreatedByAnother",
            "{case}"
        );
    }

    postgres.send_replace(true);
    let _replacement = world.another_gateway(&[]).await;
    eventually_equal("0", async || {
        world.database.read("SELECT count(*) FROM ref_updates WHERE outcome = 'pending'").await
    })
    .await;
    let exists = world.tip("hangar/new").await.is_some();
    println!("{case}: the branch exists: {exists}");
    assert_eq!(
        world.records().await,
        if exists { format!("hangar/new {MEMBER1}") } else { String::new() },
        "{case}"
    );
    let audited = world.database.read("SELECT count(*) FROM audit_log WHERE action = 'push.accepted'").await;
    assert_eq!(audited == "1", exists, "{case}");
    assert_eq!(world.open(MEMBER2, "hangar/new").await.is_ok(), !exists, "{case}");
}

#[tokio::test]
async fn slow_killing_the_gateway_leaves_no_branch_unrecorded() {
    futures::future::join_all(STEPS.map(|step| push_with_fault(Fault::KillGateway, step))).await;
}

#[tokio::test]
async fn a_client_disconnect_leaves_no_branch_unrecorded() {
    futures::future::join_all(STEPS.map(|step| push_with_fault(Fault::DropClient, step))).await;
}

#[tokio::test]
async fn slow_losing_the_database_leaves_no_branch_unrecorded() {
    futures::future::join_all(STEPS.map(|step| push_with_fault(Fault::CutPostgres, step))).await;
}

#[tokio::test]
async fn with_postgres_down_a_push_is_refused_and_says_so() {
    let world = World::new().await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    let (gateway, postgres) = gateway_with_database_switch(&world).await;
    let head = sandbox.shell.run("commit a; git rev-parse HEAD").await;
    let push = format!("git push {} topic", gateway.git("app"));
    postgres.send_replace(false);
    assert_contains(sandbox.shell.fail(&push).await, "cannot reach its database");
    let body = sandbox.push_body(&[format!("{ZERO} {head} refs/heads/topic")]).await;
    assert_contains(
        sandbox.raw_push(&gateway, body).await,
        "ng refs/heads/topic hangar: the gateway cannot reach its database",
    );
    assert_eq!(world.tip("topic").await, None);
    postgres.send_replace(true);
    sandbox.shell.run(&push).await;
}

#[tokio::test]
async fn slow_a_later_refusal_does_not_release_an_unsettled_claim() {
    let mut world = World::new().await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    let head = sandbox.shell.run("commit a; git rev-parse HEAD").await;
    let body = sandbox.push_body(&[format!("{ZERO} {head} refs/heads/topic")]).await;
    world.backend.pause_at("reporting");
    let _lost = sandbox.receive_pack(&world.gateway, body.clone()).send().await.unwrap();
    world.backend.paused().await;
    world.gateway.kill();
    world.backend.resume();

    let replacement = world.another_gateway(&[]).await;
    assert_contains(sandbox.raw_push(&replacement, body).await, "ng refs/heads/topic");
    world.operator.close_session(sandbox.session, &Cause::new("SessionDeleted", "deleted")).await.unwrap();
    assert_eq!(world.open(MEMBER2, "topic").await.unwrap_err().reason, "BranchCreatedByAnother");
    eventually_equal(&format!("topic {MEMBER1}"), async || world.records().await).await;
}

/// The kind and outcome of every ref update so far, one to a line, oldest first.
async fn outcomes(world: &World) -> String {
    world.database.read("SELECT kind, outcome FROM ref_updates ORDER BY id").await
}

#[tokio::test]
async fn slow_a_push_that_the_forge_applies_before_failing_is_settled_as_accepted() {
    let world = World::new().await;
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    let mut expected = Vec::new();
    for (kind, refspec) in [("create", "HEAD:hangar/x"), ("update", "HEAD:hangar/x"), ("delete", ":hangar/x")]
    {
        *world.backend.mishap.lock().unwrap() = Some(Mishap::AfterApplying);
        let output = agent.fail(&format!("commit a; git push origin {refspec}")).await;
        assert_contains(&output, "it says: upstream timed out");
        assert_contains(&output, "may still land");
        expected.push(format!("{kind} accepted"));
        eventually_equal(&expected.join("\n"), async || outcomes(&world).await).await;
    }
    assert_eq!(world.records().await, format!("hangar/x {MEMBER1}"));
}

#[tokio::test]
async fn slow_a_lost_push_is_not_credited_with_what_its_retry_did() {
    let mut world = World::new().await;
    world.gateway = world.another_gateway(&[("HANGAR_SETTLE_AFTER_SECONDS", "600".into())]).await;
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    let push = "git push origin HEAD:hangar/x";
    let mut expected = Vec::new();
    // The updates also show that the session keeps its right to push to the branch after an unknown outcome.
    for (kind, retry_is_lost_too) in [("create", false), ("update", false), ("update", true)] {
        *world.backend.mishap.lock().unwrap() = Some(Mishap::BeforeApplying);
        agent.fail(&format!("commit a; {push}")).await;
        *world.backend.mishap.lock().unwrap() = retry_is_lost_too.then_some(Mishap::AfterApplying);
        assert_eq!(agent.attempt(push).await.is_err(), retry_is_lost_too);
        expected.push(format!("{kind} unknown\n{kind} accepted"));
        eventually_equal(&expected.join("\n"), async || outcomes(&world).await).await;
    }
    let audited = world.database.read("SELECT count(*) FROM audit_log WHERE action = 'push.accepted'").await;
    assert_eq!(audited, "3");
    assert_eq!(world.records().await, format!("hangar/x {MEMBER1}"));
}

#[tokio::test]
async fn a_creation_with_an_unknown_outcome_blocks_others_but_grants_no_right_to_push() {
    let mut world = World::new().await;
    world.gateway = world.another_gateway(&[("HANGAR_SETTLE_AFTER_SECONDS", "600".into())]).await;
    world.sandbox(MEMBER2, "two").await.shell.run("git push -q origin HEAD:hangar/old").await;
    world.laptop.run("git push -q origin :hangar/old").await;
    let agent = world.sandbox(MEMBER1, "one").await.shell;
    *world.backend.mishap.lock().unwrap() = Some(Mishap::BeforeApplying);
    agent.fail("commit a; git push origin HEAD:hangar/new HEAD:hangar/old").await;
    world.laptop.run("git push -q origin main:hangar/new main:hangar/old").await;
    eventually_equal("create accepted\ncreate unknown\ncreate unknown", async || outcomes(&world).await)
        .await;

    assert_eq!(world.records().await, format!("hangar/new {MEMBER1}\nhangar/old {MEMBER2}"));
    for branch in ["hangar/new", "hangar/old"] {
        assert_contains(
            agent.fail(&format!("git push origin HEAD:{branch}")).await,
            "not created by this session",
        );
        assert_eq!(world.open(MEMBER2, branch).await.unwrap_err().reason, "BranchCreatedByAnother");
    }
    let admins_only =
        hangar_store::operator::RepositoryRow { members_name_branches: false, ..world.app.clone() };
    world.operator.put_repository(&admins_only).await.unwrap();
    assert_eq!(world.open(MEMBER1, "hangar/new").await.unwrap_err().reason, "BranchNamingNotAllowed");
}

#[tokio::test]
async fn slow_taking_a_branch_waits_for_a_push_whose_gateway_died() {
    let mut world = World::new().await;
    let loser = world.sandbox(MEMBER1, "topic").await.shell;
    world.backend.pause_at("checking");
    tokio::join!(loser.fail("commit a; git push origin topic"), async {
        world.backend.paused().await;
        world.gateway.kill();
    });
    eventually_equal("t", async || world.database.read("SELECT leased_until < now() FROM ref_updates").await)
        .await;
    let admin = world.caller(ADMIN).await;
    let take = async {
        admin
            .create(
                "/api/sessions",
                serde_json::json!({"repository": "app", "branch": "topic", "take_branch": true}),
            )
            .await;
        outcomes(&world).await
    };
    let resume_forge = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        world.backend.resume();
        eventually_equal("true", async || world.tip("topic").await.is_some().to_string()).await;
        world.another_gateway(&[]).await
    };
    assert_eq!(tokio::join!(take, resume_forge).0, "create accepted");
}

#[tokio::test]
async fn a_gateway_that_is_stopped_finishes_the_push_in_flight() {
    let mut world = World::new().await;
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    world.backend.pause_at("checking");
    tokio::join!(agent.run("commit a; git push -q origin topic"), async {
        world.backend.paused().await;
        world.gateway.ask_to_stop();
        eventually_equal("false", async || {
            reqwest::get(format!("{}/ping", world.gateway.url(8080))).await.is_ok().to_string()
        })
        .await;
        world.backend.resume();
    });
    assert_eq!(world.database.read("SELECT outcome FROM ref_updates").await, "accepted");
    while world.gateway.has_ended_well().is_none() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(world.gateway.has_ended_well(), Some(true));
}
