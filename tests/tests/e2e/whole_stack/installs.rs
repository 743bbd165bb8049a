//! Tests a second install beside the stack's own, set up in the ways that a platform team would use.

use hangar_tests::scene::{assert_remembered, condition, in_checkout};
use hangar_tests::web::text;
use hangar_tests::{assert_contains, eventually, setting, unique};
use serde_json::json;

use super::open_shift::USER;
use super::second_install::{Install, operations_page};

#[tokio::test]
async fn the_packaged_chart_with_tls_and_assigned_user_ids_is_backed_up_uninstalled_and_restored() {
    let install = Install::prepare(
        "DNS:NAME-gateway.NAME.svc",
        json!({"gateway": {"tls": {"secretName": "tls"}}, "openShift": true}),
    )
    .await;
    let (scene, name) = (&install.scene, &install.name);
    install.assign_user_ids().await;
    install.add_database_volume(USER).await;
    let set_up = async || install.helm("install", "--wait=legacy --wait-for-jobs").await;
    set_up().await;
    install.open_session().await;
    let (early, late) = (unique("early"), unique("late"));
    let refused = install
        .reply(&format!("touch new; id; git ls-remote http://other.invalid 2>&1 | cat # {early}"))
        .await;
    assert_contains(&refused, &format!("uid={USER}(hangar-agent) gid=0(root)"));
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
        printf 'local all all trust\\nhostssl all all all scram-sha-256\\n' >{data}/pg_hba.conf
        {nobody} pg_ctl start -D {data} -l {data}/log -o '-h {address},127.0.0.2 -k {data} --fsync=off --ssl=on --ssl_cert_file=tls.crt --ssl_key_file=tls.key' >/dev/null"
    )).await;
    let _postgres = RunOnDrop(format!("{nobody} pg_ctl stop -D {data} -m immediate"));
    let page = std::fs::read_to_string(in_checkout("docs/install.md")).unwrap();
    install
        .scene
        .shell
        .write("roles.sql", page.split_once("```sql\n").unwrap().1.split_once("```").unwrap().0);
    install.run(&format!(
        "psql -h {data} -U postgres -c 'CREATE ROLE provider_admin LOGIN CREATEROLE CREATEDB'
        psql -h {data} -U provider_admin -v ON_ERROR_STOP=1 -f roles.sql postgres
        for role in owner app gateway operator retention; do
            psql -h {data} -U postgres -c \"ALTER ROLE hangar_$role PASSWORD 'pw-$role'\"
            urls+=\" --from-literal ${{role/owner/migrate}}-url=postgres://hangar_$role:pw-$role@{address}/hangar\"
        done
        kubectl -n $NAMESPACE create secret generic database $urls; kubectl -n $NAMESPACE create configmap database --from-file ca.crt"
    )).await;
    install.helm("template", "--skip-tests | kubectl apply -f -").await;
    install.open_session().await;
    assert_eq!(install.reply("echo managed").await, "managed");

    // The certificate does not name the server's other address, as with Cloud SQL.
    let operator =
        std::path::Path::new(env!("CARGO_BIN_EXE_scripted-model")).with_file_name("hangar-operator");
    let connect = |mode: &str, seconds: u32| {
        let url = format!(
            "postgres://hangar_retention:pw-retention@127.0.0.2/hangar?sslmode={mode}&sslrootcert=ca.crt"
        );
        format!(
            "timeout {seconds} {} sweep --message-days 0 --console-days 0 --database-url '{url}'",
            operator.display()
        )
    };
    assert_contains(install.run(&connect("verify-ca", 240)).await, "swept");
    assert_contains(install.scene.shell.fail(&connect("verify-full", 10)).await, "not valid for name");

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
