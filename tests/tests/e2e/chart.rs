//! Tests the Helm chart itself: the validation rules of its resource definitions, its RBAC, and its rendered manifests.

use hangar_tests::scene::{Scene, in_checkout};
use hangar_tests::{assert_contains, unique};
use serde_json::json;

#[tokio::test]
async fn the_api_server_rejects_invalid_specs_with_readable_messages() {
    let scene = Scene::new().await;
    let name = unique("rules");
    let apply = async |kind, spec| scene.try_apply("", &[scene.object(kind, &name, spec)]).await;
    for (spec, words) in [
        (json!({"session": "a", "repository": "b", "prompt": "go"}), "not both"),
        (json!({"prompt": "go"}), "set either session"),
        (json!({"session": "a"}), "prompt is required"),
        (json!({"session": "a", "prompt": "go", "branch": "b"}), "are for jobs"),
    ] {
        assert_contains(apply("Dispatch", spec).await.unwrap_err(), words);
    }
    for (kind, spec, field, value, words) in [
        (
            "Dispatch",
            json!({"session": "absent", "prompt": "go"}),
            "prompt",
            json!("stop"),
            "prompt cannot be changed",
        ),
        (
            "Dispatch",
            json!({"session": "absent", "prompt": "go", "cancel": true}),
            "cancel",
            json!(false),
            "cannot be undone",
        ),
        (
            "Session",
            json!({"repository": "absent"}),
            "person",
            json!("admin@example.com"),
            "person cannot be changed",
        ),
        (
            "Session",
            json!({"repository": "absent", "suspend": true}),
            "repository",
            json!("app"),
            "create another Session",
        ),
        (
            "Repository",
            json!({"url": "https://a", "credential": "a"}),
            "url",
            json!("https://b"),
            "url cannot be changed",
        ),
    ] {
        apply(kind, spec.clone()).await.unwrap();
        let mut changed = spec;
        changed[field] = value;
        assert_contains(apply(kind, changed).await.unwrap_err(), words);
    }
    assert_contains(scene.shell.run("kubectl explain session.spec.takeBranch").await, "For admins");
}

#[tokio::test]
async fn only_the_operator_has_kubernetes_access_and_it_can_read_no_secret() {
    let scene = Scene::new().await;
    for (action, answer) in [
        ("create pods", "yes"),
        ("get secrets", "no"),
        ("create pods --subresource exec", "no"),
        ("create pods -n hangar", "no"),
        ("update repositories", "no"),
    ] {
        let ask =
            format!("kubectl auth can-i --as system:serviceaccount:hangar:hangar-operator {action} || true");
        assert_eq!(scene.shell.run(&ask).await, answer, "{action}");
    }
    let mounts = "kubectl -n hangar get deployment hangar-server hangar-gateway -o jsonpath='{..automountServiceAccountToken}'";
    assert_eq!(scene.shell.run(mounts).await, "false false");
    let privileged = "kubectl run probe --image localhost/pause:stack --dry-run=server";
    assert_contains(scene.shell.fail(privileged).await, "violates PodSecurity \"restricted");
}

#[tokio::test]
async fn two_renders_are_identical_and_an_external_database_replaces_the_bundled_one() {
    let scene = Scene::new().await;
    let render = format!(
        "helm template hangar {} -n hangar -f {}",
        in_checkout("charts/hangar"),
        in_checkout("tests/stack/values.yaml")
    );
    let bundled = scene.shell.run(&render).await;
    assert!(bundled == scene.shell.run(&render).await && bundled.contains("kind: StatefulSet"));
    let external = scene.shell.run(&format!("{render} --set database.existingSecret=mine")).await;
    assert!(
        external.contains("name: \"mine\"")
            && !external.contains("kind: StatefulSet")
            && !external.contains("create-secret")
    );
    for (setting, words) in [
        ("--set sandbox.namespace=hangar", "must not be the release's namespace"),
        ("--set-string sandbox.runAgentsWithoutNetworkIsolation=false", "want boolean"),
        ("--set roster.admins=admin@example.com", "want array"),
        ("--set image.registry=", "image.registry"),
        ("--set model.upstreams.aws.provider=bedrock", "model.upstreams.aws needs a region"),
        ("--set model.upstreams.gpt.provider=OpenAI", "model.upstreams.gpt needs a secretName"),
        ("--set model.upstreams.a.provider=Other", "must be Anthropic, Bedrock, Vertex or OpenAI"),
        (
            "--set server.previewDomain=example.com,server.publicUrl=https://a.example.com",
            "must not be in server.previewDomain",
        ),
        (
            "--set 'hostCredentials.a.host=10.250.0.1:1,hostCredentials.a.secretName=a,hostCredentials.a.repositories={a}'",
            "belongs to a forge",
        ),
    ] {
        assert_contains(scene.shell.fail(&format!("{render} {setting}")).await, words);
    }
}

#[tokio::test]
async fn kubernetes_accepts_the_rendered_routes_and_disruption_budgets() {
    let scene = Scene::new().await;
    let render = format!(
        "helm template other {} -n hangar --set image.registry=x,server.replicas=2,server.ingress.enabled=true",
        in_checkout("charts/hangar")
    );
    assert_contains(scene.shell.fail(&render).await, "need an https address in server.publicUrl");
    let render = format!(
        "{render} --set server.publicUrl=HTTPS://Hangar.Example.com/,server.ingress.tlsSecretName=web"
    );
    let parts =
        "-s templates/routes.yaml -s templates/disruption-budgets.yaml -s templates/network-policies.yaml";
    let egress = "--set 'networkPolicy.egress.server[0].ports[0].port=443' --set openShift=true";
    let taken = scene
        .shell
        .run(&format!(
            "{render} {parts} {egress} | kubectl create --dry-run=server -o json -f - | tr -d ' \\n'"
        ))
        .await;
    for part in [
        r#"{"hosts":["hangar.example.com"],"secretName":"web"}"#,
        r#""maxUnavailable":1"#,
        r#"["Ingress","Egress"]"#,
        r#"{"port":5353,"protocol":"UDP"}"#,
    ] {
        assert_contains(&taken, part);
    }
    let previews = "--set server.previewDomain=Previews.example -s templates/routes.yaml";
    let ingress = scene
        .shell
        .run(&format!("{render} {previews} | kubectl create --dry-run=server -o json -f - | tr -d ' \\n'"))
        .await;
    for part in
        [r#"{"hosts":["*.previews.example"],"secretName":"web"}"#, r#"{"host":"*.previews.example","http""#]
    {
        assert_contains(&ingress, part);
    }
    let route = scene
        .shell
        .run(&format!("{render} --set 'server.httpRoute.parentRefs[0].name=public' -s templates/routes.yaml"))
        .await;
    assert_contains(route, "parentRefs: [{\"name\":\"public\"}]\n  hostnames: [\"hangar.example.com\"]");
    let settings =
        "server.proxy.url=http://proxy:3128,database.connections.companions=7,pods.nodeSelector.pool=a";
    let server = scene.shell.run(&format!("{render} --set {settings} -s templates/server.yaml")).await;
    for part in [
        r#"{name: ALL_PROXY, value: "http://proxy:3128"}"#,
        r#"{name: HANGAR_COMPANION_DATABASE_CONNECTIONS, value: "7"}"#,
        r#"nodeSelector: {"kubernetes.io/arch":"amd64","pool":"a"}"#,
        "istio.io/dataplane-mode: none",
    ] {
        assert_contains(&server, part);
    }
    let identity = "model.upstreams.aws.provider=Bedrock,model.upstreams.aws.region=eu-west-1,gateway.proxy.url=http://proxy,gateway.serviceAccount.annotations.role=ours";
    let gateway = scene.shell.run(&format!("{render} --set {identity} -s templates/gateway.yaml")).await;
    for part in [
        r#"annotations: {"role":"ours"}"#,
        "serviceAccountName: other-hangar-gateway",
        r#"NO_PROXY, value: "169.254.170.23,"#,
    ] {
        assert_contains(&gateway, part);
    }
    let shared = "credentials.a.urlPrefix=https://a,credentials.a.secretName=s,credentials.b.urlPrefix=https://a,credentials.b.secretName=s,credentials.b.direct=true";
    assert_contains(scene.shell.fail(&format!("{render} --set {shared}")).await, "must not share its secret");
}
