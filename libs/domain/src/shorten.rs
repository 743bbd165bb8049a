//! Shortens text to a number of bytes.

const ELLIPSIS: &str = "…";

/// Cuts `text` to at most `max_bytes`, and marks the cut.
pub fn truncate(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub(ELLIPSIS.len()));
    format!("{}{ELLIPSIS}", &text[..end])
}

/// Keeps the last `max_bytes` of `text`, since a failing program prints its error last.
pub fn tail(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let start = text.ceil_char_boundary(text.len() - max_bytes + ELLIPSIS.len());
    format!("{ELLIPSIS}{}", &text[start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters_and_are_marked() {
        assert_eq!(truncate("ééééé", 10), "ééééé");
        assert_eq!(truncate("ééééé", 8), "éé…");
        assert_eq!(tail("aéééé", 8), "…éé");
    }
}
