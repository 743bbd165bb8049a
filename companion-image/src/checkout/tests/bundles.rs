//! Tests carrying unpushed work from one checkout to the next.

use super::commits::WRITE_KEY;
use super::*;
use crate::checkpoint::Work;

async fn work_of(checkout: &Checkout) -> Work {
    checkout.snapshot(100_000).await.unwrap().work.unwrap()
}

#[tokio::test]
async fn a_snapshot_changes_nothing_in_the_repository_and_brings_all_unpushed_work_back() {
    let fixture = Fixture::new(&format!("touch gone edited; git add .; {SEED}"));
    let checkout = fixture.checkout().await.unwrap();
    assert_eq!(checkout.snapshot(0).await.unwrap().work, None);
    let aside = "git switch -qc aside; touch aside; git add .; git commit -qm aside; git switch -q topic";
    let stash = "echo stashed >edited; git stash -q";
    let files = format!("rm gone; echo new >edited; touch 'loose*'; {WRITE_KEY} >key");
    fixture.sh("work", &format!("{aside}; touch committed; git add .; git commit -qm x; {stash}; {files}"));
    let contents_of_git_dir = || fixture.sh("work", "find .git -type f | sort | xargs cksum");
    let before = contents_of_git_dir();
    assert!(checkout.snapshot(10).await.err().unwrap().to_string().contains("limit"));
    let work = work_of(&checkout).await;
    assert_eq!((contents_of_git_dir(), &work_of(&checkout).await), (before, &work));

    let mut next = fixture.new_sandbox().await;
    assert_eq!(next.restore(&work).await.unwrap().len(), 4);
    assert_eq!(
        fixture.sh("work", "git show stash:edited; git status --short"),
        "stashed\n M edited\n D gone\n?? key\n?? loose*"
    );
    assert_eq!(omissions(&fixture.turn(&mut next, "git stash drop -q").await), ["key Secret"]);
    assert_eq!(fixture.files_on("topic"), "committed edited loose*");
    assert_eq!(fixture.files_on("$(git branch --list 'hangar/saved/*')"), "aside edited gone");
}

#[tokio::test]
async fn restored_files_do_not_undo_what_a_colleague_pushed_meanwhile() {
    let fixture = Fixture::new(&format!("seq 9 >file; git add .; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.turn(&mut checkout, "touch pushed").await;
    fixture.sh("work", "sed -i s/1/ours/ file");
    let work = work_of(&checkout).await;
    fixture.colleague("sed -i s/9/theirs/ file");
    let mut next = fixture.new_sandbox().await;
    next.restore(&work).await.unwrap();
    next.catch_up(None).await.unwrap();
    fixture.turn(&mut next, "true").await;
    assert_eq!(fixture.forge("git show topic:file | grep '[a-z]'"), "ours\ntheirs");
}

#[tokio::test]
async fn conflicting_work_is_in_the_next_checkout_even_without_its_side_branch_and_markers_stay_off_the_branch()
 {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.colleague("echo theirs >file");
    fixture.turn(&mut checkout, "echo ours >file").await;
    fixture.sh("work", "! git merge origin/topic");
    let work = work_of(&checkout).await;
    fixture.forge("git branch -qD $(git branch --list 'hangar/saved/*'); git gc -q --prune=now");
    let mut next = fixture.new_sandbox().await;
    next.restore(&work).await.unwrap();
    assert_eq!(
        fixture.sh("work", "cat file; git grep -c '^<<<' $(git branch --list 'unsaved-*') | wc -l"),
        "ours\n1"
    );
    assert!(fixture.turn(&mut next, "true").await.off_branch.unwrap().why.contains("conflict"));
    assert_eq!(fixture.forge("git show topic:file"), "theirs");
}

#[tokio::test]
async fn work_that_has_reached_the_forge_is_not_restored_and_an_empty_repository_works() {
    for seed in [SEED, "true"] {
        let fixture = Fixture::new(seed);
        let checkout = fixture.checkout().await.unwrap();
        fixture.sh("work", "touch loose");
        let work = work_of(&checkout).await;
        let mut next = fixture.new_sandbox().await;
        next.restore(&work).await.unwrap();
        fixture.sh("work", "git add .; git commit -qm loose");
        let work = work_of(&next).await;
        fixture.turn(&mut next, "touch later").await;
        assert_eq!(fixture.new_sandbox().await.restore(&work).await.unwrap(), [""; 0]);
        assert_eq!(fixture.sh("work", "ls"), "later\nloose");
    }
}

#[tokio::test]
async fn a_draft_gives_way_to_what_the_agent_pushed_after_the_checkpoint() {
    let fixture = Fixture::new(&format!("mkdir folder; touch folder/file; git add .; {SEED}"));
    let checkout = fixture.checkout().await.unwrap();
    fixture.sh("work", "echo draft >text; rm -r folder; touch folder");
    let work = work_of(&checkout).await;
    fixture.sh("work", "echo final >text; git add text; git commit -qm text; git push -q");
    let mut next = fixture.new_sandbox().await;
    next.restore(&work).await.unwrap();
    assert!(fixture.turn(&mut next, "true").await.off_branch.is_none());
    assert_eq!(
        (fixture.files_on("topic"), fixture.forge("git show topic:text")),
        ("folder text".into(), "final".into())
    );
}
