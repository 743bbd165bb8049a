//! Tests that a sandbox may rewrite its own commits, but cannot drop anyone else's.

use hangar_tests::{MEMBER1, assert_contains};

use crate::harness::{Forge, World};

#[tokio::test]
async fn slow_a_colleagues_commit_survives_a_forced_push_and_a_delete() {
    for (forge, format) in
        [(Forge::HttpBackend, "sha1"), (Forge::Gitea, "sha1"), (Forge::HttpBackend, "sha256")]
    {
        let world = World::empty(forge, format).await;
        world.laptop.run("commit first; commit second; git push -q origin main").await;
        let agent = world.sandbox(MEMBER1, "topic").await.shell;
        agent.run("commit a; git push -q origin topic; git push -q origin topic:hangar/side; git commit -q --amend -m b; git push -qf origin topic").await;
        let theirs = world
            .laptop
            .run("git pull -q origin topic; commit theirs; git push -q origin HEAD:topic; git rev-parse HEAD")
            .await;
        let refusal = format!("would drop the commit {theirs:.12}");
        assert_contains(agent.fail("commit c; git push -f origin topic").await, &refusal);

        // The agent may rewrite its own commits on top of the colleague's. The rewinds after that send an empty pack,
        // so the gateway has to ask the forge for the ancestry.
        agent.run("git fetch -q; git rebase -q origin/topic; git push -q origin topic; git commit -q --amend -m d; git push -qf origin topic").await;
        assert_contains(agent.fail("git push -f origin HEAD~2:topic").await, &refusal);
        agent.run("git push -qf origin HEAD~:topic; git push -qf origin HEAD~:hangar/side").await;
        // The colleague's commit is also on `hangar/side`. That copy does not count, since the agent could delete the
        // side branch next.
        assert_contains(agent.fail("git push -f origin origin/main:topic").await, &refusal);
        assert_contains(agent.fail("git push -f origin :hangar/side origin/main:topic").await, &refusal);
        agent.run("git push -q origin :hangar/side; git push -q origin topic:hangar/side").await;
        world
            .laptop
            .run("git pull -q origin hangar/side; commit more; git push -q origin HEAD:hangar/side")
            .await;
        assert_contains(agent.fail("git push origin :hangar/side").await, "this session did not push it");
        assert_eq!(world.tip("topic").await.unwrap(), theirs);

        world.laptop.run("git push -q origin main").await;
        agent.run("git push -q origin :hangar/side").await;
    }
}

#[tokio::test]
async fn sending_a_commit_again_does_not_make_it_the_sessions_own() {
    let world = World::new().await;
    let theirs = world.laptop.run("commit theirs; git push -q origin HEAD:topic; git rev-parse HEAD").await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    let ours = sandbox.shell.run("git reset -q --hard origin/topic; commit ours; git rev-parse HEAD").await;
    let both = sandbox.push_body(&[format!("{theirs} {ours} refs/heads/topic")]).await;
    assert_contains(sandbox.raw_push(&world.gateway, both).await, "ok refs/heads/topic");
    assert_eq!(world.database.read("SELECT commit FROM own_commits").await, ours);
    assert_contains(
        sandbox.shell.fail("git push -f origin origin/main:topic").await,
        &format!("the commit {theirs:.12}"),
    );
}
