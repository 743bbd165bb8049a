//! Sets the stack up for a fleet, and does what kubelets would do for its pods.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::body::Bytes;
use axum::serve::ListenerExt;
use futures::StreamExt;
use hangar_tests::scene::{Scene, in_checkout};
use hangar_tests::{eventually, setting};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::companion::{self, Fleet};

const PEOPLE: usize = 1000;
/// Two replicas of each service share the load, and no limit or budget is reached. The budgets are still checked.
const VALUES: &str = "server.replicas=2,gateway.replicas=2,server.previewDomain=,sandbox.limits.perInstall=100000,\
    server.rateLimits.dispatchesPerMinute=10000,server.rateLimits.messagesPerMinute=10000,\
    model.budgets.perRepositoryPerDay=1000000,server.resources.limits.memory=2Gi";

pub struct Cluster(Client);

/// Reads one JSONPath field from each pod of a component.
pub async fn pods_of(scene: &Scene, part: &str, field: &str) -> Vec<String> {
    let list = format!(
        "kubectl -n hangar get pods -l app.kubernetes.io/component={part} -o jsonpath='{{.items[*].{field}}}'"
    );
    scene.shell.run(&list).await.split_whitespace().map(Into::into).collect()
}

impl Cluster {
    pub async fn prepare(scene: &Scene) -> (Self, Arc<Fleet>) {
        let model = TcpListener::bind((setting("OUTSIDE_IP"), 0)).await.unwrap();
        let (chart, model_address) = (in_checkout("charts/hangar"), model.local_addr().unwrap());
        let upgrade = format!(
            "helm upgrade hangar {chart} -n hangar --reuse-values --wait=legacy --wait-for-jobs --set {VALUES},model.url=http://{model_address}
            while kubectl -n hangar get pods | grep Terminating; do sleep 1; done"
        );
        scene.shell.run(&upgrade).await;
        let people =
            format!("SELECT 'person' || n || '@example.com', 'member' FROM generate_series(0, {PEOPLE}) n");
        scene.sql(&format!("INSERT INTO people (email, given_role) {people}")).await;
        keep_pods_unscheduled(scene).await;

        let servers = pods_of(scene, "server", "status.podIP").await;
        let fleet = Arc::new(Fleet::new(servers, pods_of(scene, "gateway", "status.podIP").await));
        let client = Client::try_default().await.unwrap();
        tokio::spawn(serve_model(model, fleet.clone()));
        tokio::spawn(start_companions(client.clone(), fleet.clone()));
        (Self(client), fleet)
    }

    /// Creates a Session, and a Dispatch for it.
    pub async fn start_sandbox(&self, scene: &Scene, number: usize) {
        let (name, person) = (format!("fleet-{number}"), format!("person{}@example.com", number % PEOPLE));
        for (kind, spec) in [
            ("Session", json!({"repository": "app", "person": person})),
            ("Dispatch", json!({"session": name, "person": person, "prompt": "Keep working."})),
        ] {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("hangar.dev", "v1alpha1", kind));
            let object = serde_json::from_value(scene.object(kind, &name, spec)).unwrap();
            let api = Api::<DynamicObject>::default_namespaced_with(self.0.clone(), &resource);
            api.create(&Default::default(), &object).await.unwrap();
        }
    }
}

/// Gives new sandbox pods to a scheduler that does not exist.
async fn keep_pods_unscheduled(scene: &Scene) {
    let assigned = "Object{spec: Object.spec{schedulerName: 'nobody'}}";
    let policy = json!({
        "matchConstraints": {
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "hangar-sandboxes"}},
        },
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": assigned}}],
    });
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": "fleet"}, "spec": spec});
    let binding = object("MutatingAdmissionPolicyBinding", json!({"policyName": "fleet"}));
    scene.try_apply("", &[object("MutatingAdmissionPolicy", policy), binding]).await.unwrap();
    // A policy takes a moment to come into force. The probe has to pass the namespace's Pod Security level.
    let security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"},
        "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let spec = json!({"containers": [{"name": "probe", "image": "none", "securityContext": security}]});
    let probe = [json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec})];
    eventually(async || {
        let admitted = scene.try_apply("--dry-run=server -o json", &probe).await?;
        if admitted.contains("nobody") { Ok(()) } else { Err(admitted) }
    })
    .await;
}

/// Marks each sandbox's pod as running, and starts a simulated companion with the token from the pod's Secret.
async fn start_companions(client: Client, fleet: Arc<Fleet>) {
    let config = watcher::Config::default().labels("app.kubernetes.io/name=hangar-sandbox");
    let secrets = watcher(Api::<Secret>::default_namespaced(client.clone()), config);
    let mut secrets = secrets.default_backoff().applied_objects().boxed();
    let mut seen = std::collections::HashSet::new();
    while let Some(secret) = secrets.next().await {
        let Some(secret) = secret.ok().filter(|secret| seen.insert(secret.name_any())) else { continue };
        let (pods, fleet, number) =
            (Api::<Pod>::default_namespaced(client.clone()), fleet.clone(), seen.len());
        tokio::spawn(async move {
            // A pod from an earlier benchmark may be gone by now.
            if pods
                .patch_status(&secret.name_any(), &Default::default(), &Patch::Merge(running()))
                .await
                .is_ok()
            {
                let token = String::from_utf8(secret.data.unwrap()["token"].0.clone()).unwrap();
                companion::run(&fleet, number, (*token).into()).await;
            }
        });
    }
}

/// A status with the fields that a kubelet reports, so that the operator's cache has its real size.
fn running() -> Value {
    let (now, id) = (jiff::Timestamp::now().strftime("%FT%TZ").to_string(), "0123456789abcdef".repeat(4));
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let container = json!({
        "name": "sandbox", "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": now}},
        "image": "localhost/hangar-companion:fleet", "imageID": format!("sha256:{id}"), "containerID": format!("containerd://{id}"),
    });
    json!({"status": {"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": [container]}})
}

/// Answers every request at once with the same short stream. The scripted model would keep each request in memory.
async fn serve_model(listener: TcpListener, fleet: Arc<Fleet>) {
    let events = [
        json!({"type": "message_start", "message": {"model": companion::MODEL, "usage": {"input_tokens": 15_000, "output_tokens": 1}}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word ".repeat(200)}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 200}}),
        json!({"type": "message_stop"}),
    ];
    let stream = Bytes::from(events.map(|event| format!("data: {event}\n\n")).concat());
    let answer = async move |_request: Bytes| {
        fleet.requests_served.fetch_add(1, Relaxed);
        ([("content-type", "text/event-stream")], stream)
    };
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    axum::serve(listener, Router::new().fallback(answer)).await.unwrap();
}
