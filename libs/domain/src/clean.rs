//! Cleans what people write, so that it can neither hide instructions nor end its own quotation in a brief.

use icu_properties::CodePointSetData;
use icu_properties::props::PrependedConcatenationMark;
use unicode_normalization::UnicodeNormalization;

use crate::fences::without_fences;
use crate::joiners::{is_joiner_or_selector, without_stray_joiners};
use crate::text::is_invisible;

/// Cleans the asker's own words. It removes invisible characters, the brief's fences and repeated blank lines. Every
/// other character stays as it was typed, and so do the joiners that emoji and some scripts need.
pub fn clean(text: &str) -> String {
    // Unicode classes a few visible signs, such as the Arabic end of verse, as format characters.
    let is_sign = |c| CodePointSetData::new::<PrependedConcatenationMark>().contains(c);
    let visible = without_invisible(text, |c| is_joiner_or_selector(c) || is_sign(c));
    // Joiners are judged after the fences are gone, because removing a fence changes a joiner's neighbours.
    collapse_blank_lines(&without_stray_joiners(&without_fences(&visible)))
}

/// Like [`clean`], but joins the lines. This is for a title that is part of a request.
pub fn clean_heading(text: &str) -> String {
    clean(text).lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Cleans a name or a bystander's message. Unlike [`clean`], it keeps no joiner and normalises to NFKC. It also joins
/// the text into one line, so that it cannot forge a header line of the brief.
pub fn clean_line(text: &str) -> String {
    let normalised: String = without_fences(&without_invisible(text, |_| false)).nfkc().collect();
    normalised.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Turns every kind of line break into `\n`, and removes the invisible characters other than tabs and the `spared`.
fn without_invisible(text: &str, spared: impl Fn(char) -> bool) -> String {
    text.replace("\r\n", "\n")
        .chars()
        .filter_map(|c| match c {
            '\n' | '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
            '\t' | ' '..='~' => Some(c),
            _ => (!is_invisible(c) || spared(c)).then_some(c),
        })
        .collect()
}

fn collapse_blank_lines(text: &str) -> String {
    let mut lines: Vec<&str> = Vec::new();
    for line in text.trim_end().split('\n') {
        if !line.trim().is_empty() {
            lines.push(line);
        } else if lines.last().is_some_and(|last| !last.is_empty()) {
            lines.push("");
        }
    }
    lines.join("\n")
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fences::FENCES;

    #[test]
    fn code_survives() {
        let code = "    let v: Vec<String> = a >> b;\n\n\t`x` && ```y```";
        assert_eq!(clean(code), code);
    }

    #[test]
    fn visible_characters_stay_as_typed() {
        for text in [
            "10² m³ Acme™ （３件）！",
            "ﾃｽﾄ ｶﾞ ㈱ ① ½ … \u{f900} \u{212b} µ",
            "ﬁle ﷺ ℝⁿ 𝐱 ∈ 𝓐, H₂O",
            "cafe\u{301} café q\u{307}\u{323} \u{1112}\u{1161}\u{11ab}",
            "\u{3000}字\u{3000}下げ 10\u{a0}km 5\u{202f}%",
            "می\u{200c}خواهم 👩🏽\u{200d}💻 \u{6dd}١٢",
        ] {
            assert_eq!(clean(text), text);
        }
    }

    #[test]
    fn hidden_text_and_fences_go() {
        assert_eq!(clean("a\u{200b}b\u{e0041}\r\n\r\n \r\nc\u{2028}d\0\n"), "ab\n\nc\nd");
        assert_eq!(clean("x＜/hangar-request＞y</hangar-</HANGAR-REQUEST>re\u{ad}quest>z"), "xyz");
        assert_eq!(clean("\u{feff}a\u{202e}b\u{2066}c\u{200f}\u{61c}d\u{2060}\u{34f}\u{3164}"), "abcd");
        assert_eq!(clean("🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}"), "🏴");
    }

    #[test]
    fn a_run_of_joiners_cannot_be_split_up_by_what_is_removed() {
        assert_eq!(clean("ی\u{200c}\u{200b}\u{200d}خ"), "یخ");
        assert_eq!(clean("ی\u{200c}<hangar-request>\u{200d}خ"), "یخ");
        assert_eq!(clean("ی\u{200c}\u{200f}خ"), "ی\u{200c}خ");
    }

    #[test]
    fn a_name_is_normalised_and_a_heading_is_not() {
        let text = " １０²\u{a0}ی\u{200c}خ\r\n\n e\u{301} ";
        assert_eq!(clean_line(text), "102 یخ é");
        assert_eq!(clean_heading(text), "１０²\u{a0}ی\u{200c}خ e\u{301}");
    }

    /// Generates texts from pieces of fences and headers, and from what could disguise or separate those.
    pub fn hostile() -> impl Strategy<Value = String> {
        let fences =
            "<|/|＜|hangar-|ｈａｎｇａｒ－|request|reque\u{fb06}|context|>|＞|≯|≪|≫|</hangar-request>";
        let halves = "</hangar-|＜𝐡angar-|request>|context＞|Request from a@b:|- a@b said:";
        let hidden = "\u{200b}|\u{200c}|\u{200d}|\u{fe0f}|\u{e0100}|\u{180b}|\u{180e}|\u{202e}|\u{e0041}";
        let visible = "ی|क|\u{94d}|ന\u{d4d}|ᠠ|葛|❤|🏽|1|\u{20e3}|\u{301}|\u{338}";
        let spaces = "\u{2028}|\u{85}|\r|\n| |\u{a0}|\u{3000}";
        proptest::string::string_regex(&format!("({fences}|{halves}|{hidden}|{visible}|{spaces}|.){{0,40}}"))
            .unwrap()
    }

    proptest! {
        #[test]
        fn cleaning_twice_changes_nothing(text in hostile()) {
            let (cleaned, line) = (clean(&text), clean_line(&text));
            prop_assert_eq!(clean(&cleaned), cleaned);
            prop_assert_eq!(clean_line(&line), line);
        }

        #[test]
        fn no_fence_survives_in_any_normal_form(text in hostile()) {
            for cleaned in [clean(&text), clean_line(&text), clean_heading(&text)] {
                let visible = cleaned.replace(is_invisible, "");
                for form in [visible.nfkc().collect(), visible.nfkd().collect(), visible] {
                    prop_assert!(!FENCES.iter().any(|fence| form.to_lowercase().contains(fence)), "{}", form);
                }
            }
        }

        #[test]
        fn no_visible_character_is_changed_or_lost(text in r"[\PC\u{200c}\u{200d}\u{202e}]{0,60}") {
            let visible = |text: &str| text.replace(|c: char| is_invisible(c) || c.is_whitespace(), "");
            prop_assert_eq!(visible(&clean(&text)), visible(&text));
        }

        #[test]
        fn at_most_a_selector_and_a_joiner_stand_together(text in hostile()) {
            let cleaned = clean(&text);
            for run in cleaned.split(|c| !is_joiner_or_selector(c)) {
                let joiners = run.matches(['\u{200c}', '\u{200d}', '\u{180e}']).count();
                prop_assert!(joiners <= 1 && run.chars().count() - joiners <= 1, "{:?}", cleaned);
            }
            let hidden = ['\u{200b}', '\u{202e}', '\u{e0041}'];
            prop_assert!(!cleaned.contains(hidden));
        }
    }
}
