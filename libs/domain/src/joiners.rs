//! Decides which joiners and variation selectors are part of the writing. These characters are invisible themselves,
//! but emoji and many scripts look wrong without them. Anywhere else they could only carry hidden data.

use std::sync::LazyLock;

use icu_properties::props::{
    EmojiModifier, ExtendedPictographic, GeneralCategory, GeneralCategoryGroup, IndicSyllabicCategory,
    JoiningType, Script, UnifiedIdeograph, VariationSelector,
};
use icu_properties::script::ScriptWithExtensions;
use icu_properties::{CodePointMapData, CodePointSetData};
use unicode_normalization::char::is_combining_mark;

const NON_JOINER: char = '\u{200c}';
const JOINER: char = '\u{200d}';
const MONGOLIAN_VOWEL_SEPARATOR: char = '\u{180e}';
const TEXT_STYLE: char = '\u{fe0e}';
const EMOJI_STYLE: char = '\u{fe0f}';
const KEYCAP: char = '\u{20e3}';
const MALAYALAM_VIRAMA: char = '\u{d4d}';

/// The scripts that use joiners: the cursive ones, such as Arabic and Mongolian, and those that form conjuncts with a
/// virama, such as Devanagari, Sinhala and Khmer.
static JOINING_SCRIPTS: LazyLock<Vec<Script>> = LazyLock::new(|| {
    let syllabic = CodePointMapData::<IndicSyllabicCategory>::new();
    let ranges = CodePointMapData::<JoiningType>::new()
        .iter_ranges_for_value(JoiningType::DualJoining)
        .chain(syllabic.iter_ranges_for_value(IndicSyllabicCategory::Virama))
        .chain(syllabic.iter_ranges_for_value(IndicSyllabicCategory::InvisibleStacker));
    let mut scripts: Vec<_> = ranges.flatten().map(|c| CodePointMapData::<Script>::new().get32(c)).collect();
    scripts.retain(|script| ![Script::Common, Script::Inherited].contains(script));
    scripts.sort();
    scripts.dedup();
    scripts
});

pub fn is_joiner_or_selector(c: char) -> bool {
    matches!(c, JOINER | NON_JOINER | MONGOLIAN_VOWEL_SEPARATOR) || is_selector(c)
}

/// Removes each joiner and variation selector that is not part of an emoji or of a word. At most one selector and one
/// joiner remain between two visible characters.
pub fn without_stray_joiners(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    let mut rest = text.trim_start_matches(is_joiner_or_selector).chars().peekable();
    let mut base = ' ';
    while let Some(before) = rest.next() {
        kept.push(before);
        if !is_combining_mark(before) && !is_skin_tone(before) {
            base = before;
        }
        let run: Vec<_> = std::iter::from_fn(|| rest.next_if(|c| is_joiner_or_selector(*c))).collect();
        kept.extend(Gap { base, before, after: rest.peek().copied() }.meaningful_part(&run));
    }
    kept
}

/// The place between two visible characters.
struct Gap {
    /// The last character before the gap that is not a mark or a skin tone, and so the one that those belong to.
    base: char,
    before: char,
    after: Option<char>,
}

impl Gap {
    /// Returns the start of `run` that has a meaning in this gap.
    fn meaningful_part<'a>(&self, run: &'a [char]) -> &'a [char] {
        match *run {
            [only] if self.takes_selector(only) || self.takes_joiner(only) => run,
            [selector, joiner] if self.takes_selector(selector) && self.takes_joiner(joiner) => run,
            // An emoji is complete with its first selector, so it keeps its style whatever follows.
            [style @ (TEXT_STYLE | EMOJI_STYLE), ..] if self.takes_selector(style) => &run[..1],
            _ => &[],
        }
    }

    fn takes_selector(&self, selector: char) -> bool {
        let is_ideograph = || CodePointSetData::new::<UnifiedIdeograph>().contains(self.before);
        match selector {
            EMOJI_STYLE if matches!(self.before, '0'..='9' | '#' | '*') => self.after == Some(KEYCAP),
            TEXT_STYLE | EMOJI_STYLE => is_pictograph(self.before),
            '\u{180b}'..='\u{180d}' | '\u{180f}' => is_letter_of(self.before, Script::Mongolian),
            '\u{fe00}' => {
                let scripts = [Script::Myanmar, Script::PhagsPa, Script::Manichaean];
                is_ideograph() || scripts.into_iter().any(|script| is_letter_of(self.before, script))
            }
            // An ideograph's variants are numbered from the first of 240 selectors, and 32 are plenty. With all of
            // them, each ideograph could hide a byte of text.
            '\u{fe01}' | '\u{fe02}' | '\u{e0100}'..='\u{e011f}' => is_ideograph(),
            _ => false,
        }
    }

    fn takes_joiner(&self, joiner: char) -> bool {
        match joiner {
            JOINER if is_pictograph(self.base) => {
                (self.before == self.base || is_skin_tone(self.before))
                    && self.after.is_some_and(is_pictograph)
            }
            // A consonant, a virama and a joiner spell one Malayalam letter, a chillu, which often ends a word.
            JOINER if self.before == MALAYALAM_VIRAMA => is_letter_of(self.base, Script::Malayalam),
            JOINER | NON_JOINER => JOINING_SCRIPTS.iter().any(|script| self.is_within_word_of(*script)),
            MONGOLIAN_VOWEL_SEPARATOR => self.is_within_word_of(Script::Mongolian),
            _ => false,
        }
    }

    /// A mark may stand on either side of the gap, as a virama does before it in Hindi and after it in Bengali.
    fn is_within_word_of(&self, script: Script) -> bool {
        let continues = |c| is_letter_of(c, script) || (is_combining_mark(c) && has_script(c, script));
        is_letter_of(self.base, script) && self.after.is_some_and(continues)
    }
}

fn is_selector(c: char) -> bool {
    !c.is_ascii() && CodePointSetData::new::<VariationSelector>().contains(c)
}

fn is_pictograph(c: char) -> bool {
    CodePointSetData::new::<ExtendedPictographic>().contains(c)
}

fn is_skin_tone(c: char) -> bool {
    !c.is_ascii() && CodePointSetData::new::<EmojiModifier>().contains(c)
}

fn is_letter_of(c: char, script: Script) -> bool {
    has_script(c, script)
        && GeneralCategoryGroup::Letter.contains(CodePointMapData::<GeneralCategory>::new().get(c))
}

fn has_script(c: char, script: Script) -> bool {
    ScriptWithExtensions::new().has_script(c, script)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_kept(texts: &[&str]) {
        for text in texts {
            assert_eq!(without_stray_joiners(text), *text);
            assert_eq!(without_stray_joiners(&format!("a {text}.")), format!("a {text}."));
        }
    }

    #[test]
    fn emoji_stay_whole() {
        assert_kept(&[
            "👨\u{200d}👩\u{200d}👧\u{200d}👦",
            "👩🏽\u{200d}💻",
            "🧑🏿\u{200d}🦰",
            "👩🏻\u{200d}❤\u{fe0f}\u{200d}💋\u{200d}👨🏿",
            "🏳\u{fe0f}\u{200d}⚧\u{fe0f}",
            "🏃🏽\u{200d}♀\u{fe0f}\u{200d}➡\u{fe0f}",
            "🙂\u{200d}↔\u{fe0f}",
            "🏴\u{200d}☠\u{fe0f}",
            "1\u{fe0f}\u{20e3}#\u{fe0f}\u{20e3}*\u{fe0f}\u{20e3}",
            "™\u{fe0f} ℹ\u{fe0f} ㊗\u{fe0f} ☺\u{fe0e} ⌚\u{fe0e} 🇮🇷",
        ]);
    }

    #[test]
    fn words_keep_their_joiners() {
        assert_kept(&[
            "می\u{200c}خواهم کتاب\u{200c}ها",
            "خانه\u{654}\u{200c}ها",
            "خوش\u{200c}آمدید بے\u{200c}حد",
            "ب\u{640}\u{200d}ب",
            "क्\u{200d}ष क्\u{200c}ष ज\u{93c}्\u{200d}य",
            "র\u{200d}্যাব",
            "ශ්\u{200d}රී ක\u{200d}්ව",
            "ಸಾಫ್ಟ್\u{200c}ವೇರ್ ఫైల్\u{200c}లు",
            "അവന്\u{200d}",
            "ប\u{200c}៊ី",
            "ᠮᠣᠩ\u{200d}ᠭᠣᠯ ᠬᠠᠷ\u{180e}ᠠ ᠰᠢᠨ\u{180b}\u{180e}ᠡ",
        ]);
    }

    #[test]
    fn letters_keep_their_variants() {
        assert_kept(&[
            "葛\u{e0100}飾区",
            "渡邉\u{e0110}さん",
            "辻\u{e0101}",
            "神\u{fe00}",
            "ᠠ\u{180b}",
            "က\u{fe00}",
        ]);
    }

    #[test]
    fn joiners_and_selectors_go_everywhere_else() {
        for text in [
            "\u{200d}a\u{200c}b\u{200d}c\u{fe0f}d\u{fe00}e\u{e0100}f\u{180b}g\u{180e}h\u{200d}",
            "д\u{200d}а 日\u{200c}本 か\u{e0100}な 한\u{200d}글 ก\u{200c}ข e\u{301}\u{200d}e",
            "1\u{fe0f}2\u{200d}3 #\u{fe0e} 🇮\u{200d}🇷\u{fe0f} 🏽\u{200d}🏽",
            "\u{200c}می\u{200c} \u{200c}ها\u{200c}\nی\u{200c}a\u{200c}ی\u{200c}क्\u{200d}",
            "👩\u{200d} \u{200d}👩\u{200c}👩\u{200d}a 👩\u{e0100} ب\u{fe0f}ب 葛\u{fe0f} 葛\u{e0151}",
            " ്\u{200d}",
        ] {
            assert_eq!(without_stray_joiners(text), text.replace(is_joiner_or_selector, ""));
        }
    }

    #[test]
    fn a_run_carries_no_data() {
        for (text, kept) in [
            ("ی\u{200c}\u{200c}خ", "یخ"),
            ("क्\u{200d}\u{200c}\u{200d}ष", "क्ष"),
            ("👩\u{200d}\u{200d}💻", "👩💻"),
            ("葛\u{e0100}\u{e0101}飾", "葛飾"),
            ("ᠠ\u{180b}\u{180c}ᠠ", "ᠠᠠ"),
            ("❤\u{fe0f}\u{fe0e}\u{e0158}\u{200d}", "❤\u{fe0f}"),
        ] {
            assert_eq!(without_stray_joiners(text), kept);
        }
    }
}
