//! Tests what Hangar's commit holds, and what it leaves out.

use super::*;

pub const WRITE_KEY: &str = "echo AKIA$(printf 'Q%.0s' $(seq 16))";

#[tokio::test]
async fn what_setup_wrote_is_committed_only_once_the_agent_changes_it() {
    let fixture = Fixture::new(&format!("touch lock gone && git add . && {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.sh("work", "echo setup | tee lock generated staged; rm gone; git add staged");
    checkout.set_baseline(&HashSet::new()).await.unwrap();
    let saved = fixture.turn(&mut checkout, "echo setup >lock").await;
    assert!(saved.notes.is_empty() && saved.left_out.is_empty(), "{saved:?}");

    // The colleague's change to the lock file must not be blocked by setup's.
    fixture.colleague("echo theirs >lock");
    assert!(fixture.turn(&mut checkout, "echo agent >generated").await.off_branch.is_none());
    assert_eq!(fixture.files_on("topic"), "generated gone lock");
    assert_eq!(fixture.forge("git show topic:lock topic:generated"), "theirs\nagent");
}

#[tokio::test]
async fn a_file_that_git_only_calls_modified_is_not_committed() {
    let seed = r"printf 'a\r\n' >dos; git add .; git commit -qm dos; echo '* text eol=lf' >.gitattributes; git add .gitattributes";
    let fixture = Fixture::new(&format!("{seed}; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    assert!(
        fixture
            .turn(&mut checkout, "touch -d yesterday dos; git status --short | grep -q dos")
            .await
            .notes
            .is_empty()
    );
    fixture.turn(&mut checkout, "echo b >>dos").await;
    assert_eq!(fixture.forge("git show topic:dos"), "a\nb");
}

#[tokio::test]
async fn build_output_and_what_does_not_fit_are_named_and_left_out_unless_the_agent_adds_them() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    checkout.disk_limit = Some(DiskLimit { bytes: 0, folders: vec![fixture.root.path().into()] });
    let script = "mkdir -p node_modules/a kept/node_modules; touch small node_modules/a/b kept/node_modules/c; \
        git add kept; truncate -s 101M huge; truncate -s 9M large";
    let saved = fixture.turn(&mut checkout, script).await;
    assert_eq!(omissions(&saved), ["node_modules BuildOutput", "large NoRoom", "huge TooLarge"]);
    assert_eq!(fixture.files_on("topic"), "kept/node_modules/c small");
    checkout.disk_limit = None;
    fixture.turn(&mut checkout, "true").await;
    assert_eq!(fixture.files_on("topic"), "kept/node_modules/c large small");
}

#[tokio::test]
async fn a_new_secret_is_left_out_and_one_that_only_moved_is_not() {
    let fixture = Fixture::new(&format!("{WRITE_KEY} >old; git add .; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    let saved =
        fixture.turn(&mut checkout, &format!("mv old moved; {WRITE_KEY} | tr Q Z >key; git add key")).await;
    assert_eq!((omissions(&saved), fixture.files_on("topic")), (vec!["key Secret".into()], "moved".into()));
    let tree = checkout.write_tree().await.unwrap();
    assert_eq!(checkout.secrets_added_by(&tree).await.unwrap(), ["key holds an AWS access key"]);
}

#[tokio::test]
async fn a_file_can_become_a_folder_or_a_link_and_a_stash_or_a_worktree_is_named() {
    let fixture = Fixture::new(&format!("mkdir b; touch a b/c; git add .; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    let elsewhere = "echo x >a; git stash -q; git worktree add -q --detach ../other; touch ../other/new";
    let saved =
        fixture.turn(&mut checkout, &format!("{elsewhere}; rm -r a b; mkdir a; touch a/c; ln -s a b")).await;
    assert_eq!(fixture.files_on("topic"), "a/c b");
    assert_eq!(
        Vec::from_iter(saved.left_out.iter().map(|file| file.why)),
        [left_out::Why::Stash, left_out::Why::OtherWorktree]
    );
}

#[tokio::test]
async fn undoing_a_checks_changes_keeps_the_agents_outside_a_sparse_checkout() {
    let fixture = Fixture::new(&format!("mkdir a b; touch a/x b/y; git add .; {SEED}"));
    let checkout = fixture.checkout().await.unwrap();
    fixture.sh("work", "git sparse-checkout set a; mkdir b n; echo edited >b/y; touch n/z");
    let files = checkout.write_tree().await.unwrap();
    fixture.sh("work", "touch coverage; echo formatted >b/y");
    checkout.restore_tree(&files).await.unwrap();
    assert_eq!(checkout.write_tree().await.unwrap(), files);
    assert_eq!(
        fixture.sh("work", &format!("git ls-tree -r --name-only {files} | xargs; cat b/y")),
        "a/x b/y n/z\nedited"
    );
}
