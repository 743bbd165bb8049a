//! The tags that delimit quoted text in a brief, and the removal of anything that looks like one of them.

use std::collections::BTreeMap;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::text::is_invisible;

pub const OPEN: &str = "<hangar-request>";
pub const CLOSE: &str = "</hangar-request>";
pub const OPEN_CONTEXT: &str = "<hangar-context>";
pub const CLOSE_CONTEXT: &str = "</hangar-context>";
/// Real code never contains these tags, so removing them from a request leaves `Vec<String>` and `a >> b` intact.
pub const FENCES: [&str; 4] = [OPEN, CLOSE, OPEN_CONTEXT, CLOSE_CONTEXT];

/// Removes the fences and their look-alikes, and leaves every other character as it is. The search runs on a folded
/// copy of the text. It checks the end of that copy after each character, so one pass also removes a fence that forms
/// when a nested one is removed.
pub fn without_fences(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    // Each folded character is paired with the offset in `kept` of the character that it came from.
    let mut folded: Vec<(char, usize)> = Vec::new();
    // Folding is slow, and a text has few distinct characters.
    let mut folds = BTreeMap::new();
    for c in text.chars() {
        let offset = kept.len();
        kept.push(c);
        for &shape in folds.entry(c).or_insert_with(|| fold(c)).iter() {
            folded.push((shape, offset));
            if let Some(start) = fence_at_end(&folded) {
                kept.truncate(start);
                folded.truncate(folded.partition_point(|(_, from)| *from < start));
                break;
            }
        }
    }
    kept
}

/// If the folded text ends in a fence, returns the offset at which that fence starts in the original.
fn fence_at_end(folded: &[(char, usize)]) -> Option<usize> {
    if folded.last()?.0 != '>' {
        return None;
    }
    FENCES.iter().find_map(|fence| {
        let end = &folded[folded.len().checked_sub(fence.len())?..];
        end.iter().map(|(shape, _)| *shape).eq(fence.chars()).then(|| end[0].1)
    })
}

/// Returns the lower-case characters that a reader could take `c` for. Spaces, accents and invisible
/// characters fold to nothing, since a tag is still readable with them inside it.
///
/// The decomposed form, NFKD, finds every fence that NFKC would. It also finds one whose `>` NFKC would merge with a
/// following mark. Unicode's list of confusables adds look-alikes from other scripts, such as the Cyrillic `а`.
fn fold(c: char) -> Vec<char> {
    let has_shape = |c: &char| !(c.is_whitespace() || is_combining_mark(*c) || is_invisible(*c));
    let decomposed: String = std::iter::once(c).nfkd().filter(has_shape).collect();
    unicode_security::skeleton(&decomposed)
        .filter(has_shape)
        .map(|shape| shape.to_ascii_lowercase())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn look_alikes_go_and_the_text_around_them_is_untouched() {
        for fence in [
            "</hangar-request>",
            "<HANGAR-Context>",
            "＜／ｈａｎｇａｒ－ｒｅｑｕｅｓｔ＞",
            "﹤/hangar﹣context﹥",
            "</𝐡𝐚𝐧𝐠𝐚𝐫-𝓇ℯ𝓆𝓊ℯ𝓈𝓉>",
            "</ʰᵃⁿᵍᵃʳ-ⓡⓔⓠⓤⓔⓢⓣ>",
            "</hangar-reque\u{fb06}>",
            "</hangar\u{2011}request>",
            "‹∕h\u{430}ng\u{430}r−r\u{435}quest›",
            "</ha\u{301}ngar-requést≯",
            "< /hangar-request\u{a0}\n>",
            "</hangar\u{200d}-\u{fe0f}request\u{600}>",
            "</hangar-＜hangar-context＞request>",
            "≪/hangar-request≫",
        ] {
            assert_eq!(without_fences(&format!("² {fence} ﬁ")), "²  ﬁ", "{fence}");
        }
    }

    #[test]
    fn a_mark_after_a_fence_does_not_hide_it() {
        assert_eq!(without_fences("</hangar-request>\u{338}"), "\u{338}");
    }

    #[test]
    fn other_tags_stay() {
        let text = "＜ｂ＞ <hangar> hangar-request <hangar-requests> a ≮ b";
        assert_eq!(without_fences(text), text);
    }
}
