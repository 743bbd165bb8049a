//! Repository URLs, normalised to one form however they were typed.

use serde::{Deserialize, Serialize};
use url::Url;

/// An HTTP or HTTPS URL with no credential, query or trailing slash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RepositoryUrl(String);
crate::text_type!(RepositoryUrl);

/// Why a repository URL is invalid. The message omits the URL, which might contain a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the URL {0}")]
pub struct InvalidUrl(&'static str);

impl std::str::FromStr for RepositoryUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let url = Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(InvalidUrl("must start with https:// or http://; the gateway does not speak SSH"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(InvalidUrl("must not hold a user name or password"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(InvalidUrl("must not hold a query or a fragment"));
        }
        // Any escape but `%20` could give one repository two identities, or reach outside a credential's URL prefix.
        if url.path().replace("%20", "").contains(['%', ';']) {
            return Err(InvalidUrl("must not hold a semicolon, or an escape other than %20"));
        }
        let path: String = url.path().split('/').filter(|s| !s.is_empty()).flat_map(|s| ["/", s]).collect();
        Ok(Self(format!("{}{path}", url.origin().ascii_serialization())))
    }
}

impl RepositoryUrl {
    /// Returns the key under which the repository's creator records and holds are stored. Like forges, it ignores the
    /// scheme, letter case and `.git`.
    pub fn identity(&self) -> String {
        let lower = self.0.to_lowercase();
        let address = lower.split_once("://").map_or(&*lower, |(_, rest)| rest);
        address.strip_suffix(".git").unwrap_or(address).to_owned()
    }

    /// Whether this is `prefix` itself or lies below it, by whole path segments.
    pub fn is_under(&self, prefix: &Self) -> bool {
        let same_scheme = self.0.starts_with("https:") == prefix.0.starts_with("https:");
        same_scheme && format!("{}/", self.identity()).starts_with(&format!("{}/", prefix.identity()))
    }

    /// Returns the HTTP and SSH URLs, without `.git`, by which `.gitmodules` or a person may refer to this
    /// repository.
    pub fn spellings(&self) -> Vec<String> {
        let bare = self.0.strip_suffix(".git").unwrap_or(&self.0);
        let address = bare.split_once("://").map_or(bare, |(_, rest)| rest);
        let (authority, path) = address.split_once('/').unwrap_or((address, ""));
        let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
        let mut all = vec![bare.to_owned(), format!("git@{host}:{path}"), format!("ssh://git@{host}/{path}")];
        if path != path.to_lowercase() {
            all.extend(all.clone().iter().map(|spelling| spelling.to_lowercase()));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> RepositoryUrl {
        text.parse().unwrap()
    }

    #[test]
    fn one_repository_has_one_identity() {
        for text in [
            "https://git.example.com/acme/app",
            "https://git.example.com/acme/app.git",
            "https://git.example.com/acme/app.git/",
            " HTTPS://Git.Example.com:443/Acme//App.GIT\n",
            "http://git.example.com/acme/other/../app",
        ] {
            assert_eq!(url(text).identity(), "git.example.com/acme/app", "{text}");
        }
    }

    #[test]
    fn a_prefix_covers_whole_segments_of_one_origin() {
        let prefix = url("https://git.example.com/acme/");
        assert!(url("https://git.example.com/Acme/app.git").is_under(&prefix));
        assert!(
            url("https://git.example.com/acme/app").is_under(&url("https://git.example.com/acme/app.git"))
        );
        for outside in [
            "https://git.example.com/acme-two/app",
            "https://git.example.com/acme/../other/app",
            "https://git.example.com/acme/%2e%2e/other/app",
            "https://git.example.com:8443/acme/app",
            "https://git.example.com.example.org/acme/app",
            "http://git.example.com/acme/app",
        ] {
            assert!(!url(outside).is_under(&prefix), "{outside}");
        }
    }

    #[test]
    fn each_refusal_names_its_cause_and_no_secret() {
        for (text, cause) in [
            ("git@git.example.com:acme/app.git", "does not speak SSH"),
            ("https://bot:hunter2@git.example.com/acme/app", "password"),
            ("https://git.example.com/acme/app?x=1", "query"),
            ("https://git.example.com/acme/..%2fother", "escape"),
        ] {
            let error = text.parse::<RepositoryUrl>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn spellings_include_ssh() {
        assert_eq!(
            url("https://git.example.com:8443/acme/app.git").spellings(),
            [
                "https://git.example.com:8443/acme/app",
                "git@git.example.com:acme/app",
                "ssh://git@git.example.com/acme/app"
            ]
        );
    }
}
