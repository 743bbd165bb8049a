//! Tests the checks that the server and the gateway run for `hangar-operator doctor`.

use std::sync::Arc;

use axum::{Json, Router};
use hangar_domain::forge::Forge as Api;
use hangar_domain::ids::CheckupId;
use hangar_store::operator::RepositoryRow;
use hangar_tests::{assert_contains, eventually, setting};
use serde_json::json;

use crate::credentials::connect_proxy;
use crate::github::on_github;
use crate::harness::backend::{TOKEN, serve};
use crate::harness::tls::TlsProxy;
use crate::harness::{Forge, World};

/// Returns the lines that the doctor would print for one service.
pub async fn checkup(world: &World, service: &str) -> String {
    let id = CheckupId::random();
    world.operator.ask_for_checkup(id).await.unwrap();
    let answer =
        async || world.operator.checkup(id, service).await.unwrap().findings.ok_or("no answer".into());
    eventually(answer).await.iter().map(|finding| format!("{finding}\n")).collect()
}

#[tokio::test]
async fn each_fault_of_a_key_a_credential_or_a_repository_is_named_with_its_remedy() {
    let (world, github, _) = on_github().await;
    std::fs::write(world.secrets.path().join("model"), setting("MODEL_KEY")).unwrap();
    assert_eq!(
        checkup(&world, "gateway").await,
        "ok    model key: the model API accepts it\n\
         ok    credential acme: on its Repositories it may push, open pull requests, answer issues\n\
         ok    repository app: the forge answers, and has the branch main\n"
    );
    assert_eq!((github.list("pulls").len(), github.list("issues").len()), (0, 0));

    std::fs::write(world.secrets.path().join("model"), "wrong").unwrap();
    world.backend.passwords.lock().unwrap().insert(TOKEN.into(), ("/".into(), false));
    github.records().forbidden.push("pulls");
    let url = format!("{}/acme/absent", world.backend.url).parse().unwrap();
    world
        .operator
        .put_repository(&RepositoryRow { name: "typo".into(), url, ..world.app.clone() })
        .await
        .unwrap();
    let lines = checkup(&world, "gateway").await;
    for (start, remedy) in [
        ("FAIL  model key: the model API answered 401", "model.secretName"),
        ("FAIL  credential acme: it may not push on app", "give it Contents: write"),
        ("FAIL  credential acme: it may not open pull requests on app", "give it Pull requests: write"),
        ("FAIL  repository typo: the forge has no", "check its url"),
    ] {
        assert!(
            lines.lines().any(|line| line.starts_with(start) && line.contains(remedy)),
            "{start} in {lines}"
        );
    }
}

#[tokio::test]
async fn a_wrong_model_url_and_a_missing_webhook_secret_fail() {
    let mut world = World::new().await;
    std::fs::write(world.secrets.path().join("model"), setting("MODEL_KEY")).unwrap();
    std::fs::write(world.secrets.path().join("present"), "secret").unwrap();
    world.gateway =
        world.another_gateway(&[("HANGAR_MODEL_URL", format!("{}/v1", setting("MODEL_URL")))]).await;
    let folder = ("HANGAR_WEBHOOK_SECRETS_DIR", world.secrets.path().display().to_string());
    world.server =
        world.another_server(&[folder, ("HANGAR_WEBHOOK_CREDENTIALS", "present,absent".into())]).await;
    let (gateway, server) = tokio::join!(checkup(&world, "gateway"), checkup(&world, "server"));
    assert_contains(gateway, "FAIL  model key: the model API answered 404");
    assert!(server.contains("ok    webhook present") && server.contains("FAIL  webhook absent"), "{server}");
}

#[tokio::test]
async fn gitea_tells_a_token_that_may_answer_issues_from_one_that_may_not() {
    let world = World::on(Forge::Gitea).await;
    let row = RepositoryRow {
        forge: Api::Gitea,
        issue_label: Some("hangar".into()),
        follow_reviews: true,
        ..world.app.clone()
    };
    world.operator.put_repository(&row).await.unwrap();
    // Gitea takes a moment after the first push to stop calling the repository empty.
    eventually(async || {
        let lines = checkup(&world, "gateway").await;
        lines
            .contains("it may push, open pull requests, answer issues, read reviewers' rights")
            .then_some(())
            .ok_or(lines)
    })
    .await;
    world.set_secret(&std::fs::read_to_string(format!("{}/direct-token", setting("STACK_STATE"))).unwrap());
    let lines = checkup(&world, "gateway").await;
    assert!(
        lines.contains("give it write:issue") && lines.matches("credential acme").count() == 1,
        "{lines}"
    );
}

#[tokio::test]
async fn the_provider_is_reached_through_a_proxy_and_trusted_only_with_its_authority() {
    let mut world = World::new().await;
    let issuer = "https://upstream.invalid";
    let keys = reqwest::get(format!("{}/login/oauth/keys", setting("FORGE_URL"))).await.unwrap();
    let discovery = json!({"issuer": issuer, "authorization_endpoint": issuer, "token_endpoint": issuer, "jwks_uri": issuer});
    let routes =
        Router::new().route("/.well-known/openid-configuration", axum::routing::get(Json(discovery)));
    let provider = TlsProxy::start(&serve(routes.fallback(keys.text().await.unwrap())).await).await;
    let mut settings = vec![
        ("HANGAR_PUBLIC_URL", "https://hangar.example.com".to_owned()),
        ("HANGAR_OIDC_ISSUER", issuer.into()),
        ("HANGAR_OIDC_CLIENT_ID", "hangar".into()),
        ("ALL_PROXY", connect_proxy(provider.address.clone(), Arc::default()).await),
    ];
    world.server = world.another_server(&settings).await;
    let lines = checkup(&world, "server").await;
    assert!(lines.starts_with("FAIL  sign-in") && lines.contains("server.oidc.caConfigMap"), "{lines}");
    assert_contains(lines, "\nWARN  sign-in: trusted login is on");
    settings.push(("HANGAR_OIDC_CA_FILE", provider.authority.clone()));
    world.server = world.another_server(&settings).await;
    assert_contains(checkup(&world, "server").await, "ok    sign-in: https://upstream.invalid answers");
}
