use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ratatui::style::Style;
use ratatui::text::Span;

use super::theme::*;
use super::*;

fn drawn(paras: &[Para], width: u16) -> Vec<String> {
    paras.iter().flat_map(|para| para.rows(width)).map(|row| row.to_string().trim_end().to_owned()).collect()
}

fn whole(text: &str) -> Vec<Para> {
    let mut markdown = Markdown::default();
    [markdown.push(text), markdown.finish()].concat()
}

fn texts(paras: &[Para]) -> Vec<String> {
    paras.iter().map(Para::text).collect()
}

fn style_of(paras: &[Para], text: &str) -> Style {
    let spans = paras.iter().flat_map(|para| para.row(200).spans);
    spans.into_iter().find(|span| span.content.trim() == text).unwrap_or_else(|| panic!("no {text}")).style
}

fn changed(before: &str, after: &str) -> Vec<String> {
    texts(&diff(&Syntaxes::default(), Path::new("a"), Some(before), Some(after)).lines)
}

#[test]
fn prose_wraps_at_words_and_cjk_anywhere_but_before_a_stop() {
    let item = Para::new(PLAIN, "one two  three abcdefghijk").indent("- ".into(), "  ".into());
    assert_eq!(drawn(&[item], 10), ["- one two", "  three", "  abcdefgh", "  ijk"]);
    assert_eq!(drawn(&[Para::new(PLAIN, "修好了。再见")], 6), ["修好", "了。再", "见"]);
    assert_eq!(drawn(&[Para::new(PLAIN, "a  b   c").verbatim()], 5), ["a  b", "  c"]);
    assert_eq!(drawn(&[Para::new(PLAIN, "a修").indent("> ".into(), "> ".into())], 1), ["a", "…"]);
    assert_eq!(Para::new(PLAIN, "修好了").row(5).to_string(), "修好…");
    assert_eq!(Para::new(PLAIN, "e").then(BOLD, "\u{301}x").row(9).spans[0].content, "e\u{301}");
}

#[test]
fn controls_become_signs_whoever_brings_them() {
    let para = Para::new(PLAIN, "a\x1b[2J\n\tb\u{202e}\u{9b}").indent(Span::raw("\x07"), Span::raw(""));
    assert_eq!(para.text(), "␇a␛[2J␊    b⟨U+202E⟩⟨U+009B⟩");
    assert_eq!(texts(&whole("&#27;[2J \x1b[31mred [a](&#7;)")), ["␛[2J red a (␇)"]);
}

#[test]
fn output_is_shown_as_a_terminal_would_leave_it() {
    let output = "\x1b[1mok\x1b[0m\r\n10%\r99%\r\x1b[K\n\nab\tc\n";
    assert_eq!(texts(&lines(PLAIN, output)), ["ok", "99%", "", "ab      c"]);
}

#[test]
fn exact_text_hides_nothing() {
    let command = "rm\u{a0}-rf\u{200b} x\rls \x1b[8m\n\u{301}\té \n";
    assert_eq!(texts(&exact(PLAIN, command)), ["rm⟨U+00A0⟩-rf⟨U+200B⟩ x␍ls ␛[8m", "⟨U+0301⟩→   é·"]);
}

#[test]
fn markdown_blocks_keep_their_shape() {
    let text = "\n# Plan #\nSee [docs](http://d) or <http://e>,\n<b>now</b> **in\nbold**.\n\n\n\
        9. first item that wraps around\n  - inner\n    - [x] done\n10. second\n    ```\n    a  b\n    ```\n\n\
        > quoted\n>\n> - *more*\n\n***\n[ref]: x\n\n    indented\n\n";
    let expected = "Plan\nSee docs (http://d) or\nhttp://e,\n<b>now</b> in\nbold.\n\n\
        9. first item that wraps\n   around\n   ◦ inner\n     [x] done\n10. second\n    ───\n    a  b\n    ───\n\n\
        │ quoted\n│\n│ • more\n\n────────────────────────\n[ref]: x\n\n    indented";
    let paras = whole(text);
    assert_eq!(drawn(&paras, 24).join("\n"), expected);
    assert_eq!([style_of(&paras, "Plan"), style_of(&paras, "bold")], [ACCENT, BOLD]);
    assert_eq!(whole(&text.replace('\n', "\r\n")), paras);
}

#[test]
fn a_table_is_aligned_then_wrapped_then_stacked() {
    let table = whole(
        "| Name | N | What |\n|---|--:|---|\n| 修好 | 10 | a \\| b and then some more |\n| `x` | 2 |\n",
    );
    let wide = [
        "Name   N  What",
        "────  ──  ────────────────────────",
        "修好  10  a | b and then some more",
        "x      2",
    ];
    assert_eq!(drawn(&table, 80), wide);
    assert_eq!(texts(&table), wide);
    assert_eq!(drawn(&table[2..3], 25), ["修好  10  a | b and then", "          some more"]);
    assert_eq!(
        drawn(&table[2..3], 19),
        ["• Name: 修好", "  N: 10", "  What: a | b and", "    then some more"]
    );
}

#[test]
fn code_is_highlighted_also_under_an_alias() {
    let paras = whole("```TS\nreturn 'a'; // why\n```\n```nothing\nreturn\n```");
    assert_eq!(
        [style_of(&paras, "return"), style_of(&paras, "'a'"), style_of(&paras, "// why")],
        [WARN, GOOD, DIM]
    );
    assert_eq!(style_of(&paras[3..], "return"), CODE);
}

#[test]
fn lines_are_final_as_soon_as_they_end() {
    let mut markdown = Markdown::default();
    assert_eq!(texts(&markdown.push("one\n- two **bo")), ["one"]);
    assert_eq!(texts(&markdown.pending()), ["• two bo"]);
    assert_eq!(texts(&markdown.push("ld**\n```\ncode\n``")), ["• two bold", "───", "code"]);
    assert_eq!(markdown.pending(), []);
    assert_eq!(texts(&markdown.push("`\na|b\n-|-\n1|2\n")), ["───"]);
    assert_eq!(texts(&markdown.pending()), ["a  b", "─  ─", "1  2"]);
    assert_eq!(markdown.push("\n").len(), 3);
    assert_eq!(markdown.finish(), []);
}

#[test]
fn a_huge_line_is_kept_whole_and_previewed_by_its_end() {
    let mut markdown = Markdown::default();
    for _ in 0..1000 {
        assert_eq!(markdown.push(&"word ".repeat(200)), []);
        assert!(markdown.pending()[0].text().len() < 5000);
    }
    assert_eq!(markdown.finish()[0].rows(80).len(), 12_500);
}

#[test]
fn a_diff_has_numbers_signs_and_context() {
    let before: String = (1..=20).map(|n| format!("line {n}\n")).collect();
    let after = before.replace("line 2\n", "line two\n").replace("line 20\n", "");
    let diff = diff(&Syntaxes::default(), Path::new("a.rs"), Some(&before), Some(&after));
    let expected = " 1   line 1\n 2 - line 2\n 2 + line two\n 3   line 3\n 4   line 4\n 5   line 5\n ⋮\n\
        17   line 17\n18   line 18\n19   line 19\n20 - line 20";
    assert_eq!((diff.added, diff.removed, texts(&diff.lines).join("\n").as_str()), (1, 2, expected));
    assert_eq!(style_of(&diff.lines, "two"), GOOD.bold().underlined());
}

#[test]
fn a_change_of_only_white_space_can_be_seen() {
    assert_eq!(changed("a\n", "a\r\n"), ["1 - a", "1 + a␍"]);
    assert_eq!(changed("a\r\n", "b\r\n"), ["1 - a", "1 + b"]);
    assert_eq!(changed("    a\n", "\ta \n"), ["1 -     a", "1 + →   a·"]);
    assert_eq!(changed("a\n", "a"), ["1 - a", "1 + a", "  \\ no newline at the end"]);
    assert_eq!(changed("a\n", "\u{feff}a\n"), ["1 - a", "1 + ⟨U+FEFF⟩a"]);
}

#[test]
fn a_new_file_is_highlighted() {
    let diff = diff(&Syntaxes::default(), Path::new("a.json"), None, Some("[12]\n"));
    assert_eq!((diff.added, style_of(&diff.lines, "12"), style_of(&diff.lines, "+")), (1, CODE, GOOD));
}

fn soup() -> impl Strategy<Value = Vec<&'static str>> {
    let parts = vec![
        "\n",
        "\n",
        "\n\n",
        "\r",
        " ",
        "    ",
        "\t",
        "word",
        "修好",
        "👩‍👩‍👧",
        "e\u{301}",
        "\u{301}",
        "ﾞ",
        "- ",
        "1. ",
        "> ",
        "# ",
        "```",
        "`",
        "**",
        "*",
        "|",
        "a|b\n-|-\n",
        "---",
        "[a](b)",
        "<p>",
        "&#27;",
        "\x1b[",
        "\x1b]",
        "\\",
    ];
    prop::collection::vec(prop::sample::select(parts), 0..40)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn markdown_is_the_same_however_it_is_split(parts in soup(), size in 1..6usize) {
        let (text, mut markdown, mut paras) = (parts.concat(), Markdown::default(), Vec::new());
        for piece in text.chars().collect::<Vec<_>>().chunks(size) {
            paras.extend(markdown.push(&String::from_iter(piece)));
            markdown.pending();
        }
        paras.extend(markdown.finish());
        prop_assert_eq!(texts(&paras).concat().matches("word").count(), tenon_types::text::plain(&text).matches("word").count());
        prop_assert_eq!(paras, whole(&text));
    }

    #[test]
    fn rows_fit_and_hold_no_control(parts in soup(), width in 0..30u16) {
        let text = parts.concat();
        for para in [whole(&text), exact(PLAIN, &text), lines(PLAIN, &text)].concat() {
            for row in para.rows(width).into_iter().chain([para.row(width)]) {
                prop_assert!(row.width() <= width.into() && !row.to_string().contains(char::is_control), "{row:?}");
            }
        }
    }

    #[test]
    fn verbatim_rows_lose_nothing(parts in soup(), width in 6..30u16) {
        let para = Para::new(PLAIN, parts.join("x")).verbatim();
        prop_assert_eq!(para.rows(width).iter().map(ToString::to_string).collect::<String>(), para.text());
    }
}
