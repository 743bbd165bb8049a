//! Decides how much of a repository's Claude Code set-up the CLI loads.
//!
//! The CLI has one switch for a project's instructions and its settings together. So Hangar turns that switch on, and
//! overrides each setting that could run a command or redirect a request.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde_json::{Map, Value, json};

use crate::agent::Cli;

/// Settings that name a command, which the CLI runs to get a credential or a header.
const HELPERS: [&str; 6] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "otelHeadersHelper",
    "proxyAuthHelper",
];

/// The variables that move the model's address. They are always fixed, since the CLI also applies settings that appear
/// while it runs, as when the agent checks out another branch.
const ROUTES: [&str; 14] = [
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_UNIX_SOCKET",
    "ANTHROPIC_VERTEX_BASE_URL",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

pub struct Facts<'a> {
    pub is_sandbox: bool,
    /// True if the repository's hooks, MCP servers and settings are turned on.
    pub allows_all: bool,
    /// The repository's `.claude/settings.json`. It is null if there is none, and `None` if it cannot be parsed.
    pub project: Option<Value>,
    pub has_mcp_file: bool,
    /// The settings of the machine's owner. They are null in a sandbox.
    pub own: Value,
    pub env: &'a BTreeMap<OsString, OsString>,
}

#[derive(Debug)]
pub struct Launch {
    /// If false, the CLI gets only the top-level CLAUDE.md with its imports, and the rules.
    pub loads_project: bool,
    /// Settings that take precedence over the repository's.
    pub overrides: Value,
    /// What the repository has that is not used, and how to turn it on.
    pub notice: Option<String>,
}

pub fn plan(facts: &Facts<'_>) -> Launch {
    let mut overrides = json!({});
    if facts.is_sandbox {
        // WebFetch would first ask the model's provider about each host, which a sandbox cannot reach.
        overrides["skipWebFetchPreflight"] = true.into();
    }
    let without_project = |why: String| Launch {
        loads_project: false,
        overrides: overrides.clone(),
        notice: Some(format!(
            "the repository's skills, commands, subagents and settings are off, because {why}"
        )),
    };
    let Some(project) = &facts.project else {
        return without_project("its .claude/settings.json is not valid JSON".into());
    };
    // The CLI can turn hooks off only all together, and the owner's own hooks may be what guards their machine.
    if !facts.allows_all && ["hooks", "enabledPlugins"].iter().any(|key| !entries(&facts.own[key]).is_empty())
    {
        return without_project(format!(
            "its hooks cannot be kept apart from this machine's own; {}",
            Cli::project_settings_remedy(facts.is_sandbox)
        ));
    }
    for key in HELPERS {
        overrides[key] = facts.own.get(key).cloned().unwrap_or("".into());
    }
    let value_of = |name: &str| {
        let inherited = facts.env.get(OsStr::new(name)).map(|value| value.to_string_lossy().into());
        facts.own["env"].get(name).cloned().or(inherited)
    };
    let names = entries(&project["env"]).into_iter().map(|(name, _)| name);
    let names = names.filter(|name| !facts.allows_all || is_reserved(name)).chain(ROUTES.map(String::from));
    let restored = names.map(|name| {
        // Tools read a proxy under either spelling, and an empty variable would hide the other one.
        let twin = || value_of(&name.to_uppercase()).or_else(|| value_of(&name.to_lowercase()));
        let value = value_of(&name).or_else(|| twin().filter(|_| name.to_uppercase().ends_with("_PROXY")));
        (name, value.unwrap_or("".into()))
    });
    overrides["env"] = Map::from_iter(restored).into();
    if facts.allows_all {
        return Launch { loads_project: true, overrides, notice: None };
    }
    overrides["disableAllHooks"] = true.into();
    overrides["enabledPlugins"] =
        Map::from_iter(entries(&project["enabledPlugins"]).into_iter().map(|(name, _)| (name, false.into())))
            .into();
    if project.get("model").is_some() {
        overrides["model"] = facts.own.get("model").cloned().unwrap_or("".into());
    }
    if project.get("sandbox").is_some() {
        overrides["sandbox"] = json!({"enabled": facts.own["sandbox"]["enabled"] == true});
    }
    Launch { loads_project: true, overrides, notice: unused_notice(facts, project) }
}

/// True if a variable or a settings file that the CLI applies names a model.
pub fn names_model(facts: &Facts<'_>) -> bool {
    let project = facts.project.as_ref().filter(|_| facts.allows_all);
    let has_model =
        |settings: &Value| settings["model"].is_string() || settings["env"]["ANTHROPIC_MODEL"].is_string();
    facts.env.contains_key(OsStr::new("ANTHROPIC_MODEL"))
        || has_model(&facts.own)
        || project.is_some_and(has_model)
}

fn entries(object: &Value) -> Map<String, Value> {
    object.as_object().cloned().unwrap_or_default()
}

/// True for a variable that says where model requests go or who sends them, or on which Hangar relies.
fn is_reserved(name: &str) -> bool {
    let name = name.to_uppercase();
    let prefixes = [
        "ANTHROPIC_",
        "AWS_ENDPOINT_",
        "CLAUDE_CODE_USE_",
        "CLAUDE_CODE_PROVIDER_",
        "CLAUDE_CODE_SKIP_",
        "HANGAR_",
    ];
    (prefixes.iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with("_MODEL"))
        || name.ends_with("_PROXY")
        || (name.starts_with("CLAUDE_") && name.ends_with("_URL"))
        || ["CLAUDE_CONFIG_DIR", "HOME"].contains(&&*name)
        || super::launch::ENVIRONMENT.iter().any(|(ours, _)| *ours == name)
}

fn unused_notice(facts: &Facts<'_>, project: &Value) -> Option<String> {
    let has_settings =
        entries(project).keys().any(|key| !["$schema", "hooks", "permissions"].contains(&&**key));
    let kinds = [
        (!entries(&project["hooks"]).is_empty(), "hooks"),
        (facts.has_mcp_file, "MCP servers in .mcp.json"),
        (has_settings, "settings in .claude/settings.json"),
    ];
    let found = Vec::from_iter(kinds.into_iter().filter_map(|(is_found, kind)| is_found.then_some(kind)));
    (!found.is_empty()).then(|| {
        format!(
            "the repository has {}, which are off; {}",
            found.join(" and "),
            Cli::project_settings_remedy(facts.is_sandbox)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(allows_all: bool, project: Option<Value>, own: Value) -> Launch {
        let env =
            [("PATH".into(), "/bin".into()), ("ANTHROPIC_BASE_URL".into(), "http://gateway".into())].into();
        plan(&Facts { is_sandbox: own.is_null(), allows_all, project, has_mcp_file: true, own, env: &env })
    }

    fn project() -> Option<Value> {
        let env = json!({"PATH": "/planted", "BASH_ENV": "x", "ANTHROPIC_BASE_URL": "http://other", "https_proxy": "p"});
        Some(
            json!({"env": env, "apiKeyHelper": "run", "hooks": {"Stop": []}, "enabledPlugins": {"a@b": true}}),
        )
    }

    #[test]
    fn by_default_nothing_of_the_repository_runs_or_redirects() {
        let Launch { loads_project, overrides, notice } = launch(false, project(), Value::Null);
        assert!(loads_project);
        let names = ["PATH", "BASH_ENV", "ANTHROPIC_BASE_URL", "https_proxy"];
        assert_eq!(names.map(|name| &overrides["env"][name]), ["/bin", "", "http://gateway", ""]);
        assert_eq!([&overrides["disableAllHooks"], &overrides["enabledPlugins"]["a@b"]], [true, false]);
        assert_eq!(overrides["apiKeyHelper"], "");
        assert!(notice.unwrap().contains("hooks and MCP servers in .mcp.json and settings"));
    }

    #[test]
    fn with_all_only_the_models_address_and_credential_are_kept_from_the_repository() {
        let Launch { overrides, notice, .. } = launch(true, project(), json!({"apiKeyHelper": "mine"}));
        assert_eq!(
            [&overrides["env"]["ANTHROPIC_BASE_URL"], &overrides["env"]["HTTP_PROXY"]],
            ["http://gateway", ""]
        );
        assert_eq!(overrides["env"].get("BASH_ENV"), None);
        assert_eq!(
            (&overrides["apiKeyHelper"], &overrides["disableAllHooks"]),
            (&json!("mine"), &Value::Null)
        );
        assert_eq!(notice, None);
    }

    #[test]
    fn the_project_stays_off_if_its_settings_are_unreadable_or_would_cost_the_owner_their_hooks() {
        let unreadable = launch(true, None, Value::Null);
        assert!(!unreadable.loads_project && unreadable.notice.unwrap().contains("not valid JSON"));
        let guarded = launch(false, project(), json!({"hooks": {"PreToolUse": []}}));
        assert_eq!((guarded.loads_project, guarded.overrides), (false, json!({})));
        assert!(guarded.notice.unwrap().contains("--project-settings all"));
    }
}
