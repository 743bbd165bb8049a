//! Helpers for the real Gitea that runs in the test stack.

use reqwest::Method;
use serde_json::{Value, json};

use crate::shell::Shell;
use crate::web::text;
use crate::{setting, unique};

/// The password of every user that [`create_user`] makes.
pub const PASSWORD: &str = "correct-horse-battery";

/// Calls Gitea's API as its admin, and asserts that the call succeeds.
pub async fn api(method: Method, path: &str, body: Value) -> Value {
    api_as("hangar", method, path, body).await
}

pub async fn list(path: &str) -> Vec<Value> {
    api(Method::GET, path, Value::Null).await.as_array().unwrap().clone()
}

/// Calls Gitea's API as `user`, and asserts that the call succeeds.
pub async fn api_as(user: &str, method: Method, path: &str, body: Value) -> Value {
    attempt(user, method, path, &body).await.unwrap()
}

async fn attempt(user: &str, method: Method, path: &str, body: &Value) -> Result<Value, String> {
    let request = reqwest::Client::new().request(method, format!("{}/api/v1/{path}", setting("FORGE_URL")));
    let response =
        request.bearer_auth(setting("FORGE_TOKEN")).header("sudo", user).json(body).send().await.unwrap();
    if !response.status().is_success() {
        return Err(format!("{path}: {}", response.text().await.unwrap()));
    }
    Ok(response.json().await.unwrap_or_default())
}

/// Creates an empty private repository in the organization `acme`, and returns its URL.
pub async fn create_repository(name: &str, object_format: &str) -> String {
    let wanted =
        json!({"name": name, "private": true, "default_branch": "main", "object_format_name": object_format});
    api(Method::POST, "orgs/acme/repos", wanted).await;
    url(name)
}

/// Archives or unarchives a repository. An archived repository allows fetches and refuses pushes.
pub async fn archive(repository: &str, archived: bool) {
    api(Method::PATCH, &format!("repos/acme/{repository}"), json!({"archived": archived})).await;
}

/// Creates a user, and returns the user's name. The email address is `NAME@example.com`.
pub async fn create_user() -> String {
    let name = unique("user");
    let wanted = json!({"username": name, "email": format!("{name}@example.com"), "password": PASSWORD, "must_change_password": false});
    api(Method::POST, "admin/users", wanted).await;
    name
}

/// Creates a user with this address, unless an earlier test has.
pub async fn ensure_user(name: &str, email: &str) {
    static CREATING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _alone = CREATING.lock().await;
    if api(Method::GET, &format!("users/search?q={email}"), Value::Null).await["data"][0].is_null() {
        api(Method::POST, "admin/users", json!({"username": name, "email": email, "password": PASSWORD}))
            .await;
    }
}

/// Creates a user with `permission` on a repository, which is named by its path in the API.
pub async fn create_collaborator(repository: &str, permission: &str) -> String {
    let user = create_user().await;
    api(Method::PUT, &format!("{repository}/collaborators/{user}"), json!({"permission": permission})).await;
    user
}

/// Squashes a pull request and deletes its branch, once Gitea has found it mergeable.
pub async fn squash(repository: &str, user: &str, number: u64) {
    let options = json!({"Do": "squash", "delete_branch_after_merge": true});
    merge_with(user, &format!("{repository}/pulls/{number}"), options).await;
}

/// Merges the pull request at `path`. Gitea starts to check a push for conflicts some time after it, and refuses to merge
/// meanwhile, even if it has just called the pull request mergeable. So the merge itself is repeated.
pub async fn merge_with(user: &str, path: &str, options: Value) {
    crate::eventually(async || {
        if api(Method::GET, path, Value::Null).await["mergeable"] != true {
            return Err(format!("{path} is not mergeable"));
        }
        attempt(user, Method::POST, &format!("{path}/merge"), &options).await
    })
    .await;
}

/// Creates a team. Returns its name as an OpenID Connect group, and its path in Gitea's API.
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

/// Registers an OpenID Connect client, and returns its id and secret.
pub async fn create_client(public_url: &str) -> (String, String) {
    let redirect = format!("{public_url}/auth/callback");
    let wanted = json!({"name": unique("hangar"), "redirect_uris": [redirect], "confidential_client": true});
    let client = api(Method::POST, "user/applications/oauth2", wanted).await;
    (text(&client["client_id"]).into(), text(&client["client_secret"]).into())
}

pub fn url(name: &str) -> String {
    format!("{}/acme/{name}.git", setting("FORGE_URL"))
}

/// A shell whose git reaches Gitea directly, as on a developer's laptop, instead of through the gateway.
pub fn laptop() -> Shell {
    Shell::with_password(&setting("FORGE_TOKEN"))
}
