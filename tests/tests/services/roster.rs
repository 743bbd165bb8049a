//! Tests adding people to the roster and removing them from it, and personal API tokens.

use hangar_tests::web::text;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::json;

use crate::harness::World;

const ROSTER: &str = "SELECT email, role FROM api_roster ORDER BY email";

#[tokio::test]
async fn leaving_the_roster_ends_sign_ins_tokens_and_sessions_for_good_and_keeps_records() {
    for by_chart in [true, false] {
        let world = World::new().await;
        let (leaver, stayer) = (world.sandbox(MEMBER1, "one").await, world.sandbox(MEMBER2, "two").await);
        leaver.shell.run("commit a; git push -q origin one").await;
        let (caller, admin) = (world.caller(MEMBER1).await, world.caller(ADMIN).await);
        let program =
            caller.bearing(text(&caller.create("/api/tokens", json!({"name": "ci"})).await["token"]));
        let room = program.room("theirs", &[MEMBER2, ADMIN]).await;
        if by_chart {
            world.database.migrate("hangar_owner", &[" Member2@Example.com ", MEMBER2]).await.unwrap();
        } else {
            assert_eq!(admin.delete("/api/roster/Member1@example.com").await.0, 204);
        }

        assert_eq!(leaver.call("claim", json!(null)).await.1["reason"], "Revoked");
        stayer.shell.run("git fetch").await;
        assert_eq!(world.open(MEMBER1, "new").await.unwrap_err().reason, "NotOnRoster");
        assert_eq!(world.open(MEMBER2, "one").await.unwrap_err().reason, "BranchCreatedByAnother");
        assert_eq!(world.caller(MEMBER2).await.get(&room).await["role"], "owner");
        let removed = &admin.items("/api/audit?action=roster.removed").await[0];
        assert_eq!((text(&removed["detail"]["email"]), removed["person"] == ADMIN), (MEMBER1, !by_chart));
        admin.post("/api/roster", json!({"email": MEMBER1})).await;
        assert_eq!([caller.status("/api/me").await, program.status("/api/me").await], [401, 401]);
        assert_eq!(world.caller(MEMBER1).await.status(&room).await, 404);
    }
}

#[tokio::test]
async fn the_last_admin_stays_even_if_two_remove_each_other_at_once() {
    let world = World::new().await;
    let admin = world.caller(ADMIN).await;
    assert_eq!(admin.delete(&format!("/api/roster/{ADMIN}")).await.1["reason"], "LastAdmin");
    assert_eq!(
        admin.post("/api/roster", json!({"email": ADMIN, "role": "member"})).await.1["reason"],
        "LastAdmin"
    );
    let mut survivor = ADMIN;
    for _ in 0..10 {
        let rival = if survivor == ADMIN { MEMBER1 } else { ADMIN };
        let one = world.caller(survivor).await;
        assert_eq!(one.post("/api/roster", json!({"email": rival, "role": "admin"})).await.0, 204);
        let (two, paths) =
            (world.caller(rival).await, [rival, survivor].map(|email| format!("/api/roster/{email}")));
        let (first, second) = tokio::join!(one.delete(&paths[0]), two.delete(&paths[1]));
        assert!((first.0 == 204) != (second.0 == 204), "{first:?} {second:?}");
        survivor = if first.0 == 204 { survivor } else { rival };
    }
    assert_eq!(world.database.read("SELECT email FROM people WHERE role = 'admin'").await, survivor);
}

#[tokio::test]
async fn an_upgrade_applies_what_changed_in_the_chart_and_undoes_nothing_that_an_admin_did() {
    let world = World::new().await;
    let admin = world.caller(ADMIN).await;
    admin.delete(&format!("/api/roster/{MEMBER1}")).await;
    admin.post("/api/roster", json!({"email": MEMBER2, "role": "admin"})).await;
    admin.post("/api/roster", json!({"email": "member3@example.com"})).await;
    admin.delete(&format!("/api/roster/{ADMIN}")).await;
    world.database.migrate("hangar_owner", &[MEMBER1, MEMBER2, "member4@example.com"]).await.unwrap();
    assert_eq!(
        world.database.read(ROSTER).await,
        "member2@example.com admin\nmember3@example.com member\nmember4@example.com member"
    );
    world.database.migrate("hangar_owner", &[]).await.unwrap();
    assert_eq!(world.database.read(ROSTER).await, "admin@example.com admin\nmember3@example.com member");
}

#[tokio::test]
async fn a_token_is_shown_once_stored_as_a_hash_and_ends_when_it_expires_or_is_revoked() {
    let world = World::new().await;
    let caller = world.caller(MEMBER1).await;
    let issue = async |name| caller.create("/api/tokens", json!({"name": name, "expires_in_days": 1})).await;
    let (expiring, revoked, kept) = (issue("expiring").await, issue("revoked").await, issue("kept").await);
    let statuses = async || {
        let tries = [&expiring, &revoked, &kept]
            .map(async |token| caller.bearing(text(&token["token"])).status("/api/me").await);
        futures::future::join_all(tries).await
    };
    assert_eq!(statuses().await, [200, 200, 200]);
    let listed = caller.items("/api/tokens").await;
    assert!(listed.len() == 3 && listed[0]["last_used_at"].is_string() && listed[0].get("token").is_none());
    let hashed =
        format!("SELECT name FROM personal_tokens WHERE token_hash = sha256('{}')", text(&kept["token"]));
    assert_eq!(world.database.read(&hashed).await, "kept");

    world.database.read("UPDATE personal_tokens SET expires_at = now() WHERE name = 'expiring'").await;
    caller.delete(&format!("/api/tokens/{}", text(&revoked["id"]))).await;
    assert_eq!(statuses().await, [401, 401, 200]);
    assert_contains(
        &caller.post("/api/tokens", json!({"name": "x", "expires_in_days": 91})).await.1["detail"],
        "1 to 90 days",
    );
}
