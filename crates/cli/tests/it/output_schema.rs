//! `run --output-schema`.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use crate::world::{World, holds, read};

const SCHEMA: &str = "{\"type\": \"object\", \"required\": [\"count\"],\n\
                      \"properties\": {\"count\": {\"$ref\": \"#/$defs/n\"}}, \"$defs\": {\"n\": {\"type\": \"integer\"}}}";
const FLAG: &[&str] = &["--output-schema", "schema.json"];

fn with_schema() -> World {
    let world = World::new();
    world.write("schema.json", format!("\u{feff}{}\r\n", SCHEMA.replace('\n', "\r\n")));
    world
}

#[test]
fn stdout_has_only_the_answer_that_fits() {
    let world = with_schema();
    let model = world.serve(ScriptedModel::play(vec![
        read("README.md").with_text("Looking."),
        Answer::text("There are three."),
        Answer::text(r#"{"count": "3"}"#),
        Answer::text("Here:\n```json\n{\n  \"count\": 3,\n  \"id\": 123456789012345678901234567890\n}\n```"),
    ]));
    let ran = world.text(&[&["run", "Count."], FLAG].concat()).exits(0);
    assert_eq!(ran.out, "{\"count\": 3,\"id\": 123456789012345678901234567890}\n");
    let said = model.requests().pop().unwrap().user_texts;
    holds(&said[1], &["Count.", r#""required":["count"]"#]);
    holds(&said[2], &["not JSON"]);
    holds(&said[3], &["/count", "integer"]);

    let report = world.play(vec![Answer::text(r#"It is {"count": 1}."#)], FLAG).exits(0).json();
    assert!(report["output"] == json!({"count": 1}) && report["result"]["text"] == r#"{"count": 1}"#);
}

#[test]
fn without_such_an_answer_the_run_fails() {
    let world = with_schema();
    let ran = world.play(vec![Answer::text(r#"[{"count": 1}, {"cou"#); 9], FLAG).exits(1);
    assert!(ran.error()["code"] == "invalid_answer" && ran.requests.len() == 4);
    assert!(ran.json().get("output").is_none());
    assert_eq!(world.text(&[&["run", "Count."], FLAG].concat()).exits(1).out, "");
}

#[test]
fn brackets_in_a_sentence_are_no_answer_and_hide_none() {
    let world = World::new();
    world.write("schema.json", r#"{"type": ["array", "object"]}"#);
    let steps = vec![
        Answer::text("I could not finish: `args[0]` is undefined."),
        Answer::text("I failed, since `fn main() {}` is empty."),
        Answer::text("I mended `a[0]`, and ran:\n```sh\nls ${x}\n```\nResult:\n```json\n{\"ok\": true}\n```"),
    ];
    let ran = world.play(steps, FLAG).exits(0);
    assert!(ran.requests.len() == 3 && ran.json()["output"] == json!({"ok": true}));
}

#[test]
fn an_answer_in_marks_is_taken_whole_and_never_a_part_of_it() {
    let whole = json!({"ok": false, "lint": {"ok": true}});
    for words in [
        format!("The result: `{whole}`."),
        format!("<answer>{whole}</answer>"),
        format!("I fixed `[dependencies]`, see **[this](x)**.\n{whole}\nBefore, it gave `{{\"ok\": true}}`."),
    ] {
        let world = World::new();
        world.write("schema.json", r#"{"type": "object"}"#);
        let steps = vec![
            Answer::text(format!("I failed on f({whole}). It still holds `{whole}`.")),
            Answer::text(words),
        ];
        let ran = world.play(steps, FLAG).exits(0);
        assert!(ran.requests.len() == 2 && ran.json()["output"] == whole);
    }
}

#[test]
fn neither_a_call_in_a_code_block_nor_a_part_of_a_broken_object_is_the_answer() {
    let world = World::new();
    world.write("schema.json", r#"{"type": "object"}"#);
    let steps = [
        "```json\n{\"tool\": \"Read\", \"arguments\": {\"path\": \"a\"}}\n```",
        "`{ok: false, \"lint\": {\"ok\": true}\n}`",
        "{\"ok\": false}",
    ];
    let ran = world.play(steps.map(Answer::text).into(), FLAG).exits(0);
    assert_eq!(ran.json()["output"], json!({"ok": false}));
}

#[test]
fn a_call_written_as_text_is_no_answer_though_it_fits() {
    let world = World::new();
    world.write("schema.json", r#"{"type": "object"}"#);
    let steps = vec![Answer::text(r#"{"name": "Read", "arguments": {"path": "a"}}"#); 9];
    assert_eq!(world.play(steps, FLAG).exits(1).error()["code"], "call_as_text");
}

#[test]
fn a_schema_that_cannot_be_used_is_refused_before_any_request() {
    let world = World::new();
    holds(&world.play(Vec::new(), FLAG).exits(2).error(), &["schema.json cannot be read"]);
    let other = world.write(world.home.join("other.json"), "{}");
    for (content, words) in [
        ("{".into(), "not JSON"),
        (json!({"type": "thing"}).to_string(), "no usable schema"),
        (json!({"$ref": format!("file://{}", other.display())}).to_string(), "no other file"),
        (" ".repeat(300_000), "256 KiB"),
    ] {
        world.write("schema.json", content);
        let ran = world.play(Vec::new(), FLAG).exits(2);
        holds(&ran.error(), &[words]);
        assert!(ran.requests.is_empty());
    }
}
