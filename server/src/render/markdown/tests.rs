use proptest::prelude::*;
use regex::Regex;

use hangar_domain::markdown::mentions_agent;

use super::*;

fn markdown(text: &str) -> String {
    Budget::default().markdown(text)
}

#[test]
fn a_mention_is_the_word_itself_outside_code_and_quotations() {
    for text in [
        "@claude",
        "hi @Claude, fix it",
        "**@claude**: go",
        "(@claude)",
        "ask @claude.",
        "a\n@claude\nb",
        "@claudeさん",
        "> what was said\n@claude fix this",
        "<div>\n@claude fix",
    ] {
        assert!(mentions_agent(text), "{text}");
    }
    for text in [
        "claude",
        "a@claude.ai",
        "@claudette",
        "@claude-bot",
        "@claude_bot",
        "@claude/sdk",
        "`@claude`",
        "```\n@claude\n```",
        "> @claude go",
        "https://x.example/@claude",
    ] {
        assert!(!mentions_agent(text), "{text}");
    }
}

#[test]
fn formatting_works_and_markup_stays_text() {
    assert_eq!(markdown("**a** Vec<String>\nb"), "<p><strong>a</strong> Vec&lt;String&gt;<br>b</p>\n");
    assert!(markdown("```rust\n  a >> b\n```").contains("<pre><code>  a &gt;&gt; b\n</code></pre>"));
    assert!(markdown("<script>x</script>").contains("&lt;script&gt;x&lt;/script&gt;"));
    assert!(markdown("see https://example.com/a.").contains(r#"href="https://example.com/a""#));
    assert!(!markdown("[a](javascript:alert(1)) [b](/api/logout)").contains("href"));
    let image = markdown("![cat](https://example.com/cat.png)");
    assert!(!image.contains("<img") && image.contains("(https://example.com/cat.png)"), "{image}");
    assert!(markdown(&">".repeat(100_000)).starts_with("<pre>"));
}

/// The text that a reader sees, with a line break for each `<br>` and between paragraphs.
fn shown(text: &str) -> String {
    let html = markdown(text).replace("<br>", "\n").replace("</p>\n<p", "\n\n<p");
    let escaped = ammonia::Builder::empty().clean(&html).to_string();
    escaped.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").trim_end().to_owned()
}

#[test]
fn what_engineers_paste_shows_as_it_was_typed() {
    for text in [
        "pkg/__init__.py and __main__",
        "a*b*c, 2**3**4 and count(*) or (*)",
        "**/target/** '*test*' *foo*.txt ~/a ~/b",
        r"^\d+\.\d+$ on \\server\share\.env",
        "cargo test \\\n--all",
        "--- a/x\n+++ b/x\n@@ -1,3 +1,3 @@\n same\n- old\n+ new\n \n- gone\n- too",
        "- old\n+ new",
        "-  two spaces\n-  here",
        "1. one\n5. five\n9. nine",
        "1) one\n2) two",
        "| a |\n|---|\n| 1 | 2 |",
        "def f():\n    if x:\n\treturn  1",
        "    indented\n\n    twice",
        "steps:\n  - run: a\n  - run: b",
        "- name: x\n  apt:\n    name: nginx",
        "char *p = (char*) malloc(n) + (*a)*(b)",
        "# install\nnpm ci",
        "kind: A\n---\nkind: B",
        ">>> 1 + 1\n2",
        ">= 5 is fine",
        "&amp; &#42; handlers[i](event) Author: A <a@example.com>",
        "[1]: https://example.com/a\n\nsee [1]",
        "<div>\n  <b>x</b>\n</div>",
        "a `b\nc` d",
    ] {
        assert_eq!(shown(text), text);
    }
}

#[test]
fn formatting_that_is_plainly_meant_still_works() {
    for (text, part) in [
        ("*a* and _b_, ***c***.", "<em>a</em> and <em>b</em>, <em><strong>c</strong></em>."),
        ("**Note:** a*b*c ~~no~~", "<strong>Note:</strong> a*b*c <del>no</del>"),
        ("これは**重要**です", "<strong>重要</strong>"),
        ("Steps:\n- one\n  more\n  - inner\n- `two`", "<li>inner</li>"),
        ("3. a\n4. b", "<ol start=\"3\">"),
        ("1. a\n   ```\n   x  y\n   ```\n2. b", "<code>x  y\n</code>"),
        ("# Title\n\n## Part\ntext\n\n---\n\nend", "<h2>Part</h2>\n<p>text</p>\n<hr>"),
        ("| a | b |\n|---|---|\n| 1 | 2 |", "<td>2</td>"),
        ("> said\n> this\nreply", "</blockquote>\n<p>reply</p>"),
        ("**look**\n```\n@@ -1 +1 @@\n```", "<strong>look</strong>"),
        ("https://example.com/a_b_c/*x*", "href=\"https://example.com/a_b_c/*x*\""),
    ] {
        assert!(markdown(text).contains(part), "{text} became {}", markdown(text));
    }
}

#[test]
fn only_the_people_whom_a_message_mentions_are_highlighted() {
    let html =
        Budget::default().message("@Member1 @Override ＠claude `@member1`", &["member1@example.com".into()]);
    let highlighted = Regex::new(r#"class="mention">([^<]*)"#).unwrap();
    let found: Vec<_> = highlighted.captures_iter(&html).map(|found| found[1].to_owned()).collect();
    assert_eq!(found, ["@Member1", "＠claude"]);
    assert!(!markdown("    @claude is in a log").contains("mention"));
}

#[test]
fn a_table_cannot_grow_far_beyond_its_text() {
    let table = |size| format!("{}\n{}\n{}", "|a".repeat(size), "|-".repeat(size), "b\n".repeat(size));
    assert_eq!(markdown(&table(10)).matches("<td>").count(), 100);
    assert!(markdown(&table(512)).len() < 10_000);
}

#[test]
fn text_that_would_grow_or_take_long_is_shown_as_its_source() {
    for text in [
        format!("|{}\n|{}\n{}", "a|".repeat(220), "-|".repeat(220), "|b\n".repeat(220)),
        format!("{}a\n\n", ">".repeat(22)).repeat(5000),
        format!("[1]: {}\n\n{}", "0".repeat(1000), "[1] ".repeat(90)),
        "@claude ".repeat(16_000),
    ] {
        let html = markdown(&text);
        assert!(html.len() < 6 * text.len() && !html.contains("<td") && !html.contains("<a"), "{html:.200}");
    }
}

#[test]
fn long_texts_share_a_pages_budget_and_short_ones_are_formatted_regardless() {
    let (page, list) = (Budget::default(), "- an item\n".repeat(4000));
    let formatted = (0..20).filter(|_| page.markdown(&list).starts_with("<ul>")).count();
    assert_eq!(formatted, 7);
    assert_eq!(page.markdown("**a**"), "<p><strong>a</strong></p>\n");
}

#[test]
fn no_word_that_the_agent_reads_is_hidden_from_the_room() {
    for text in [
        "a <!-- hidden -->",
        "a\n\n[b]: # (hidden)",
        "[a](https://b 'hidden')",
        "[a](hidden)",
        "```sh hidden\na\n```",
        "|a|\n|-|\n|b|hidden|",
    ] {
        let visible = ammonia::Builder::empty().clean(&markdown(text)).to_string();
        assert!(visible.contains("hidden"), "{text} shows as {visible}");
    }
}

proptest! {
    #[test]
    fn no_text_gives_a_script_an_image_or_a_handler(
        text in r#"(<|>|script|img |src=x |onerror=x|!?\[|\]|\(|\)|javascript:|https://a|"|`|\n|\*|@claude|.){0,40}"#
    ) {
        let tags = Regex::new(r#"<(script|img)|<[^>"]* on\w+=|<a [^>]*href="javascript"#).unwrap();
        let quoted = Regex::new(r#"href="https?:[^"]*""#).unwrap();
        prop_assert!(!tags.is_match(&quoted.replace_all(&markdown(&text), "")));
    }
}
