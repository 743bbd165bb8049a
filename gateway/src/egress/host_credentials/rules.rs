//! Decides which requests get a host credential.

use std::collections::BTreeMap;

use axum::http::Method;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use crate::egress::rules::{Target, is_within};

/// One entry of the chart's `hostCredentials` value.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostCredential {
    #[serde(deserialize_with = "https_host")]
    pub host: Target,
    repositories: Vec<String>,
    #[serde(default = "reading")]
    methods: Vec<String>,
    #[serde(default = "everywhere")]
    path_prefixes: Vec<String>,
    /// `NAME` or `NAME: SCHEME`.
    pub header: Option<String>,
    /// If set, the secret is this user's password, for basic authentication.
    pub username: Option<String>,
}

fn reading() -> Vec<String> {
    vec!["GET".into(), "HEAD".into()]
}

fn everywhere() -> Vec<String> {
    vec!["/".into()]
}

fn https_host<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Target, D::Error> {
    let typed = String::deserialize(from)?.trim().to_lowercase();
    let address = typed.trim_start_matches("https://").trim_end_matches('/');
    let target = (!address.contains(['*', '/', '@', '?', '#'])).then(|| authority(address)).flatten();
    target.ok_or_else(|| {
        serde::de::Error::custom(format!("{typed:?} is not a host such as example.org or example.org:8443"))
    })
}

/// Parses `HOST` or `HOST:PORT`.
pub fn authority(address: &str) -> Option<Target> {
    Target::of(&Url::parse(&format!("https://{address}")).ok()?)
}

impl HostCredential {
    pub fn covers(&self, method: &Method, path: &str) -> bool {
        let is_under = |path: &[String]| {
            self.path_prefixes
                .iter()
                .filter_map(|prefix| segments(prefix.trim()))
                .any(|prefix| path.starts_with(&prefix))
        };
        self.methods.iter().any(|allowed| allowed.trim().eq_ignore_ascii_case(method.as_str()))
            && segments(path).is_some_and(|path| is_under(&path))
    }
}

/// Splits a path as the most lenient server would. Returns `None` if some server could read a part of it as `..`.
fn segments(path: &str) -> Option<Vec<String>> {
    let decoded = percent_decode_str(path).decode_utf8().ok()?;
    let parts = Vec::from_iter(decoded.split(['/', '\\']).filter(|part| !["", "."].contains(part)));
    let is_ambiguous =
        |part: &&str| part.starts_with("..") || part.contains(|c: char| c == '%' || c.is_control());
    (!parts.iter().any(is_ambiguous)).then(|| parts.into_iter().map(Into::into).collect())
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct HostCredentials(BTreeMap<String, HostCredential>);

impl HostCredentials {
    /// Lists a Repository's credentials, with their names.
    pub fn of<'a>(
        &'a self,
        repository: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a String, &'a HostCredential)> {
        let is_named =
            move |name: &String| repository.is_some_and(|own| name.trim().eq_ignore_ascii_case(own));
        self.0.iter().filter(move |(_, credential)| credential.repositories.iter().any(is_named))
    }

    /// A credential for one of `guarded` would get round the rules on pushes, or the budgets.
    pub fn check(&self, guarded: &[String]) -> anyhow::Result<()> {
        for (name, HostCredential { host, header, .. }) in &self.0 {
            anyhow::ensure!(
                !guarded.iter().any(|domain| is_within(&host.host, domain)),
                "hostCredentials.{name} names {host}, which belongs to a forge or to the model API"
            );
            if let Some(header) = header {
                anyhow::ensure!(
                    crate::config::auth_header(header).is_ok(),
                    "hostCredentials.{name}.header is no header's name"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_prefix_covers_whole_segments_and_no_path_that_could_leave_it() {
        let entry =
            json!({"host": "HTTPS://Packages.example/", "repositories": [], "pathPrefixes": ["/npm/@acme/"]});
        let credential: HostCredential = from_value(entry).unwrap();
        assert_eq!(credential.host, Target { host: "packages.example".into(), port: 443 });
        for path in ["/npm/@acme", "/npm/@acme%2fui", "//npm/./%40acme/ui/-/ui-1.0.tgz"] {
            assert!(
                credential.covers(&Method::GET, path) && !credential.covers(&Method::PUT, path),
                "{path}"
            );
        }
        for rest in
            ["-other/ui", "/../x", "/%2e%2E/x", "/..%2fx", "/..;/x", "/a\\..\\..\\x", "/%252e%252e/x", "/%00"]
        {
            assert!(!credential.covers(&Method::GET, &format!("/npm/@acme{rest}")), "{rest}");
        }
    }

    #[test]
    fn only_one_host_can_be_named_and_not_a_forges() {
        let check = |host: &str| {
            let all: HostCredentials = from_value(json!({"one": {"host": host, "repositories": ["app"]}}))?;
            all.check(&["github.com".into()])
        };
        assert!(check("notgithub.com:8443").is_ok());
        assert!(check("API.github.com.").unwrap_err().to_string().contains("belongs to a forge"));
        for host in ["*.example.org", "example.org/npm", "http://example.org"] {
            assert!(check(host).unwrap_err().to_string().contains("is not a host"), "{host}");
        }
    }
}
