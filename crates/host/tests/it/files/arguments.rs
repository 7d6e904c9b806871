use super::*;

#[test]
fn the_specs_are_small_and_say_which_tools_change_files() {
    let tools = Project::new().files.tools();
    let specs: Vec<_> = tools.iter().map(|tool| tool.spec()).collect();
    let offered: Vec<_> = tools.iter().filter(|tool| tool.is_offered()).map(|tool| tool.spec()).collect();
    let size = serde_json::to_string(&offered).unwrap().len();
    assert!(size < 3900, "{size}");
    for (tool, spec) in tools.iter().zip(&specs) {
        let changes = ["Edit", "Write", "apply_patch"].contains(&spec.name.as_str());
        assert_eq!((spec.read_only, tool.needs()), (!changes, changes.then_some(Grant::Write)));
    }
}

#[test]
fn a_wrong_call_is_told_all_its_corrections() {
    let project = Project::new();
    project.put("a", "x x");
    let result = project.call("Edit", json!({"Path": "a", "fnid": "x", "replace": 1, "dry_run": true}));
    assert_eq!(
        result.for_model(),
        "Error: `Path` is not an argument: use `path`; `fnid` is not an argument: use `find`; `dry_run` is not \
         an argument; `path` is missing; `replace` must be a string. Edit takes path, find?, replace?, all?, \
         edits?, cell?."
    );
    assert_says(&project.call("Read", json!({"path": "a", "ofset": 1})), "invalid_input", "use `offset`");
    assert_eq!(project.text("Read", json!({"path": "a", "limit": null})), "1|x x");
}

#[test]
fn no_value_of_any_argument_breaks_a_tool() {
    let project = Project::new();
    project.put("a", "x\n");
    let texts = ["", "\0", "/", "..", "!", "a/b", "[", "{a,", "\\", "(?", "é\n", "~/a", "(a{999}){999}"];
    let long = ["a/".repeat(2000), "é".repeat(100_000), "{".repeat(500) + &"}".repeat(500), "(".repeat(4000)];
    let others = json!([0, -1, 1.5, 1e300, u32::MAX, u64::MAX, true, [], {}]);
    let values: Vec<Value> = [json!(texts), json!(long), others]
        .iter()
        .flat_map(|list| list.as_array().unwrap().clone())
        .collect();
    for tool in project.files.tools() {
        let spec = tool.spec();
        let properties = spec.input_schema["properties"].as_object().unwrap();
        let sound =
            json!({"path": "a", "find": "x", "replace": "xx", "content": "x", "pattern": "x", "regex": true});
        for (name, value) in properties.keys().flat_map(|name| values.iter().map(move |value| (name, value)))
        {
            let mut input = sound.as_object().unwrap().clone();
            input.retain(|name, _| properties.contains_key(name));
            input.insert(name.clone(), value.clone());
            let result = project.call(&spec.name, input.into());
            let is_refused = value.is_array() && name != "edits"
                || value.is_object()
                || value.is_f64()
                || *value == u64::MAX;
            assert!(!is_refused || code(&result) == "invalid_input", "{name} = {value}: {result:?}");
        }
    }
}

#[test]
fn a_cancelled_call_changes_nothing() {
    let project = Project::new();
    project.put("a", "x");
    project.cancel.cancel();
    for result in
        [project.read("a"), project.edit("a", "x", "y"), project.call("Search", json!({"pattern": "x"}))]
    {
        assert_eq!(code(&result), "tool_cancelled");
    }
    assert_eq!(project.get("a"), b"x");
}
