use std::os::unix::fs::PermissionsExt;

use tenon_types::Secret;

use super::*;

fn input(body: &str) -> Value {
    json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch\n")})
}

impl Project {
    fn patch(&self, body: &str) -> ToolResult {
        self.call("apply_patch", input(body))
    }
}

#[test]
fn hunks_are_placed_leniently_and_other_bytes_stay() {
    let project = Project::new();
    for (old, hunks, new) in [
        ("a\nb\n", " a\n-b\n+c", "a\nc\n"),
        ("\u{feff}a\r\nb\nc", "@@\n-a\n+1\n b\n-c\n+3\n+4", "\u{feff}1\r\nb\n3\n4"),
        ("a  \n\t“b” – c\nd\n", "@@\n a\n \"b\" - c\n-d\n+e", "a  \n\t“b” – c\ne\n"),
        ("f():\n x\ng():\n x\n", "@@ g():\n- x\n+ y", "f():\n x\ng():\n y\n"),
        ("A:\n f():\n  x\nB:\n f():\n  x\n", "@@ B\n@@ f(\n-  x\n+  y", "A:\n f():\n  x\nB:\n f():\n  y\n"),
        ("f\nx\nx\n", "@@ f\n-x\n+1\n@@ f\n-x\n+2", "f\n1\n2\n"),
        ("f\nx\n", "@@ f\n f\n-x", "f\n"),
        ("a\nb\n", "@@ -1,2 +1,2 @@\n-b\n+c\n@@ elsewhere\n-a\n+d", "d\nc\n"),
        ("x\ny\nx\n", "@@\n-x\n+z\n*** End of File", "x\ny\nz\n"),
        ("a\n\nb\n", "\n@@\n a\n\n-b\n+c\n \n\n", "a\n\nc\n"),
        ("a\nb\n", "@@\n+c", "a\nb\nc\n"),
        ("a\nb\n", "@@ a\n+c", "a\nc\nb\n"),
        ("", "@@\n+a", "a\n"),
        ("*** Add File: x\nb\n", "@@\n *** Add File: x\n-b", "*** Add File: x\n"),
    ] {
        project.put("a", old);
        assert_eq!(
            project.patch(&format!("*** Update File: a\n{hunks}")).for_model(),
            "Applied the patch:\nM a",
            "{hunks}"
        );
        assert_eq!(String::from_utf8(project.get("a")).unwrap(), new, "{hunks}");
    }
    project.put("a", utf16("é\n", u16::to_le_bytes));
    let wrapped =
        "<<'EOF'\r\n*** Begin Patch \r\n*** Update File: a\r\n-é\r\n+è\r\n *** End Patch\r\nEOF\r\n";
    project.text("apply_patch", json!({"input": wrapped}));
    assert_eq!(project.get("a"), utf16("è\n", u16::to_le_bytes));
}

#[test]
fn files_are_added_moved_replaced_and_deleted_together() {
    let project = Project::new();
    fs::set_permissions(project.put("run.sh", "old\n"), fs::Permissions::from_mode(0o750)).unwrap();
    project.put("gone", b"\0");
    project.put("same", "a\r\n");
    let result = project.patch(
        "*** Add File: new/a\n+1\n\n+2\n\n*** Update File: new/a\n-2\n+3\n*** Update File: run.sh\n\
         *** Move to: bin/run\n-old\n+new\n*** Delete File: gone\n*** Delete File: same\n*** Add File: same\n+b",
    );
    assert_says(&result, "ok", "A new/a\nM new/a\nR run.sh -> bin/run\nD gone");
    assert_eq!(project.names(""), ["bin", "new", "same"]);
    assert_eq!(
        ["new/a", "bin/run", "same"].map(|name| project.get(name)),
        [&b"1\n\n3\n"[..], b"new\n", b"b\r\n"]
    );
    assert_eq!(project.path("bin/run").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert!(project.names("../state/backups").is_empty());
}

#[test]
fn one_bad_part_leaves_every_file_as_it_was() {
    let project = Project::with(|scope| {
        scope.denied_paths.push("vault".into());
        Arc::get_mut(&mut scope.secrets)
            .unwrap()
            .add_provider_key("KEY", &Secret::new("sk-QWERTYUIOP0123456789"));
    });
    for name in ["a", "b", "vault", ".env"] {
        project.put(name, "x\nx\nkey sk-QWERTYUIOP0123456789\n");
    }
    project.link("link", "b");
    let names = project.names("");
    for (part, wanted, words) in [
        ("*** Update File: b\n-y\n+z", "no_match", "change 1"),
        ("*** Update File: b\n@@ absent\n-x", "ambiguous_match", "not where"),
        ("*** Update File: b\n-key [masked:KEY]", "invalid_input", "holds a secret"),
        ("*** Update File: b\n+[masked:KEY]", "invalid_input", "stands for a secret"),
        ("*** Update File: b\nx", "invalid_input", "Line 6"),
        ("*** Update File: b", "invalid_input", "no lines"),
        ("*** Update File: a\n+x", "file_not_found", "a does not exist"),
        ("*** Add File: b\n+x", "file_exists", "Update it"),
        ("*** Add File: c/d\n+2", "invalid_input", "twice"),
        ("*** Add File: ../out\n+x", "permission_denied", "outside"),
        ("*** Add File: .git/config\n+x", "permission_denied", ".git"),
        ("*** Add File: .agents/MEMORY.md\n+x", "permission_denied", "memory"),
        ("*** Delete File: vault", "permission_denied", "denied"),
        ("*** Update File: .env\n*** Move to: open", "permission_denied", "secrets"),
        ("*** Delete File: link", "invalid_input", "is a link"),
        // Only the disk finds out that a file cannot also be a folder.
        ("*** Add File: c/d/e\n+x", "write_failed", "not a folder"),
    ] {
        let result = project.patch(&format!("*** Delete File: a\n*** Add File: c/d\n+1\n{part}"));
        assert_says(&result, wanted, words);
        assert_says(&result, wanted, "No file was changed");
        assert_eq!((project.names(""), project.get("b")), (names.clone(), project.get("a")));
    }
    assert_eq!(code(&project.patch("*** Update File: b\n key [masked:KEY]\n+more")), "ok");
    assert!(project.get("b").ends_with(b"0123456789\nmore\n"));
    let cut = project.call("apply_patch", json!({"input": "*** Begin Patch\n*** Delete File: a"}));
    assert_says(&cut, "invalid_input", "*** End Patch");
}
