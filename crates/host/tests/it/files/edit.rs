use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

#[track_caller]
fn check(before: impl AsRef<[u8]>, find: &str, replace: &str, after: impl AsRef<[u8]>) {
    let project = Project::new();
    project.put("a", before);
    assert_eq!(project.edit("a", find, replace).error, None);
    assert_eq!(project.get("a").escape_ascii().to_string(), after.as_ref().escape_ascii().to_string());
}

#[test]
fn new_lines_take_the_local_ending_and_others_keep_theirs() {
    check("a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n");
    check("a\nb\r\nc\n", "b", "x\ny", "a\nx\r\ny\r\nc\n");
    check("a\r\nb\nc\r\nd", "a\nb\nc\nd", "a\nx\ny\nc\nd", "a\r\nx\ny\nc\r\nd");
    check("a\r\nb", "b", "x\ny", "a\r\nx\r\ny");
    check("a\r\nb\r\n", "\nb", "", "a\r\n");
    check("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n");
    check("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n");
}

#[test]
fn encodings_tails_and_special_characters_survive() {
    check(b"one\ncaf\xe9\n", "one", "1", b"1\ncaf\xe9\n");
    check("\u{feff}one\ntwo", "one", "$$ $& $1", "\u{feff}$$ $& $1\ntwo");
    check("a\nb", "a", "x", "x\nb");
    check("a\nb\n\n", "a", "x", "x\nb\n\n");
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        check(utf16("é😀\r\nb", order), "é", "è\n", utf16("è\r\n😀\r\nb", order));
    }
}

#[test]
fn what_cannot_be_written_back_faithfully_is_refused() {
    let project = Project::new();
    project.put("latin", b"caf\xe9 x");
    project.put("odd", b"\xff\xfex\0\0\xd8");
    project.put("binary", b"x\0");
    assert_eq!(code(&project.edit("latin", "caf\u{fffd}", "tea")), "decode_error");
    assert_eq!(code(&project.edit("latin", "x", "caf\u{fffd}")), "decode_error");
    assert_eq!(code(&project.edit("odd", "x", "y")), "decode_error");
    assert_eq!(code(&project.edit("binary", "x", "y")), "non_text_file");
    assert_eq!(code(&project.edit("absent", "x", "y")), "file_not_found");
}

#[test]
fn several_matches_are_listed_unless_all_is_set() {
    let project = Project::new();
    project.put("a", "x x\nother\nlast x\n");
    let result = project.edit("a", "x", "y");
    assert_says(&result, "ambiguous_match", "3 times");
    assert_eq!(result.text, "1|x x\n3|last x");
    let result = project.call("Edit", json!({"path": "a", "find": "x", "replace": "xx", "all": true}));
    assert_eq!(json!(result.output), json!({"path": project.path("a"), "applied": true, "replacements": 3}));
    assert_eq!(project.get("a"), b"xx xx\nother\nlast xx\n");
    project.put("overlap", "}\n}\n}\n");
    assert_eq!(code(&project.edit("overlap", "}\n}", "}")), "ambiguous_match");
}

#[test]
fn no_match_shows_the_nearest_text_with_its_whitespace() {
    let project = Project::new();
    project.put("a", "// top\nfn main() {\n\tlet total = 1; \n  a\u{a0}b\n}\n");
    let result = project.edit("a", "fn main() {\n    let total = 1;\n  a b", "");
    assert_eq!(code(&result), "no_match");
    assert_eq!(
        result.text,
        "The nearest text, which first differs at line 3 (→ is a tab, · a space):\n2|fn main() {\n3|→let total = 1;·\n4|··a\\u{a0}b"
    );
    assert_says(&project.edit("a", "let totl = 1", ""), "no_match", "3|→let total");
    assert_says(&project.edit("a", "zzzz", ""), "no_match", "Nothing in it is similar");
}

#[test]
fn the_result_shows_the_ends_of_the_change_in_their_place() {
    let project = Project::new();
    project.put("a", (1..=9).map(|n| format!("line {n}\n")).collect::<String>());
    assert_eq!(
        project.edit("a", "line 5", "a\nb\nc\nd\ne\nf").text,
        "Edited a, 1 replacement:\n3|line 3\n4|line 4\n5|a\n6|b\n[…]\n9|e\n10|f\n11|line 6\n12|line 7"
    );
}

#[test]
fn large_and_repetitive_files_are_handled_up_to_the_limit() {
    let project = Project::new();
    project.put("a", "ab\r\n".repeat(200_000));
    assert_eq!(code(&project.edit("a", &("ab\n".repeat(50_000) + "c"), "")), "no_match");
    assert_says(&project.edit("a", "ab", ""), "ambiguous_match", "199980 more");
    let grow = json!({"path": "a", "find": "b", "replace": "c".repeat(100_000), "all": true});
    assert_eq!(code(&project.call("Edit", grow)), "file_too_large");
    project.put("line", "a".repeat(300_000));
    project.text("Edit", json!({"path": "line", "find": "a", "replace": "b\n", "all": true}));
    assert_eq!(project.get("line"), "b\n".repeat(300_000).as_bytes());
    fs::File::create(project.path("huge")).unwrap().set_len((16 << 20) + 1).unwrap();
    assert_says(&project.edit("huge", "a", "b"), "file_too_large", "16 MiB");
}

fn pieces(choices: &'static [&'static [u8]]) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(choices), 0..8).prop_map(|pieces| pieces.concat())
}

const AROUND: &[&[u8]] =
    &[b"a", b"\n", b"\r\n", b"\r ", b"\t", b"\xe9", b"\xc3\xa9", b"\xef\xbb\xbf", b"\xf0\x9f"];
const INSIDE: &[&[u8]] = &[b"a", b"<", b"\n", b"\r\n", b"$1", b"\xc3\xa9", b"\xc3\xa8"];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn bytes_outside_the_match_never_change(
        head in pieces(AROUND), old in pieces(INSIDE), new in pieces(INSIDE), tail in pieces(AROUND),
    ) {
        let as_model_writes = |bytes: &[u8]| str::from_utf8(bytes).unwrap().replace("\r\n", "\n");
        let old = [b"<", &old[..], b">"].concat();
        let project = Project::new();
        project.put("a", [&head[..], &old, &tail].concat());
        prop_assert_eq!(project.edit("a", &as_model_writes(&old), &as_model_writes(&new)).error, None);
        let after = project.get("a");
        let middle = after.strip_prefix(&head[..]).and_then(|rest| rest.strip_suffix(&tail[..]));
        prop_assert_eq!(middle.map(as_model_writes), Some(as_model_writes(&new)));
    }
}

#[test]
fn several_edits_are_made_in_order_or_not_at_all() {
    let project = Project::new();
    project.put("a", "one\r\ntwo two\r\n");
    let edit = |last: &str| {
        let edits = json!([{"find": "one", "replace": "1\n2"}, {"find": last, "replace": "x", "all": true}, {"find": "2", "replace": "3"}]);
        project.call("Edit", json!({"path": "a", "edits": edits}))
    };
    assert_says(&edit("absent"), "no_match", "Nothing was changed. Edit 2 of 3");
    assert_eq!(project.get("a"), b"one\r\ntwo two\r\n");
    assert_says(&edit("two"), "ok", "4 replacements");
    assert_eq!(project.get("a"), b"1\r\n3\r\nx x\r\n");
    assert_says(
        &project.call("Edit", json!({"path": "a", "find": "x"})),
        "invalid_input",
        "`replace` is missing",
    );
}

#[test]
fn straight_quotes_match_curly_ones_which_stay() {
    let project = Project::new();
    for (old, find, replace, new) in [
        ("é say “hi” now", "say \"hi\"", "shout \"bye\"", "é shout “bye” now"),
        ("x = \"it’s\"", "x = \"it's\"", "y = \"it's\" + \"!\"", "y = \"it’s\" + \"!\""),
        ("“a”", "\"a\"", "\"b\" or \"a\"", "“b” or “a”"),
        ("“a” \"a\"", "\"a\"", "\"b\"", "“a” \"b\""),
        ("say 'a'", "say ‘a’", "say ‘b’", "say 'b'"),
    ] {
        project.put("a", old);
        assert_eq!(code(&project.edit("a", find, replace)), "ok");
        assert_eq!(String::from_utf8(project.get("a")).unwrap(), new);
    }
    for twice in ["“a” “a”", "“a” ”a”"] {
        project.put("a", twice);
        assert_eq!(code(&project.edit("a", "\"a\"", "b")), "ambiguous_match");
    }
}
