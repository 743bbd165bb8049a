//! These tests run real git against a local bare repository, which stands in for the gateway.

mod branch_diff;
mod bundles;
mod commits;
mod file_times;
mod joining;
mod next_branch;
mod submodules;

use std::process::Command;

use hangar_domain::commit::CommitId;
use hangar_domain::companion::OutsideChange;
use hangar_domain::ids::DispatchId;
use serde_json::json;
use tempfile::TempDir;
use url::Url;

use super::*;

const SEED: &str = "git commit -q --allow-empty -m first && git push -q origin HEAD:main";

struct Fixture {
    root: TempDir,
}

impl Fixture {
    fn new(seed: &str) -> Self {
        let fixture = Self { root: TempDir::new().unwrap() };
        fixture.sh(".", "git init -q --bare -b main git/app.git && git clone -q git/app.git laptop");
        fixture.sh(
            "laptop",
            &format!("git config user.name Colleague && git config user.email c@example.com && {seed}"),
        );
        fixture
    }

    fn process_env(&self, folder: &str) -> ProcessEnv {
        let env = [("PATH", std::env::var_os("PATH").unwrap()), ("HOME", self.root.path().into())];
        ProcessEnv {
            folder: self.root.path().join(folder),
            env: env.map(|(name, value)| (name.into(), value)).into(),
        }
    }

    fn sh(&self, folder: &str, script: &str) -> String {
        let ProcessEnv { folder, env } = self.process_env(folder);
        let output = Command::new("sh")
            .args(["-ec", script])
            .env_clear()
            .envs(env)
            .current_dir(folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn forge(&self, script: &str) -> String {
        self.sh("git/app.git", script)
    }

    async fn checkout(&self) -> anyhow::Result<Checkout> {
        self.checkout_with(None, json!(null)).await
    }

    async fn checkout_with(&self, cached: Option<&Path>, job: serde_json::Value) -> anyhow::Result<Checkout> {
        let assignment = serde_json::from_value(json!({
            "repository": {"name": "app", "url": "https://git.example.com/acme/app.git"}, "also_read": [],
            "session": hangar_domain::ids::SessionId::random(), "branch": "topic", "base_branch": "main",
            "base_is_default": true, "base_is_protected": true, "secret_paths": [],
            "protected_paths": ["protected"], "job": job,
            "settings": {"env": {}, "dispatch_timeout_seconds": 1, "isolation_waived": false},
        }))?;
        let gateway = Url::from_file_path(self.root.path()).unwrap();
        let route = Route { gateway, token: "token".into() };
        let mut checkout = Checkout::create(&self.process_env("work"), &route, &assignment, cached).await?;
        checkout.begin_turn().await;
        Ok(checkout)
    }

    /// Replaces the checkout and its home folder, as a new sandbox does.
    async fn new_sandbox(&self) -> Checkout {
        self.sh(".", "rm -rf work .gitconfig");
        self.checkout().await.unwrap()
    }

    async fn turn(&self, checkout: &mut Checkout, script: &str) -> Saved {
        checkout.begin_turn().await;
        self.sh("work", script);
        let mut saved = Saved::default();
        checkout.save(DispatchId::random(), true, &mut saved).await.unwrap();
        saved
    }

    /// A colleague runs `script` on the forge's `topic`, and pushes the result.
    fn colleague(&self, script: &str) {
        let start =
            "git fetch -q; git checkout -q --detach origin/topic || git checkout -q --detach origin/main";
        self.sh("laptop", &format!("{start}; {script}; git add -A; git commit -qm theirs; git push -qf origin HEAD:refs/heads/topic"));
    }

    fn files_on(&self, branch: &str) -> String {
        self.forge(&format!("git ls-tree -r --name-only {branch} | xargs"))
    }
}

/// Each path that was left out, with the reason.
fn omissions(saved: &Saved) -> Vec<String> {
    saved.left_out.iter().map(|file| format!("{} {:?}", file.path.display(), file.why)).collect()
}

#[tokio::test]
async fn leftovers_are_committed_and_pushed_and_nothing_new_pushes_nothing() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.turn(&mut checkout, "true").await;
    assert_eq!(fixture.forge("git branch --format='%(refname:short)'"), "main");

    checkout.set_author(Some(&"member1@example.com".parse().unwrap())).await.unwrap();
    let obstacles = "echo 'exit 1' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    fixture.turn(&mut checkout, &format!("echo hi >new; {obstacles}")).await;
    assert_eq!(checkout.forge_tip().await.unwrap(), fixture.forge("git rev-parse topic"));
    assert_eq!(fixture.forge("git show topic:new; git log -1 --format=%ae topic"), "hi\nmember1@example.com");
    assert!(fixture.turn(&mut checkout, "true").await.notes.is_empty());
}

#[tokio::test]
async fn work_on_a_side_branch_joins_the_sessions_branch() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    fixture.turn(&mut checkout, "git checkout -qb mine; echo hi >new").await;
    assert_eq!(fixture.forge("git show topic:new"), "hi");
    assert_eq!(fixture.sh("work", "git branch --show-current"), "topic");
}

#[tokio::test]
async fn neither_a_tag_nor_a_posing_branch_is_taken_for_the_sessions_branch() {
    let plant = "touch planted; git add .; git commit -qm planted; \
        git push -q origin HEAD:refs/tags/topic HEAD:refs/tags/origin/main HEAD:refs/heads/refs/heads/topic \
        HEAD:refs/tags/refs/remotes/origin/topic";
    let fixture = Fixture::new(&format!("{SEED}; {plant}"));
    fixture.checkout().await.unwrap();
    assert_eq!(fixture.sh("work", "git log --format=%s HEAD; ls"), "first");
}

#[tokio::test]
async fn an_empty_repository_works_and_a_missing_base_is_named() {
    let empty = Fixture::new("true");
    let mut checkout = empty.checkout().await.unwrap();
    assert!(empty.turn(&mut checkout, "true").await.notes.is_empty());
    empty.turn(&mut checkout, "echo hi >new").await;
    assert_eq!(empty.forge("git show topic:new"), "hi");
    empty.forge("git branch -m topic first");
    let mut second = empty.new_sandbox().await;
    empty.turn(&mut second, "touch other").await;
    assert_eq!(empty.files_on("topic"), "other");

    let other = Fixture::new(&SEED.replace("HEAD:main", "HEAD:trunk"));
    assert!(other.checkout().await.err().unwrap().to_string().contains("has no branch main"));
}

#[tokio::test]
async fn a_colleagues_push_is_taken_in_or_reported_as_diverged() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    assert_eq!(checkout.catch_up(None).await.unwrap(), None);
    fixture.turn(&mut checkout, "echo 1 >ours").await;
    let ours = checkout.forge_tip().await.unwrap().parse().unwrap();
    assert_eq!(checkout.catch_up(Some(&ours)).await.unwrap(), None);

    let push = |file: &str| {
        let script = format!(
            "git pull -q origin topic; touch {file}; git add .; git commit -qm {file}; git push -q origin HEAD:topic"
        );
        fixture.sh("laptop", &format!("{script}; git rev-parse HEAD")).parse::<CommitId>().unwrap()
    };
    let first = push("first");
    let change = checkout.catch_up(Some(&ours)).await.unwrap();
    assert_eq!(change, Some(OutsideChange::FastForwarded { commit: first.clone() }));
    assert_eq!(fixture.sh("work", "ls"), "first\nours");

    fixture.sh("work", "git commit -q --allow-empty -m unpushed");
    let second = push("second");
    assert_eq!(
        checkout.catch_up(Some(&first)).await.unwrap(),
        Some(OutsideChange::Diverged { commit: second })
    );
    assert_eq!(
        fixture.sh("work", "git log -1 --format=%s; git log -1 --format=%s origin/topic"),
        "unpushed\nsecond"
    );
}

#[tokio::test]
async fn what_a_colleague_removed_from_the_forge_is_not_pushed_again() {
    for (removal, reason) in
        [("git update-ref refs/heads/topic main", "Diverged"), ("git branch -qD topic", "Deleted")]
    {
        let fixture = Fixture::new(SEED);
        let mut checkout = fixture.checkout().await.unwrap();
        fixture.turn(&mut checkout, "echo 1 >secret").await;
        let ours: CommitId = checkout.forge_tip().await.unwrap().parse().unwrap();
        fixture.forge(removal);
        assert_eq!(checkout.catch_up(Some(&ours)).await.unwrap().unwrap().news().reason, reason);
        let saved = fixture.turn(&mut checkout, "true").await;
        assert!(saved.off_branch.is_none() && !saved.notes.contains(&"pushed topic".into()), "{saved:?}");
        assert_eq!(fixture.forge(&format!("git branch --contains {ours}")), "");
    }
}

#[tokio::test]
async fn a_nested_repository_is_named_as_unsaved_and_holds_nothing_else_back() {
    let fixture = Fixture::new(SEED);
    let mut checkout = fixture.checkout().await.unwrap();
    let nest = "git init -q empty; git init -q deep/nested; git -C deep/nested commit -qm x --allow-empty";
    let saved = fixture.turn(&mut checkout, &format!("{nest}; touch deep/new git~1")).await;
    assert_eq!(fixture.forge("git ls-tree -r --name-only topic"), "deep/new");
    assert_eq!(omissions(&saved), ["deep/nested NestedRepository", "empty NestedRepository", "git~1 Unfit"]);
}

#[tokio::test]
async fn conflict_markers_go_to_a_branch_of_their_own() {
    for (operation, then) in [("merge", "true"), ("merge", "git add --all"), ("rebase", "true")] {
        let fixture = Fixture::new(SEED);
        let mut checkout = fixture.checkout().await.unwrap();
        fixture.sh("laptop", "echo theirs >file; git add .; git commit -qm x; git push -q origin HEAD:topic");
        let conflict = format!(
            "echo ours >file; git add .; git commit -qm y; git fetch -q; ! git {operation} origin/topic; {then}"
        );
        let saved = fixture.turn(&mut checkout, &conflict).await;
        assert_eq!(fixture.forge("git show topic:file"), "theirs");
        assert!(saved.off_branch.unwrap().why.starts_with("a merge or rebase is unfinished"));
        assert_eq!(fixture.forge("git grep -l '^<<<' $(git branch --list 'hangar/saved/*') | wc -l"), "1");
        assert_eq!(fixture.sh("work", "git diff --name-only HEAD"), "file");
    }
}

#[tokio::test]
async fn changes_are_counted_from_the_base_and_shown_from_the_turns_start() {
    for seed in [SEED, "true"] {
        let fixture = Fixture::new(seed);
        let checkout = fixture.checkout().await.unwrap();
        let commit =
            |script: &str| fixture.sh("work", &format!("{script}; git add --all; git commit -qm work"));
        commit("echo one >'ä b'; git config diff.external false");
        let start = checkout.tip().await.unwrap();
        assert_eq!(checkout.patch_since(&start).await.unwrap().concat(), "");
        commit("echo two >>'ä b'; printf '\\0' >binary");
        let patch = checkout.patch_since(&start).await.unwrap().concat();
        assert!(patch.contains("\n one\n+two"), "{patch}");
        let files =
            json!([{"path": "binary", "added": 0, "removed": 0}, {"path": "ä b", "added": 2, "removed": 0}]);
        assert_eq!(
            json!(checkout.changes_of("topic").await.unwrap()),
            json!({"files": files, "total_files": 2, "added": 2, "removed": 0})
        );
    }
}

#[tokio::test]
async fn a_jobs_work_is_the_agents_changes_and_not_those_of_setup_or_the_check() {
    let fixture = Fixture::new(&format!("touch kept gone lock && git add . && {SEED}"));
    let checkout = fixture.checkout().await.unwrap();
    fixture.sh("work", "echo setup >lock; touch built");
    let before = checkout.write_tree().await.unwrap();
    assert_eq!(checkout.tree_with_changes(&before, &before).await.unwrap(), None);

    fixture.sh("work", r#"git checkout -qb elsewhere; git rm -q gone; git commit -qm x; mkdir gone; touch "gone/$(printf '\377\tx')""#);
    let files = checkout.write_tree().await.unwrap();
    fixture.sh("work", "echo formatted >kept; touch coverage");
    checkout.restore_tree(&files).await.unwrap();
    assert_eq!(fixture.sh("work", "cat kept lock; ls"), "setup\nbuilt\ngone\nkept\nlock");
    assert_eq!(checkout.left_out_of_tree(None).await.unwrap(), []);
    fixture.sh("work", "git init -q nested; touch nested/file");
    assert_eq!(
        checkout.left_out_of_tree(None).await.unwrap(),
        [left_out::Why::NestedRepository.of("nested")]
    );
    let tree = checkout.tree_with_changes(&before, &files).await.unwrap().unwrap();
    assert_eq!(
        fixture.sh("work", &format!("git diff --no-renames --name-status origin/main {tree}")),
        "D\tgone\nA\t\"gone/\\377\\tx\""
    );
}

#[tokio::test]
async fn a_cached_clone_gives_its_objects_and_none_of_its_refs_and_a_broken_one_is_ignored() {
    let fixture = Fixture::new(SEED);
    fixture.sh(
        ".",
        "git clone -q --bare --no-local git/app.git cached; git -C cached branch stale; mkdir broken",
    );
    let marker = fixture.sh("cached", "echo marker | git hash-object -w --stdin");
    fixture.colleague("echo new >new");
    for (cached, expected) in [("cached", "new\nmarker"), ("broken", "new")] {
        fixture.sh(".", "rm -rf work .gitconfig");
        fixture.checkout_with(Some(&fixture.root.path().join(cached)), json!(null)).await.unwrap();
        let look = format!(
            "rm -r ../{cached}; git fsck --no-dangling; git branch -a --list '*stale'; cat new; git cat-file -p {marker} || true"
        );
        assert_eq!(fixture.sh("work", &look), expected);
    }
}

#[tokio::test]
async fn a_builder_starts_from_the_default_branch_even_if_someone_has_pushed_its_own() {
    let fixture = Fixture::new(SEED);
    fixture.colleague("touch planted");
    for (agentless, files) in [(json!(null), "planted"), (json!("builder"), "")] {
        fixture.sh(".", "rm -rf work .gitconfig");
        let job = json!({"tries": 1, "is_private": false, "request": "", "agentless": agentless});
        fixture.checkout_with(None, job).await.unwrap();
        assert_eq!(fixture.sh("work", "ls"), files);
    }
}
