//! Archiving and deleting.

use super::*;

fn size(home: &Home) -> u64 {
    ["tenon.db", "tenon.db-wal"]
        .iter()
        .map(|name| fs::metadata(home.dir.path().join(name)).unwrap().len())
        .sum()
}

async fn long_session(home: &Home) -> SessionId {
    let output = |turn| (0..500).map(|line| format!("line {line} of turn {turn}\n")).collect::<String>();
    let turns: Vec<_> =
        (0..80).flat_map(|number| turn(&format!("prompt {number}."), &output(number))).collect();
    home.open("/project", &turns).await.id().clone()
}

#[tokio::test]
async fn an_archive_is_small_and_reads_as_before() {
    let home = Home::new().await;
    let id = long_session(&home).await;
    home.store.sweep().finish().await.unwrap();
    let read = async || home.store.fold(&id, Vec::push).await.unwrap();
    let (before, full, session) = (read().await, size(&home), home.store.session(&id).await.unwrap());

    let mut sweep = home.store.sweep();
    sweep.archive(&session).await.unwrap();
    sweep.finish().await.unwrap();
    assert!(size(&home) < full / 3, "{} of {full}", size(&home));
    assert_eq!(read().await, before);
    assert_eq!(home.store.own_session(&id).await.err().unwrap().code.as_str(), "session_archived");
    for _ in 0..2 {
        assert_eq!(home.found("prompt 77.").await, std::slice::from_ref(&id));
        home.store.index().await.unwrap();
    }

    home.store.sweep().restore(&session).await.unwrap();
    assert_eq!(read().await, before);
    home.store.own_session(&id).await.unwrap();
}

#[tokio::test]
async fn damage_to_an_archive_is_found_and_hides_no_other_session() {
    let home = Home::new().await;
    let (sound, id) = (home.session("prompt", "").await, home.session("prompt", "").await);
    home.store.sweep().archive(&home.store.session(&id).await.unwrap()).await.unwrap();
    home.database().execute("UPDATE archives SET lines = substr(lines, 1, 100)", []).unwrap();
    assert_eq!(home.store.timeline(&id).await.unwrap_err().code.as_str(), "store_damaged");
    home.store.index().await.unwrap();
    assert_eq!(home.found("prompt").await, [sound]);
}

#[tokio::test]
async fn deleted_text_is_gone_from_every_file() {
    let home = Home::new().await;
    let kept = home.session("kept words", "").await;
    let (long, private) =
        (long_session(&home).await, home.session("機密事項", &"機密事項 ".repeat(900)).await);
    home.store.rename(&private, Some("機密事項".into()), None).await.unwrap();
    home.store.index().await.unwrap();
    // The index keeps of a term only what differs from the term before it.
    let holds = |folder: &Path| String::from_utf8_lossy(&bytes(folder)).contains(['機', '密', '事', '項']);
    assert!(holds(&home.dir.path().join("search")));

    let mut sweep = home.store.sweep();
    for id in [&long, &private] {
        sweep.delete(&home.store.session(id).await.unwrap(), async { Ok(()) }).await.unwrap();
    }
    sweep.finish().await.unwrap();
    assert!(!holds(home.dir.path()));
    assert!(bytes(home.dir.path()).len() < 200_000);
    assert_eq!(home.found("kept words").await, [kept]);
}

#[tokio::test]
async fn a_session_that_is_used_after_it_was_chosen_stays() {
    let home = Home::new().await;
    let id = home.session("prompt", "").await;
    let (chosen, log) = (home.store.session(&id).await.unwrap(), home.store.own_session(&id).await.unwrap());
    let refusal = async || home.store.sweep().delete(&chosen, async { Ok(()) }).await.unwrap_err().code;
    assert_eq!(refusal().await.as_str(), "session_busy");
    log.record(&turn("more", "")).await.unwrap();
    drop(log);
    assert_eq!(refusal().await.as_str(), "session_busy");
}

#[tokio::test]
async fn a_session_whose_lock_is_about_to_go_is_waited_for() {
    let home = Home::new().await;
    let id = home.session("prompt", "").await;
    let (first, mut second) =
        (home.store.own_session(&id).await.unwrap(), Box::pin(home.store.own_session(&id)));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(100), &mut second).await.is_err());
    drop(first);
    second.await.unwrap();
}
