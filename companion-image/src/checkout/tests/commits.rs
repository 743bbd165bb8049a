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

#[tokio::test]
async fn a_move_is_committed_whole_and_build_output_inside_a_tracked_folder_is_not() {
    let seed = "mkdir -p app/node_modules build; echo a >app/node_modules/a; truncate -s 9M app/large; touch build/make";
    let fixture = Fixture::new(&format!("{seed}; git add .; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    checkout.disk_limit = Some(DiskLimit { bytes: 0, folders: vec![fixture.root.path().into()] });
    let install = "mkdir build/node_modules; cd build/node_modules; seq 1000 | xargs touch";
    let saved = fixture.turn(&mut checkout, &format!("mv app server; {install}")).await;
    assert_eq!(omissions(&saved), ["build/node_modules BuildOutput"]);
    assert_eq!(fixture.files_on("topic"), "build/make server/large server/node_modules/a");
}

#[tokio::test]
async fn a_log_that_setup_keeps_open_is_never_the_agents_change() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    let _log = std::fs::File::create(fixture.root.path().join("work/server.log")).unwrap();
    checkout.set_baseline(&HashSet::new()).await.unwrap();
    let before = checkout.write_tree().await.unwrap();
    assert!(fixture.turn(&mut checkout, "echo request >>server.log").await.notes.is_empty());
    assert_eq!(checkout.write_tree().await.unwrap(), before);
}

#[tokio::test]
async fn a_job_delivers_setups_file_only_if_committing_it_was_all_that_the_agent_did() {
    let fixture = Fixture::new(&format!("touch lock; git add .; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.sh("work", "echo fresh >lock; touch built");
    checkout.set_baseline(&HashSet::new()).await.unwrap();
    let before = checkout.write_tree().await.unwrap();
    for (script, delivered, left_out) in [
        ("git commit -qm lock lock", "lock", vec![]),
        ("touch new", "new", vec![left_out::Why::Setup.of("lock")]),
    ] {
        fixture.sh("work", script);
        let tree = checkout
            .tree_with_changes(&before, &checkout.write_tree().await.unwrap())
            .await
            .unwrap()
            .unwrap();
        assert_eq!(fixture.sh("work", &format!("git diff --name-only origin/main {tree}")), delivered);
        assert_eq!(checkout.left_out_of_tree(Some(&tree)).await.unwrap(), left_out);
    }
}

#[tokio::test]
async fn a_change_to_a_protected_file_is_left_out_and_kept_and_the_rest_lands() {
    let fixture = Fixture::new(&format!("mkdir protected; touch protected/a protected/b; git add .; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    let saved = fixture
        .turn(&mut checkout, "echo 1 >protected/a; git rm -q protected/b; touch protected/c new; git add .")
        .await;
    assert_eq!(
        omissions(&saved),
        ["protected/a Protected", "protected/b Protected", "protected/c Protected"]
    );
    assert_eq!(fixture.forge("git diff --name-only main topic"), "new");
    assert_eq!(
        checkout.protected_files_changed_by(&checkout.write_tree().await.unwrap()).await.unwrap().len(),
        3
    );

    let work = checkout.snapshot(100_000).await.unwrap().work.unwrap();
    fixture.new_sandbox().await.restore(&work).await.unwrap();
    assert_eq!(fixture.sh("work", "cat protected/a; ls protected"), "1\na\nc");
}

#[tokio::test]
async fn a_file_with_a_known_secret_is_left_out_even_in_a_merge_unless_the_repository_had_that_text() {
    let seed = "echo postgres >old; touch edited staged; git add .; echo edited >.gitignore; git add .";
    let fixture = Fixture::new(&format!("{seed}; {SEED}"));
    let mut checkout = fixture.checkout().await.unwrap();
    checkout.mask = hangar_domain::mask::Mask::new(["open-sesame", "postgres"]);
    fixture.sh("work", "echo open-sesame >from-setup");
    checkout.set_baseline(&HashSet::new()).await.unwrap();
    let script = "echo open-sesame | tee edited staged >new; mv old renamed; git add staged";
    let saved = fixture.turn(&mut checkout, script).await;
    assert_eq!(omissions(&saved), ["edited KnownSecret", "new KnownSecret", "staged KnownSecret"]);
    assert_eq!(fixture.files_on("topic"), ".gitignore edited renamed staged");
    fixture.sh("work", "rm from-setup");
    assert_eq!(
        checkout.known_secrets_in(&checkout.write_tree().await.unwrap()).await,
        ["edited", "new", "staged"]
    );

    let saved = fixture.turn(&mut checkout, "touch fine; git rev-parse origin/main >.git/MERGE_HEAD").await;
    let side_branch = saved.off_branch.unwrap().saved_as.unwrap();
    assert_eq!(fixture.forge(&format!("git diff --name-only topic {side_branch}")), "fine");
}
