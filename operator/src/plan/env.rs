//! Validates the environment variables of a SandboxClass and of its services, and puts them in a pod's terms.

use std::collections::BTreeMap;

use hangar_crds::{EnvVar, SecretKey};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use serde_json::{Value, json};

use crate::config::Install;

/// The agent's variables that a SandboxClass may not set, because Hangar sets them itself.
const RESERVED: [&str; 4] = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "HOME"];

/// Returns the agent's variables. A later one replaces an earlier one of the same name.
pub fn resolve(variables: impl IntoIterator<Item = EnvVar>, install: &Install) -> Result<Vec<EnvVar>, Cause> {
    let by_name =
        BTreeMap::from_iter(variables.into_iter().map(|variable| (variable.name.clone(), variable)));
    if let Some(name) =
        by_name.keys().find(|name| name.starts_with("HANGAR_") || RESERVED.contains(&&***name))
    {
        return Err(Cause::new(
            Reason::ReservedEnv,
            format!("env may not set {name}, which Hangar sets itself"),
        ));
    }
    by_name.values().try_for_each(|variable| check_source(variable, install))?;
    Ok(by_name.into_values().collect())
}

pub fn check_source(variable: &EnvVar, install: &Install) -> Result<(), Cause> {
    let Some(SecretKey { name, .. }) = secret_of(variable) else { return Ok(()) };
    let why = if !variable.value.is_empty() {
        "has both a value and a valueFrom".into()
    } else if install.image_pull_secrets.contains(name) {
        format!("names the Secret {name}, with which Hangar pulls its images")
    } else if is_named_like_a_sandbox(name) {
        format!(
            "names the Secret {name}, but names that end in eight hex digits are kept for sandboxes' tokens"
        )
    } else {
        return Ok(());
    };
    Err(Cause::new(Reason::ReservedEnv, format!("the variable {} {why}", variable.name)))
}

/// The operator cannot read a Secret, so it knows those that hold a sandbox's token only by their names.
fn is_named_like_a_sandbox(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, end)| end.len() == 8 && hex::decode(end).is_ok())
}

pub fn secret_of(variable: &EnvVar) -> Option<&SecretKey> {
    variable.value_from.as_ref().map(|source| &source.secret_key_ref)
}

/// Builds an entry of a container's `env`, whose name starts with `prefix`.
pub fn in_container(prefix: &str, variable: &EnvVar) -> Value {
    let name = format!("{prefix}{}", variable.name);
    match &variable.value_from {
        Some(source) => json!({"name": name, "valueFrom": source}),
        None => json!({"name": name, "value": unexpanded(&variable.value)}),
    }
}

/// Kubernetes would replace `$(NAME)` and `$$`.
pub fn unexpanded(text: &str) -> String {
    text.replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::install;

    #[test]
    fn any_secret_can_be_named_but_hangars_own() {
        let install = Install { image_pull_secrets: vec!["pull".into()], ..install() };
        let outcome = |secret: &str, value: &str| {
            let variable = json!({"name": "KEY", "value": value, "valueFrom": {"secretKeyRef": {"name": secret, "key": "token"}}});
            resolve([serde_json::from_value(variable).unwrap()], &install)
                .map(drop)
                .map_err(|cause| cause.message)
        };
        assert_eq!(outcome("test-keys", ""), Ok(()));
        for (secret, value, why) in [
            ("fix-login-0a1b2c3d", "", "sandboxes' tokens"),
            ("pull", "", "pulls its images"),
            ("test-keys", "x", "both"),
        ] {
            assert!(outcome(secret, value).unwrap_err().contains(why));
        }
    }
}
