//! Tests that a gateway finds out whether a Repository can be reached.

use hangar_store::operator::RepositoryRow;
use hangar_tests::{assert_contains, eventually};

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
