//! Tests that a gateway finds out whether a Repository can be reached, and which branches it has.

use hangar_store::operator::RepositoryRow;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually};
use serde_json::json;

use crate::harness::{Forge, World};

#[tokio::test]
async fn a_wrong_address_a_missing_default_branch_and_an_empty_repository_are_told_apart() {
    let world = World::empty(Forge::Gitea, "sha1").await;
    let probe = async |row: RepositoryRow| {
        world.operator.put_repository(&row).await.unwrap();
        let found = eventually(async || {
            world.operator.probe_repository(&row.name).await.unwrap().ok_or("no result".into())
        })
        .await;
        format!("{}: {found}", found.reason)
    };
    let with_default =
        |name: &str| RepositoryRow { default_branch: name.parse().unwrap(), ..world.app.clone() };
    assert_contains(probe(with_default("first")).await, "EmptyRepository");
    world.laptop.run("commit a; git push -q origin main").await;
    assert_contains(
        probe(with_default("master")).await,
        "DefaultBranchNotFound: the repository has no branch master; create it, or set defaultBranch to main",
    );
    assert_contains(probe(with_default("main")).await, "Reachable");
    let mistyped =
        RepositoryRow { url: hangar_tests::gitea::url("absent").parse().unwrap(), ..world.app.clone() };
    assert_contains(probe(mistyped).await, "Unreachable: the forge has no");
}

#[tokio::test]
async fn a_repositorys_branches_are_listed_afresh_for_those_who_may_use_it() {
    let world = World::new().await;
    world.restrict("app", &[MEMBER1], &[]).await;
    let member = world.caller(MEMBER1).await;
    let listed = async |part: &str| {
        eventually(async || {
            let found = member.get(&format!("/api/repositories/app/branches?q={part}")).await;
            if found["is_refreshing"] == true { Err(found.to_string()) } else { Ok(found) }
        })
        .await
    };
    assert!(listed("main").await["exists"].is_null());
    world.operator.probe_repository("app").await.unwrap();
    assert_eq!(listed("fix").await["exists"], false);
    world.laptop.run("git push -q origin main:fix main:a-fix main:release/fix").await;
    world.database.read("UPDATE repository_probes SET checked_at = now() - interval '1 minute'").await;
    let found = listed("fix").await;
    let branch = |name, protected| json!({"name": name, "protected": protected});
    assert_eq!(
        found["items"],
        json!([branch("fix", false), branch("a-fix", false), branch("release/fix", true)])
    );
    assert_eq!(found["exists"], true);
    assert_eq!(world.caller(MEMBER2).await.status("/api/repositories/app/branches").await, 404);
}
