//! The entries of a SandboxClass's `allowHosts`.

use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// An allowed host: `HOST` or `*.DOMAIN`. It allows ports 80 and 443, or only `PORT` if it ends in `:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern(String);
crate::text_type!(HostPattern);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} in allowHosts is not a host such as example.org, *.example.org or mirror.example.org:8443")]
pub struct InvalidHost(String);

impl std::str::FromStr for HostPattern {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let typed = text.trim();
        let (scheme, address) = typed.split_once("://").unwrap_or(("https", typed));
        let (star, address) = address.strip_prefix("*.").map_or(("", address), |rest| ("*.", rest));
        // Paths are rejected: the proxy cannot see inside a tunnel, so it could not enforce one.
        let url = Url::parse(&format!("{scheme}://{address}")).ok().filter(|url| {
            url.scheme().starts_with("http")
                && url.path() == "/"
                && url.query().is_none()
                && !address.contains(['*', '@', ',', '#'])
        });
        let pattern = url.and_then(|url| {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            let host =
                url.host().filter(|host| star.is_empty() || matches!(host, Host::Domain(_)))?.to_string();
            Some(format!("{star}{}{port}", host.trim_end_matches('.')))
        });
        pattern.map(Self).ok_or_else(|| InvalidHost(typed.into()))
    }
}

impl HostPattern {
    /// True if the pattern allows this host and port. `host` must be in lower case, with no trailing dot.
    pub fn allows(&self, host: &str, port: u16) -> bool {
        let fits =
            |address: &str| self.0.strip_prefix('*').map_or(self.0 == address, |end| address.ends_with(end));
        fits(&format!("{host}:{port}")) || ([80, 443].contains(&port) && fits(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_whole_labels_and_only_its_ports() {
        let allows = |pattern: &str, host, port| pattern.parse::<HostPattern>().unwrap().allows(host, port);
        assert!(
            allows(" HTTPS://Packages.example./\n", "packages.example", 443)
                && allows("packages.example", "packages.example", 80)
        );
        assert!(
            !allows("packages.example", "packages.example", 22)
                && !allows("packages.example", "a.packages.example", 443)
        );
        assert!(
            allows("*.example.org", "a.b.example.org", 443) && !allows("*.example.org", "example.org", 443)
        );
        assert!(!allows("*.example.org", "badexample.org", 443));
        assert!(
            allows("*.example.org:8443", "a.example.org", 8443)
                && !allows("a.example.org:8443", "a.example.org", 443)
        );
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in [
            "",
            "*",
            "a.*.org",
            "*example.org",
            "packages.example/simple",
            "a.org, b.org",
            "10.0.0.0/8",
            "*.1.2",
            "ssh://a.org",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
