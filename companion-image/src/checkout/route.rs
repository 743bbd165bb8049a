//! Configures git and other tools to reach the network through the gateway.

use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use hangar_domain::companion::Assignment;
use hangar_domain::forge::ForgeLogin;
use hangar_domain::token::AgentToken;
use reqwest::{Method, RequestBuilder};
use url::Url;

use super::committer;
use super::git::Git;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(90);

/// The gateway's URL, and the agent's token for it.
#[derive(Clone)]
pub struct Route {
    pub gateway: Url,
    pub token: AgentToken,
}

impl Route {
    pub fn url_for(&self, path: &str) -> String {
        format!("{}/{path}", self.gateway.as_str().trim_end_matches('/'))
    }

    /// Starts a request to the gateway, with the agent's token.
    pub fn request(&self, method: Method, path: &str) -> reqwest::Result<RequestBuilder> {
        Ok(self.client()?.request(method, self.url_for(path)).bearer_auth(self.token.expose()))
    }

    pub fn client(&self) -> reqwest::Result<reqwest::Client> {
        crate::api::sandbox_client().build()
    }

    /// The environment variables that make the gateway the HTTP proxy. They are set even if no host is allowed, so that
    /// the console can show which hosts were refused.
    pub fn proxy_variables(&self) -> Vec<(&'static str, String)> {
        let proxy = self.gateway.origin().ascii_serialization().replacen(
            "://",
            &format!("://sandbox:{}@", self.token.expose()),
            1,
        );
        let bypass = format!("{},localhost,127.0.0.1,::1", self.gateway.host_str().unwrap_or_default());
        let proxies =
            ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, proxy.clone()));
        let others = [("no_proxy", &*bypass), ("NO_PROXY", &bypass), ("GIT_HTTP_PROXY_AUTHMETHOD", "basic")];
        proxies.into_iter().chain(others.map(|(name, value)| (name, value.to_owned()))).collect()
    }

    /// Fetches the forge's own credential, which a sandbox gets only in direct mode. Call this before each use, since a
    /// GitHub App's token lasts an hour at most.
    pub async fn forge_login(&self) -> anyhow::Result<ForgeLogin> {
        let request = self.request(Method::GET, "direct/login")?;
        let response = request.timeout(LOGIN_TIMEOUT).send().await?;
        anyhow::ensure!(response.status().is_success(), "{}", response.text().await?.trim());
        Ok(response.json().await?)
    }

    /// The HTTP header that authenticates git at the forge in direct mode.
    pub(super) async fn forge_header(&self) -> anyhow::Result<String> {
        let ForgeLogin { username, password, .. } = self.forge_login().await?;
        Ok(format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))))
    }

    pub(super) async fn configure(&self, git: &Git, assignment: &Assignment) -> anyhow::Result<()> {
        let (name, email) = committer::of(assignment.agent);
        let mut settings = format!(
            "\n[http {}]\nextraHeader = {}\n[user]\nname = {}\nemail = {}\n[push]\ndefault = current\nrecurseSubmodules = check\n[checkout]\nworkers = 4\n",
            quoted(&self.url_for("")),
            quoted(&self.header()),
            quoted(name),
            quoted(email)
        );
        let own = Some(&assignment.repository).filter(|_| !assignment.direct);
        for remote in own.into_iter().chain(&assignment.also_read) {
            settings += &format!("[url {}]\n", quoted(&self.url_for(&format!("git/{}", remote.name))));
            settings
                .extend(remote.url.spellings().iter().map(|url| format!("insteadOf = {}\n", quoted(url))));
        }
        git.append_settings(&settings).context("cannot write git's settings")?;
        self.renew(git, assignment).await
    }

    pub(super) fn header(&self) -> String {
        format!("Authorization: Bearer {}", self.token.expose())
    }

    /// In direct mode, fetches the forge's current credential and stores it in git's config.
    pub(super) async fn renew(&self, git: &Git, assignment: &Assignment) -> anyhow::Result<()> {
        if assignment.direct {
            let (url, header) = (assignment.repository.url.as_str(), self.forge_header().await?);
            // Git LFS appends `.git` to the URL, so the header is set for both spellings.
            let bare = url.strip_suffix(".git").unwrap_or(url);
            git.set(&format!("http.{bare}.extraHeader"), &header).await?;
            git.set(&format!("http.{bare}.git.extraHeader"), &header).await?;
        }
        Ok(())
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
