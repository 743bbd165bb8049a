//! A SandboxClass, with the chart's values filling its gaps.

use hangar_crds::{SandboxClass, SandboxClassSpec};
use hangar_domain::companion::SandboxSettings;
use hangar_domain::outcome::Cause;
use jiff::SignedDuration;

use crate::config::Install;

/// The companion sets these itself.
const RESERVED_ENV: [&str; 4] = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "HOME"];

#[derive(Clone, Debug, PartialEq)]
pub struct Blueprint {
    /// What shapes the pod.
    pub spec: SandboxClassSpec,
    /// What the companion is told when it joins.
    pub settings: SandboxSettings,
}

pub fn find(name: &str, class: Option<&SandboxClass>, install: &Install) -> Result<Blueprint, Cause> {
    let resolved = match class {
        Some(class) => resolve(&class.spec, install),
        None if name == SandboxClass::DEFAULT => resolve(&SandboxClassSpec::default(), install),
        None => {
            let message = format!("there is no SandboxClass named {name}; waiting for it to be created");
            return Err(Cause::new("SandboxClassNotFound", message));
        }
    };
    resolved.map_err(|cause| {
        Cause::new("SandboxClassNotReady", format!("the SandboxClass {name} is not ready: {cause}"))
    })
}

pub fn resolve(class: &SandboxClassSpec, install: &Install) -> Result<Blueprint, Cause> {
    let (class, defaults) = (class.clone(), install.defaults.clone());
    let text = |own: Option<String>, default: Option<String>| {
        [own, default].into_iter().flatten().map(|text| text.trim().to_owned()).find(|text| !text.is_empty())
    };
    let env: Vec<_> = defaults.env.into_iter().chain(class.env).map(|var| (var.name, var.value)).collect();
    if let Some((name, _)) =
        env.iter().find(|(name, _)| name.starts_with("HANGAR_") || RESERVED_ENV.contains(&&**name))
    {
        return Err(Cause::new("ReservedEnv", format!("env may not set {name}, which Hangar sets itself")));
    }
    let timeout = text(class.dispatch_timeout, defaults.dispatch_timeout).unwrap_or_default();
    let seconds = timeout.parse().ok().filter(SignedDuration::is_positive).ok_or_else(|| {
        Cause::new(
            "InvalidDuration",
            format!("dispatchTimeout {timeout:?} is not a length of time such as 1h30m"),
        )
    })?;
    Ok(Blueprint {
        spec: SandboxClassSpec {
            image: text(class.image, defaults.image),
            resources: class.resources.or(defaults.resources),
            runtime_class_name: text(class.runtime_class_name, defaults.runtime_class_name),
            node_selector: class.node_selector.or(defaults.node_selector),
            tolerations: class.tolerations.or(defaults.tolerations),
            ..Default::default()
        },
        settings: SandboxSettings {
            model: text(class.model, defaults.model),
            env: env.into_iter().collect(),
            dispatch_timeout_seconds: seconds.unsigned_abs().as_secs(),
            isolation_waived: install.isolation_waived,
        },
    })
}

/// The message of the class's Ready condition, or the cause against it.
pub fn verdict(class: &SandboxClassSpec, install: &Install) -> Result<String, Cause> {
    resolve(class, install)?;
    let fields = [
        ("warm", class.warm.is_some_and(|count| count > 0)),
        ("idleTimeout", class.idle_timeout.is_some()),
        ("allowHosts", !class.allow_hosts.is_empty()),
    ];
    let idle: Vec<_> = fields.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect();
    let note = if idle.is_empty() {
        String::new()
    } else {
        format!("; not in effect in this version: {}", idle.join(", "))
    };
    Ok(format!("new sandboxes can use it{note}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::plan::fixtures::install;

    #[test]
    fn a_class_overrides_the_charts_values_field_by_field() {
        let class =
            from_value(json!({"dispatchTimeout": "1h30m", "env": [{"name": "CI", "value": "0"}]})).unwrap();
        let blueprint = resolve(&class, &install()).unwrap();
        assert_eq!(blueprint.spec.image.unwrap(), "companion:1");
        assert_eq!(blueprint.settings.dispatch_timeout_seconds, 5400);
        assert_eq!(blueprint.settings.env["CI"], "0");
    }

    #[test]
    fn only_the_default_class_may_be_absent() {
        assert!(find("default", None, &install()).is_ok());
        assert_eq!(find("large", None, &install()).unwrap_err().reason, "SandboxClassNotFound");
    }

    #[test]
    fn the_verdict_names_what_is_wrong_or_idle() {
        let verdict = |spec| verdict(&from_value(spec).unwrap(), &install());
        assert_eq!(
            verdict(json!({"env": [{"name": "ANTHROPIC_BASE_URL"}]})).unwrap_err().reason,
            "ReservedEnv"
        );
        assert_eq!(verdict(json!({"dispatchTimeout": "0s"})).unwrap_err().reason, "InvalidDuration");
        assert!(verdict(json!({"warm": 2})).unwrap().ends_with("not in effect in this version: warm"));
    }
}
