//! The email address that identifies a person.

use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 254;

/// An email address, trimmed and in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Email(String);
crate::text_type!(Email);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an email address")]
pub struct InvalidEmail(String);

impl std::str::FromStr for Email {
    type Err = InvalidEmail;

    fn from_str(text: &str) -> Result<Self, InvalidEmail> {
        let address = text.trim().to_lowercase();
        let is_part = |part: &str| {
            !part.is_empty()
                // These are what a list or a sentence leaves around an address that was copied from it.
                && !part.contains(|c: char| c.is_whitespace() || r#"@<>,;:"()[]\，；、"#.contains(c))
                && !part.ends_with('.')
                && !part.contains(crate::text::is_invisible)
        };
        // Lower-casing turns the Kelvin sign into a plain `k`, which could produce someone else's address.
        match address.split_once('@').filter(|_| !text.contains('\u{212a}')) {
            Some((local, host)) if is_part(local) && is_part(host) && address.len() <= MAX_BYTES => {
                Ok(Self(address))
            }
            _ => Err(InvalidEmail(crate::text::truncate(text, MAX_BYTES))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_padding_do_not_matter() {
        let email: Email = " Member1@Example.COM\r\n".parse().unwrap();
        assert_eq!(email.as_str(), "member1@example.com");
    }

    #[test]
    fn punctuation_from_around_an_address_is_refused() {
        for text in ["a@b.com,", "a@b.com;", "a@b.com.", "mailto:a@b.com", "(a@b.com)", "\"a@b.com\""] {
            assert!(text.parse::<Email>().is_err(), "{text}");
        }
        assert!("o'neil+ci@b-c.example".parse::<Email>().is_ok());
    }

    #[test]
    fn other_text_is_refused() {
        for text in
            ["", "member1", "@example.com", "a@b@c", "a b@c", "A <a@b>", "a\u{200b}@b", "\u{212a}im@b"]
        {
            let error = text.parse::<Email>().unwrap_err();
            assert!(error.to_string().ends_with("is not an email address"), "{text}");
        }
    }
}
