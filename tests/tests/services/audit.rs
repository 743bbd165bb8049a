//! Tests the audit log's filters and its export.

use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains};
use serde_json::{Value, json};

use crate::harness::World;

async fn actions(admin: &Caller, query: &str) -> String {
    let entries = admin.items(&format!("/api/audit?{query}")).await;
    Vec::from_iter(entries.iter().map(|entry| text(&entry["action"]))).join(" ")
}

#[tokio::test]
async fn any_pushed_commit_leads_to_who_asked_and_to_its_turn() {
    let world = World::new().await;
    let (sandbox, admin) = (world.sandbox(MEMBER1, "topic").await, world.caller(ADMIN).await);
    let mut turns = Vec::new();
    for asker in [MEMBER2, MEMBER1] {
        let turn = world.caller(asker).await.say(&admin.room_of(sandbox.session).await, "@claude go").await;
        sandbox.call("claim", Value::Null).await;
        let push = format!(
            "for n in 1 2 3; do commit {asker}$n; done; git push -q origin topic; git rev-list -3 HEAD"
        );
        turns.push((asker, turn["dispatch_id"].clone(), sandbox.shell.run(&push).await));
        sandbox.answer(json!([]), "done").await;
    }
    for (asker, turn, commits) in turns {
        for commit in commits.lines() {
            let found = admin.items(&format!("/api/audit?commit={}", commit[..9].to_uppercase())).await;
            let found =
                Vec::from_iter(found.iter().map(|entry| (text(&entry["asked_by"]), &entry["dispatch_id"])));
            assert_eq!(found, [(asker, &turn)]);
            assert_contains(
                admin.page(&format!("/admin/audit?commit={commit}")).await,
                &format!("/jobs/{}", text(&turn)),
            );
        }
    }
    assert_eq!(actions(&admin, &format!("commit={}", world.tip("main").await.unwrap())).await, "");
    assert_eq!(actions(&admin, &format!("person={MEMBER2}")).await, "push.accepted roster.set");
}

#[tokio::test]
async fn a_filter_takes_a_period_and_part_of_a_name_but_a_whole_name_matches_only_itself() {
    let world = World::new().await;
    let admin = world.caller(ADMIN).await;
    admin.post("/api/roster", json!({"email": "xmember1@example.com"})).await;
    world.open(MEMBER2, "Fix/Login").await.unwrap();
    world
        .database
        .read("UPDATE audit_log SET at = '2020-02-29T23:30:00Z' WHERE action = 'session.opened'")
        .await;
    for (query, found) in [
        ("person=ember1", ""),
        ("person=EMBER1&partial=true", "roster.set roster.set"),
        ("person=member1@example.com&partial=true", "roster.set"),
        ("repository=ap&branch=login&action=open&partial=true", "session.opened"),
        ("repository=a_p&partial=true", ""),
        ("action=session", ""),
        ("from=2020-02-29&to=2020-02-29", "session.opened"),
        ("to=2020-02-28", ""),
        ("from=2020-03-01&to=2020-03-02", ""),
        ("from=2020-03-01T00:00:00%2B01:00&to=2020-03-01T00:00:00Z", "session.opened"),
    ] {
        assert_eq!(actions(&admin, query).await, found, "{query}");
    }
    for path in ["/api/audit?from=yesterday", "/api/audit/export?to=9999-12-31", "/api/audit/export?persn=x"]
    {
        assert_eq!(admin.status(path).await, 422, "{path}");
    }
    assert_contains(admin.page("/branches?person=mber2&branch=login").await, "<code>Fix/Login</code>");
}

#[tokio::test]
async fn the_export_has_every_matching_entry_and_no_formula() {
    let world = World::new().await;
    let admin = world.caller(ADMIN).await;
    let fill = "SET session_replication_role = replica; INSERT INTO audit_log (action, branch, detail)
        SELECT 'test.filler', '=1+' || n, jsonb_build_object('note', 'a,\"b\";@c') FROM generate_series(1, 1203) n";
    world.database.sql("postgres", fill).await.unwrap();
    let lines = admin.page("/api/audit/export?action=test.filler&format=jsonl").await;
    let entries = Vec::from_iter(lines.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!((entries.len(), text(&entries[1202]["branch"])), (1203, "=1+1"));
    assert_eq!(entries[..50], admin.items("/api/audit?action=test.filler").await);

    // Postgres's own reader of CSV checks the quoting.
    let file = world.laptop.folder().join("audit.csv");
    std::fs::write(&file, admin.page("/api/audit/export?action=test.filler").await).unwrap();
    let columns = "id at action person asked_by repository branch session_id sandbox_id dispatch_id ref old_commit new_commit detail";
    let table = format!("CREATE TEMP TABLE t ({} text)", columns.replace(' ', " text, "));
    let read = format!(
        "psql -qAt '{}' -c '{table}' -c 'COPY t FROM STDIN (FORMAT csv, HEADER match)' \
         -c 'SELECT count(*), min(branch), min(detail) FROM t' <audit.csv",
        world.database.url("postgres")
    );
    assert_eq!(world.laptop.run(&read).await, r#"1203|'=1+1|{"note":"a,\"b\";'@c"}"#);
}
