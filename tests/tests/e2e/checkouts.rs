//! Tests how the companion checks out a repository and pushes to it, and how it handles other people's pushes.

use hangar_tests::scene::{Scene, caller, condition, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, eventually, gitea, unique};
use serde_json::json;

#[tokio::test]
async fn submodules_come_through_also_read_and_large_files_go_both_ways() {
    let scene = Scene::new().await;
    let (by_ssh, by_path, unlisted) = (
        scene.repository("true", json!({})).await,
        scene.repository("true", json!({})).await,
        scene.repository("true", json!({})).await,
    );
    let seed = format!(
        "git submodule -q add {} ssh; git config -f .gitmodules submodule.ssh.url git@10.250.0.1:acme/{by_ssh}.git; \
         git submodule -q add ../{by_path}.git path; git lfs install; git lfs track '*.bin'; commit theirs.bin",
        gitea::url(&by_ssh)
    );
    let repository = scene.repository(&seed, json!({"alsoRead": [by_ssh, by_path]})).await;
    let session = scene.session(&repository).await;
    let status = scene.turn(&session, "cat ssh/first path/first theirs.bin; echo large >ours.bin").await;
    assert_eq!(status["reply"], "first\nfirst\ntheirs.bin");
    let other = format!("git ls-remote $(git remote get-url origin | sed s/{repository}/{unlisted}/)");
    assert_contains(scene.reply(&session, &other).await, "and the Repositories in its alsoRead");
    let stored =
        scene.in_gitea(&repository, text(&status["branch"]), "cat ours.bin; git show HEAD:ours.bin").await;
    assert_contains(stored, "large\nversion https://git-lfs");

    let moved = scene.in_gitea(&by_path, "main", "commit second; git push -q; git rev-parse HEAD").await;
    let point = format!("git update-index --cacheinfo 160000,{moved},path; git commit -qm move; git push -q");
    scene.in_gitea(&repository, "main", &point).await;
    scene.turn(&session, "git fetch -q && git merge -q --no-edit origin/main; echo edit >>ssh/first").await;
    assert_eq!(scene.in_gitea(&repository, text(&status["branch"]), "git rev-parse HEAD:path").await, moved);
    scene.room_is_told(&session, "NOT saved to the branch: ssh").await;
}

#[tokio::test]
async fn a_colleagues_push_is_reported_in_the_brief_the_console_and_the_status() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let session = scene.session(&scene.app_with(json!({})).await).await;
    // The colleague's file is checked out only once the model has been asked, and has had time to answer.
    let slow = "echo 'theirs filter=slow' >.git/info/attributes; \
        git config filter.slow.smudge 'until [ -e /tmp/asked ]; do sleep 0.2; done; sleep 1; cat'";
    let first = scene.turn(&session, &format!("{slow}; echo 1 >ours")).await;
    let branch = text(&first["branch"]);
    assert!(first["outsideChange"].is_null());
    let colleague_pushes = async |file| {
        scene.in_gitea("app", branch, &format!("commit {file}; git push -q; git rev-parse HEAD")).await
    };

    let theirs = colleague_pushes("theirs").await;
    let marker = unique("marker");
    let command = format!("echo once >>/tmp/runs; cat /tmp/runs theirs # {marker}");
    let turn = scene.dispatch(&session, &command).await;
    eventually(async || model_requests(&marker).await.pop().ok_or("the model was not asked".into())).await;
    scene.shell.run(&format!("kubectl exec {} -- touch /tmp/asked", scene.pod(&session).await)).await;
    let second = scene.succeeded(&turn).await;
    assert_eq!(
        [&second["reply"], &second["outsideChange"]["reason"], &second["commit"]],
        ["once\ntheirs", "FastForwarded", &theirs]
    );
    let news = text(&second["outsideChange"]["message"]);
    let requests = model_requests(&marker).await;
    assert!(!requests[0].contains(news), "the first request does not wait for the forge");
    assert_contains(&requests[1], news);
    assert_contains(&requests[1], "echo 1 >ours");
    assert_eq!(requests[1].matches(&command).count(), 1, "the first request has left the conversation");
    let path = format!("/api/dispatches/{}", text(&second["id"]));
    assert_contains(&member.get(&path).await["brief"], news);
    assert_eq!(
        member.items(&format!("{path}/console")).await[0]["event"],
        json!({"kind": "notice", "text": news})
    );
    scene.until("session", &session, |status| status["outsideChange"] == second["outsideChange"]).await;

    let racing = scene
        .dispatch(&session, "touch /tmp/started; until [ -e /tmp/go ]; do sleep 0.2; done; echo 2 >ours")
        .await;
    scene.started(&session).await;
    let theirs = colleague_pushes("ours").await;
    scene
        .shell
        .run(&format!(
            "kubectl exec $(kubectl get pod -o name -l hangar.dev/session={session}) -- touch /tmp/go"
        ))
        .await;
    let third = scene.ended(&racing).await;
    assert!(third["outsideChange"].is_null());
    assert_contains(scene.failure(&racing, "NotOnBranch").await, "on the branch hangar/saved/");
    assert_eq!(scene.in_gitea("app", branch, "git rev-parse HEAD").await, theirs);

    let fourth = scene.turn(&session, "git merge -q -X ours --no-edit @{upstream}").await;
    assert_eq!(fourth["outsideChange"]["reason"], "Diverged");
    assert_eq!(scene.in_gitea("app", branch, "cat ours theirs").await, "2\ntheirs");
}

#[tokio::test]
async fn work_that_cannot_be_pushed_at_once_is_pushed_later() {
    let scene = Scene::new().await;
    let session = scene.session("app").await;
    let sabotage = "echo late >file; touch .git/index.lock; git config remote.origin.pushurl /absent";
    let status = scene.ended(&scene.dispatch(&session, sabotage).await).await;
    assert_eq!([&status["phase"], &condition(&status, "Complete")["reason"]], ["Failed", "PushFailed"]);
    let pod = format!("$(kubectl get pod -o name -l hangar.dev/session={session})");
    scene.shell.run(&format!("kubectl exec {pod} -- git -C /workspace/app config --unset remote.origin.pushurl; kubectl delete {pod}")).await;
    assert_eq!(scene.in_gitea("app", text(&status["branch"]), "cat file").await, "late");
}

#[tokio::test]
async fn a_base_planted_while_the_session_waited_is_never_run() {
    let scene = Scene::new().await;
    let (class, base) = (unique("late"), format!("hangar/{}", unique("base")));
    let setup = format!("git push origin HEAD:refs/heads/{base}-ran");
    let repository =
        json!({"url": gitea::url("app"), "credential": "acme", "sandboxClass": class, "setup": setup});
    let repository = scene.apply("Repository", repository).await;
    let victim = scene
        .apply("Session", json!({"repository": repository, "person": MEMBER2, "baseBranch": base}))
        .await;
    scene.until("session", &victim, |status| condition(status, "Admitted")["status"] == "True").await;
    scene.turn(&scene.session("app").await, &format!("git push -q origin HEAD:refs/heads/{base}")).await;
    scene.try_apply("", &[scene.object("SandboxClass", &class, json!({}))]).await.unwrap();
    assert_eq!(
        condition(&scene.phase("session", &victim, "Failed").await, "Ready")["reason"],
        "BranchCreatedByAnother"
    );
    assert_eq!(scene.in_gitea("app", "main", &format!("git ls-remote origin '{base}*' | wc -l")).await, "1");
}

#[tokio::test]
async fn a_removed_checkout_gets_a_new_sandbox() {
    let scene = Scene::new().await;
    let session = scene.session("app").await;
    let lost = scene.ended(&scene.dispatch(&session, "mv .git /tmp/moved").await).await;
    assert_eq!(lost["phase"], "Failed");
    assert_eq!(
        condition(&scene.phase("session", &session, "Failed").await, "Ready")["reason"],
        "CheckoutLost"
    );
    assert_eq!(scene.reply(&session, "git log --format=%s").await, "Greet people");
}
