//! Uses every feature of the installed release, and saves what it stored in `tests/released/COMMIT`.

use std::path::Path;

use hangar_tests::released::surface::{self, Build};
use hangar_tests::released::{Release, SAID_EARLIER, SESSION};
use hangar_tests::scene::{AWAIT_GO, Scene, caller};
use hangar_tests::web::{Caller, text};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, eventually_equal, gitea, setting};
use reqwest::Method;
use serde_json::{Map, Value, json};

#[tokio::test]
async fn record() {
    let (scene, member) = (Scene::new().await, caller(MEMBER1).await);
    let release = Release::of(&setting("RELEASE"));
    let tree = setting("RELEASE_TREE");
    let limit = "--reuse-values --set sandbox.limits.perPerson=1 --wait=legacy --wait-for-jobs";
    scene.shell.run(&format!("helm upgrade hangar {tree}/charts/hangar -n hangar {limit}")).await;

    let repository = suspend_a_session_with_unpushed_work(&scene).await;
    run_a_job_from_an_issue(&scene).await;
    leave_one_turn_running_and_one_waiting(&scene).await;
    let room = chat_in_private(&member).await;
    let token = member.create("/api/tokens", json!({"name": "ci"})).await["token"].take();
    member.create("/api/companions", json!({"name": "laptop"})).await;

    // With the operator stopped, nothing changes while it is saved.
    let operator = "-n hangar -l app.kubernetes.io/component=operator";
    scene.shell.run(&format!("kubectl scale deployment {operator} --replicas 0")).await;
    scene.shell.run(&format!("kubectl wait pod {operator} --for=delete --timeout=60s")).await;
    assert_eq!(member.post(&format!("{room}/typing"), json!({})).await.0, 204);
    let answers = json!({MEMBER1: answers_for(MEMBER1).await, ADMIN: answers_for(ADMIN).await});
    release.write_json("answers.json", &answers);
    release.write("personal-token.txt", text(&token));
    save_database(&scene, &release).await;
    save_resources(&scene, &release).await;
    release.write("values.yaml", &scene.shell.run("helm get values hangar -n hangar --all -o yaml").await);
    let (url, bundle) = (gitea::url(&repository), release.path("forge.bundle"));
    scene
        .shell
        .run(&format!("git clone -q --bare {url} bare; git -C bare bundle create -q {bundle} --branches"))
        .await;

    let (tree, openapi) = (Path::new(&tree), member.get("/api/openapi.json").await);
    let build = Build { tree, programs: &tree.join("programs"), openapi };
    let lines = surface::of(&build, async |query| scene.sql(query).await).await;
    release.write("surface.txt", &Vec::from_iter(lines).join("\n"));
}

/// Returns the name of the session's repository.
async fn suspend_a_session_with_unpushed_work(scene: &Scene) -> String {
    let class = json!({
        "allowHosts": ["example.org"], "allowModels": ["claude-*"], "allowProviderTools": ["web_search"],
        "dispatchTimeout": "45m", "idleTimeout": "1h30m", "setupTimeout": "90s", "diskSize": "1Gi", "warm": 0,
        "env": [{"name": "GREETING", "value": "from the class"}],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "2Gi"}},
        "nodeSelector": {"kubernetes.io/os": "linux"}, "tolerations": [{"key": "agents", "operator": "Exists"}],
    });
    let settings = json!({
        "sandboxClass": scene.apply("SandboxClass", class).await,
        "access": {"people": [MEMBER1, MEMBER2], "groups": ["acme:developers"]},
        "alsoRead": ["app"], "budget": {"perDay": 100, "perDispatch": 2.5}, "cloneFilter": "blob:none",
        "customBranches": "Members", "forge": "Gitea", "protectedBranches": ["release/*"],
        "secretScan": {"allowPaths": ["tests/keys"], "tooLarge": "Allow"}, "setup": "echo set up",
    });
    let repository = scene.repository("true", settings).await;
    let spec = json!({"repository": repository, "person": MEMBER1, "branch": "topic", "baseBranch": "main"});
    scene.try_apply("", &[scene.object("Session", SESSION, spec)]).await.unwrap();
    scene.turn(SESSION, &format!("echo pushed >pushed; echo {SAID_EARLIER}")).await;

    let colleague = caller(MEMBER2).await;
    let room = colleague.room_of(scene.id("session", SESSION).await).await;
    let request = colleague.say(&room, "@claude run: echo 'Grüße, 世界'").await;
    assert_eq!(colleague.ended(&json!({"id": request["dispatch_id"]})).await["phase"], "Succeeded");

    gitea::archive(&repository, true).await;
    scene.failure(&scene.dispatch(SESSION, "echo unpushed >unpushed").await, "PushFailed").await;
    scene.suspend(SESSION).await;
    repository
}

async fn run_a_job_from_an_issue(scene: &Scene) {
    let settings =
        json!({"forge": "Gitea", "issues": {"label": "agent"}, "check": "test -e fixed", "checkTries": 2});
    let repository = format!("repos/acme/{}", scene.repository("true", settings).await);
    let secret = std::fs::read_to_string(format!("{}/webhook-secret", setting("STACK_STATE"))).unwrap();
    let url = format!("{}/api/webhooks/acme", setting("HANGAR_URL"));
    let config = json!({"url": url, "content_type": "json", "secret": secret.trim()});
    let hook = json!({"type": "gitea", "active": true, "events": ["issues"], "config": config});
    gitea::api(Method::POST, &format!("{repository}/hooks"), hook).await;
    let writer = gitea::create_user().await;
    gitea::api(Method::PUT, &format!("{repository}/collaborators/{writer}"), json!({"permission": "write"}))
        .await;
    let post =
        async |path, body| gitea::api_as(&writer, Method::POST, &format!("{repository}/{path}"), body).await;
    post("issues", json!({"title": "It is broken"})).await;
    post("issues/1/comments", json!({"body": "@claude run: touch fixed"})).await;
    let progress =
        "SELECT phase, (SELECT count(work) FROM forge_tasks) FROM dispatches WHERE id = session_id";
    eventually_equal("Succeeded|0", async || scene.sql(progress).await).await;
}

async fn leave_one_turn_running_and_one_waiting(scene: &Scene) {
    let spec = json!({"repository": "app", "person": MEMBER2});
    let turn = async |session: &str, command: &str| {
        let prompt = format!("run: {command}");
        scene.apply("Dispatch", json!({"session": session, "person": MEMBER2, "prompt": prompt})).await
    };
    let busy = scene.apply("Session", spec.clone()).await;
    turn(&busy, AWAIT_GO).await;
    scene.started(&busy).await;
    let waiting = scene.apply("Session", spec).await;
    scene.id("dispatch", &turn(&waiting, "true").await).await;
    scene.reason(&waiting, "WaitingForCapacity").await;
}

/// Returns the room's path in the API.
async fn chat_in_private(member: &Caller) -> String {
    let room = member.room("Plans", &[MEMBER2]).await;
    let message = caller(MEMBER2).await.say(&room, "Shall we **ship** it?").await;
    let reaction = format!("/api/messages/{}/reactions/👍", text(&message["id"]));
    assert_eq!(member.call(Method::PUT, &reaction, Value::Null).await.0, 200);
    assert_eq!(member.post(&format!("{room}/read"), json!({"number": message["number"]})).await.0, 204);
    room
}

/// Maps paths in the API to what this person gets there. Paths whose answer depends on today's date are left out.
async fn answers_for(email: &str) -> Map<String, Value> {
    let person = caller(email).await;
    let lists =
        ["me", "branches", "companions", "jobs", "repositories", "rooms", "roster", "sessions", "tokens"];
    let mut paths = Vec::from(lists.map(|list| format!("/api/{list}")));
    if email == ADMIN {
        // A migration may add to the audit log, so the recorded page starts below the newest row.
        let first = person.get("/api/audit?limit=1").await;
        paths = vec![format!("/api/audit?limit=500&cursor={}", text(&first["next"]))];
    } else {
        paths.push("/api/search?q=ship".into());
        for room in person.items("/api/rooms").await {
            paths.extend(
                ["members", "messages"].map(|part| format!("/api/rooms/{}/{part}", text(&room["id"]))),
            );
        }
        for session in person.items("/api/sessions").await {
            let path = format!("/api/sessions/{}/dispatches", text(&session["id"]));
            let turns = person.items(&path).await;
            paths.extend(turns.iter().map(|turn| format!("/api/dispatches/{}/console", text(&turn["id"]))));
            paths.push(path);
        }
    }
    let mut answers = Map::new();
    for path in paths {
        answers.insert(path.clone(), person.get(&path).await);
    }
    answers
}

async fn save_database(scene: &Scene, release: &Release) {
    for table in scene.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").await.lines() {
        assert_ne!(scene.sql(&format!("SELECT count(*) FROM {table}")).await, "0", "{table} is empty");
    }
    let dump = "kubectl -n hangar exec hangar-postgres-0 -- pg_dump --format custom hangar";
    scene.shell.run(&format!("{dump} >{}", release.path("hangar.dump"))).await;
}

/// Saves each resource without the metadata that only has a meaning in this cluster, apart from its uid, which the
/// database refers to.
async fn save_resources(scene: &Scene, release: &Release) {
    let mut resources = scene.get("hangar").await.unwrap()["items"].take();
    for resource in resources.as_array_mut().unwrap() {
        let metadata = resource["metadata"].as_object_mut().unwrap();
        metadata.retain(|field, _| ["name", "labels", "uid"].contains(&field.as_str()));
    }
    release.write_json("resources.json", &resources);
}
