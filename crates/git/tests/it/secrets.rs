//! What a save leaves out. Every secret here is made up.

use tenon_types::Secrets;

use crate::fixture::*;

#[tokio::test]
async fn a_copied_line_stays_out_and_a_word_does_not() {
    let mut project = Project::with(|user| {
        init(user);
        commit(user, &[("sample", "DB_PASSWORD=password123\n")]);
    })
    .await;
    let env = "PG_PASSWORD=BlueHorseTable\nMAIL_PASS=Zq8!x7\nDB_PASSWORD=password123\n";
    let mut secrets = Secrets::default();
    secrets.add_file(".env".as_ref(), env.as_bytes());
    project.repo = project.repo.keeping_out(secrets.into());
    let worktree = project.worktree("work").await;
    for (path, text) in [
        (".env copy", "A=1\n"),
        ("mail.cfg", "A=1\r\nexport MAIL_PASS=Zq8!x7 # note\r\n"),
        ("notes.cfg", env),
        ("app.py", "class BlueHorseTable: login('password123')\nPG_PASSWORD=BlueHorseTable.read()\n"),
        ("second-sample", "DB_PASSWORD=password123\n"),
        ("locales/auth.json", r#"{"password":"Password"}"#),
    ] {
        write(worktree.path(), path, text);
    }
    let withheld = worktree.save("Save").await.unwrap().withheld;
    assert_eq!(
        withheld.iter().map(|(path, reason)| format!("{path}: {reason}")).collect::<Vec<_>>(),
        [
            ".env copy: a secrets file",
            "mail.cfg: holds the secret MAIL_PASS",
            "notes.cfg: holds the secret PG_PASSWORD"
        ]
    );
}
