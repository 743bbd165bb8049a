//! Tests that the gateway refuses a push that contains a secret.

use hangar_store::gateway::ScanPolicy;
use hangar_store::operator::RepositoryRow;
use hangar_tests::{ADMIN, MEMBER1, assert_contains};

use crate::harness::{Forge, World, ZERO};

/// A shell command that prints a string shaped like a GitHub token.
const LEAK: &str = "echo token=ghp_$(printf Zq7%.0s $(seq 12))";

async fn set_policy(world: &World, allow_paths: &[&str], allow_too_large: bool) {
    let scan =
        ScanPolicy { allow_paths: allow_paths.iter().map(|path| (*path).into()).collect(), allow_too_large };
    world.operator.put_repository(&RepositoryRow { scan, ..world.app.clone() }).await.unwrap();
}

#[tokio::test]
async fn a_refusal_names_the_file_and_the_kind_of_secret_but_not_its_value_in_small_and_large_pushes() {
    for forge in [Forge::HttpBackend, Forge::Gitea] {
        let world = World::on(forge).await;
        let sandbox = world.sandbox(MEMBER1, "topic").await;
        for size in ["1K", "5M"] {
            let leak = format!(
                "mkdir -p conf; {LEAK} >conf/.env; head -c {size} /dev/urandom >a; commit b; git rm -q conf/.env; commit c"
            );
            let output = sandbox.shell.fail(&format!("{leak}; git push origin topic")).await;
            assert_contains(
                &output,
                "hangar: conf/.env holds a GitHub token; take it out of every new commit",
            );
            assert!(!output.contains("Zq7") && world.tip("topic").await.is_none(), "{output}");
        }
        let audit = world.caller(ADMIN).await.get("/api/audit?action=push.rejected").await.to_string();
        assert!(
            audit.matches("conf/.env").count() == 2
                && !audit.contains("Zq7")
                && !world.gateway.log().contains("Zq7"),
            "{audit}"
        );
        assert_eq!(world.records().await, "");

        set_policy(&world, &["conf"], false).await;
        sandbox.shell.run("git push -q origin topic").await;
        assert_contains(
            sandbox.shell.fail(&format!("{LEAK} 2 >other; commit d; git push origin topic")).await,
            "other holds",
        );
    }
}

#[tokio::test]
async fn padding_after_a_pack_does_not_get_its_trailer_to_the_forge_before_the_scan_ends() {
    let world = World::new().await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    let head = sandbox
        .shell
        .run(&format!("{LEAK} >key; head -c 2M /dev/urandom >a; commit b; git rev-parse HEAD"))
        .await;
    let body =
        [sandbox.push_body(&[format!("{ZERO} {head} refs/heads/topic")]).await, vec![0; 4 << 20]].concat();
    assert_contains(sandbox.raw_push(&world.gateway, body).await, "key holds a GitHub token");
    assert_eq!(world.tip("topic").await, None);
}

#[tokio::test]
async fn a_secret_that_the_forge_already_has_does_not_block_a_push_that_resends_it() {
    for forge in [Forge::HttpBackend, Forge::Gitea] {
        let world = World::on(forge).await;
        world.laptop.run(&format!("{LEAK} >old; commit a; git push -q origin main")).await;
        let agent = world.sandbox(MEMBER1, "topic").await.shell;
        // After this push the agent has none of the forge's branch tips, so its next push sends the whole history.
        world.laptop.run("commit b; git push -q origin main").await;
        assert_contains(agent.run("commit c; git push --progress origin topic 2>&1").await, "Total 13");
    }
}

#[tokio::test]
async fn a_push_too_large_to_scan_is_refused_or_audited_as_the_repository_says() {
    let mut world = World::new().await;
    world.gateway = world.another_gateway(&[("HANGAR_MAX_SCAN_MIB", "2".into())]).await;
    let agent = world.sandbox(MEMBER1, "topic").await.shell;
    let output = agent.fail("head -c 6M /dev/urandom >a; commit b; git push origin topic").await;
    assert_contains(output, "too large to scan for secrets, since it unpacks to more than 2 MiB");
    assert_eq!(world.tip("topic").await, None);

    set_policy(&world, &[], true).await;
    assert_contains(
        agent.fail(&format!("git commit -q --amend -m \"$({LEAK})\"; git push origin topic")).await,
        "the message of commit",
    );
    agent.run("git commit -q --amend -m clean; git push -q origin topic").await;
    let audit = world.caller(ADMIN).await.items("/api/audit?action=push.unscanned").await;
    assert!(audit.len() == 1 && audit[0]["new_commit"] == world.tip("topic").await.unwrap(), "{audit:?}");
}

#[tokio::test]
async fn only_a_secret_that_the_push_adds_is_a_hit() {
    for forge in [Forge::HttpBackend, Forge::Gitea] {
        let world = World::on(forge).await;
        let key = |letter: &str| format!("AKIA{}", letter.repeat(16));
        world
            .laptop
            .run(&format!("mkdir docs; echo {} >docs/README; commit a; git push -q origin main", key("Q")))
            .await;
        let agent = world.sandbox(MEMBER1, "topic").await.shell;
        for change in [
            "commit other; echo AKIAIOSFODNN7EXAMPLE >example; commit docs/README",
            "git mv docs/README MOVED; commit MOVED",
        ] {
            agent.run(&format!("{change}; git push -q origin topic")).await;
        }
        let refusal =
            agent.fail(&format!("echo {} >>MOVED; commit b; git push -q origin topic", key("Z"))).await;
        assert_contains(refusal, "MOVED holds an AWS access key");
    }
}
