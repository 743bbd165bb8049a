//! Rules for which URLs each forge credential may be sent to. Only the gateway handles the secrets themselves.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::repository::RepositoryUrl;

/// One entry of the chart's `credentials` value.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub url_prefix: RepositoryUrl,
    /// The user name that is sent with the token. GitHub and Gitea accept any name.
    pub username: Option<String>,
    /// If set, the credential's secret is this GitHub App's private key instead of a token.
    pub github_app: Option<GitHubApp>,
    /// The URL of the forge's REST API, if it cannot be derived from the repository's URL.
    pub api_url: Option<url::Url>,
    /// True if the credential is only for Repositories in direct mode, whose sandboxes receive it.
    #[serde(default)]
    pub direct: bool,
    /// True if admins may add repositories under this credential on the web.
    #[serde(default)]
    pub self_service: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GitHubApp {
    /// The app's id or its client id: a number or a string, as GitHub shows it.
    pub app_id: serde_json::Value,
    pub api_url: Option<url::Url>,
}

impl Credential {
    pub fn api(&self) -> Option<&url::Url> {
        self.api_url.as_ref().or(self.github_app.as_ref().and_then(|app| app.api_url.as_ref()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Credentials(BTreeMap<String, Credential>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CredentialError {
    #[error("the chart's values define no credential named {0:?}")]
    Unknown(String),
    #[error("the credential {name:?} may only be sent to {prefix} and below")]
    OutOfScope { name: String, prefix: RepositoryUrl },
}

impl Credentials {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The credentials under which admins may add repositories on the web, each with its URL prefix.
    pub fn for_self_service(&self) -> BTreeMap<String, RepositoryUrl> {
        let offered = self.0.iter().filter(|(_, credential)| credential.self_service && !credential.direct);
        offered.map(|(name, credential)| (name.clone(), credential.url_prefix.clone())).collect()
    }

    /// Every host that a credential may be sent to.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        let urls = self
            .0
            .values()
            .flat_map(|credential| [credential.url_prefix.as_str().parse().ok(), credential.api().cloned()]);
        urls.flatten().filter_map(|url: url::Url| url.host_str().map(str::to_owned))
    }

    pub fn for_url(&self, name: &str, url: &RepositoryUrl) -> Result<&Credential, CredentialError> {
        let credential = self.0.get(name).ok_or_else(|| CredentialError::Unknown(name.to_owned()))?;
        if url.is_under(&credential.url_prefix) {
            Ok(credential)
        } else {
            Err(CredentialError::OutOfScope { name: name.to_owned(), prefix: credential.url_prefix.clone() })
        }
    }
}

impl std::str::FromStr for Credentials {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}
