//! Tests how a turn's commits get onto a branch that has changed.

use super::*;

#[tokio::test]
async fn a_colleagues_commit_is_merged_and_a_conflict_is_reported_until_it_is_resolved() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.colleague("echo theirs >theirs");
    assert!(fixture.turn(&mut checkout, "echo ours >ours").await.off_branch.is_none());
    assert_eq!(fixture.files_on("topic"), "ours theirs");

    fixture.colleague("echo theirs >ours");
    for script in ["echo again >ours", "true"] {
        let OffBranch { why, saved_as } = fixture.turn(&mut checkout, script).await.off_branch.unwrap();
        assert!(why.contains("conflict with these in ours"), "{why}");
        assert_eq!(
            fixture.forge(&format!("git show {}:ours topic:ours", saved_as.unwrap())),
            "again\ntheirs"
        );
        assert_eq!(fixture.sh("work", "cat ours; git status --short"), "again");
    }
    assert_eq!(checkout.unpushed_changes().await.unwrap().files[0].path, "ours");
    let resolve = "! git merge origin/topic; echo both >ours; git commit -qam resolved";
    assert!(fixture.turn(&mut checkout, resolve).await.off_branch.is_none());
    assert_eq!(fixture.forge("git show topic:ours"), "both");
}

#[tokio::test]
async fn only_new_commits_go_onto_a_branch_that_a_colleague_rewrote() {
    for rewrite in [
        "git update-ref refs/heads/topic topic~",
        "git update-ref refs/heads/topic $(git commit-tree -p main -m x topic~^{tree})",
    ] {
        let fixture = Fixture::new(SEED);
        let mut checkout = fixture.checkout().await.unwrap();
        fixture.turn(&mut checkout, "touch kept").await;
        fixture.turn(&mut checkout, "touch removed").await;
        fixture.forge(rewrite);
        assert!(fixture.turn(&mut checkout, "touch new").await.off_branch.is_none());
        assert_eq!(fixture.files_on("topic"), "kept new");
    }
}

#[tokio::test]
async fn the_agents_rewrite_is_pushed_unless_someone_else_has_pushed_too() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    let amend = "touch a; git add .; git commit -qm a; git push -q; git mv a b; git commit -q --amend -m b";
    fixture.turn(&mut checkout, amend).await;
    fixture.turn(&mut checkout, "touch undone").await;
    assert!(fixture.turn(&mut checkout, "git reset -q --hard HEAD~").await.off_branch.is_none());
    assert_eq!(fixture.files_on("topic"), "b");

    fixture.colleague("touch theirs");
    let saved = fixture.turn(&mut checkout, "git mv b c; git commit -q --amend -m c").await;
    assert!(saved.off_branch.unwrap().why.contains("rewrote"));
    assert_eq!(fixture.files_on("topic"), "b theirs");
}

#[tokio::test]
async fn a_push_from_another_local_branch_is_not_undone() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.turn(&mut checkout, "touch a").await;
    let script = "git switch -qc mine; touch b; git add .; git commit -qm b; git push -q origin mine:topic";
    assert!(fixture.turn(&mut checkout, script).await.off_branch.is_none());
    assert_eq!(fixture.files_on("topic"), "a b");
}

#[tokio::test]
async fn a_protected_branch_gets_the_work_once_it_accepts_it() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.forge("echo '[ $1 != refs/heads/topic ]' >hooks/update; chmod +x hooks/update");
    assert!(fixture.turn(&mut checkout, "touch new").await.off_branch.unwrap().why.contains("hook declined"));
    fixture.forge("rm hooks/update");
    assert!(fixture.turn(&mut checkout, "true").await.off_branch.is_none());
    assert_eq!(fixture.files_on("topic"), "new");
}

#[tokio::test]
async fn work_on_an_unrelated_branch_is_not_on_the_branch_but_a_backup_is_no_failure() {
    let aside = "git switch -qc aside origin/main; touch aside; git add .; git commit -qm aside";
    for (then, is_off_branch) in
        [("true", true), ("git switch -q topic", true), ("git switch -q topic; touch b", false)]
    {
        let fixture = Fixture::new(SEED);
        let mut checkout = fixture.checkout().await.unwrap();
        fixture.turn(&mut checkout, "touch a").await;
        let saved = fixture.turn(&mut checkout, &format!("{aside}; {then}")).await;
        assert_eq!(
            (saved.off_branch.is_some(), saved.other_commits.is_empty()),
            (is_off_branch, is_off_branch),
            "{then}"
        );
        assert_eq!(fixture.files_on("$(git branch --list 'hangar/saved/*')"), "aside");
    }
}

#[tokio::test]
async fn the_agents_commits_count_wherever_it_pushed_them_and_those_that_it_only_looked_at_do_not() {
    let fixture = Fixture::new(&format!(
        "{SEED}; touch foreign; git add .; git commit -qm x; git push -q origin HEAD:refs/pull/1/head"
    ));
    let mut checkout = fixture.checkout().await.unwrap();
    let saved =
        fixture.turn(&mut checkout, "git fetch -q origin pull/1/head:review; git switch -q review").await;
    assert!(saved.off_branch.is_none() && saved.other_commits.is_empty(), "{saved:?}");
    assert_eq!(fixture.forge("git branch --format='%(refname:short)'"), "main");

    let on = |name: &str, start: &str| {
        format!(
            "git switch -qc {name} {start}; touch {name}; git add .; git commit -qm {name}; git push -q origin {name}"
        )
    };
    fixture.turn(&mut checkout, &on("fix", "topic")).await;
    assert_eq!(fixture.files_on("topic"), "fix");
    assert_eq!(
        fixture.turn(&mut checkout, &on("apart", "origin/main")).await.off_branch.unwrap().saved_as.unwrap(),
        "apart"
    );
    let mut retried = Saved::default();
    checkout.save(DispatchId::random(), true, &mut retried).await.unwrap();
    assert!(retried.off_branch.is_some());
}

#[tokio::test]
async fn a_commit_that_the_agent_pushed_and_a_colleague_removed_stays_removed() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.turn(&mut checkout, "touch kept").await;
    let removal = "git -C ../git/app.git update-ref refs/heads/topic topic~";
    fixture
        .turn(
            &mut checkout,
            &format!("touch removed; git add .; git commit -qm x; git push -q; {removal}; touch new"),
        )
        .await;
    assert_eq!(fixture.files_on("topic"), "kept new");
}

#[tokio::test]
async fn a_merge_commit_is_never_rebased_away() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.turn(&mut checkout, "touch first").await;
    fixture.sh("laptop", SEED);
    fixture.forge("git update-ref refs/heads/topic $(git commit-tree -p topic~ -m amended topic^{tree})");
    let merge = "git fetch -q origin main; git merge -q --no-commit origin/main; touch fix; git add .; git commit -qm m";
    let OffBranch { why, saved_as } = fixture.turn(&mut checkout, merge).await.off_branch.unwrap();
    assert!(why.contains("merge commit"), "{why}");
    assert_eq!(fixture.files_on(&saved_as.unwrap()), "first fix");
}

#[tokio::test]
async fn a_branch_that_is_refused_for_old_workflows_takes_in_its_base_and_one_with_its_own_stays_refused() {
    let rule = "git diff --quiet main $3 -- .github || { echo refusing to allow an App to create or update workflow; false; }";
    let edit = |text: &str| format!("mkdir -p .github/workflows; echo {text} >.github/workflows/ci.yml");
    let fixture = Fixture::new(&format!("{}; git add .; {SEED}", edit("old")));
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.sh("laptop", &format!("{}; git add .; {SEED}", edit("new")));
    fixture.forge(&format!("echo '{rule}' >hooks/update; chmod +x hooks/update"));
    let protect = |checkout: &mut Checkout, is| checkout.route.as_mut().unwrap().1.base_is_protected = is;
    protect(&mut checkout, false);
    fixture.sh("work", "touch work");
    let refused = checkout.save(DispatchId::random(), false, &mut Saved::default()).await.unwrap_err();
    assert!(refused.why.contains("only a protected base"), "{refused:?}");
    protect(&mut checkout, true);
    let saved = fixture.turn(&mut checkout, "true").await;
    assert!(saved.off_branch.is_none() && saved.notes[0].starts_with("merged main"), "{saved:?}");
    assert_eq!(fixture.forge("git show topic:work topic:.github/workflows/ci.yml"), "new");

    fixture.sh("work", &edit("mine"));
    let refused = checkout.save(DispatchId::random(), false, &mut Saved::default()).await.unwrap_err();
    assert!(!refused.is_transient && refused.why.contains("update workflow"), "{refused:?}");
    assert!(!is_permanent(&format!("! [remote rejected] a -> a ({} due to timeout)", workflows::TIMED_OUT)));
}
