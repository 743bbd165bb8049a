//! Turns one file's patch into numbered lines of coloured code.

use std::fmt::Write;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use askama::filters::{Html, escape};
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// The lines that come after this time stay uncoloured, and so does a longer line.
const TIME_FOR_COLOURS: Duration = Duration::from_secs(1);
const MAX_COLOURED_BYTES: usize = 400;
/// These first lines are coloured however late it is. The first use of a syntax compiles it, which can take all that time.
const ALWAYS_COLOURED_LINES: usize = 50;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_nonewlines);
/// The CSS class for each kind of token. The first match wins.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let kinds = [
        ("comment", "comment"),
        ("string", "string"),
        ("keyword.operator", ""),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("constant", "constant"),
        ("entity.name", "name"),
        ("support.function", "name"),
    ];
    kinds.into_iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class))).collect()
});

pub struct Row {
    pub class: &'static str,
    /// The line's number before and after the change, as far as it exists then.
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub html: String,
}

/// Colours the lines of one side of a hunk. It carries such state as being inside a comment from line to line.
struct Painter(ParseState, ScopeStack);

impl Painter {
    fn new(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        // These languages have no syntax of their own here, and look enough like one that has.
        let extension = match name.rsplit('.').next().unwrap_or(name) {
            "ts" | "tsx" | "jsx" | "mjs" | "cjs" => "js",
            "kt" | "swift" | "dart" => "java",
            "toml" | "ini" => "properties",
            other => other,
        };
        let syntax =
            SYNTAXES.find_syntax_by_extension(extension).unwrap_or_else(|| SYNTAXES.find_syntax_plain_text());
        Self(ParseState::new(syntax), ScopeStack::new())
    }

    fn paint(&mut self, code: &str) -> Option<String> {
        let (steps, mut html) = (self.0.parse_line(code, &SYNTAXES).ok()?, String::new());
        for (range, step) in ScopeRangeIterator::new(&steps, code) {
            self.1.apply(step).ok()?;
            let Some(token) = code.get(range).filter(|token| !token.is_empty()).map(escaped) else {
                continue;
            };
            let is_in = |(kind, _): &&(Scope, _)| self.1.scopes.iter().any(|scope| kind.is_prefix_of(*scope));
            match CLASSES.iter().find(is_in) {
                Some((_, class)) if !class.is_empty() => {
                    write!(html, "<i class=\"{class}\">{token}</i>").ok()?
                }
                _ => html += &token,
            }
        }
        Some(html)
    }
}

fn escaped(text: &str) -> String {
    let Ok(escaped) = escape(text, Html);
    escaped.to_string()
}

/// Returns the rows for those of the patch's lines whose indexes are in `wanted`.
pub fn rows(path: &str, patch: &str, wanted: Range<usize>) -> Vec<Row> {
    rows_until(Instant::now() + TIME_FOR_COLOURS, path, patch, wanted)
}

fn rows_until(deadline: Instant, path: &str, patch: &str, wanted: Range<usize>) -> Vec<Row> {
    let fresh = || [Painter::new(path), Painter::new(path)];
    let (mut painters, mut numbers) = (fresh(), [0_u64; 2]);
    let has_time =
        |index| index < wanted.start.saturating_add(ALWAYS_COLOURED_LINES) || Instant::now() < deadline;
    let rows = patch.lines().take(wanted.end).enumerate().map(|(index, line)| {
        let (class, sides) = match line.bytes().next() {
            Some(b'+') => ("added", [false, true]),
            Some(b'-') => ("removed", [true, false]),
            Some(b' ') => ("same", [true, true]),
            _ => {
                if let Some(ranges) = line.strip_prefix("@@ ") {
                    let mut starts =
                        ranges.split(' ').map(|range| range.get(1..)?.split(',').next()?.parse().ok());
                    (numbers, painters) = ([(); 2].map(|()| starts.next().flatten().unwrap_or(0)), fresh());
                }
                return Row { class: "hunk", old: None, new: None, html: escaped(line) };
            }
        };
        let (code, mut html) = (&line[1..], None);
        let [old, new] = [0, 1].map(|side| {
            sides[side].then_some(())?;
            if wanted.contains(&index) && code.len() <= MAX_COLOURED_BYTES && has_time(index) {
                html = painters[side].paint(code);
            }
            let next = numbers[side].saturating_add(1);
            Some(std::mem::replace(&mut numbers[side], next))
        });
        Row { class, old, new, html: html.unwrap_or_else(|| escaped(code)) }
    });
    rows.enumerate().filter(|(index, _)| wanted.contains(index)).map(|(_, row)| row).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn when_the_time_is_up_only_the_first_lines_are_coloured() {
        let patch = format!("@@ -0,0 +1,80 @@\n{}", "+// a comment\n".repeat(80));
        let rows = super::rows_until(std::time::Instant::now(), "a.c", &patch, 10..81);
        let coloured = rows.iter().take_while(|row| row.html.contains("class=\"comment\"")).count();
        assert_eq!((coloured, &*rows[70].html), (super::ALWAYS_COLOURED_LINES, "// a comment"));
    }

    #[test]
    fn lines_are_numbered_on_their_own_sides_and_code_stays_text() {
        let rows =
            super::rows("a.c", "@@ -7,2 +9,2 @@ f\n x;\n-y;\n+// <b>\n\\ No newline at end of file", 0..9);
        let numbers = Vec::from_iter(rows.iter().map(|row| (row.old, row.new)));
        assert_eq!(
            numbers,
            [(None, None), (Some(7), Some(9)), (Some(8), None), (None, Some(10)), (None, None)]
        );
        assert!(
            rows[3].html.contains("class=\"comment\"") && !rows[3].html.contains("<b>"),
            "{}",
            rows[3].html
        );
    }
}
