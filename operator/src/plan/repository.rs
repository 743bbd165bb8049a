//! Validates a Repository and converts it to its database row.

use hangar_crds::{Access, CustomBranches, Forge, Mode, ProjectSettings, Repository, SecretScan, TooLarge};
use hangar_domain::agent::Mention;
use hangar_domain::credential::{CredentialError, Credentials};
use hangar_domain::outcome::Cause;
use hangar_domain::patterns::{protected_branch, protected_path};
use hangar_domain::reason::Reason;
use hangar_store::gateway::ScanPolicy;
use hangar_store::operator::{AccessList, RepositoryRow};
use kube::ResourceExt;

use super::conditions::{READY, find};

/// Validates the Repository and returns its database row. `Err` says why it is invalid.
pub fn validate(repository: &Repository, credentials: &Credentials) -> Result<RepositoryRow, Cause> {
    let spec = &repository.spec;
    let url = spec.url.parse().map_err(|error| Cause::new(Reason::InvalidUrl, error))?;
    let credential = spec.credential.trim();
    let found = credentials.for_url(credential, &url).map_err(|error| match error {
        CredentialError::Unknown(_) => Cause::new(Reason::CredentialNotFound, error),
        CredentialError::OutOfScope { .. } => Cause::new(Reason::CredentialOutOfScope, error),
    })?;
    let direct = spec.mode == Mode::Direct;
    if direct != found.direct {
        let why = if direct {
            "is not marked as direct in the chart's values"
        } else {
            "is given to sandboxes in direct mode, so gateway mode cannot rely on it"
        };
        return Err(Cause::new(
            Reason::CredentialModeMismatch,
            format!("the credential {credential:?} {why}"),
        ));
    }
    let pull_requests = spec.pull_requests.unwrap_or_default();
    let needing_forge = [
        ("issues", spec.issues.is_some()),
        ("pullRequests", pull_requests != Default::default()),
        ("forgeTools", spec.forge_tools),
    ];
    if let Some((field, _)) = needing_forge.iter().find(|(_, is_set)| *is_set && spec.forge == Forge::Plain) {
        return Err(Cause::new(
            Reason::InvalidForge,
            format!("{field} takes forge: GitHub, GitLab or Gitea"),
        ));
    }
    let script = |text: &Option<String>| {
        text.as_ref().filter(|text| !text.trim().is_empty()).map(|text| text.replace("\r\n", "\n"))
    };
    let (slack_channels, slack_default_in) = super::slack::channels(&spec.slack.clone().unwrap_or_default())?;
    Ok(RepositoryRow {
        slack_channels,
        slack_default_in,
        mentions: mentions(&spec.mentions)?,
        scan: scan_policy(&spec.secret_scan.clone().unwrap_or_default()),
        dispatch_budget: spec.budget.and_then(|budget| budget.per_dispatch),
        daily_budget: spec.budget.and_then(|budget| budget.per_day),
        forge: spec.forge,
        direct,
        check_script: script(&spec.check),
        check_tries: spec.check_tries,
        issue_label: spec.issues.as_ref().map(|issues| issues.label.trim().to_owned()),
        name: repository.name_any(),
        url,
        credential: credential.to_owned(),
        default_branch: spec
            .default_branch
            .parse()
            .map_err(|error| Cause::new(Reason::InvalidBranch, error))?,
        protected_branches: spec
            .protected_branches
            .iter()
            .map(|text| protected_branch(text))
            .collect::<Result<_, _>>()?,
        members_name_branches: spec.custom_branches == CustomBranches::Members,
        also_read: spec.also_read.iter().map(|name| name.trim().to_lowercase()).collect(),
        setup: script(&spec.setup),
        start_script: script(&spec.start),
        cache_key_files: spec.cache.as_ref().map(|cache| cache.key_files.clone()),
        self_service: super::self_service::is_from_web(repository),
        clone_filter: spec.clone_filter.as_ref().map(|filter| filter.to_lowercase()),
        sparse_paths: spec.sparse_paths.iter().map(|text| folder(text)).collect::<Result<_, _>>()?,
        access: spec.access.as_ref().map(access_list),
        all_project_settings: spec.project_settings == ProjectSettings::All,
        follow_reviews: pull_requests.follow_reviews,
        fix_checks: pull_requests.fix_checks,
        forge_tools: spec.forge_tools,
        protected_paths: spec
            .protected_paths
            .iter()
            .map(|text| protected_path(text))
            .collect::<Result<_, _>>()?,
    })
}

/// Lists the mentions that count on the forge, of which `@claude` is always one.
fn mentions(further: &[String]) -> Result<Vec<Mention>, Cause> {
    let parse = |typed: &String| {
        Mention::from_handle(typed.trim().trim_start_matches('@')).ok_or_else(|| {
            Cause::new(Reason::InvalidAgent, format!("{typed:?} in mentions is not @codex or @agent"))
        })
    };
    [Ok(Mention::Claude)].into_iter().chain(further.iter().map(parse)).collect()
}

fn scan_policy(scan: &SecretScan) -> ScanPolicy {
    let plain = |path: &String| path.trim().trim_start_matches("./").trim_matches('/').to_owned();
    ScanPolicy {
        allow_paths: scan.allow_paths.iter().map(plain).collect(),
        allow_too_large: scan.too_large == TooLarge::Allow,
    }
}

/// Converts the access list, and skips entries that are not valid email addresses. Rejecting the whole list because
/// of one bad entry would leave the previous, possibly wider, access to the repository's rooms in force.
pub fn access_list(access: &Access) -> AccessList {
    AccessList {
        people: access.people.iter().filter_map(|address| address.parse().ok()).collect(),
        groups: access.groups.iter().map(|group| group.trim().to_owned()).collect(),
    }
}

/// Normalizes a `sparsePaths` entry, which must be a plain folder inside the repository.
fn folder(text: &str) -> Result<String, Cause> {
    let text = text.trim();
    let parts = text.strip_suffix("/**").unwrap_or(text).split('/').filter(|part| !["", "."].contains(part));
    let parts: Vec<_> = parts.collect();
    if parts.is_empty()
        || parts.contains(&"..")
        || text.starts_with('!')
        || parts.concat().contains(['*', '?', '\\', '\n'])
    {
        return Err(Cause::new(
            Reason::InvalidPattern,
            format!("{text:?} in sparsePaths is not a folder in the repository"),
        ));
    }
    Ok(parts.join("/"))
}

/// Returns the Repository if its current generation is Ready, which means that the database has this version of it.
pub fn usable<'a>(name: &str, repository: Option<&'a Repository>) -> Result<&'a Repository, Cause> {
    let repository = repository.ok_or_else(|| {
        Cause::new(
            Reason::RepositoryNotFound,
            format!("there is no Repository named {name}; waiting for it to be created"),
        )
    })?;
    let ready = repository.status.as_ref().and_then(|status| find(&status.conditions, READY));
    let why = match ready.filter(|ready| ready.observed_generation == repository.metadata.generation) {
        Some(ready) if ready.status == "True" => return Ok(repository),
        Some(ready) => &ready.message,
        None => "it is being checked",
    };
    Err(Cause::new(Reason::RepositoryNotReady, format!("the Repository {name} is not ready: {why}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::fixtures::{install, repository};

    #[test]
    fn loosely_written_fields_are_normalized() {
        let typed = json!({
            "url": " https://git.example.com/acme/app.git/\n",
            "protectedBranches": ["refs/heads/release/*", "stable/"],
            "access": {"people": [" Member1@Example.com"], "groups": ["web "]},
            "setup": "make\r\nmake test\r\n",
            "sparsePaths": ["./web/", "/libs/ui/**"],
            "protectedPaths": ["./.github/workflows/**", "/deploy/ ", "**/*.tf"],
        });
        let row = validate(&repository(typed), &install().credentials).unwrap();
        assert_eq!(row.url.as_str(), "https://git.example.com/acme/app.git");
        assert_eq!(row.protected_branches, ["release/*", "stable/*"]);
        assert_eq!(json!(row.access), json!({"people": ["member1@example.com"], "groups": ["web"]}));
        assert_eq!(row.sparse_paths, ["web", "libs/ui"]);
        assert_eq!(row.protected_paths, [".github/workflows/**", "deploy", "**/*.tf"]);
        assert_eq!(row.setup.unwrap(), "make\nmake test\n");
    }

    #[test]
    fn an_invalid_spec_is_not_ready() {
        for (spec, reason) in [
            (json!({"url": "git@git.example.com:acme/app.git"}), "InvalidUrl"),
            (json!({"url": "https://git.example.com/other/app.git"}), "CredentialOutOfScope"),
            (json!({"credential": "other"}), "CredentialNotFound"),
            (json!({"defaultBranch": "a..b"}), "InvalidBranch"),
            (json!({"protectedBranches": ["v[0-9]"]}), "InvalidPattern"),
            (json!({"sparsePaths": ["*.rs"]}), "InvalidPattern"),
            (json!({"mode": "Direct"}), "CredentialModeMismatch"),
            (json!({"credential": "handed-out"}), "CredentialModeMismatch"),
            (json!({"issues": {"label": "agent"}}), "InvalidForge"),
            (json!({"pullRequests": {"fixChecks": 1}}), "InvalidForge"),
            (json!({"forgeTools": true}), "InvalidForge"),
            (json!({"protectedPaths": ["*.{yml,yaml}"]}), "InvalidPattern"),
        ] {
            assert_eq!(validate(&repository(spec), &install().credentials).unwrap_err().reason, reason);
        }
    }
}
