use tenon_git::Rebuild;

use crate::fixture::*;

#[tokio::test]
async fn only_additions_to_a_changelog_are_no_conflict() {
    let old = "Changes\n=======\n\n1.0\n- old\n";
    let with = |new: &str| old.replace("1.0\n", &format!("{new}1.0\n"));
    let cases = [
        ("CHANGES.rst", old.into(), with("- a\n"), with("- b\n"), Some(with("- a\n- b\n"))),
        (
            "docs/NEWS",
            old.into(),
            with("2.0\n- a\n\n"),
            with("2.0\n- b\n\n"),
            Some(with("2.0\n- a\n- b\n\n")),
        ),
        ("CHANGELOG.md", "x".into(), "x\na\n".into(), "x\nb\n".into(), Some("x\na\nb\n".into())),
        (
            "History.txt",
            "x\r\n".into(),
            "x\r\na\r\n".into(),
            "x\r\nb\r\n".into(),
            Some("x\r\na\r\nb\r\n".into()),
        ),
        ("CHANGES.rst", old.into(), old.replace("old", "a"), old.replace("old", "b"), None),
        ("CHANGES.rst", old.to_owned(), with("- a\n").replace("1.0", "1.1"), with("- b\n"), None),
        ("history.py", old.into(), with("- a\n"), with("- b\n"), None),
    ];
    for (path, base, ours, theirs, joined) in cases {
        let project = Project::with(|user| {
            init(user);
            commit(user, &[(path, &base)]);
        })
        .await;
        let (_, ours) = project.work("ours", &[(path, &ours)]).await;
        let (_, theirs) = project.work("theirs", &[(path, &theirs)]).await;
        let applied = project.repo.apply(&ours, [&project.base, &theirs], "Both").await.unwrap();
        let content = project.repo.file(&applied.commit, path, 999).await.unwrap().unwrap();
        assert_eq!(
            applied.conflicts.is_empty().then(|| String::from_utf8(content).unwrap()),
            joined,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_line_that_is_made_anew_has_its_mend_where_the_conflict_was() {
    let project = Project::new().await;
    let (worktree, _) = project.work("first", &[("a", "ours\n")]).await;
    write(worktree.path(), "c", "c\n");
    let head = worktree.save("second").await.unwrap().commit;
    let (_, new_base) = project.work("base", &[("a", "theirs\n")]).await;
    let (_, result) = project.work("mend", &[("a", "both\n"), ("c", "c\n")]).await;
    let old_base = project.base.clone();
    let rebuild = Rebuild { head, old_base, new_base, kept: None, result, message: "Merge".into() };
    let head = project.repo.rebuild(rebuild).await.unwrap();
    assert_eq!(git(&project.own, &format!("log -3 --format=%s {head}")), "second\nfirst\nbase");
    assert_eq!(git(&project.own, &format!("show {head}^:a {head}:c")), "both\nc");
}
