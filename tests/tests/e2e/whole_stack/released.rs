//! Restores each recorded release's backup, resources and chart values on this build, and resumes its session.

use hangar_tests::released::{Release, SAID_EARLIER, SESSION, losses};
use hangar_tests::scene::assert_remembered;
use hangar_tests::web::text;
use hangar_tests::{gitea, unique};
use reqwest::Method;
use serde_json::{Value, json};

use super::second_install::Install;

/// Puts the recorded repository on the forge, in place of any copy that an earlier run left there.
async fn restore_repository(install: &Install, release: &Release, name: &str) {
    if install.scene.shell.attempt(&format!("git ls-remote {}", gitea::url(name))).await.is_ok() {
        gitea::api(Method::DELETE, &format!("repos/acme/{name}"), Value::Null).await;
    }
    let (url, bundle) = (gitea::create_repository(name, "sha1").await, release.path("forge.bundle"));
    install.run(&format!("git clone -q --bare {bundle} bare; git -C bare push -q --all {url}")).await;
}

/// Creates a recorded resource with its status, and asserts that the API server has kept all of it.
async fn restore_resource(install: &Install, recorded: &Value) {
    let mut resource = recorded.clone();
    let old_uid = resource["metadata"].as_object_mut().unwrap().remove("uid").unwrap();
    install.scene.shell.write("resource.json", resource.to_string());
    // Only the operator may create a resource that mirrors a request from the web.
    let kubectl = "kubectl --as system:serviceaccount:$NAMESPACE:$RELEASE-operator --as-group system:masters \
        -n $NAMESPACE-sandboxes apply --server-side --validate=strict -f resource.json -o json";
    let script = format!("{kubectl} >/dev/null; {kubectl} --subresource=status");
    let restored: Value = install.run(&script).await.parse().unwrap();
    assert_eq!(losses("resource", &resource, &restored), [""; 0]);

    // The API server chooses each uid, so the rows have to follow for this to be the cluster that they were written on.
    let (old, new) = (text(&old_uid), text(&restored["metadata"]["uid"]));
    let updates = ["sessions", "dispatches"]
        .map(|table| format!("UPDATE {table} SET resource_uid = '{new}' WHERE resource_uid = '{old}';"));
    install
        .run(&format!(
            "kubectl -n $NAMESPACE exec $RELEASE-postgres-0 -- psql hangar -c \"{}\"",
            updates.concat()
        ))
        .await;
}

#[tokio::test]
async fn a_released_backup_is_restored_and_its_session_resumes_and_remembers() {
    for release in Release::all() {
        let install = Install::prepare("DNS:unused", json!({})).await;
        let (values, wait) = (release.path("values.yaml"), "--wait=legacy --wait-for-jobs");
        install.add_database_volume(999).await;
        install.helm_with(&values, "install", wait).await;

        let resources = release.json("resources.json").as_array().unwrap().clone();
        let session = resources.iter().find(|resource| resource["metadata"]["name"] == SESSION).unwrap();
        let repository = text(&session["spec"]["repository"]);
        restore_repository(&install, &release, repository).await;
        install.run(&format!("cp {} .", release.path("hangar.dump"))).await;
        install.follow_docs("### Restore").await;
        for resource in &resources {
            restore_resource(&install, resource).await;
        }
        install.helm_with(&values, "upgrade", wait).await;

        let later = unique("later");
        let reply = install.reply(&format!("cat pushed unpushed; echo $GREETING # {later}")).await;
        assert_eq!(reply, "pushed\nunpushed\nfrom the class");
        assert_remembered(SAID_EARLIER, &later).await;
        assert_eq!(install.scene.in_gitea(repository, "topic", "cat unpushed").await, "unpushed");
    }
}
