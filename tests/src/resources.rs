//! Reads Kubernetes resources from the API server. The tests poll, and a `kubectl` for each poll would take the
//! processor time that the stack needs.

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

/// The group, version and kind of everything that the tests wait for.
const KINDS: [(&str, &str, &str); 8] = [
    ("", "v1", "Pod"),
    ("", "v1", "ResourceQuota"),
    ("", "v1", "Secret"),
    ("hangar.dev", "v1alpha1", "Dispatch"),
    ("hangar.dev", "v1alpha1", "Repository"),
    ("hangar.dev", "v1alpha1", "SandboxClass"),
    ("hangar.dev", "v1alpha1", "Schedule"),
    ("hangar.dev", "v1alpha1", "Session"),
];

/// Returns a resource, or `None` if it does not exist. As with kubectl, `what` is `KIND NAME [-n NAMESPACE]`.
pub async fn read(client: &kube::Client, what: &str) -> Result<Option<Value>, String> {
    let (kind, name, namespace) = match what.split_whitespace().collect::<Vec<_>>()[..] {
        [kind, name] => (kind, name, client.default_namespace()),
        [kind, name, "-n", namespace] => (kind, name, namespace),
        _ => panic!("{what:?} is not KIND NAME [-n NAMESPACE]"),
    };
    let (group, version, kind) = KINDS.iter().find(|known| known.2.eq_ignore_ascii_case(kind)).unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
    let found = api.get_opt(name).await.map_err(|error| error.to_string())?;
    Ok(found.map(|object| serde_json::to_value(object).unwrap()))
}
