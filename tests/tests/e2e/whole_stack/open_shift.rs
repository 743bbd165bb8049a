//! A stand-in for OpenShift's admission, which gives each pod a user id from its namespace's range.

use serde_json::{Value, json};

use super::second_install::Install;

pub const USER: u32 = 1_000_680_000;

impl Install {
    /// Gives `USER` to the install's pods that ask for no user or group. A pod that does ask gets the user 0, which the
    /// namespaces' Pod Security level refuses.
    pub async fn assign_user_ids(&self) {
        let asks = ["runAsUser", "runAsGroup", "fsGroup"]
            .map(|field| format!("has(object.spec.securityContext.{field})"));
        let assigned = format!(
            "Object{{spec: Object.spec{{securityContext: Object.spec.securityContext{{runAsUser: {} ? 0 : {USER}, fsGroup: {USER}}}}}}}",
            asks.join(" || ")
        );
        let namespaces = [self.name.clone(), format!("{}-sandboxes", self.name)];
        let policy = json!({
            "matchConstraints": {
                "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
                "namespaceSelector": {
                    "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}],
                },
            },
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": assigned}}],
        });
        let object = |kind: &str, spec: Value| {
            let version = "admissionregistration.k8s.io/v1beta1";
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": self.name}, "spec": spec})
        };
        let binding = object("MutatingAdmissionPolicyBinding", json!({"policyName": self.name}));
        self.scene.try_apply("", &[object("MutatingAdmissionPolicy", policy), binding]).await.unwrap();
        // A policy takes a moment to come into force.
        let probe = format!(
            "kubectl -n {} run probe --image none --dry-run=server --overrides '{}' 2>&1 | cat",
            self.name,
            json!({"spec": {"securityContext": {"fsGroup": 1}}})
        );
        hangar_tests::eventually(async || {
            let answer = self.scene.shell.attempt(&probe).await.unwrap_or_else(|refusal| refusal);
            answer.contains("runAsUser=0").then_some(()).ok_or(answer)
        })
        .await;
    }
}
