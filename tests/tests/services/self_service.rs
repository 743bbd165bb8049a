//! Tests adding a repository on the web. The test does the operator's part.

use hangar_store::operator::RepositoryRow;
use hangar_tests::web::Caller;
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, gitea, unique};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::github::GitHub;
use crate::harness::gitlab::{GitLab, PROJECT};
use crate::harness::{Forge, World};

/// Marks the credential `acme` and the class `small` as `selfService`, and signs the admin in.
async fn offer(world: &mut World, api: Option<&str>) -> Caller {
    let prefix = world.app.url.as_str().rsplit_once('/').unwrap().0;
    let credentials = json!({"acme": {"urlPrefix": prefix, "apiUrl": api, "selfService": true}});
    world.gateway = world.another_gateway(&[("HANGAR_CREDENTIALS", credentials.to_string())]).await;
    let offer =
        serde_json::from_value(json!({"credentials": {"acme": prefix}, "classes": ["small"]})).unwrap();
    world.operator.offer_self_service(&offer).await.unwrap();
    world.caller(ADMIN).await
}

async fn refusal(caller: &Caller, method: Method, path: &str, body: Value) -> String {
    let (status, problem) = caller.call(method, &format!("/api/repositories{path}"), body).await;
    format!("{status} {} {}", problem["reason"], problem["detail"]).replace('"', "")
}

#[tokio::test]
async fn an_admin_adds_changes_and_removes_a_repository_and_each_wrong_request_has_its_reason() {
    let mut world = World::on(Forge::Gitea).await;
    let (admin, name) = (offer(&mut world, None).await, unique("site"));
    let wanted = json!({"name": name, "private": true, "default_branch": "trunk", "auto_init": true, "readme": "Default"});
    gitea::api(Method::POST, "orgs/acme/repos", wanted).await;
    let url = gitea::url(&name);

    let taken = format!("{}/", world.app.url.as_str().trim_end_matches(".git").replace("app", "APP"));
    for (body, expected) in [
        (json!({"url": taken}), "409 UrlTaken the Repository app already has this URL"),
        (json!({"url": url, "name": "App"}), "409 NameTaken"),
        (json!({"url": "https://git.example.com/acme/site"}), "403 NotSelfService only a repository under"),
        (json!({"url": url, "sandbox_class": "large"}), "403 NotSelfService there is no SandboxClass large"),
        (json!({"url": url, "people": [MEMBER1]}), "NoAccess add yourself"),
        (json!({"url": url, "mode": "Direct"}), "unknown field `mode`"),
        (json!({"url": gitea::url("absent")}), "502 Unreachable the forge has no"),
    ] {
        assert_contains(refusal(&admin, Method::POST, "", body).await, expected);
    }
    let member = world.caller(MEMBER1).await;
    assert_contains(refusal(&member, Method::POST, "", json!({"url": url})).await, "403 NotAnAdmin");
    assert_eq!(world.database.read("SELECT count(*) FROM web_repositories").await, "0");

    let added = admin.create("/api/repositories", json!({"url": format!(" {url}/\n")})).await;
    let found = ["name", "default_branch", "forge", "is_pending"].map(|field| &added[field]);
    assert_eq!(
        json!([found, added["settings"]["sandbox_class"]]),
        json!([[name, "trunk", "Gitea", true], "small"])
    );
    assert_contains(
        refusal(&admin, Method::POST, "", json!({"url": url, "name": "again"})).await,
        "UrlTaken",
    );

    let row = RepositoryRow {
        name: name.clone(),
        url: url.parse().unwrap(),
        self_service: true,
        ..world.app.clone()
    };
    world.operator.put_repository(&row).await.unwrap();
    let revision = world.operator.web_repositories().await.unwrap()[0].revision;
    world.operator.settle_web_repository(&name, Some("uid"), revision, None).await.unwrap();
    let path = format!("/{name}");
    let settled = admin.get(&format!("/api/repositories{path}")).await;
    let trial = format!("/api/dispatches/{}", settled["trial_id"].as_str().unwrap());
    assert_eq!(json!([settled["is_pending"], admin.get(&trial).await["agentless"]]), json!([false, "trial"]));
    assert_eq!(admin.post(&format!("{trial}/steer"), json!({"prompt": "push"})).await.1["reason"], "NoAgent");

    let (_, changed) =
        admin.call(Method::PUT, &format!("/api/repositories{path}"), json!({"check": "make\r\n"})).await;
    assert_eq!(json!([changed["settings"]["check"], changed["is_pending"]]), json!(["make\n", true]));
    for method in [Method::PUT, Method::DELETE] {
        assert_contains(
            refusal(&admin, method, "/app", json!({})).await,
            "NotSelfService this Repository was applied with kubectl",
        );
    }
    let session = member.create("/api/sessions", json!({"repository": name})).await;
    assert_contains(refusal(&admin, Method::DELETE, &path, Value::Null).await, "409 RepositoryInUse");
    member.delete(&format!("/api/sessions/{}", session["id"].as_str().unwrap())).await;
    assert_eq!(admin.delete(&format!("/api/repositories{path}")).await.0, 204);
    assert!(world.operator.web_repositories().await.unwrap()[0].is_removed);
    let audited = format!(
        "SELECT action FROM audit_log WHERE repository = '{name}' AND action LIKE 'repository.%' ORDER BY id"
    );
    assert_eq!(
        world.database.read(&audited).await,
        "repository.added\nrepository.changed\nrepository.removed"
    );
}

#[tokio::test]
async fn a_removed_repositorys_access_list_is_not_lifted_by_adding_its_url() {
    let mut world = World::new().await;
    let admin = offer(&mut world, None).await;
    world.restrict("app", &[MEMBER1], &[]).await;
    assert_eq!(admin.status("/api/repositories/app").await, 404);
    world.database.read("DELETE FROM repositories").await;
    assert_contains(refusal(&admin, Method::POST, "", json!({"url": world.app.url})).await, "NoAccess");
    world.restrict("app", &[ADMIN, MEMBER1], &[]).await;
    world.database.read("DELETE FROM repositories").await;
    for people in [json!([]), json!([ADMIN, MEMBER2])] {
        let wider = json!({"url": world.app.url, "people": people});
        assert_contains(refusal(&admin, Method::POST, "", wider).await, "would open its rooms to others");
    }
    admin.create("/api/repositories", json!({"url": world.app.url, "people": [ADMIN]})).await;

    let other = world.backend.create_repository("other", "sha1").await;
    let added = admin.create("/api/repositories", json!({"url": other})).await;
    assert_eq!([&added["forge"], &added["default_branch"]], ["Plain", "main"]);
}

#[tokio::test]
async fn github_and_gitlab_are_recognised_and_a_forge_whose_api_is_down_is_not_taken_for_plain_git() {
    let mut world = World::new().await;
    world.database.read("DELETE FROM repositories").await;
    let (github, gitlab) = (GitHub::start(&world.backend).await.1, GitLab::start(&world.backend).await.1);
    let (on_github, on_gitlab) = (world.app.url.to_string(), format!("{}/{PROJECT}.git", world.backend.url));
    let admin = offer(&mut world, Some("http://127.0.0.1:1")).await;
    assert_contains(
        refusal(&admin, Method::POST, "", json!({"url": on_github})).await,
        "502 Unreachable no answer",
    );
    for (api, url, forge) in
        [(github, on_github, "GitHub"), (format!("{gitlab}/api/v4"), on_gitlab, "GitLab")]
    {
        let admin = offer(&mut world, Some(&api)).await;
        assert_eq!(
            admin.create("/api/repositories", json!({"url": url, "name": forge})).await["forge"],
            forge
        );
    }
}
