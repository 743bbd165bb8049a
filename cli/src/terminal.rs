//! All that the program prints passes through here, so that no text from the server can control the terminal.
//!
//! Results go to standard output. Progress and the agent's console go to standard error. Writing can fail only if the
//! reader has gone, as `head` does, so failures are ignored.

use std::io::{IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// True for the characters that start an escape sequence, move the cursor, or reverse the direction of the text.
fn is_unsafe(c: char) -> bool {
    (c.is_control() && !['\n', '\t'].contains(&c))
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out each unsafe character. A carriage return stays only before a line feed, where it can overwrite nothing.
fn harmless(text: &str) -> String {
    let spelt = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() };
    Vec::from_iter(text.split("\r\n").map(|line| line.chars().map(spelt).collect::<String>())).join("\r\n")
}

/// JSON escapes only the first 32 control characters by itself.
fn harmless_json(value: &Value) -> String {
    let escaped = |c: char| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    format!("{value:#}").chars().map(escaped).collect()
}

/// Writes to standard error, without ending the line. The style is dropped unless that is a terminal.
pub fn progress(style: Style, text: &str) {
    write!(anstream::stderr(), "{style}{}{style:#}", harmless(text)).ok();
}

pub fn note(style: Style, text: &str) {
    progress(style, text);
    progress(PLAIN, "\n");
}

/// True if a person is there to type answers.
pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Asks a question that takes yes or no. With no one to ask, the answer is no.
pub fn confirm(question: &str) -> bool {
    if !is_interactive() {
        return false;
    }
    progress(BOLD, &format!("{question} [y/N] "));
    std::io::stdin()
        .lines()
        .next()
        .and_then(Result::ok)
        .is_some_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// Standard output, which gets either a command's text or its JSON.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn object(self, value: &Value) {
        if self.json {
            writeln!(std::io::stdout(), "{}", harmless_json(value)).ok();
        }
    }

    pub fn line(self, style: Style, text: &str) {
        self.text(style, text);
        self.text(PLAIN, "\n");
    }

    pub fn text(self, style: Style, text: &str) {
        if !self.json {
            write!(anstream::stdout(), "{style}{}{style:#}", harmless(text)).ok();
        }
    }

    /// Prints aligned columns under a heading on a terminal. Anywhere else it prints only the rows, separated by tabs.
    pub fn table<const COLUMNS: usize>(self, heading: [&str; COLUMNS], rows: &[[String; COLUMNS]]) {
        let rows = Vec::from_iter(
            rows.iter().map(|row| row.each_ref().map(|cell| cell.replace(['\t', '\n', '\r'], " "))),
        );
        if !std::io::stdout().is_terminal() {
            return rows.iter().for_each(|row| self.line(PLAIN, &row.join("\t")));
        }
        let heading = heading.map(String::from);
        let width = |column: usize| {
            rows.iter().chain([&heading]).map(|row| row[column].chars().count()).max().unwrap_or_default()
        };
        let widths: [usize; COLUMNS] = std::array::from_fn(width);
        for (style, row) in [(FAINT, &heading)].into_iter().chain(rows.iter().map(|row| (PLAIN, row))) {
            let cells = Vec::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")));
            self.line(style, cells.join("  ").trim_end());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_gets_through_as_text_or_as_json() {
        let hostile = "a\u{1b}]52;c;x\u{7}\u{9b}2J\rb\u{7f}\u{202e}é\t\r\n";
        assert_eq!(harmless(hostile), "a\\u{1b}]52;c;x\\u{7}\\u{9b}2J\\rb\\u{7f}\\u{202e}é\t\r\n");
        let json = harmless_json(&hostile.into());
        assert!(!json.contains(is_unsafe) && json.parse::<Value>().unwrap() == hostile, "{json}");
    }
}
