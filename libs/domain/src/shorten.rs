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

/// Cuts the middle out of `text`, and says there how much is missing. The result has at most `max_bytes`, unless that
/// is too little for the note itself. A text of one line stays one line. Any other is cut between lines, if a line
/// break is near.
pub fn keep_ends(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let separator = if text.contains('\n') { '\n' } else { ' ' };
    let note = |bytes: usize| format!("{separator}[{bytes} bytes were cut here]{separator}");
    let half = max_bytes.saturating_sub(note(text.len()).len()) / 2;
    let start = &text[..text.floor_char_boundary(half)];
    let end = &text[text.ceil_char_boundary(text.len() - half)..];
    let start = start
        .rsplit_once('\n')
        .map(|(lines, _)| lines)
        .filter(|lines| lines.len() > half / 2)
        .unwrap_or(start);
    let end =
        end.split_once('\n').map(|(_, lines)| lines).filter(|lines| lines.len() > half / 2).unwrap_or(end);
    format!("{start}{}{end}", note(text.len() - start.len() - end.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn cuts_fall_between_characters_and_are_marked() {
        assert_eq!(truncate("ééééé", 10), "ééééé");
        assert_eq!(truncate("ééééé", 8), "éé…");
        assert_eq!(tail("aéééé", 8), "…éé");
    }

    #[test]
    fn a_cut_in_the_middle_falls_between_lines_and_is_stated() {
        let lines: Vec<_> = (1..=20).map(|line| format!("line {line:02}")).collect();
        assert_eq!(
            keep_ends(&lines.join("\n"), 64),
            "line 01\nline 02\n[129 bytes were cut here]\nline 19\nline 20"
        );
        assert_eq!(keep_ends(&"é".repeat(50), 37), "éé [92 bytes were cut here] éé");
    }

    proptest! {
        #[test]
        fn both_ends_are_kept_and_every_byte_is_accounted_for(text in "[aé😀\n]{0,300}", limit in 50..400_usize) {
            let short = keep_ends(&text, limit);
            prop_assert!(short.len() <= limit);
            if let Some((start, rest)) = short.split_once('[') {
                let (count, end) = rest.split_once(" bytes were cut here]").unwrap();
                let (start, end) = (&start[..start.len() - 1], &end[1..]);
                prop_assert!(!start.is_empty() && text.starts_with(start) && !end.is_empty() && text.ends_with(end));
                prop_assert_eq!(start.len() + count.parse::<usize>().unwrap() + end.len(), text.len());
            } else {
                prop_assert_eq!(short, text);
            }
        }
    }
}
