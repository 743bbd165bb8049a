//! The stack's real Gitea.

use reqwest::Method;
use serde_json::{Value, json};

use crate::shell::Shell;
use crate::web::text;
use crate::{setting, unique};

pub const PASSWORD: &str = "correct-horse-battery";

/// As Gitea's admin.
pub async fn api(method: Method, path: &str, body: Value) -> Value {
    api_as("hangar", method, path, body).await
}

pub async fn list(path: &str) -> Vec<Value> {
    api(Method::GET, path, Value::Null).await.as_array().unwrap().clone()
}

pub async fn api_as(user: &str, method: Method, path: &str, body: Value) -> Value {
    let request = reqwest::Client::new().request(method, format!("{}/api/v1/{path}", setting("FORGE_URL")));
    let response =
        request.bearer_auth(setting("FORGE_TOKEN")).header("sudo", user).json(&body).send().await.unwrap();
    assert!(response.status().is_success(), "{path}: {}", response.text().await.unwrap());
    response.json().await.unwrap_or_default()
}

/// Makes an empty private repository, and gives its URL.
pub async fn create_repository(name: &str, object_format: &str) -> String {
    let wanted =
        json!({"name": name, "private": true, "default_branch": "main", "object_format_name": object_format});
    api(Method::POST, "orgs/acme/repos", wanted).await;
    url(name)
}

/// Gives their name. Their address is that at example.com.
pub async fn create_user() -> String {
    let name = unique("user");
    let wanted = json!({"username": name, "email": format!("{name}@example.com"), "password": PASSWORD, "must_change_password": false});
    api(Method::POST, "admin/users", wanted).await;
    name
}

/// Gives its name as a group, and its path in the API.
pub async fn create_team() -> (String, String) {
    let name = unique("team");
    let team = api(
        Method::POST,
        "orgs/acme/teams",
        json!({"name": name, "permission": "read", "units": ["repo.code"]}),
    )
    .await;
    (format!("acme:{name}"), format!("teams/{}", team["id"]))
}

/// Registers an OpenID Connect client, and gives its id and secret.
pub async fn create_client(public_url: &str) -> (String, String) {
    let redirect = format!("{public_url}/auth/callback");
    let wanted = json!({"name": unique("hangar"), "redirect_uris": [redirect], "confidential_client": true});
    let client = api(Method::POST, "user/applications/oauth2", wanted).await;
    (text(&client["client_id"]).into(), text(&client["client_secret"]).into())
}

pub fn url(name: &str) -> String {
    format!("{}/acme/{name}.git", setting("FORGE_URL"))
}

/// Someone who reaches Gitea without the gateway.
pub fn laptop() -> Shell {
    Shell::with_password(&setting("FORGE_TOKEN"))
}
