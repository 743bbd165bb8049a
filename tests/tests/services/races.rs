//! Tests that only one of many concurrent attempts to hold or create a branch wins, across two servers and two
//! gateways.

use futures::future::join_all;
use hangar_tests::web::Caller;
use hangar_tests::{MEMBER1, MEMBER2};
use serde_json::json;

use crate::harness::{World, ZERO};

const ATTEMPTS: usize = 50;
const ROUNDS: usize = 100;

/// Runs rounds of concurrent attempts on a branch, and checks that each round has one winner. The rounds cycle through
/// three kinds: every attempt opens a session, every attempt pushes, or half do each. `name` maps the numbers of the
/// round and the attempt to the branch's name.
async fn race(name: impl Fn(usize, usize) -> String) {
    let world = World::new().await;
    let generous = [("HANGAR_MESSAGES_PER_MINUTE", (ATTEMPTS * ROUNDS).to_string())];
    let servers = [world.another_server(&generous).await, world.another_server(&generous).await];
    let callers =
        join_all(servers.iter().map(async |at| Caller::sign_in(&at.url(8080), MEMBER2).await)).await;
    let second_gateway = world.another_gateway(&[]).await;
    let gateways = [&world.gateway, &second_gateway];
    let mut sandboxes = vec![world.sandbox(MEMBER1, "first").await];
    for number in 1..ATTEMPTS {
        sandboxes.push(world.joined(MEMBER1, &format!("own-{number}")).await);
    }
    let empty_pack = sandboxes[0].push_body(&[]).await.split_off(4);
    let main = world.tip("main").await.unwrap();

    let mut pushed = 0;
    for round in 0..ROUNDS {
        let attempt = async |number: usize| {
            let (branch, replica) = (name(round, number), number % 2);
            if [false, true, (number / 4 + round / 3).is_multiple_of(2)][round % 3] {
                let body = [
                    crate::harness::commands(&[format!("{ZERO} {main} refs/heads/{branch}")]),
                    empty_pack.clone(),
                ]
                .concat();
                let report = sandboxes[number].raw_push(gateways[replica], body).await;
                assert!(report.contains("unpack ok") && !report.contains("database"), "{report}");
                report.contains("ok refs/heads/").then_some("push")
            } else {
                let (status, answer) = callers[replica]
                    .post("/api/sessions", json!({"repository": "app", "branch": branch}))
                    .await;
                assert!(matches!(status, 201 | 409), "{answer}");
                (status == 201).then_some("session")
            }
        };
        let winners: Vec<_> = join_all((0..ATTEMPTS).map(attempt)).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1, "round {round}: {winners:?}");
        pushed += usize::from(winners == ["push"]);
    }
    assert_eq!(world.records().await.lines().count(), pushed);
    assert_eq!(world.laptop.run("git ls-remote origin 'refs/heads/hangar/*'").await.lines().count(), pushed);
    assert_eq!(
        world.database.read("SELECT count(*) FROM holds").await,
        (ATTEMPTS + ROUNDS - pushed).to_string()
    );
}

#[tokio::test]
async fn slow_fifty_attempts_on_one_name_leave_one_winner() {
    race(|round, _| format!("hangar/{round}")).await;
}

#[tokio::test]
async fn slow_fifty_attempts_on_a_name_and_one_below_it_leave_one_winner() {
    race(|round, number| format!("hangar/{round}{}", ["", "/b"][(number / 2 + round) % 2])).await;
}
