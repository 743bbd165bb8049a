//! A second install of the chart beside the stack's own, for tests that set it up in another way.

use hangar_tests::scene::{Scene, in_checkout};
use hangar_tests::{MEMBER1, gitea, setting, unique};
use serde_json::{Value, json};

/// A second Helm release. `name` is the name of both the release and its namespace. Dropping it deletes its namespaces
/// and its cluster-wide objects.
pub struct Install {
    pub scene: Scene,
    pub name: String,
}

impl Install {
    /// Creates the namespace and its Secrets, but installs nothing yet. The shell's folder gets `values.json` and the
    /// packaged chart. The Secret `tls` gets a certificate for the subject alternative names in `names`, where `NAME`
    /// stands for the install's name.
    pub async fn prepare(names: &str, mut values: Value) -> Self {
        let (scene, name) = (Scene::alone().await, unique("hangar"));
        let tag = scene.shell.run("helm get values hangar -n hangar -o json").await.parse::<Value>().unwrap()
            ["image"]["tag"]
            .take();
        values["image"] = json!({"tag": tag});
        values["sandbox"] = json!({"namespace": format!("{name}-sandboxes")});
        (values["crds"], values["server"]) =
            (json!({"install": false}), json!({"service": {"type": "ClusterIP", "nodePort": null}}));
        scene.shell.write("values.json", values.to_string());
        let new = "openssl req -x509 -newkey rsa:2048 -nodes -days 1";
        let script = format!(
            "helm package {chart}; kubectl create namespace {name}
            kubectl label namespace {name} pod-security.kubernetes.io/enforce=restricted
            {new} -subj /CN=ca -keyout ca.key -out ca.crt
            {new} -subj /CN=leaf -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName={names} -keyout tls.key -out tls.crt
            kubectl -n {name} create secret generic tls --from-file tls.crt --from-file tls.key --from-file ca.crt
            kubectl -n {name} create secret generic forge-token --from-literal token={token}
            kubectl -n {name} create secret generic model-key --from-literal key={key}",
            chart = in_checkout("charts/hangar"),
            names = names.replace("NAME", &name),
            token = setting("FORGE_TOKEN"),
            key = setting("MODEL_KEY"),
        );
        scene.shell.run(&script).await;
        Self { scene, name }
    }

    /// Runs a script with `RELEASE` and `NAMESPACE` set, as the commands in the docs expect.
    pub async fn run(&self, script: &str) -> String {
        self.scene.shell.run(&format!("RELEASE={0} NAMESPACE={0}\n{script}", self.name)).await
    }

    pub async fn helm(&self, verb: &str, rest: &str) -> String {
        self.helm_with(&in_checkout("tests/stack/values.yaml"), verb, rest).await
    }

    /// Runs Helm with the values in the file `base`, overridden by those that keep this install apart from the stack's.
    pub async fn helm_with(&self, base: &str, verb: &str, rest: &str) -> String {
        self.run(&format!("helm {verb} $RELEASE hangar-*.tgz -n $NAMESPACE -f {base} -f values.json {rest}"))
            .await
    }

    /// Creates the volume that the bundled Postgres claims, for the user that it runs as.
    pub async fn add_database_volume(&self, user: u32) {
        let folder = format!("{}/{}", setting("STACK_STATE"), self.name);
        self.run(&format!("install -d -o {user} {folder}")).await;
        let volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": self.name},
            "spec": {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": folder}},
        });
        self.scene.try_apply("", &[volume]).await.unwrap();
    }

    pub async fn apply(&self, kind: &str, name: &str, spec: Value) {
        self.scene
            .try_apply(&format!("-n {}-sandboxes", self.name), &[self.scene.object(kind, name, spec)])
            .await
            .unwrap();
    }

    pub async fn open_session(&self) {
        self.apply("Repository", "app", json!({"url": gitea::url("app"), "credential": "acme"})).await;
        self.apply("Session", "work", json!({"repository": "app", "person": MEMBER1})).await;
    }

    /// Creates a Dispatch that runs `command`, and returns kubectl's arguments for it: `NAME -n NAMESPACE`.
    pub async fn start(&self, command: &str) -> String {
        let name = unique("turn");
        self.apply(
            "Dispatch",
            &name,
            json!({"session": "work", "person": MEMBER1, "prompt": format!("run: {command}")}),
        )
        .await;
        format!("{name} -n {}-sandboxes", self.name)
    }

    pub async fn reply(&self, command: &str) -> String {
        self.scene.succeeded(&self.start(command).await).await["reply"].as_str().unwrap().into()
    }

    /// Runs the first shell block under a heading of docs/operations.md.
    pub async fn follow_docs(&self, heading: &str) {
        let page = operations_page();
        let block = page
            .split_once(heading)
            .and_then(|(_, rest)| rest.split_once("```sh\n")?.1.split_once("```"))
            .unwrap()
            .0;
        self.run(block).await;
    }
}

impl Drop for Install {
    fn drop(&mut self) {
        let script = "kubectl delete --ignore-not-found --wait=false namespace/$0 namespace/$0-sandboxes persistentvolume/$0 \
            {mutatingadmissionpolicy,mutatingadmissionpolicybinding}/$0 \
            {validatingadmissionpolicy,validatingadmissionpolicybinding}/$0-sandboxes.person.hangar.dev";
        std::process::Command::new("bash").args(["-c", script, &self.name]).output().unwrap();
    }
}

pub fn operations_page() -> String {
    std::fs::read_to_string(in_checkout("docs/operations.md")).unwrap()
}
