use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tenon_types::Digest;

use super::*;

#[test]
fn a_new_file_gets_its_folders_and_preparing_touches_nothing() {
    let project = Project::new();
    let input = json!({"path": "a/b/c", "content": "é\n"});
    let intent = project.prepare("Write", &input);
    assert_eq!(
        intent,
        FileIntent { path: project.path("a/b/c"), before: None, after: Some(Digest::of("é\n")) }
    );
    assert!(project.names(".").is_empty());
    let result = project.run("Write", &input, &intent);
    assert_eq!(json!(result.output), json!({"path": intent.path, "bytes": 3, "overwritten": false}));
    assert_eq!((project.names("a/b"), project.get("a/b/c")), (vec!["c".into()], "é\n".into()));
    assert_says(&project.call("Write", input.clone()), "ok", "Overwrote");
    project.put("a/b/c", "the user's");
    assert_says(&project.call("Write", input), "file_exists", "`overwrite`");
}

#[test]
fn overwriting_needs_the_file_as_it_was_last_seen() {
    let project = Project::new();
    project.put("a", "old\n");
    assert_says(&project.write("a", "new"), "file_exists", "not read it");
    project.read("a");
    project.put("a", "old\nthe user's\n");
    assert_eq!(code(&project.write("a", "new")), "file_changed");
    project.read("a");
    project.put("a", "old\nthe user's\n");
    for result in [project.write("a", "new"), project.edit("a", "new", "newer"), project.write("a", "newest")]
    {
        assert_eq!(code(&result), "ok");
    }
}

#[test]
fn an_edit_does_not_freshen_a_stale_view_even_across_a_resume() {
    let mut project = Project::new();
    project.put("a", "old\n");
    let read = project.read("a");
    project.put("a", "old\nthe user's\n");
    let edited = project.edit("a", "old", "new");
    assert_eq!([code(&edited), code(&project.write("a", "x"))], ["ok", "file_changed"]);
    let written = project.write("b", "x");
    project.restart();
    for result in [read, edited, written] {
        project.files.remember(&result.file.unwrap());
    }
    assert_eq!([code(&project.write("a", "x")), code(&project.write("b", "y"))], ["file_changed", "ok"]);
}

#[test]
fn a_file_that_changes_or_appears_after_preparing_is_left_alone() {
    let project = Project::new();
    project.put("a", "old");
    let edit = json!({"path": "a", "find": "old", "replace": "new"});
    let write = json!({"path": "b", "content": "new", "overwrite": true});
    for (tool, input, name) in [("Edit", edit, "a"), ("Write", write, "b")] {
        let intent = project.prepare(tool, &input);
        project.put(name, "old, and the user's");
        assert!(project.run(tool, &input, &intent).error.is_some());
        assert_eq!(project.get(name), b"old, and the user's");
    }
}

#[test]
fn overwriting_keeps_what_the_model_could_not_see() {
    let project = Project::new();
    for (before, after) in [
        ("\u{feff}a\r\nb\r\n".into(), "\u{feff}x\r\né\r\n".into()),
        (utf16("a\r\n", u16::to_be_bytes), utf16("x\r\né\r\n", u16::to_be_bytes)),
        ("a\nb\nc\r\n".into(), "x\né\n".into()),
    ] {
        project.put("a", before);
        project.read("a");
        project.write("a", "x\né\n");
        assert_eq!(project.get("a"), after);
    }
    project.put("a", b"caf\xe9");
    project.read("a");
    assert_eq!(code(&project.write("a", "caf\u{fffd}!")), "decode_error");
}

#[test]
fn links_mode_and_owner_stay() {
    let project = Project::new();
    let path = project.put("script", "old");
    // Only the superuser can give a file away; for others the owner to keep is their own.
    let _ = std::os::unix::fs::chown(&path, Some(1234), Some(1234));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o4751)).unwrap();
    project.link("link", "script");
    let before = fs::metadata(&path).unwrap();
    assert_eq!(code(&project.edit("link", "old", "new")), "ok");
    let after = fs::metadata(&path).unwrap();
    assert_eq!((after.mode(), after.uid(), after.gid()), (before.mode(), before.uid(), before.gid()));
    assert_ne!(after.ino(), before.ino(), "the file is replaced in one step");
    assert!(project.path("link").is_symlink() && project.get("script") == b"new");
    assert_eq!(project.names("."), ["link", "script"]);

    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    assert_says(&project.edit("script", "new", "x"), "edit_failed", "read-only");
    assert_says(&project.write("script", "x"), "write_failed", "read-only");
}

#[test]
fn hard_links_stay_joined_and_are_written_only_after_a_backup() {
    let project = Project::new();
    fs::hard_link(project.put("a", "old and long"), project.path("b")).unwrap();
    let obstacle = project.put("../state", "");
    assert_says(&project.edit("a", "old and long", "new"), "write_failed", "cannot be saved");
    assert_eq!(project.get("b"), b"old and long");
    fs::remove_file(obstacle).unwrap();
    assert_eq!(code(&project.edit("a", "old and long", "new")), "ok");
    assert_eq!(project.get("b"), b"new");
    assert!(project.names("../state/backups").is_empty());
}

#[test]
fn a_change_reaches_the_hard_links_inside_and_none_outside() {
    let project = Project::with(|scope| {
        scope.extra_dirs = vec![scope.root.join("deep"), scope.root.with_file_name("extra")];
        scope.denied_paths = vec!["denied".into()];
    });
    project.put(".gitignore", "node_modules\n");
    let check = |inside: &[&str], outside: &[&str]| {
        let _ = fs::remove_file(project.path("a"));
        let original = project.put("a", "old");
        fs::set_permissions(&original, fs::Permissions::from_mode(0o750)).unwrap();
        for name in inside.iter().chain(outside) {
            fs::remove_file(project.put(name, "")).unwrap();
            fs::hard_link(&original, project.path(name)).unwrap();
        }
        assert_eq!(code(&project.edit("a", "old", "new")), "ok");
        inside.iter().chain(&["a"]).for_each(|name| assert_eq!(project.get(name), b"new", "{name}"));
        outside.iter().for_each(|name| assert_eq!(project.get(name), b"old", "{name}"));
        let now = original.metadata().unwrap();
        assert_eq!((now.nlink(), now.mode() & 0o777), (inside.len() as u64 + 1, 0o750));
        assert!(!project.names(".").concat().contains(".tmp"));
    };
    check(&[], &["../store/ab12"]);
    check(&["deep/b"], &["../store/ab12"]);
    check(&["node_modules/b", "../extra/c"], &["../store/ab12", "../other project/d"]);
    check(&["node_modules/b", "../extra/c"], &[]);
    check(&["b"], &["denied", ".git/hooks/pre-commit"]);

    fs::hard_link(project.put("../store/cd34", "old"), project.path("c")).unwrap();
    project.call("Read", json!({"path": "c"}));
    assert_eq!(code(&project.write("c", "new")), "ok");
    assert_eq!([project.get("c"), project.get("../store/cd34")], [b"new", b"old"]);
}

#[test]
fn settling_tells_what_a_crash_left() {
    let mut project = Project::new();
    project.put("a", "old");
    let intent = project.prepare("Edit", &json!({"path": "a", "find": "old", "replace": "new"}));
    let creation = project.prepare("Write", &json!({"path": "deep/b", "content": "new"}));
    project.restart();
    let settle = |intent| project.runtime.block_on(project.files.settle(std::slice::from_ref(intent)));
    assert_says(&settle(&intent), "tool_interrupted", "not applied");
    assert_says(&settle(&creation), "tool_interrupted", "not applied");

    // These names are a stored format: a later version must find what an earlier one left.
    let label = Digest::of(format!("{}{}{}", intent.path.display(), Digest::of("old"), Digest::of("new")));
    let label = &label.as_str()[..16];
    project.put(&format!(".tenon-{label}-1.tmp"), "ne");
    project.put(".tenon-other-1.tmp", "");
    project.put(&format!("../state/backups/{label}"), "old");
    project.put("a", "ned");
    assert_says(&settle(&intent), "unknown_outcome", &format!("state/backups/{label}"));
    assert_eq!(project.names("."), [".tenon-other-1.tmp", "a"]);

    project.put("a", "new");
    let result = settle(&intent);
    assert_says(&result, "ok", "was applied");
    assert_eq!(result.file.map(|file| file.digest), intent.after);
    assert!(project.names("../state/backups").is_empty());
}

#[test]
fn a_writable_file_in_a_read_only_folder_can_be_changed() {
    let project = Project::new();
    project.put("folder/a", "old");
    let set_mode =
        |mode| fs::set_permissions(project.path("folder"), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o555);
    let result = project.edit("folder/a", "old", "new");
    set_mode(0o755);
    assert_eq!((code(&result), project.get("folder/a")), ("ok", b"new".into()));
}
