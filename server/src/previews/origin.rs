//! Gives each preview an origin of its own, `PORT-SESSION.DOMAIN`, with the scheme and the port of Hangar's own address.

use hangar_domain::ids::SessionId;
use hangar_store::app::Preview;
use url::Url;

pub struct Origins {
    /// Where people reach Hangar itself.
    pub site: Url,
    /// The preview domain in lower case, after a dot.
    suffix: String,
}

#[derive(Debug, PartialEq)]
pub enum Addressee {
    Hangar,
    Preview(Preview),
    /// Another name in the preview domain. Hangar's own pages are never served there.
    Nothing,
}

impl Origins {
    pub fn new(site: Url, domain: &str) -> anyhow::Result<Self> {
        let suffix = format!(".{}", domain.trim().trim_start_matches("*.").trim_matches('.').to_lowercase());
        anyhow::ensure!(
            suffix.len() > 1 && suffix.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)),
            "the preview domain {domain:?} is not a name such as previews.example.com"
        );
        anyhow::ensure!(
            !site.host_str().unwrap_or_default().ends_with(&suffix),
            "Hangar's own address must not be in the preview domain"
        );
        Ok(Self { site, suffix })
    }

    pub fn of(&self, Preview { session, port }: Preview) -> String {
        let site_port = self.site.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{port}-{}{}{site_port}", self.site.scheme(), session.0.simple(), self.suffix)
    }

    /// `host` is a request's Host header.
    pub fn addressee(&self, host: &str) -> Addressee {
        let name = host.split(':').next().unwrap_or_default().trim_end_matches('.').to_lowercase();
        let Some(label) = name.strip_suffix(&self.suffix) else { return Addressee::Hangar };
        let parse = |(port, session): (&str, &str)| {
            Some(Preview { session: SessionId(session.parse().ok()?), port: port.parse().ok()? })
        };
        label.split_once('-').and_then(parse).map_or(Addressee::Nothing, Addressee::Preview)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_the_domain_is_a_preview_or_nothing() {
        let site: Url = "https://hangar.example.com:8443".parse().unwrap();
        let origins = Origins::new(site.clone(), " *.Previews.example. ").unwrap();
        let preview = Preview { session: SessionId::random(), port: 5173 };
        let host = origins.of(preview).replace("https://", "");
        assert!(host.ends_with(".previews.example:8443"), "{host}");
        assert_eq!(origins.addressee(&host.to_uppercase()), Addressee::Preview(preview));
        assert_eq!(origins.addressee("www.previews.example"), Addressee::Nothing);
        assert_eq!(origins.addressee("hangar.example.com"), Addressee::Hangar);
        assert!(
            Origins::new(site.clone(), "example.com").is_err() && Origins::new(site, "https://a").is_err()
        );
    }
}
