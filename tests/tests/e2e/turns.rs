//! Tests an ordinary turn, from the prompt to the pushed branch.

use hangar_tests::scene::{Scene, caller, condition, in_checkout, model_requests};
use hangar_tests::web::text;
use hangar_tests::{MEMBER1, MEMBER2, assert_contains, unique};
use serde_json::json;

#[tokio::test]
async fn the_demos_example_ends_in_a_commit_and_a_creator_record() {
    let scene = Scene::new().await;
    let (name, example) = (unique("demo"), in_checkout("docs/examples/fix-greeting.yaml"));
    scene
        .shell
        .run(&format!("sed s/fix-greeting/{name}/ {example} | tee example.yaml | kubectl apply -f -"))
        .await;
    let status = scene.ended(&format!("{name}-1")).await;
    let (branch, commit) = (text(&status["branch"]), text(&status["commit"]));
    assert!(status["phase"] == "Succeeded" && status["usage"]["outputTokens"].as_u64() > Some(0), "{status}");

    let pushed = scene.in_gitea("app", branch, "git log -1 --format='%H %ae %s'; ./test.sh").await;
    assert_eq!(pushed, format!("{commit} {MEMBER1} Fix the greeting\n1 test passed"));
    let record = format!(
        "SELECT email_of(person_id), first_commit, dispatch_id FROM creator_records WHERE branch = '{branch}'"
    );
    assert_eq!(scene.sql(&record).await, format!("{MEMBER1}|{commit}|{}", text(&status["id"])));

    scene.phase("session", &name, "Ready").await;
    let table = scene.shell.run(&format!("kubectl get sessions,dispatches | grep {name} | tr -s ' '")).await;
    assert_contains(&table, &format!("Ready app {branch} {MEMBER1}"));
    assert_contains(&table, &format!("Succeeded {name} {branch} {MEMBER1}"));
    assert_contains(
        scene.shell.run(&format!("kubectl events --for session/{name}")).await,
        "the sandbox is starting",
    );
    let console =
        caller(MEMBER2).await.items(&format!("/api/dispatches/{}/console", text(&status["id"]))).await;
    let mut kinds: Vec<_> = console.iter().map(|entry| text(&entry["event"]["kind"])).collect();
    kinds.dedup();
    let calls = ["tool_call", "tool_result"].repeat(3);
    assert_eq!(kinds, [&calls[..], &["text_delta", "text", "context", "diff", "notice"]].concat());
    let logged = format!(
        "kubectl -n hangar logs --tail=-1 -l app.kubernetes.io/component=operator | grep session.opened | grep -c {branch}"
    );
    assert_eq!(scene.shell.run(&logged).await, "1");
    scene.shell.run("kubectl delete -f example.yaml").await;
}

#[tokio::test]
async fn a_second_turn_sees_the_first_ones_files_and_conversation() {
    let scene = Scene::new().await;
    let (session, first, second) = (scene.session("app").await, unique("first"), unique("second"));
    let status = scene.turn(&session, &format!("echo {first} >note; echo kept >/tmp/scratch")).await;
    assert_contains(&condition(&status, "Complete")["message"], "committed what it left uncommitted");
    assert_eq!(scene.in_gitea("app", text(&status["branch"]), "cat note").await, first);

    assert_eq!(
        scene.reply(&session, &format!("cat note /tmp/scratch # {second}")).await,
        format!("{first}\nkept")
    );
    let request = &model_requests(&second).await[0];
    assert_contains(request, &format!("run: echo {first}"));
    assert_contains(request, "Run ./test.sh before you commit.");
}

#[tokio::test]
async fn a_push_to_main_is_refused_with_a_reason_that_git_prints() {
    let scene = Scene::new().await;
    let (session, main) =
        (scene.session("app").await, scene.in_gitea("app", "main", "git rev-parse HEAD").await);
    let status =
        scene.turn(&session, "git commit -qm x --allow-empty; git push origin HEAD:main; echo exit $?").await;
    assert_contains(&status["reply"], "[remote rejected] HEAD -> main (hangar: main is the default branch");
    assert_contains(&status["reply"], "exit 1");
    assert_eq!(scene.in_gitea("app", "main", "git rev-parse HEAD").await, main);
    assert_eq!(scene.in_gitea("app", text(&status["branch"]), "git rev-parse HEAD^").await, main);
}

#[tokio::test]
async fn dispatches_applied_before_their_session_run_in_the_files_order() {
    let scene = Scene::new().await;
    let session = unique("ordered");
    let dispatch = |step: &str| {
        let spec = json!({"session": session, "prompt": format!("run: echo -n {step} >>/tmp/order; cat /tmp/order")});
        scene.object("Dispatch", &format!("{session}-{step}"), spec)
    };
    let [c, a, d, b] = ["c", "a", "d", "b"].map(dispatch);
    scene
        .try_apply("", &[c, a, d, scene.object("Session", &session, json!({"repository": "app"})), b])
        .await
        .unwrap();
    let last = scene.ended(&format!("{session}-b")).await;
    assert!(last["reply"] == "cadb" && last["commit"].is_null(), "{last}");
}

#[tokio::test]
async fn a_class_sets_the_environment_and_setup_runs_first() {
    let scene = Scene::new().await;
    let class = scene.apply("SandboxClass", json!({"env": [{"name": "COLOUR", "value": "$(HOME)"}]})).await;
    let repository =
        scene.app_with(json!({"sandboxClass": class, "setup": "ls greet.sh >/tmp/setup\r\n"})).await;
    let session = scene.session(&repository).await;
    assert_eq!(scene.reply(&session, "cat /tmp/setup; echo $COLOUR").await, "greet.sh\n$(HOME)");
}
