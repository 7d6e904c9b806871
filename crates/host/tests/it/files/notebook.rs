use super::*;

const NOTEBOOK: &str = r##"{
 "cells": [
  {
   "cell_type": "markdown",
   "id": "intro",
   "metadata": {"note": "\u00e9", "ratio": 1.50},
   "source": "# Title ![](data:image/png;base64,DATA)"
  },
  {
   "cell_type": "code",
   "execution_count": 1,
   "id": "sum",
   "metadata": {},
   "outputs": [
    {"output_type": "stream", "name": "stdout", "text": ["3\n"]},
    {"output_type": "display_data", "data": {"image/png": "DATA", "text/plain": ["<Figure>"]}},
    {"output_type": "error", "ename": "Oops", "evalue": "no", "traceback": ["\u001b[31mline 2"]}
   ],
   "source": [
    "x = \"a\"\n",
    "print(1 + 2)"
   ]
  }
 ],
 "metadata": {},
 "nbformat": 4,
 "nbformat_minor": 5
}
"##;

fn notebook() -> String {
    NOTEBOOK.replace("DATA", &"QUJD".repeat(100))
}

fn edit(project: &Project, mut input: Value) -> ToolResult {
    input["path"] = "a.ipynb".into();
    project.call("Edit", input)
}

#[test]
fn cells_are_read_without_their_base64() {
    let project = Project::new();
    for saved in [notebook(), format!("\u{feff}{}", notebook().replace('\n', "\r\n"))] {
        project.put("a.ipynb", saved);
        assert_eq!(
            project.read("a.ipynb").for_model(),
            "1|[markdown cell intro]\n2|# Title ![](data:image/png;base64,[left out])\n3|[code cell sum]\n\
             4|x = \"a\"\n5|print(1 + 2)\n6|[its output]\n7|3\n8|<Figure>\n9|[image/png left out]\n10|Oops: no\n\
             11|line 2"
        );
    }
    for broken in [&notebook()[..300], &"[".repeat(100_000), r#"{"cells": [1]}"#] {
        project.put("a.ipynb", broken);
        assert_says(&project.read("a.ipynb"), "decode_error", "not a valid notebook");
    }
}

#[test]
fn a_change_of_a_cell_leaves_all_other_bytes() {
    let project = Project::new();
    for ending in ["\n", "\r\n"] {
        for (input, old, new) in [
            (
                json!({"find": "\"a\"\nprint", "replace": "\"é\"\nshow"}),
                "a\\\"\\n\",\n    \"print",
                "é\\\"\\n\",\n    \"show",
            ),
            (json!({"cell": "sum", "replace": "y"}), "x = \\\"a\\\"\\n\",\n    \"print(1 + 2)", "y"),
            (json!({"cell": "0", "find": "Title", "replace": "Name"}), "Title", "Name"),
            (
                json!({"find": "\"nbformat_minor\": 5", "replace": "\"nbformat_minor\": 6"}),
                "minor\": 5",
                "minor\": 6",
            ),
        ] {
            project.put("a.ipynb", notebook().replace('\n', ending));
            assert_eq!(edit(&project, input).error, None);
            assert_eq!(
                String::from_utf8(project.get("a.ipynb")).unwrap(),
                notebook().replace(old, new).replace('\n', ending)
            );
        }
    }
    assert_says(&edit(&project, json!({"find": "i", "replace": "j"})), "ambiguous_match", "occurs");
    assert_says(&edit(&project, json!({"cell": "other", "replace": ""})), "invalid_input", "intro, sum");
    assert_says(
        &edit(&project, json!({"cell": "intro", "replace": ";base64,[left out]"})),
        "invalid_input",
        "stands for",
    );
}

#[test]
fn cells_are_inserted_retyped_and_deleted() {
    let project = Project::new();
    project.put("a.ipynb", notebook());
    let cells = || serde_json::from_slice::<Value>(&project.get("a.ipynb")).unwrap()["cells"].clone();
    for (after, place) in [(Value::Null, 0), ("intro".into(), 1), ("sum".into(), 2)] {
        assert_eq!(
            edit(&project, json!({"edit_mode": "insert", "cell": after, "replace": "a\nb"})).error,
            None
        );
        let new = &cells()[place];
        assert_eq!((&new["source"], &new["outputs"]), (&json!(["a\n", "b"]), &json!([])));
        assert_eq!(edit(&project, json!({"edit_mode": "delete", "cell": new["id"]})).error, None);
        assert_eq!(String::from_utf8(project.get("a.ipynb")).unwrap(), notebook());
    }
    edit(&project, json!({"cell": "sum", "cell_type": "markdown", "replace": "words"}));
    assert_eq!(
        cells()[1],
        json!({"cell_type": "markdown", "id": "sum", "metadata": {}, "source": ["words"]})
    );
    for id in ["sum", "intro"] {
        edit(&project, json!({"edit_mode": "delete", "cell": id}));
    }
    edit(&project, json!({"edit_mode": "insert", "cell_type": "raw", "replace": "only"}));
    assert_eq!((cells().as_array().unwrap().len(), &cells()[0]["source"]), (1, &json!(["only"])));
}
