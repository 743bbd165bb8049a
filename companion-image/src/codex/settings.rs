//! Decides the settings that Codex runs with, and how much of a repository's own it loads.

use serde_json::{Map, Value, json};

use crate::agent::{Cli, ModelGateway};
use crate::process::ProcessEnv;

/// These reach hosts of OpenAI's and GitHub's as soon as Codex starts, or run at the provider.
const OFF_IN_A_SANDBOX: [&str; 4] = ["apps", "image_generation", "plugins", "unbounded_connection_retries"];
/// How long a first turn waits for an MCP server.
const MCP_STARTUP_SECONDS: u32 = 30;

pub struct Facts<'a> {
    pub gateway: Option<&'a ModelGateway>,
    /// True if the repository's own settings are turned on.
    pub allows_all: bool,
    pub has_project_settings: bool,
    /// True if the SandboxClass allows the provider's web search.
    pub may_search: bool,
    /// These have the form of `.mcp.json`.
    pub mcp_servers: &'a Map<String, Value>,
    pub process_env: &'a ProcessEnv,
}

pub struct Launch {
    pub arguments: Vec<String>,
    /// Settings for the thread, which take precedence over the owner's and the repository's.
    pub config: Value,
    /// False if Codex will not read the repository's AGENTS.md by itself.
    pub reads_agents_file: bool,
    /// What is not used, and how to turn it on.
    pub notices: Vec<String>,
}

pub fn plan(facts: &Facts<'_>) -> Launch {
    let mut config = json!({
        // Goals and subagents would go on working after a turn, outside any dispatch and its budget.
        "features.goals": false,
        "agents.enabled": false,
        "features.default_mode_request_user_input": true,
        "tools.update_plan.enabled": true,
        // A login shell would reset the PATH that `setup` has exported.
        "allow_login_shell": false,
    });
    let (mut arguments, mut notices) = (Vec::new(), Vec::new());
    if let Some(ModelGateway { url, token }) = facts.gateway {
        arguments.extend(OFF_IN_A_SANDBOX.map(|feature| format!("--disable={feature}")));
        config["analytics.enabled"] = false.into();
        config["web_search"] = json!(if facts.may_search { "live" } else { "disabled" });
        config["model_provider"] = "hangar".into();
        // Codex would try a spent budget again, and a rate limit not at all. So Hangar decides on each retry.
        config["model_providers.hangar"] = json!({
            "name": "Hangar",
            "base_url": format!("{url}/v1"),
            "wire_api": "responses",
            "http_headers": {"x-api-key": token},
            "request_max_retries": 0,
            "stream_max_retries": 0,
        });
    }
    // Codex loads a project's settings only if it is trusted, and its AGENTS.md unless it is marked as untrusted. A
    // sandbox starts with neither mark, but the owner of a machine may have trusted their clone.
    let trust = match (facts.allows_all, facts.gateway) {
        (true, _) => Some("trusted"),
        (false, None) => Some("untrusted"),
        (false, Some(_)) => None,
    };
    if let Some(trust) = trust {
        config["projects"] = json!({facts.process_env.folder.to_string_lossy(): {"trust_level": trust}});
    }
    if facts.has_project_settings && !facts.allows_all {
        let remedy = Cli::project_settings_remedy(facts.gateway.is_some());
        notices.push(format!("the repository has settings in .codex/config.toml, which are off; {remedy}"));
    }
    for (name, server) in facts.mcp_servers {
        match mcp_server(server, facts.process_env) {
            Some(server) => config[format!("mcp_servers.{name}")] = server,
            None => {
                notices.push(format!("the MCP server {name} is off, since Codex cannot use the type sse"))
            }
        }
    }
    Launch { arguments, config, reads_agents_file: trust != Some("untrusted"), notices }
}

fn mcp_server(server: &Value, process_env: &ProcessEnv) -> Option<Value> {
    let mut converted = match server["type"].as_str()? {
        "http" => json!({"url": server["url"], "http_headers": server["headers"]}),
        "stdio" => {
            // Codex passes on only the variables that are named, and a server needs the proxy and the class's own.
            let inherited = Vec::from_iter(process_env.env.keys().map(|name| name.to_string_lossy()));
            json!({"command": server["command"], "args": server["args"], "env": server["env"], "env_vars": inherited})
        }
        _ => return None,
    };
    converted["startup_timeout_sec"] = MCP_STARTUP_SECONDS.into();
    Some(converted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(is_sandbox: bool, allows_all: bool) -> Launch {
        let gateway = ModelGateway { url: "http://gateway/model".into(), token: "token".into() };
        let servers = json!({"old": {"type": "sse"}, "docs": {"type": "stdio", "command": "serve"}});
        plan(&Facts {
            gateway: is_sandbox.then_some(&gateway),
            allows_all,
            has_project_settings: true,
            may_search: false,
            mcp_servers: servers.as_object().unwrap(),
            process_env: &ProcessEnv {
                folder: "/app".into(),
                env: [("HTTPS_PROXY".into(), "p".into())].into(),
            },
        })
    }

    #[test]
    fn a_repositorys_settings_are_off_until_they_are_turned_on_even_in_a_trusted_clone() {
        let trust = |launch: &Launch| launch.config["projects"]["/app"]["trust_level"].clone();
        let [sandbox, machine, allowed] = [launch(true, false), launch(false, false), launch(false, true)];
        assert_eq!(json!([&sandbox, &machine, &allowed].map(trust)), json!([null, "untrusted", "trusted"]));
        assert!(sandbox.notices[0].contains("projectSettings: All") && sandbox.reads_agents_file);
        assert!(machine.notices[0].contains("--project-settings all") && !machine.reads_agents_file);
        assert_eq!(machine.config.get("model_provider"), None, "the owner's own account applies");
    }

    #[test]
    fn an_mcp_server_gets_the_sandboxs_variables_and_one_that_cannot_run_is_named() {
        let Launch { config, notices, .. } = launch(true, true);
        assert_eq!(config["mcp_servers.docs"]["env_vars"], json!(["HTTPS_PROXY"]));
        assert_eq!(notices, ["the MCP server old is off, since Codex cannot use the type sse"]);
    }
}
