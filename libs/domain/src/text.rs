//! Text helpers that several crates share.

use unicode_properties::{GeneralCategory, UnicodeEmoji, UnicodeGeneralCategory};

use crate::outcome::Cause;
pub use crate::shorten::{keep_ends, tail, truncate};

/// Parses an optional field, and treats a blank value as absent. A parse error becomes a [`Cause`] with `reason`.
pub fn optional<T: std::str::FromStr<Err: ToString>>(
    field: &Option<String>,
    reason: impl AsRef<str>,
) -> Result<Option<T>, Cause> {
    let text = field.as_deref().filter(|text| !text.trim().is_empty());
    text.map(str::parse).transpose().map_err(|error| Cause::new(reason, error))
}

/// Matches `text` against a glob. `*` matches any text, including slashes. `**/` matches zero or more directories.
pub fn matches_pattern(text: &str, pattern: &str) -> bool {
    regex::Regex::new(&glob_as_regex(pattern)).is_ok_and(|pattern| pattern.is_match(text))
}

pub(crate) fn glob_as_regex(pattern: &str) -> String {
    let pieces =
        pattern.split("**/").map(|piece| piece.split('*').map(regex::escape).collect::<Vec<_>>().join(".*"));
    format!("(?s)^{}$", pieces.collect::<Vec<_>>().join("(?:.*/)?"))
}

/// True if `text` is an emoji. Unicode also classes digits and `#` as emoji characters, for use in keycaps, so pure
/// ASCII is rejected.
pub fn is_emoji(text: &str) -> bool {
    text.len() <= 40
        && !text.is_ascii()
        && text.chars().all(UnicodeEmoji::is_emoji_char_or_emoji_component)
        && !text.starts_with(is_invisible)
}

/// True for control and format characters, and for Unicode's other default-ignorable code points.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || c.general_category() == GeneralCategory::Format
        || matches!(c,
            '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
            | '\u{2065}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}'
            | '\u{fff0}'..='\u{fff8}' | '\u{e0000}'..='\u{e0fff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stars_are_special_in_a_pattern() {
        assert!(matches_pattern("tests/a/b.pem", "tests/*.pem") && matches_pattern("keys/a", "**/keys/**"));
        assert!(!matches_pattern("monkeys/a", "**/keys/**") && !matches_pattern("axpem", "a.pem"));
    }
}
