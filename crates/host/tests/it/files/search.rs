use super::*;

fn project_of(paths: &[&str]) -> Project {
    let project = Project::new();
    for path in paths {
        project.put(path, "text\n");
    }
    project
}

#[test]
fn listings_are_depth_first_by_name_and_count_what_they_cut() {
    let project = project_of(&["b", "a/z", "a.txt", ".github/ci", ".git/config", "odd\nname"]);
    assert_eq!(project.text("ListFiles", json!({"path": "."})), ".github/\na/\na.txt\nb\n\"odd\\nname\"");
    assert_eq!(
        project.text("ListFiles", json!({"recursive": true, "max_entries": 4})),
        ".github/\n.github/ci\na/\na/z\n[Showing 4 of 7 entries. List a subfolder, or raise max_entries.]"
    );
    let output = project.call("ListFiles", json!({"path": "a"})).output.unwrap();
    assert_eq!(output["entries"], json!([{"path": project.path("a/z"), "name": "z", "type": "file"}]));
    assert_eq!(code(&project.call("ListFiles", json!({"path": "b"}))), "not_directory");
    assert_eq!(code(&project.call("ListFiles", json!({"path": "c"}))), "file_not_found");
}

#[test]
fn globs_match_names_at_any_depth_or_paths() {
    let project = project_of(&["a.rs", "src/b.rs", "src/deep/c.rs", "src/d.ts"]);
    let absolute = project.path("src/*.ts");
    for (pattern, path, wanted) in [
        ("*.rs", ".", "a.rs\nsrc/b.rs\nsrc/deep/c.rs"),
        ("./*.rs", ".", "a.rs"),
        ("src/*.{rs,ts}", ".", "src/b.rs\nsrc/d.ts"),
        ("deep/*", "src", "src/deep/c.rs"),
        ("src/**/c.rs", "src", "src/deep/c.rs"),
        ("deep", ".", "src/deep/"),
        ("!src", ".", "a.rs"),
        (absolute.to_str().unwrap(), ".", "src/d.ts"),
        ("*.py", ".", "No path matches."),
    ] {
        assert_eq!(project.text("Find", json!({"pattern": pattern, "path": path})), wanted, "{pattern}");
    }
    assert_eq!(project.text("Search", json!({"pattern": "text", "glob": "*.ts"})), "src/d.ts\n1|text");
}

#[test]
fn ignore_files_apply_without_git_and_at_every_level() {
    let project =
        project_of(&["a.out", "build/b.out", "src/c.out", "src/keep.out", "src/gen/d.out", "own/e.out"]);
    project.put(".gitignore", "\u{feff}*.out\r\n/build\r\nsrc/gen/\r\n");
    project.put("src/.ignore", "!keep.out");
    project.put("own/.git/info/exclude", "skipped");
    project.put("own/skipped", "text");
    let search =
        |path| project.text("Search", json!({"pattern": "text", "path": path})).replace("\n1|text", "");
    assert_eq!(search("."), "own/e.out\nsrc/keep.out");
    assert_eq!(search("src"), "src/keep.out");
    assert_eq!((search("build"), search("a.out")), ("build/b.out".into(), "a.out".into()));
    assert_eq!(
        project.text("ListFiles", json!({})),
        ".gitignore\nown/\nsrc/\n[Ignore files hide 2 entries.]"
    );
    project.put(".gitignore", "src\nown\nbuild");
    assert_eq!(search("."), "a.out");
}

#[test]
fn ignore_rules_beyond_the_limits_are_passed_over() {
    let project = project_of(&["a.e1", "b.e5000", "c.e5001", "plain"]);
    let found = || project.search("text").replace("\n1|text", "");
    let wildcards: String = (1..=5001).map(|n| format!("*.e{n}\n")).collect();
    project.put(".gitignore", format!("# A comment is no rule, even with a *\n{wildcards}plain\n"));
    assert_eq!(found(), "c.e5001");
    let of_size = |bytes: usize| format!("*.e*\n{}", "#".repeat(bytes - 5));
    project.put(".gitignore", of_size(1 << 20));
    assert_eq!(found(), "plain");
    project.put(".gitignore", of_size((1 << 20) + 1));
    assert_eq!(found(), "a.e1\nb.e5000\nc.e5001\nplain");
}

#[test]
fn a_root_inside_a_repository_follows_its_ignore_files() {
    let project = project_of(&["../.git/HEAD", "built/a", "b"]);
    project.put("../.gitignore", "root/built\n");
    assert_eq!(project.search("text"), "b\n1|text");
}

#[test]
fn patterns_are_literal_unless_asked_otherwise() {
    let project = Project::new();
    project.put("a", "a.c(\nabc\nÉCOLE\n");
    assert_eq!(project.search("a.c("), "a\n1|a.c(");
    assert_eq!(project.text("Search", json!({"pattern": "a.c", "regex": true})), "a\n1|a.c(\n2|abc");
    let literal = project.text("Search", json!({"pattern": "abc|x", "regex": false}));
    assert!(literal.starts_with("No matches") && literal.contains("set `regex`"));
    let result = project.call("Search", json!({"pattern": "école", "ignore_case": true}));
    assert_eq!(
        result.output.unwrap()["matches"],
        json!([{"path": project.path("a"), "line_number": 3, "line": "ÉCOLE"}])
    );
    assert_says(
        &project.call("Search", json!({"pattern": "(", "regex": true})),
        "invalid_input",
        "literally",
    );
    assert_says(
        &project.call("Search", json!({"pattern": "a\\nb", "regex": true})),
        "invalid_input",
        "span lines",
    );
}

#[test]
fn context_surrounds_only_the_matches_that_are_shown() {
    let project = Project::new();
    project.put("a", "1\nhit\n3\n4\n5\nhit\n7\n");
    let search = |most| project.text("Search", json!({"pattern": "hit", "context": 1, "max_matches": most}));
    assert_eq!(search(2), "a\n1|1\n>2|hit\n3|3\n--\n5|5\n>6|hit\n7|7");
    assert_eq!(
        search(1),
        "a\n1|1\n>2|hit\n3|3\n[Truncated after 1 match. Narrow the search, or raise max_matches.]"
    );
}

#[test]
fn a_large_search_gives_the_first_matches_in_order() {
    let project = Project::new();
    let names: Vec<_> = (0..2000).map(|n| format!("{:02}/{n:04}", n / 50)).collect();
    for (n, name) in names.iter().enumerate() {
        project.put(name, "filler\n".repeat(n % 7 * 20) + "hit\n");
    }
    for most in [1, 700, 1500] {
        let text = project.text("Search", json!({"pattern": "hit", "max_matches": most}));
        assert_eq!(text.lines().filter(|line| line.contains('/')).collect::<Vec<_>>(), names[..most]);
    }
    let text = project.text("Search", json!({"pattern": "filler", "max_matches": 1_000_000}));
    assert!(text.ends_with("Narrow the search.]"), "{text}");
}

#[test]
fn a_huge_line_gives_a_window_around_the_match() {
    let project = Project::new();
    project.put("a", format!("{0}needle{0}", "é".repeat(1_300_000)));
    let text = project.search("needle");
    assert!(text.len() < 500 && text.starts_with("a\n1|[…]é") && text.contains("éneedleé"), "{text}");
    project.put("a", format!("needle\n{}needle", "x".repeat(40 << 20)));
    assert_eq!(project.search("needle"), "a\n1|needle\n[1 path could not be read in full, such as a.]");
}

#[test]
fn what_finds_nothing_as_given_is_tried_in_its_other_sense() {
    let project = Project::new();
    project.put("app/[id]/page.tsx", "red\na|b\n");
    assert_eq!(project.search("a|b"), "app/[id]/page.tsx\n2|a|b");
    assert_says(
        &project.call("Search", json!({"pattern": "red|blue"})),
        "ok",
        "1|red\n[Nothing matched the pattern",
    );
    assert_eq!([project.search("x|y"), project.search("r.d"), project.search("x[(")], ["No matches."; 3]);
    let both = project.text("Search", json!({"pattern": "^red", "glob": "app/[id]/*.tsx"}));
    assert!(["1|red", "regular expression", "brackets"].iter().all(|words| both.contains(words)), "{both}");
    let find = || project.call("Find", json!({"pattern": "app/[id]/*.tsx"}));
    assert_says(&find(), "ok", "app/[id]/page.tsx\n[Nothing matched the glob");
    project.put("app/i/other.tsx", "");
    assert_eq!(find().text, "app/i/other.tsx");
}

#[test]
fn the_options_of_other_agents_keep_their_meaning() {
    let project = Project::new();
    project.put("a.rs", "x\none\nx\ntwo\n");
    project.put("b.py", "x\n");
    project.put("c.md", "x\n");
    for (mut input, wanted) in [
        (json!({"output_mode": "files_with_matches"}), "a.rs\nb.py\nc.md"),
        (json!({"output_mode": "count", "globs": ["*.rs", "*.py"]}), "a.rs:2\nb.py:1"),
        (
            json!({"output_mode": "count", "offset": 1, "max_matches": 1}),
            "b.py:1\n[Truncated after 1 file. Narrow the search.]",
        ),
        (json!({"type": "rust", "offset": 1}), "a.rs\n3|x"),
        (json!({"pattern": "one", "after": 1}), "a.rs\n>2|one\n3|x"),
        (json!({"pattern": "one", "before": 1}), "a.rs\n1|x\n>2|one"),
        (json!({"pattern": "one.*two", "regex": true, "multiline": true}), "a.rs\n2|one\n3|x\n4|two"),
    ] {
        input.as_object_mut().unwrap().entry("pattern").or_insert("x".into());
        assert_eq!(project.text("Search", input.clone()), wanted, "{input}");
    }
}
