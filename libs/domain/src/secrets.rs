//! The credential formats that are redacted in a console and refused in a push.

use std::sync::LazyLock;

use regex::bytes::Regex;
use sha2::{Digest, Sha256};

use crate::text::matches_pattern;

const IN_URL: &str = "a password in a URL";
/// The kinds of secret whose patterns can also match a placeholder.
const LOOSE_KINDS: [&str; 3] = ["a model API key", "an Authorization header", "an API key"];

/// Each kind of secret, with a pattern that captures the secret in exactly one group. A secret must be a single word,
/// and a match may depend only on the text before it on the same line. That lets a stream be scrubbed word by word.
const PATTERNS: &[(&str, &str)] = &[
    ("a Hangar token", r"(hg[acdpsv]_[0-9a-f]{32,})"),
    ("a model API key", r"(sk-(?:ant|proj|svcacct)-[\w-]{16,})"),
    ("a model API key", r"(?:\b|\\n)(sk-[A-Za-z0-9]{32,})"),
    ("a GitHub token", r"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,})"),
    ("a GitLab token", r"(gl(?:pat|dt|rt|ptt)-[\w.-]{20,})"),
    ("an AWS access key", r"((?:AKIA|ASIA)[A-Z0-9]{16})"),
    ("a Google API key", r"(AIza[\w-]{35})"),
    ("a Slack token", r"(xox[abeprs]-[A-Za-z0-9-]{16,}|xapp-\d-[A-Za-z0-9-]{16,})"),
    ("a Slack webhook", r"hooks\.slack\.com/services/([A-Za-z0-9/]{24,})"),
    ("a Stripe key", r"([rs]k_live_[A-Za-z0-9]{16,})"),
    ("a package registry's token", r"(npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{40,}|hf_[A-Za-z]{34,})"),
    ("a JSON Web Token", r"(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"),
    (IN_URL, r"://[\w.%+-]*:([!%&(-.0-9:;=A-Z^_a-z~][!$%&(-.0-9:;=A-Z^_a-z~]*)@"),
    (
        "an Authorization header",
        r#"(?i:authorization["']?[:=] *["']?(?:bearer|basic|token) +)([\w.~+/=-]{16,})"#,
    ),
    (
        "an API key",
        r#"(?i:(?:aws_secret_access_key|aws_session_token|x-api-key)["']? *[:=] *["']?)([\w+/=-]{24,})"#,
    ),
];

/// Matches a private key's BEGIN line only if key data follows, because source code may merely mention that line.
const PRIVATE_KEY: &str = r#"(?-u:(-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)(?:[\s"'+,]|\\[rn]|[\w-]+: [^\n]*\n)*[A-Za-z0-9+/]{40})"#;

static IN_FILES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("{}|{PRIVATE_KEY}", combined_pattern())).expect("valid patterns"));
/// Matches a placeholder password in a URL, or any password for a local or example host. Nearly every repository has
/// such a URL, in a README or a Compose file.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"(?:my|your|the)?[-_]?(?:pass(?:word|wd)?|pwd|secret|token)|postgres|root|admin|guest|test|changeme|example|[x*.]+|%s|%\(\w+\)s";
    let hosts = r"(?:localhost|127\.0\.0\.1|(?:[\w.-]+\.)?example\.(?:com|org|net))(?:[^\w.-]|$)";
    Regex::new(&format!("(?i-u)^(?:(?:{words})@|[^@]*@{hosts})")).expect("a valid pattern")
});

pub(crate) fn combined_pattern() -> String {
    format!("(?-u:{})", PATTERNS.iter().map(|(_, pattern)| *pattern).collect::<Vec<_>>().join("|"))
}

/// The keys that providers print in their documentation.
static DOCUMENTED_EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    let examples = [
        "^(?:AKIA|ASIA)[A-Z0-9]*EXAMPLE",
        "^[A-Za-z0-9+/]{30}EXAMPLEKEY$",
        "^gh[pousr]_16C7e42F292c6912E7710c838347Ae178B4a$",
        "^ghr_1B4a2e77838347a7E420ce178F2E7c6912E169246c34E1ccbF66C46812d16D5B1A9Dc86A1498$",
        "^AIzaSyDaGmWKa4JsXZ-HjGw7ISLn_3namBGewQe$",
        "^T0+/B0+/X+$",
        // This is the start of the payload in jwt.io's sample tokens.
        r"\.eyJzdWIiOiIxMjM0NTY3ODkwIiwibmFtZSI6IkpvaG4gRG9l",
    ];
    Regex::new(&examples.join("|")).expect("valid patterns")
});
/// How much of a private key tells it from another. Its first line does not, since that mostly names the algorithm.
const MAX_KEY_BYTES: usize = 8 * 1024;

/// A secret that was found in a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Secret {
    pub kind: &'static str,
    /// A hash that is equal for the same secret in any file.
    pub identity: [u8; 32],
}

/// Returns the kind of the first secret in a file, ignoring placeholders.
pub fn find(bytes: &[u8]) -> Option<&'static str> {
    find_all(bytes).next().map(|secret| secret.kind)
}

/// Finds every secret in a file, ignoring placeholders and providers' documented examples.
pub fn find_all(bytes: &[u8]) -> impl Iterator<Item = Secret> {
    IN_FILES.captures_iter(bytes).filter_map(|found| {
        let (index, secret) =
            found.iter().skip(1).enumerate().find_map(|(index, group)| Some((index, group?)))?;
        let kind = PATTERNS.get(index).map_or("a private key", |(kind, _)| kind);
        let is_placeholder = match kind {
            IN_URL => {
                let password = secret.as_bytes();
                PLACEHOLDER.is_match(&bytes[secret.start()..])
                    || found.get_match().as_bytes().starts_with(&[b"://", password, b":"].concat())
            }
            // The patterns in `LOOSE_KINDS` also match placeholders such as YOUR_ACCESS_TOKEN.
            _ => {
                LOOSE_KINDS.contains(&kind)
                    && !secret.as_bytes().iter().any(u8::is_ascii_digit)
                    && secret.as_bytes().iter().any(|byte| b"_-".contains(byte))
                    && secret.len() < 48
            }
        };
        if is_placeholder || DOCUMENTED_EXAMPLE.is_match(secret.as_bytes()) {
            return None;
        }
        let identity = match PATTERNS.get(index) {
            Some(_) => Sha256::digest(secret.as_bytes()),
            None => Sha256::digest(key_data(&bytes[secret.end()..])),
        };
        Some(Secret { kind, identity: identity.into() })
    })
}

/// The letters and digits of a private key, from the text after its BEGIN line.
fn key_data(text: &[u8]) -> Vec<u8> {
    let text = &text[..text.len().min(MAX_KEY_BYTES)];
    let end = text.windows(5).position(|dashes| dashes == b"-----").unwrap_or(text.len());
    text[..end].iter().copied().filter(u8::is_ascii_alphanumeric).collect()
}

/// Whether one of a Repository's `allowPaths` names the file, or a folder above it.
pub fn is_allowed(path: &str, allow_paths: &[String]) -> bool {
    allow_paths
        .iter()
        .any(|entry| matches_pattern(path, entry) || matches_pattern(path, &format!("{entry}/*")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_documented_example_is_no_secret_and_two_keys_with_one_beginning_differ() {
        let examples = "AKIAIOSFODNN7EXAMPLE aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY \
            https://hooks.slack.com/services/T00000000/B00000000/XXXXXXXXXXXXXXXXXXXXXXXX";
        assert_eq!(find(examples.as_bytes()), None);
        let key = |indent: &str, end: &str| {
            let text =
                format!("-----BEGIN PRIVATE KEY-----\n{indent}{}\n{indent}{end}\n-----END", "Zq7".repeat(20));
            find_all(text.as_bytes()).next().unwrap()
        };
        assert_eq!(key("", "one"), key("  ", "one"));
        assert_ne!(key("", "one"), key("", "two"));
    }

    #[test]
    fn a_placeholder_is_no_secret_and_hides_none() {
        let harmless = "postgres://app:password@db redis://:Zq7Zq7@localhost:6379 if line == \"-----BEGIN PRIVATE KEY-----\" { read() }";
        let words = "Authorization: Bearer YOUR_ACCESS_TOKEN task-proj-summary-card-header mysql://app:app@db amqp://a:%(password)s@b";
        assert_eq!([harmless, words].map(|text| find(text.as_bytes())), [None, None]);
        assert_eq!(
            find(format!("{harmless} redis://:{}@localhost.example.io", "Zq7").as_bytes()),
            Some(IN_URL)
        );
        assert_eq!(find(&[b"\xff\0AKIA".as_slice(), &[b'Q'; 16]].concat()), Some("an AWS access key"));
        assert_eq!(
            find(format!(r"-----BEGIN PRIVATE KEY-----\n{}", "Zq7".repeat(20)).as_bytes()),
            Some("a private key")
        );
    }
}
