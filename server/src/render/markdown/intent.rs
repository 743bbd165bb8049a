//! Tells formatting that someone meant from code, paths and logs that only look like it.

use std::ops::Range;

use hangar_domain::markdown::QUOTATION_END;
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, LinkType, Tag, TagEnd};

use super::Placed;

/// A paragraph, a list or another block that is not inside any other. It has at least one event.
pub type Block<'a, 'source> = &'a [Placed<'source>];

/// Chooses the blocks to format. Blocks with no blank line between them were probably pasted together, so either all of
/// them are formatted or none is.
pub fn formatted_blocks<'a, 'source>(source: &str, events: &'a [Placed<'source>]) -> Vec<Block<'a, 'source>> {
    let mut depth = 0;
    let blocks = Vec::from_iter(events.split_inclusive(|(event, _)| {
        depth += usize::from(matches!(event, Event::Start(_)));
        depth -= usize::from(matches!(event, Event::End(_)));
        depth == 0
    }));
    let has_diff = blocks.iter().any(|block| !is_fenced(block) && is_diff(&source[block[0].1.clone()]));
    let touch = |one: &Block, next: &Block| {
        let end = source[..one[0].1.end].trim_end().len();
        let between = source.get(end..next[0].1.start).unwrap_or_default().replace(QUOTATION_END, "");
        !is_fenced(one) && !is_fenced(next) && between.matches('\n').count() < 2
    };
    let is_formatted = |group: &&[Block]| {
        is_fenced(group[0])
            || (!has_diff && group.iter().all(|block| is_meant(source, block, group.len() == 1)))
    };
    blocks.chunk_by(touch).filter(is_formatted).flatten().copied().collect()
}

pub fn is_diff(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("@@ -") || line.starts_with("diff --git "))
}

fn is_fenced(block: Block) -> bool {
    matches!(block[0].0, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))))
}

/// True if formatting the block would drop nothing but its markers. `is_alone` says that blank lines surround it.
fn is_meant(source: &str, block: Block, is_alone: bool) -> bool {
    let is_indented = source[..block[0].1.start].ends_with([' ', '\t'])
        || source[block[0].1.clone()].starts_with([' ', '\t']);
    // This has the next number of each open list, or `None` for a list with bullets.
    let mut lists: Vec<Option<u64>> = Vec::new();
    // This has the column at which the text of each open list item starts.
    let mut item_columns = Vec::new();
    let (mut in_code, mut cell_end) = (false, 0);
    !is_indented
        && block.iter().all(|(event, place)| {
            let typed = source[place.clone()].trim();
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented) | Tag::HtmlBlock) => return false,
                // A line that starts with one `#` and has code below it is a comment.
                Event::Start(Tag::Heading { level, .. }) => {
                    return typed.starts_with('#')
                        && !typed.ends_with('#')
                        && (is_alone || *level != HeadingLevel::H1);
                }
                Event::Rule => return is_alone && typed == "---",
                Event::Start(Tag::BlockQuote(_)) => {
                    return typed
                        .strip_prefix('>')
                        .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_punctuation()));
                }
                Event::Start(Tag::Item) => {
                    let marker = source[..place.end].trim_end().len() - typed.len();
                    let indentation = source[..marker].bytes().rev().take_while(|byte| *byte == b' ').count();
                    item_columns.push(indentation + typed.find(' ').unwrap_or_default() + 1);
                    return lists.last_mut().is_some_and(|number| is_plain_item(typed, number));
                }
                Event::End(TagEnd::Item) => item_columns.truncate(item_columns.len().saturating_sub(1)),
                Event::SoftBreak | Event::HardBreak => {
                    let indentation =
                        source[place.end..].chars().take_while(|c| [' ', '\t'].contains(c)).count();
                    return indentation <= item_columns.last().copied().unwrap_or_default();
                }
                Event::Text(text) if !in_code => {
                    return !text.contains('\t') && (lists.is_empty() || !text.contains("  "));
                }
                // The parser drops the cells that a row has beyond its table's heading.
                Event::End(TagEnd::TableRow) => {
                    return source
                        .get(cell_end..place.end)
                        .unwrap_or_default()
                        .trim_matches(['|', ' ', '\n'])
                        .is_empty();
                }
                Event::End(TagEnd::TableCell) => cell_end = place.end,
                Event::Start(Tag::List(first_number)) => lists.push(*first_number),
                Event::End(TagEnd::List(_)) => lists.truncate(lists.len().saturating_sub(1)),
                Event::Start(Tag::CodeBlock(_)) => in_code = true,
                Event::End(TagEnd::CodeBlock) => in_code = false,
                _ => {}
            }
            true
        })
}

/// True if an item has the marker that a page would give it, followed by one space. This also counts the item.
fn is_plain_item(typed: &str, number: &mut Option<u64>) -> bool {
    let rest = match number {
        Some(number) => typed.strip_prefix(&format!("{number}. ")),
        None => typed.strip_prefix("- ").or(typed.strip_prefix("* ")),
    };
    *number = number.map(|number| number + 1);
    rest.is_some_and(|rest| !rest.starts_with(char::is_whitespace))
}

/// True if the markers at both ends of `place` stand around words, unlike those in `a*b*c`, `__init__` or `**/src/**`.
pub fn is_emphasis(source: &str, place: &Range<usize>, marker: &str) -> bool {
    let inner = &source[place.start + marker.len()..place.end - marker.len()];
    let (before, mut after) = (source[..place.start].chars().next_back(), source[place.end..].chars());
    // Chinese and Japanese have no spaces between words.
    let is_unspaced_script = |c: char| !c.is_ascii() && marker == "**";
    let opens = before.is_none_or(|c| c.is_whitespace() || "([*_~|>".contains(c) || is_unspaced_script(c));
    let closes = match after.next() {
        Some('.') => !after.next().is_some_and(char::is_alphanumeric),
        Some(c) => is_unspaced_script(c) || !(c.is_alphanumeric() || "/\\".contains(c)),
        None => true,
    };
    let starts_with_word =
        inner.starts_with(|c: char| !c.is_ascii_punctuation() || "`*_\"'([@#$".contains(c));
    let is_usual_marker = matches!(marker, "*" | "**" | "~~") || (marker == "_" && !inner.contains('_'));
    is_usual_marker && has_paired_brackets(inner) && opens && closes && starts_with_word
}

/// In `(*a)*(b)`, the text between the asterisks closes a bracket that it did not open.
fn has_paired_brackets(text: &str) -> bool {
    let count = |open: usize, c| match c {
        '(' | '[' => Some(open + 1),
        ')' | ']' => open.checked_sub(1),
        _ => Some(open),
    };
    text.chars().try_fold(0, count) == Some(0)
}

/// True for a link that leads to a web or mail address, unlike `handlers[i](event)` or `<a@example.com>`.
pub fn is_link(kind: LinkType, address: &str, title: &str) -> bool {
    matches!(kind, LinkType::Inline | LinkType::Autolink)
        && title.is_empty()
        && ["https://", "http://", "mailto:"].iter().any(|scheme| address.starts_with(scheme))
}
