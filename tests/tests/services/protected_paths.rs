//! Tests that the gateway refuses a push that changes one of a Repository's protected paths.

use hangar_store::gateway::ScanPolicy;
use hangar_store::operator::RepositoryRow;
use hangar_tests::{MEMBER1, assert_contains};

use crate::harness::{Forge, Sandbox, World};

const CI: &str = ".github/workflows/ci.yml";

/// Starts an install whose `main` has a workflow, and a session on `topic`. `evil` is a branch with another workflow.
async fn protecting(forge: Forge) -> (World, Sandbox) {
    let world = World::on(forge).await;
    let row = RepositoryRow {
        protected_paths: vec![".github/workflows/*".into(), "*.tf".into()],
        scan: ScanPolicy { allow_too_large: true, ..Default::default() },
        ..world.app.clone()
    };
    world.operator.put_repository(&row).await.unwrap();
    let seed = format!(
        "mkdir -p .github/workflows; commit {CI}; commit {CI}; git push -q origin main; \
         git checkout -qb evil; commit .github/workflows/evil.yml; git push -q origin evil; git checkout -q main"
    );
    world.laptop.run(&seed).await;
    let sandbox = world.sandbox(MEMBER1, "topic").await;
    (world, sandbox)
}

/// Asserts that the push after `script` is refused for `path`, and then undoes the script.
async fn assert_refused(sandbox: &Sandbox, script: &str, path: &str) {
    let start = sandbox.shell.run("git rev-parse HEAD").await;
    let output = sandbox.shell.fail(&format!("{script}; git push -f origin topic")).await;
    assert_contains(
        format!("{script}: {output}"),
        &format!("hangar: this changes {path}, which the Repository's protectedPaths forbids"),
    );
    sandbox.shell.run(&format!("git reset -q --hard {start}")).await;
}

async fn every_way_to_change_a_protected_file_is_refused_and_a_merge_of_the_base_passes(forge: Forge) {
    let (world, sandbox) = protecting(forge).await;
    let evil = ".github/workflows/evil.yml";
    assert_refused(&sandbox, "git reset -q --hard origin/evil", evil).await;
    assert_refused(&sandbox, "git reset -q --hard origin/evil; commit a", evil).await;
    assert_eq!(world.tip("topic").await, None);
    sandbox.shell.run("commit .github/CODEOWNERS; git push -q origin topic").await;
    let old_merge = format!(
        "git checkout -q HEAD~2 {CI}; git reset -q --hard $(git commit-tree -m m -p HEAD -p HEAD~2 $(git write-tree))"
    );
    for (script, path) in [
        (&*format!("commit {CI}"), CI),
        (&format!("commit {evil}; git revert --no-edit HEAD"), evil),
        (&format!("git mv {CI} old.yml; commit a"), CI),
        (&format!("chmod +x {CI}; commit a"), CI),
        ("git rm -qr .github; commit a", CI),
        ("mkdir -p deep/er; commit deep/er/Main.TF", "deep/er/Main.TF"),
        ("git merge -q --no-edit origin/evil", evil),
        (&old_merge, CI),
        ("git reset -q --hard origin/main~1; commit a", CI),
    ] {
        assert_refused(&sandbox, script, path).await;
    }

    world.laptop.run(&format!("commit {CI}; git push -q origin main")).await;
    sandbox.shell.run("git fetch -q").await;
    assert_refused(&sandbox, "git merge -q --no-edit -s ours origin/main", CI).await;
    // The base moves on again, so git sends the commits that were merged, as if they were new.
    world.laptop.run(&format!("commit {CI}; git push -q origin main")).await;
    sandbox.shell.run("git merge -q --no-edit origin/main; commit a; git push -q origin topic").await;
    sandbox.shell.run("git fetch -q; git merge -q --no-edit origin/main; git push -q origin topic").await;
    sandbox.shell.run("git rebase -q origin/main; git push -qf origin topic").await;

    let own = ".github/workflows/own.yml";
    world
        .laptop
        .run(&format!("git fetch -q; git checkout -q topic; commit {own}; git push -q origin topic"))
        .await;
    sandbox.shell.run("commit b; git pull -q --no-rebase --no-edit origin topic; git push -q origin topic topic:hangar/saved/copy").await;
    assert_refused(&sandbox, &format!("git rm -q {own}; commit c"), own).await;
}

#[tokio::test]
async fn slow_on_a_plain_git_server() {
    every_way_to_change_a_protected_file_is_refused_and_a_merge_of_the_base_passes(Forge::HttpBackend).await;
}

#[tokio::test]
async fn slow_on_gitea() {
    every_way_to_change_a_protected_file_is_refused_and_a_merge_of_the_base_passes(Forge::Gitea).await;
}

#[tokio::test]
async fn a_push_that_cannot_be_checked_is_refused_even_if_it_may_go_unscanned() {
    let (world, sandbox) = protecting(Forge::HttpBackend).await;
    let small = world.another_gateway(&[("HANGAR_MAX_SCAN_MIB", "1".into())]).await;
    let push = format!("git push {} topic", small.git("app"));
    sandbox.shell.run(&format!("commit a; {push}")).await;
    let output = sandbox.shell.fail(&format!("head -c 2M /dev/zero >big; commit b; {push}")).await;
    assert_contains(
        output,
        "cannot be checked against the Repository's protectedPaths, since it unpacks to more than 1 MiB",
    );
    world
        .operator
        .put_repository(&RepositoryRow { name: "alias".into(), ..world.app.clone() })
        .await
        .unwrap();
    assert_eq!(
        world
            .database
            .read("SELECT DISTINCT cardinality(protected_paths_of(identity)) FROM repositories")
            .await,
        "2"
    );
}
