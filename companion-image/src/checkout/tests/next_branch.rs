//! Tests moving on after a merge. The branch `old` was merged, and the session's branch is now `topic`.

use hangar_domain::companion::Merged;

use super::*;

/// Pushes `old` with two commits, merges it with `how`, and then runs `later` on it.
fn merged(how: &str, later: &str) -> (Fixture, Merged) {
    let fixture = Fixture::new(&format!("{SEED}; git branch -M main"));
    let commit = fixture.sh(
        "laptop",
        &format!(
            "git checkout -qb old; for n in 1 2; do echo $n >file; git add .; git commit -qm $n; done; git rev-parse HEAD; \
             git checkout -q main; git merge -q {how} old >/dev/null; echo theirs >other; git add .; git commit -qm merged; \
             git checkout -q old; {later}; git push -q origin main old"
        ),
    );
    (fixture, Merged { branch: "old".parse().unwrap(), commit: commit.parse().unwrap(), late_commit: None })
}

#[tokio::test]
async fn only_what_the_merge_lacked_comes_along_and_only_once() {
    for how in ["--squash", "--no-ff"] {
        for (later, changed) in [("true", ""), ("touch late; git add .; git commit -qm late", "late")] {
            let (fixture, merged) = merged(how, later);
            let mut checkout = fixture.checkout().await.unwrap();
            assert_eq!(checkout.leave_merged_work(&merged).await.unwrap().is_empty(), changed.is_empty());
            checkout.leave_merged_work(&merged).await.unwrap();
            fixture.turn(&mut checkout, "touch new").await;
            let listed =
                fixture.forge("git diff --name-only main topic | xargs; git rev-list --count topic..main");
            assert_eq!(listed, format!("{changed} new\n0").trim_start(), "{how}");
        }
    }
}

#[tokio::test]
async fn a_checkpoint_of_the_old_branch_does_not_bring_the_merged_commits_back() {
    let (fixture, merged) = merged("--squash", "true");
    let checkout = fixture.checkout().await.unwrap();
    fixture.sh(
        "work",
        "git reset -q --hard origin/old; touch unpushed; git add .; git commit -qm x; touch loose",
    );
    let work = checkout.snapshot(100_000).await.unwrap().work.unwrap();
    fixture.forge("git update-ref refs/pull/1/head old; git branch -D old");

    let mut next = fixture.new_sandbox().await;
    next.fetch_merged(&merged).await;
    next.restore(&work).await.unwrap();
    next.leave_merged_work(&merged).await.unwrap();
    fixture.turn(&mut next, "true").await;
    assert_eq!(fixture.forge("git diff --name-only main...topic | xargs"), "loose unpushed");
}

#[tokio::test]
async fn late_work_that_conflicts_is_kept_aside_and_named() {
    let (fixture, merged) = merged("--squash", "echo ours >other; git add .; git commit -qm late");
    let mut checkout = fixture.checkout().await.unwrap();
    let notice = checkout.leave_merged_work(&merged).await.unwrap().concat();
    let kept = notice.split_once("local branch ").unwrap().1.split(',').next().unwrap();
    assert_eq!(
        fixture.sh(
            "work",
            &format!("git status -s; git branch --show-current; cat other; git show {kept}:other")
        ),
        "topic\ntheirs\nours"
    );
}

#[tokio::test]
async fn a_late_commit_on_a_deleted_branch_is_fetched_or_else_named() {
    for is_pruned in [false, true] {
        let (fixture, mut merged) = merged("--squash", "touch late; git add .; git commit -qm late");
        let late =
            fixture.forge("git rev-parse old; git update-ref refs/pull/1/head old~; git branch -qD old");
        merged.late_commit = Some(late.parse().unwrap());
        let pruning = if is_pruned { "git prune" } else { "true" };
        fixture.forge(pruning);
        let mut checkout = fixture.checkout().await.unwrap();
        checkout.fetch_merged(&merged).await;
        let notice = checkout.leave_merged_work(&merged).await.unwrap().concat();
        assert_eq!(
            notice.contains(&format!("{late} was pushed after the merge, and is NOT on topic")),
            is_pruned
        );
        assert_eq!(
            fixture.sh("work", "git diff --name-only origin/main"),
            if is_pruned { "" } else { "late" }
        );
    }
}

#[tokio::test]
async fn uncommitted_changes_that_conflict_are_stashed_and_stop_no_save() {
    let (fixture, merged) = merged("--squash", "git checkout -q main; echo 3 >file; git commit -qam later");
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.sh("work", "git reset -q --hard origin/old; echo mine >file");
    assert!(checkout.leave_merged_work(&merged).await.unwrap().concat().contains("in git's stash"));
    assert!(fixture.turn(&mut checkout, "touch new").await.off_branch.is_none());
    assert_eq!(fixture.sh("work", "cat file; git show stash:file"), "3\nmine");
}
