//! Tests saving in a repository that has submodules.

use super::*;

/// Creates a repository with the submodules `absent`, which cannot be cloned, and `lib`, which is one commit behind its
/// own repository. `.gitmodules` tells git to ignore changes in `lib`, as many repositories do.
async fn with_submodules() -> (Fixture, Checkout) {
    let fixture = Fixture::new(&format!(
        "git config --global protocol.file.allow always; git config --global user.name A; git config --global user.email a@example.com
        for name in absent lib; do
            git init -q -b main ../$name; (cd ../$name; echo 1 >version; git add .; git commit -qm 1); git submodule -q add $HOME/$name
        done
        git config -f .gitmodules submodule.lib.ignore all; git add .gitmodules; {SEED}
        rm -rf ../absent; cd ../lib; echo 2 >version; git commit -qam 2"
    ));
    let checkout = fixture.checkout().await.unwrap();
    (fixture, checkout)
}

fn version_on_topic(fixture: &Fixture) -> String {
    fixture.sh("lib", &format!("git show {}:version", fixture.forge("git rev-parse topic:lib")))
}

#[tokio::test]
async fn a_merge_that_moves_or_removes_a_submodule_is_not_undone() {
    let (fixture, mut checkout) = with_submodules().await;
    assert_eq!(checkout.missing_submodules, [PathBuf::from("absent")]);
    let on_main = |script| {
        fixture.sh(
            "laptop",
            &format!("{script}; git commit -q --allow-empty -m main; git push -q origin HEAD:main"),
        )
    };
    on_main("git -C lib pull -q; git update-index lib");
    let saved = fixture
        .turn(&mut checkout, "git fetch -q --no-recurse-submodules; git merge -q origin/main; touch new")
        .await;
    assert_eq!((version_on_topic(&fixture), fixture.sh("work", "cat lib/version")), ("2".into(), "2".into()));
    assert_eq!(saved.left_out, []);

    on_main("git rm -qf lib");
    let saved = fixture
        .turn(&mut checkout, "git fetch -q --no-recurse-submodules; git merge -q --no-edit origin/main")
        .await;
    assert_eq!((fixture.files_on("topic"), saved.left_out), (".gitmodules absent new".into(), vec![]));
}

#[tokio::test]
async fn the_agent_can_move_a_submodule_only_to_a_commit_that_its_forge_has() {
    let (fixture, mut checkout) = with_submodules().await;
    fixture.turn(&mut checkout, "git -C lib checkout -q origin/main").await;
    assert_eq!(version_on_topic(&fixture), "2");

    for script in ["echo 3 >lib/version; touch absent/file", "git -C lib commit -qam 3"] {
        let saved = fixture.turn(&mut checkout, script).await;
        assert_eq!(omissions(&saved), ["absent Submodule", "lib Submodule"]);
    }
    let saved =
        fixture.turn(&mut checkout, "git update-index lib; git commit -q --allow-empty -m bump").await;
    assert!(saved.off_branch.unwrap().why.contains("points lib at a commit that is on no forge"));
    assert_eq!(version_on_topic(&fixture), "2");
}

#[tokio::test]
async fn neither_setups_files_in_a_submodule_nor_a_commit_fetched_by_name_is_unsaved_work() {
    let (fixture, mut checkout) = with_submodules().await;
    fixture.sh("work", "touch lib/built.o");
    checkout.set_baseline(&HashSet::new()).await.unwrap();
    fixture.sh(
        "lib",
        "git switch -q --detach; echo 3 >version; git commit -qam 3; git update-ref refs/pull/1 HEAD",
    );
    let saved = fixture
        .turn(&mut checkout, "cd lib; git fetch -q origin refs/pull/1; git checkout -q FETCH_HEAD")
        .await;
    assert_eq!((version_on_topic(&fixture), saved.left_out), ("3".into(), vec![]));
    assert_eq!(omissions(&fixture.turn(&mut checkout, "echo edit >lib/built.o").await), ["lib Submodule"]);
}
