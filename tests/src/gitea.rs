//! The stack's real Gitea.

use serde_json::json;

use crate::setting;
use crate::shell::Shell;

/// Makes an empty private repository, and gives its URL.
pub async fn create_repository(name: &str, object_format: &str) -> String {
    let wanted =
        json!({"name": name, "private": true, "default_branch": "main", "object_format_name": object_format});
    let request = reqwest::Client::new().post(format!("{}/api/v1/orgs/acme/repos", setting("FORGE_URL")));
    request
        .bearer_auth(setting("FORGE_TOKEN"))
        .json(&wanted)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    url(name)
}

pub fn url(name: &str) -> String {
    format!("{}/acme/{name}.git", setting("FORGE_URL"))
}

/// Someone who reaches Gitea without the gateway.
pub fn laptop() -> Shell {
    Shell::with_password(&setting("FORGE_TOKEN"))
}
