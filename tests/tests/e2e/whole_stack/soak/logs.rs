//! Collects the logs of Hangar's services and sandboxes, and the secrets that must not be in them.

use hangar_tests::scene::Scene;
use hangar_tests::setting;

/// A pod takes its log with it, so this is called before each fault.
pub async fn collect(scene: &Scene) -> Vec<String> {
    scene
        .shell
        .run("cat /var/log/pods/hangar*/*/*.log 2>/dev/null || true")
        .await
        .lines()
        .map(Into::into)
        .collect()
}

/// The credentials of the forge, the model, the private registry, the webhooks and the database.
pub async fn installs_secrets(scene: &Scene) -> Vec<String> {
    let files = format!(
        "cd {}; awk 1 forge-token direct-token model-key registry-token webhook-secret",
        setting("STACK_STATE")
    );
    let urls = r#"kubectl -n hangar get secret hangar-database -o go-template='{{range .data}}{{. | base64decode}} {{end}}'"#;
    let urls = scene.shell.run(urls).await;
    let passwords = Vec::from_iter(
        urls.split_whitespace().filter_map(|url| Some(url::Url::parse(url).ok()?.password()?.to_owned())),
    );
    assert!(!passwords.is_empty(), "the database's Secret has no URL with a password");
    scene.shell.run(&files).await.lines().map(Into::into).chain(passwords).collect()
}
