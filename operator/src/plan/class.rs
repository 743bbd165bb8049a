//! Validates a SandboxClass and fills in its omitted fields from the chart's defaults.

use hangar_crds::{SandboxClass, SandboxClassSpec};
use hangar_domain::agent::AgentKind;
use hangar_domain::companion::SandboxSettings;
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use jiff::SignedDuration;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{agents, env, mcp, services};
use crate::config::Install;

/// A valid SandboxClass with the chart's defaults applied.
#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedClass {
    /// The fields that go into the pod's spec.
    pub spec: SandboxClassSpec,
    /// The settings that are sent to the companion when it joins a session.
    pub settings: SandboxSettings,
    /// A hash of the sandbox's configuration. A session gets a warm sandbox only if their hashes match.
    pub recipe: String,
}

/// Resolves the class that a Repository names. The class `default` does not need to exist as a resource.
pub fn find(name: &str, class: Option<&SandboxClass>, install: &Install) -> Result<ResolvedClass, Cause> {
    let resolved = match class {
        Some(class) => resolve(&class.spec, install),
        None if name == SandboxClass::DEFAULT => resolve(&SandboxClassSpec::default(), install),
        None => {
            let message = format!("there is no SandboxClass named {name}; waiting for it to be created");
            return Err(Cause::new(Reason::SandboxClassNotFound, message));
        }
    };
    resolved.map_err(|cause| {
        Cause::new(Reason::SandboxClassNotReady, format!("the SandboxClass {name} is not ready: {cause}"))
    })
}

pub fn resolve(class: &SandboxClassSpec, install: &Install) -> Result<ResolvedClass, Cause> {
    let agents = agents::resolve(class, install)?;
    let (class, defaults) = (class.clone(), install.defaults.clone());
    let text = |own: Option<String>, default: Option<String>| {
        [own, default].into_iter().flatten().map(|text| text.trim().to_owned()).find(|text| !text.is_empty())
    };
    let variables = env::resolve(defaults.env.into_iter().chain(class.env), install)?;
    let (secrets, literals): (Vec<_>, Vec<_>) =
        variables.into_iter().partition(|variable| variable.value_from.is_some());
    let services = services::resolve(defaults.services.into_iter().chain(class.services), install)?;
    let seconds = |field: &str, own, default, least: u64| {
        let typed = text(own, default).unwrap_or_default();
        let length = typed.parse().ok().map(|length: SignedDuration| length.unsigned_abs().as_secs());
        length.filter(|seconds| *seconds >= least).ok_or_else(|| {
            Cause::new(
                Reason::InvalidDuration,
                format!("{field} {typed:?} is not a length of time such as 1h30m"),
            )
        })
    };
    let hosts = defaults.allow_hosts.iter().chain(&class.allow_hosts).map(|host| host.parse());
    let names = |own: Vec<String>, default: Vec<String>| {
        Vec::from_iter(if own.is_empty() { default } else { own }.iter().map(|name| name.trim().to_owned()))
    };
    let image = text(class.image, defaults.image);
    let settings = SandboxSettings {
        image: image.clone(),
        allow_models: names(class.allow_models, defaults.allow_models),
        allow_provider_tools: names(class.allow_provider_tools, defaults.allow_provider_tools),
        allow_hosts: hosts
            .collect::<Result<_, _>>()
            .map_err(|error| Cause::new(Reason::InvalidHost, error))?,
        public_url: install.public_url.clone(),
        model: agents
            .iter()
            .find(|offer| offer.agent == AgentKind::ClaudeCode)
            .and_then(|offer| offer.model.clone()),
        agents,
        env: literals.into_iter().map(|variable| (variable.name, variable.value)).collect(),
        secret_env: secrets.iter().map(|variable| variable.name.clone()).collect(),
        service_ports: services.iter().map(|service| (service.name.clone(), service.port)).collect(),
        dispatch_timeout_seconds: seconds(
            "dispatchTimeout",
            class.dispatch_timeout,
            defaults.dispatch_timeout,
            1,
        )?,
        setup_timeout_seconds: seconds("setupTimeout", class.setup_timeout, defaults.setup_timeout, 1)?,
        idle_timeout_seconds: seconds("idleTimeout", class.idle_timeout, defaults.idle_timeout, 0)?,
        outage_timeout_seconds: text(class.outage_timeout, defaults.outage_timeout)
            .map(|typed| seconds("outageTimeout", Some(typed), None, 0))
            .transpose()?,
        question_timeout_seconds: text(class.question_timeout, defaults.question_timeout)
            .map(|typed| seconds("questionTimeout", Some(typed), None, 1))
            .transpose()?,
        instructions: text(class.instructions, defaults.instructions),
        mcp_servers: defaults
            .mcp_servers
            .into_iter()
            .chain(class.mcp_servers)
            .map(mcp::resolve)
            .collect::<Result<_, _>>()?,
        isolation_waived: install.isolation_waived,
    };
    let spec = SandboxClassSpec {
        image,
        resources: class.resources.or(defaults.resources),
        disk_size: text(class.disk_size, defaults.disk_size),
        runtime_class_name: text(class.runtime_class_name, defaults.runtime_class_name),
        node_selector: class.node_selector.or(defaults.node_selector),
        tolerations: class.tolerations.or(defaults.tolerations),
        env: secrets,
        services,
        ..Default::default()
    };
    let hash_input = json!([
        spec,
        settings,
        install.companion_image,
        install.gateway_url,
        install.companion_url,
        install.gateway_ca,
        install.pod_annotations,
        install.pod_labels,
        install.image_pull_policy,
        install.image_pull_secrets,
        install.architecture,
        install.disk_request,
        install.open_shift
    ]);
    Ok(ResolvedClass { spec, settings, recipe: hex::encode(Sha256::digest(hash_input.to_string())) })
}

/// Returns the message for the class's Ready condition, or the reason that the class is invalid.
pub fn readiness(class: &SandboxClassSpec, install: &Install) -> Result<String, Cause> {
    resolve(class, install).map(|_| "new sandboxes can use it".into())
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;
    use crate::plan::fixtures::install;

    #[test]
    fn a_class_overrides_the_charts_values_field_by_field() {
        let class =
            from_value(json!({"dispatchTimeout": "1h30m", "env": [{"name": "CI", "value": "0"}]})).unwrap();
        let resolved = resolve(&class, &install()).unwrap();
        assert_eq!(resolved.spec.image.unwrap(), "companion:1");
        assert_eq!(resolved.settings.dispatch_timeout_seconds, 5400);
        assert_eq!(resolved.settings.env["CI"], "0");
    }

    #[test]
    fn only_the_default_class_may_be_absent() {
        assert!(find("default", None, &install()).is_ok());
        assert_eq!(find("large", None, &install()).unwrap_err().reason, "SandboxClassNotFound");
    }

    #[test]
    fn readiness_names_what_is_wrong() {
        let readiness = |spec| readiness(&from_value(spec).unwrap(), &install());
        assert_eq!(
            readiness(json!({"env": [{"name": "ANTHROPIC_BASE_URL"}]})).unwrap_err().reason,
            "ReservedEnv"
        );
        assert_eq!(readiness(json!({"dispatchTimeout": "0s"})).unwrap_err().reason, "InvalidDuration");
        assert!(readiness(json!({"idleTimeout": "0s"})).is_ok());
        assert_eq!(readiness(json!({"allowHosts": ["example.org/path"]})).unwrap_err().reason, "InvalidHost");
    }
}
