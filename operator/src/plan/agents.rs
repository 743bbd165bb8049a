//! Works out which agents a SandboxClass allows, and the upstream and the model of each.

use hangar_crds::{OtherAgent, SandboxClassSpec};
use hangar_domain::agent::{AgentKind, AgentOffer};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use hangar_domain::upstream::{self, Provider};

use crate::config::Install;

/// What a class, or the chart's defaults, say of one agent.
struct Entry {
    agent: AgentKind,
    upstream: Option<String>,
    model: Option<String>,
}

/// Lists the class's agents, with the usual one first. A default upstream or model applies only to the agent for which
/// the chart names it.
pub fn resolve(class: &SandboxClassSpec, install: &Install) -> Result<Vec<AgentOffer>, Cause> {
    let defaults = entries(&install.defaults, AgentKind::default())?;
    let mut own = entries(class, defaults[0].agent)?;
    if class.other_agents.is_none() {
        own.extend(entries(&install.defaults, AgentKind::default())?.into_iter().skip(1));
    }
    let mut offers: Vec<AgentOffer> = Vec::new();
    for Entry { agent, upstream, model } in own {
        if offers.iter().any(|offer| offer.agent == agent) {
            continue;
        }
        let default = defaults.iter().find(|entry| entry.agent == agent);
        let named = upstream.or_else(|| default?.upstream.clone());
        let (upstream, provider) = find_upstream(agent, named, install)?;
        offers.push(AgentOffer {
            agent,
            upstream,
            provider,
            model: model.or_else(|| default?.model.clone()),
        });
    }
    Ok(offers)
}

/// The first entry is the usual agent, which is `unnamed` if the spec names none.
fn entries(spec: &SandboxClassSpec, unnamed: AgentKind) -> Result<Vec<Entry>, Cause> {
    let typed =
        |text: &Option<String>| Some(text.as_ref()?.trim().to_owned()).filter(|text| !text.is_empty());
    let entry = |agent: Option<&str>, upstream, model| {
        let agent = AgentKind::parse(agent)?.unwrap_or(unnamed);
        Ok(Entry { agent, upstream: typed(upstream).map(|name| name.to_lowercase()), model: typed(model) })
    };
    let others = spec.other_agents.iter().flatten();
    let others = others.map(|OtherAgent { agent, upstream, model }| entry(Some(agent), upstream, model));
    [entry(spec.agent.as_deref(), &spec.upstream, &spec.model)].into_iter().chain(others).collect()
}

fn find_upstream(
    agent: AgentKind,
    named: Option<String>,
    install: &Install,
) -> Result<(String, Provider), Cause> {
    let listed = install.upstreams.iter().map(|(name, provider)| (name.as_str(), *provider));
    let all = Vec::from_iter([(upstream::DEFAULT, Provider::Anthropic)].into_iter().chain(listed));
    let fitting = Vec::from_iter(all.iter().filter(|(_, provider)| provider.agent() == agent));
    let chosen = match (&named, &*fitting) {
        (Some(named), _) => fitting.iter().find(|(name, _)| name == named),
        (None, [only]) => Some(only),
        (None, _) => fitting.iter().find(|(name, _)| *name == upstream::DEFAULT),
    };
    if let Some((name, provider)) = chosen {
        return Ok(((*name).into(), *provider));
    }
    let product = agent.product();
    let problem = match named.map(|named| (all.iter().find(|(name, _)| *name == named), named)) {
        Some((Some((name, provider)), _)) => format!("{product} cannot use the {provider} upstream {name}"),
        Some((None, name)) => format!("the chart's model.upstreams has no upstream named {name}"),
        None => format!("{product} needs an upstream"),
    };
    let remedy = match Vec::from_iter(fitting.iter().map(|(name, _)| *name)).join(", ") {
        names if names.is_empty() => "add one of the provider OpenAI to the chart's model.upstreams".into(),
        names => format!("set upstream to one of {names}"),
    };
    Err(Cause::new(Reason::InvalidUpstream, format!("{problem}; {remedy}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::plan::fixtures::install;

    fn offers(upstreams: Value, defaults: Value, class: Value) -> String {
        let (upstreams, defaults) = (from_value(upstreams).unwrap(), from_value(defaults).unwrap());
        let describe = |offer: AgentOffer| {
            format!("{:?} {} {}", offer.agent, offer.upstream, offer.model.as_deref().unwrap_or("-"))
        };
        resolve(&from_value(class).unwrap(), &Install { upstreams, defaults, ..install() }).map_or_else(
            |cause| cause.message,
            |all| Vec::from_iter(all.into_iter().map(describe)).join(", "),
        )
    }

    #[test]
    fn a_default_applies_only_to_its_own_agent() {
        let upstreams = json!({"aws": "Bedrock", "openai": "openai"});
        let defaults =
            json!({"upstream": "aws", "model": "opus", "otherAgents": [{"agent": "Codex", "model": "gpt"}]});
        for (class, expected) in [
            (json!({}), "ClaudeCode aws opus, Codex openai gpt"),
            (json!({"agent": "codex"}), "Codex openai gpt"),
            (json!({"upstream": " Default", "otherAgents": []}), "ClaudeCode default opus"),
            (
                json!({"agent": "Codex", "model": "m", "otherAgents": [{"agent": "claude"}]}),
                "Codex openai m, ClaudeCode aws opus",
            ),
        ] {
            assert_eq!(offers(upstreams.clone(), defaults.clone(), class), expected);
        }
    }

    #[test]
    fn an_upstream_must_exist_and_fit_the_agent() {
        let two = json!({"azure": "OpenAI", "openai": "OpenAI"});
        for (upstreams, class, expected) in [
            (json!({}), json!({"agent": "Codex"}), "Codex needs an upstream; add one of the provider OpenAI"),
            (
                two.clone(),
                json!({"agent": "Codex"}),
                "Codex needs an upstream; set upstream to one of azure, openai",
            ),
            (two.clone(), json!({"upstream": "azure"}), "Claude Code cannot use the OpenAI upstream azure"),
            (
                two.clone(),
                json!({"upstream": "aws"}),
                "the chart's model.upstreams has no upstream named aws",
            ),
            (two, json!({"agent": "Other"}), "there is no agent named"),
        ] {
            let found = offers(upstreams, json!({}), class);
            assert!(found.starts_with(expected), "{found}");
        }
    }
}
