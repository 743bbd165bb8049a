use hangar_crds::{Repository, Session};
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use crate::config::Install;

pub fn now() -> Timestamp {
    "2030-01-01T00:00:00.5Z".parse().unwrap()
}

/// Merges `changes` into `base`, recursing into objects.
pub fn merged(mut base: Value, changes: Value) -> Value {
    match changes {
        Value::Object(fields) => {
            for (name, change) in fields {
                base[&name] = merged(base[&name].take(), change);
            }
            base
        }
        other => other,
    }
}

pub fn install() -> Install {
    from_value(json!({
        "gatewayUrl": "http://gateway:8080", "canaryPort": 8082, "companionUrl": "http://server:8081",
        "credentials": {"acme": {"urlPrefix": "https://git.example.com/acme"},
            "handed-out": {"urlPrefix": "https://git.example.com/acme", "direct": true}},
        "defaults": {"image": "companion:1", "dispatchTimeout": "60m", "setupTimeout": "10m", "idleTimeout": "30m",
             "env": [{"name": "CI", "value": "1"}]},
        "imagePullPolicy": "IfNotPresent", "imagePullSecrets": [], "startTimeout": "15m", "isolationWaived": false,
        "companionImage": "companion:1", "capacity": {"perInstall": 5, "perPerson": 2}, "keepDispatches": "1h",
    }))
    .unwrap()
}

pub fn repository(changes: Value) -> Repository {
    from_value(json!({
        "metadata": {"name": "app", "generation": 1},
        "spec": merged(json!({"url": "https://git.example.com/acme/app.git", "credential": "acme"}), changes),
        "status": {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1, "reason": "Valid",
            "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"}]},
    }))
    .unwrap()
}

pub fn session(changes: Value) -> Session {
    let spec = merged(json!({"repository": "app"}), changes);
    from_value(json!({"metadata": {"name": "fix", "uid": "session-uid"}, "spec": spec})).unwrap()
}
