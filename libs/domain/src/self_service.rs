//! The rules for a repository that an admin adds on the web.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::RepositorySettings;
use crate::email::Email;
use crate::outcome::Cause;
use crate::patterns::{protected_branch, protected_path};
use crate::reason::Reason;
use crate::repository::RepositoryUrl;

/// These limits are those of the Repository resource.
const MAX_SCRIPT_BYTES: usize = 65536;
const MAX_ITEMS: usize = 256;
const MAX_ITEM_BYTES: usize = 1024;
const MAX_URL_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 63;
const MAX_FIX_CHECKS: u8 = 10;

/// What the platform team has marked `selfService`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// Each credential's URL prefix, by its name.
    pub credentials: BTreeMap<String, RepositoryUrl>,
    pub classes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Addition {
    pub name: String,
    pub url: RepositoryUrl,
    pub credential: String,
    pub settings: RepositorySettings,
}

impl Offer {
    pub fn is_usable(&self) -> bool {
        !self.credentials.is_empty() && !self.classes.is_empty()
    }

    /// Without a `name`, the repository is named after the end of its URL.
    pub fn addition(&self, url: &str, name: &str, settings: RepositorySettings) -> Result<Addition, Cause> {
        let url: RepositoryUrl = url.parse().map_err(|error| Cause::new(Reason::InvalidUrl, error))?;
        let identity = url.identity();
        // A forge might take such a URL for another repository's, whose access list would then not apply.
        if identity.ends_with(".git") || identity.contains('%') || url.as_str().len() > MAX_URL_BYTES {
            return Err(Cause::new(Reason::InvalidUrl, "give the URL as the forge shows it for cloning"));
        }
        let covering = self.credentials.iter().filter(|(_, prefix)| url.is_under(prefix));
        let (credential, _) =
            covering.max_by_key(|(_, prefix)| prefix.as_str().len()).ok_or_else(|| self.not_covered())?;
        let name = match name.trim() {
            "" => name_from(identity.rsplit('/').next().unwrap_or_default()),
            typed => typed.to_lowercase(),
        };
        if name.is_empty() || name != name_from(&name) {
            let rule =
                "a repository's name has up to 63 letters, digits and dashes, with no dash at either end";
            return Err(Cause::new(Reason::InvalidName, rule));
        }
        Ok(Addition { name, url, credential: credential.clone(), settings: self.validate(settings)? })
    }

    fn not_covered(&self) -> Cause {
        let message = match Vec::from_iter(self.credentials.values().map(RepositoryUrl::as_str)).join(" or ")
        {
            prefixes if prefixes.is_empty() => {
                "no credential is marked selfService in the chart's values".into()
            }
            prefixes => format!("only a repository under {prefixes} can be added on the web"),
        };
        Cause::new(Reason::NotSelfService, message)
    }

    /// Returns the settings in their clean form, with a class. The database checks that the class is on offer.
    pub fn validate(&self, typed: RepositorySettings) -> Result<RepositorySettings, Cause> {
        if typed.fix_checks > MAX_FIX_CHECKS {
            return Err(Cause::new(Reason::InvalidRequest, "fix_checks may be at most 10"));
        }
        let email = |text: &str| {
            let invalid = |error| Cause::new(Reason::InvalidPerson, error);
            text.parse::<Email>().map(|email| email.to_string()).map_err(invalid)
        };
        let class =
            typed.sandbox_class.map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty());
        Ok(RepositorySettings {
            sandbox_class: class.or_else(|| Some(self.default_class().into())),
            setup: script("setup", typed.setup)?,
            start: script("start", typed.start)?,
            check: script("check", typed.check)?,
            people: list("people", &typed.people, email)?,
            groups: list("groups", &typed.groups, |group| Ok(group.into()))?,
            protected_branches: list("protected_branches", &typed.protected_branches, protected_branch)?,
            protected_paths: list("protected_paths", &typed.protected_paths, protected_path)?,
            ..typed
        })
    }

    pub fn default_class(&self) -> &str {
        let has_default = self.classes.iter().any(|name| name == "default");
        self.classes.first().filter(|_| !has_default).map_or("default", String::as_str)
    }
}

fn name_from(text: &str) -> String {
    let dashed = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    String::from_iter(dashed.take(MAX_NAME_BYTES)).trim_matches('-').into()
}

fn script(field: &str, typed: Option<String>) -> Result<Option<String>, Cause> {
    match typed.filter(|text| !text.trim().is_empty()) {
        Some(text) if text.len() > MAX_SCRIPT_BYTES => {
            Err(Cause::new(Reason::InvalidRequest, format!("{field} may have at most 64 KiB")))
        }
        text => Ok(text.map(|text| text.replace("\r\n", "\n"))),
    }
}

fn list(
    field: &str,
    typed: &[String],
    clean: impl Fn(&str) -> Result<String, Cause>,
) -> Result<Vec<String>, Cause> {
    if typed.len() > MAX_ITEMS || typed.iter().any(|item| item.len() > MAX_ITEM_BYTES) {
        let message = format!("{field} may have at most {MAX_ITEMS} entries of {MAX_ITEM_BYTES} bytes");
        return Err(Cause::new(Reason::InvalidRequest, message));
    }
    typed.iter().map(|item| item.trim()).filter(|item| !item.is_empty()).map(clean).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn add(url: &str, name: &str, settings: Value) -> Result<Addition, Cause> {
        let credentials = json!({"all": "https://git.example.com/", "acme": "https://git.example.com/acme"});
        let offer: Offer = from_value(json!({"credentials": credentials, "classes": ["small"]})).unwrap();
        offer.addition(url, name, from_value(settings).unwrap())
    }

    #[test]
    fn a_pasted_url_gives_the_name_and_the_narrowest_credential() {
        let typed = json!({"people": [" Ada@Example.com", ""], "check": "make\r\n", "setup": " "});
        let Addition { name, credential, settings, .. } =
            add(" https://git.example.com/Acme/My_App.js.git/\n", "", typed).unwrap();
        assert_eq!([name, credential], ["my-app-js", "acme"]);
        assert_eq!(
            json!([settings.people, settings.check, settings.setup, settings.sandbox_class]),
            json!([["ada@example.com"], "make\n", null, "small"])
        );
    }

    #[test]
    fn each_refusal_has_its_reason() {
        let url = "https://git.example.com/acme/app";
        for (url, name, settings, reason) in [
            ("https://example.org/acme/app", "", json!({}), "NotSelfService"),
            ("git@git.example.com:acme/app.git", "", json!({}), "InvalidUrl"),
            ("https://git.example.com/acme/app.git.git", "", json!({}), "InvalidUrl"),
            (url, "two words", json!({}), "InvalidName"),
            (url, "", json!({"people": ["nobody"]}), "InvalidPerson"),
            (url, "", json!({"protected_paths": ["../up"]}), "InvalidPattern"),
            (url, "", json!({"fix_checks": 11}), "InvalidRequest"),
        ] {
            assert_eq!(add(url, name, settings).unwrap_err().reason, reason, "{url} {name}");
        }
    }
}
