//! Tests a second install beside the stack's own, set up in the ways that a platform team would use.

use hangar_tests::web::text;
use hangar_tests::{MEMBER1, assert_contains, eventually, gitea, setting, unique};
use serde_json::{Value, json};

use crate::scene::{Scene, assert_remembered, condition, in_checkout};

/// A second Helm release. `name` is the name of both the release and its namespace. Dropping it deletes its namespaces
/// and its cluster-wide objects.
struct Install {
    scene: Scene,
    name: String,
}

impl Install {
    /// Creates the namespace and its Secrets, but installs nothing yet. The shell's folder gets `values.json` and the
    /// packaged chart. The Secret `tls` gets a certificate for the subject alternative names in `names`, where `NAME`
    /// stands for the install's name.
    async fn prepare(names: &str, mut values: Value) -> Self {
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
    async fn run(&self, script: &str) -> String {
        self.scene.shell.run(&format!("RELEASE={0} NAMESPACE={0}\n{script}", self.name)).await
    }

    async fn helm(&self, verb: &str, rest: &str) -> String {
        self.run(&format!(
            "helm {verb} $RELEASE hangar-*.tgz -n $NAMESPACE -f {} -f values.json {rest}",
            in_checkout("tests/stack/values.yaml")
        ))
        .await
    }

    async fn apply(&self, kind: &str, name: &str, spec: Value) {
        self.scene
            .try_apply(&format!("-n {}-sandboxes", self.name), &[self.scene.object(kind, name, spec)])
            .await
            .unwrap();
    }

    async fn open_session(&self) {
        self.apply("Repository", "app", json!({"url": gitea::url("app"), "credential": "acme"})).await;
        self.apply("Session", "work", json!({"repository": "app", "person": MEMBER1})).await;
    }

    /// Creates a Dispatch that runs `command`, and returns kubectl's arguments for it: `NAME -n NAMESPACE`.
    async fn start(&self, command: &str) -> String {
        let name = unique("turn");
        self.apply(
            "Dispatch",
            &name,
            json!({"session": "work", "person": MEMBER1, "prompt": format!("run: {command}")}),
        )
        .await;
        format!("{name} -n {}-sandboxes", self.name)
    }

    async fn reply(&self, command: &str) -> String {
        self.scene.succeeded(&self.start(command).await).await["reply"].as_str().unwrap().into()
    }

    /// Runs the first shell block under a heading of docs/operations.md.
    async fn follow_docs(&self, heading: &str) {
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
            {validatingadmissionpolicy,validatingadmissionpolicybinding}/$0-sandboxes.person.hangar.dev";
        std::process::Command::new("bash").args(["-c", script, &self.name]).output().unwrap();
    }
}

#[tokio::test]
async fn the_packaged_chart_with_tls_is_backed_up_uninstalled_and_restored() {
    let install =
        Install::prepare("DNS:NAME-gateway.NAME.svc", json!({"gateway": {"tls": {"secretName": "tls"}}}))
            .await;
    let (scene, name, folder) =
        (&install.scene, &install.name, format!("{}/{}", setting("STACK_STATE"), install.name));
    let spec = json!({"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": folder}});
    scene.try_apply("", &[json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})]).await.unwrap();
    install.run(&format!("install -d -o 999 -g 999 {folder}")).await;
    let set_up = async || install.helm("install", "--wait=legacy --wait-for-jobs").await;
    set_up().await;
    install.open_session().await;
    let (early, late) = (unique("early"), unique("late"));
    let refused =
        install.reply(&format!("touch new; git ls-remote http://other.invalid 2>&1 | cat # {early}")).await;
    assert_contains(refused, "other.invalid is not an allowed host");
    let gateway =
        text(&scene.get(&format!("-n {name} service {name}-gateway")).await.unwrap()["spec"]["clusterIP"])
            .to_owned();
    let ping = format!(
        "curl -fs --cacert ca.crt --resolve {name}-gateway.{name}.svc:8080:{gateway} SCHEME://{name}-gateway.{name}.svc:8080/ping"
    );
    install.run(&ping.replace("SCHEME", "https")).await;
    scene.shell.fail(&ping.replace("SCHEME", "http")).await;
    let annotations =
        install.run("kubectl -n $NAMESPACE-sandboxes get pods -o jsonpath={..annotations}").await;
    assert_contains(annotations, r#"safe-to-evict":"false""#);
    assert_eq!(
        scene.reply(&scene.session("app").await, "echo first").await,
        "first",
        "the first install is unharmed"
    );

    // The dispatch `once` is still queued when the backup is taken, and has run by the time of the restore. It must not
    // run again afterwards.
    let wait = install.start("until [ -e /tmp/go ]; do sleep 0.2; done").await;
    let once = install.start("echo x >>count").await;
    scene.until("dispatch", &once, |status| status["id"].is_string()).await;
    scene.phase("dispatch", &wait, "Running").await;
    install.follow_docs("### Back up").await;
    install.run("kubectl -n $NAMESPACE-sandboxes exec $(kubectl -n $NAMESPACE-sandboxes get pods -o name) -- touch /tmp/go").await;
    scene.succeeded(&once).await;

    install.run("helm uninstall $RELEASE -n $NAMESPACE --wait=legacy --timeout 90s").await;
    assert_contains(
        install.run("kubectl -n $NAMESPACE-sandboxes get networkpolicy,sessions -o name").await,
        "deny-all\nsession.hangar.dev/work",
    );
    set_up().await;
    let count = "kubectl -n $NAMESPACE exec $RELEASE-postgres-0 -- psql -At hangar -c 'SELECT count(*) FROM dispatches WHERE finished_at IS NOT NULL'";
    assert_eq!(install.run(count).await, "3");

    install.follow_docs("### Restore").await;
    scene
        .until("session", &format!("work -n {name}-sandboxes"), |status| {
            condition(status, "Ready")["reason"] == "Restored"
        })
        .await;
    assert_eq!(install.reply(&format!("cat count # {late}")).await, "x");
    assert_remembered(&early, &late).await;
}

#[tokio::test]
async fn rendered_manifests_work_with_a_managed_postgres_whose_roles_were_made_beforehand() {
    let address = setting("OUTSIDE_IP");
    let install = Install::prepare(
        &format!("IP:{address}"),
        json!({"database": {"existingSecret": "database", "caConfigMap": "database"}}),
    )
    .await;
    let data = format!("{}/{}", setting("TEST_POSTGRES"), install.name);
    let nobody = "setpriv --reuid nobody --regid nogroup --clear-groups env -C /";
    install.run(&format!(
        "{nobody} initdb --no-sync -U postgres -D {data} -E UTF8; install -o nobody -m 600 tls.crt tls.key {data}
        printf 'local all postgres trust\\nhostssl all all all scram-sha-256\\n' >{data}/pg_hba.conf
        {nobody} pg_ctl start -D {data} -l {data}/log -o '-h {address} -k {data} --fsync=off --ssl=on --ssl_cert_file=tls.crt --ssl_key_file=tls.key' >/dev/null"
    )).await;
    let _postgres = RunOnDrop(format!("{nobody} pg_ctl stop -D {data} -m immediate"));
    let page = std::fs::read_to_string(in_checkout("docs/install.md")).unwrap();
    install
        .scene
        .shell
        .write("roles.sql", page.split_once("```sql\n").unwrap().1.split_once("```").unwrap().0);
    install.run(&format!(
        "psql -h {data} -U postgres -v ON_ERROR_STOP=1 -f roles.sql
        for role in owner app gateway operator retention; do
            psql -h {data} -U postgres -c \"ALTER ROLE hangar_$role PASSWORD 'pw-$role'\"
            urls+=\" --from-literal ${{role/owner/migrate}}-url=postgres://hangar_$role:pw-$role@{address}/hangar\"
        done
        kubectl -n $NAMESPACE create secret generic database $urls; kubectl -n $NAMESPACE create configmap database --from-file ca.crt"
    )).await;
    install.helm("template", "--skip-tests | kubectl apply -f -").await;
    install.open_session().await;
    assert_eq!(install.reply("echo managed").await, "managed");

    // Without the CA certificate, Hangar's server refuses to trust this Postgres.
    install
        .helm(
            "template",
            "--skip-tests --set database.caConfigMap= -s templates/server.yaml | kubectl apply -f -",
        )
        .await;
    eventually(async || {
        install
            .scene
            .shell
            .attempt(&format!(
                "kubectl -n {} logs -l app.kubernetes.io/component=server | grep UnknownIssuer",
                install.name
            ))
            .await
    })
    .await;

    let url = |name| format!("'postgres://hangar_owner:pw-owner@{address}/{name}'");
    install.run(&format!("DATABASE_URL={}; {}", url("hangar"), command(&operations_page(), "pg_dump"))).await;
    install.run(&format!("psql -h {data} -U postgres -c 'CREATE DATABASE copy OWNER hangar_owner'")).await;
    install
        .run(&format!("DATABASE_URL={}; {}", url("copy"), command(&operations_page(), "pg_restore")))
        .await;
    assert_eq!(
        install.run(&format!("psql -At {} -c 'SELECT reply FROM dispatches'", url("copy"))).await,
        "managed"
    );
}

fn operations_page() -> String {
    std::fs::read_to_string(in_checkout("docs/operations.md")).unwrap()
}

/// Finds the line of the page that starts with `program`. The operations page has such lines for backing up and
/// restoring an external Postgres.
fn command<'a>(page: &'a str, program: &str) -> &'a str {
    page.lines().find(|line| line.starts_with(program)).unwrap()
}

/// A shell command that runs when this value is dropped, even if the test fails.
struct RunOnDrop(String);

impl Drop for RunOnDrop {
    fn drop(&mut self) {
        std::process::Command::new("bash").args(["-c", &self.0]).output().unwrap();
    }
}
