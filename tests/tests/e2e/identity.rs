//! Tests which person a Kubernetes user may name in `spec.person`, with real RBAC users.

use hangar_tests::scene::{Scene, condition};
use hangar_tests::{ADMIN, MEMBER1, MEMBER2, assert_contains, unique};
use serde_json::{Value, json};

/// The kubectl flag for the group that the stack's values bind to the chart's user Role. Those values also map the user
/// `ci-bot` to member 2.
const GROUP: &str = "--as-group developers";

#[tokio::test]
async fn a_user_names_only_themselves_unless_rbac_lets_them_impersonate() {
    let scene = Scene::new().await;
    let create = async |user: &str, kind: &str, spec: Value| {
        scene
            .try_apply(&format!("--dry-run=server --as {user} {GROUP}"), &[scene.object(kind, "probe", spec)])
            .await
    };
    let deputy = unique("deputy");
    let grant = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": deputy},
        "rules": [{"apiGroups": ["hangar.dev"], "resources": ["people"], "verbs": ["impersonate"], "resourceNames": [MEMBER2]}]});
    scene.try_apply("", &[grant]).await.unwrap();
    scene.shell.run(&format!("kubectl create rolebinding {deputy} --role {deputy} --user {deputy}")).await;

    for (user, person, allowed) in [
        ("oidc:member1@example.com", MEMBER1, true),
        ("oidc:Member1@example.com", " MEMBER1@Example.com", true),
        ("oidc:member1@example.com", "", true),
        ("oidc:member1@example.com", ADMIN, false),
        (ADMIN, ADMIN, false),
        ("ci-bot", MEMBER2, true),
        ("ci-bot", MEMBER1, false),
        (&deputy, MEMBER2, true),
        (&deputy, ADMIN, false),
    ] {
        for (kind, spec) in [
            ("Session", json!({"repository": "app", "person": person})),
            ("Dispatch", json!({"session": "any", "prompt": "go", "person": person})),
        ] {
            match create(user, kind, spec).await {
                Ok(_) => assert!(allowed, "{user} named {person}"),
                Err(error) => {
                    assert!(!allowed && error.contains(&format!("{user} may not name {person}")), "{error}")
                }
            }
        }
    }
    for (kind, spec) in [
        ("Session", json!({"repository": "app", "request": "x"})),
        ("Dispatch", json!({"session": "any", "request": "x"})),
    ] {
        assert_contains(
            create("ci-bot", kind, spec).await.unwrap_err(),
            "only the operator may set spec.request",
        );
    }
    assert_contains(
        create("ci-bot", "Repository", json!({"url": "x", "credential": "x"})).await.unwrap_err(),
        "forbidden",
    );
    scene.shell.run(&format!("kubectl delete role,rolebinding {deputy}")).await;
}

#[tokio::test]
async fn take_branch_follows_the_persons_role_and_not_the_kubernetes_users() {
    let scene = Scene::new().await;
    for (options, person, admitted) in
        [(String::new(), MEMBER1, "False"), (format!("--as oidc:{ADMIN} {GROUP}"), ADMIN, "True")]
    {
        let name = unique("take");
        let spec = json!({"repository": "app", "person": person, "branch": name, "takeBranch": true});
        scene.try_apply(&options, &[scene.object("Session", &name, spec)]).await.unwrap();
        let found =
            condition(&scene.until("session", &name, |status| status["id"].is_string()).await, "Admitted");
        assert!(
            found["status"] == admitted && (admitted == "True" || found["reason"] == "NotAnAdmin"),
            "{found}"
        );
    }
}
