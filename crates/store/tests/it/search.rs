//! Search gives the same answer whatever the state of its index.

use tenon_types::Attachment;

use super::*;

#[tokio::test]
async fn search_agrees_with_a_plain_scan_before_and_after_indexing() {
    let (home, mut random) = (Home::new().await, fastrand::Rng::with_seed(7));
    let alphabet: Vec<_> = "abAB éÉ账号\"*(:-%_\\😀".chars().collect();
    let mut words = |most| {
        (0..random.usize(1..=most)).map(|_| alphabet[random.usize(..alphabet.len())]).collect::<String>()
    };
    let tidy = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    // The sessions lie on both sides of the border between two of the index's files.
    home.database().execute("INSERT INTO sqlite_sequence VALUES ('sessions', 1015)", []).unwrap();
    let mut sessions = Vec::new();
    for _ in 0..14 {
        let texts = vec![words(60), words(60)];
        sessions.insert(0, (home.session(&texts[0], &texts[1]).await, texts));
    }
    for round in 0..4 {
        for query in (0..60).map(|_| words(4)).filter(|query| !query.trim().is_empty()) {
            let holders = sessions
                .iter()
                .filter(|(_, texts)| texts.iter().any(|text| tidy(text).contains(&tidy(&query))));
            assert_eq!(
                home.found(&query).await,
                holders.map(|(id, _)| id.clone()).collect::<Vec<_>>(),
                "{query:?}"
            );
        }
        if round % 2 == 0 {
            home.store.index().await.unwrap();
        } else {
            let ((id, mut texts), more) = (sessions.pop().unwrap(), words(200));
            home.store.own_session(&id).await.unwrap().record(&[replied(&more, &[])]).await.unwrap();
            texts.push(more);
            sessions.insert(0, (id, texts));
        }
    }
}

#[tokio::test]
async fn phrases_of_common_words_are_found_in_any_passage_and_only_where_they_are() {
    let (home, mut random) = (Home::new().await, fastrand::Rng::with_seed(11));
    let common = ["the ", "session ", "a ", "of ", "result.", "итог ", "self::"];
    let mut words = |count| (0..count).map(|_| common[random.usize(..common.len())]).collect::<String>();
    let mut sessions = Vec::new();
    for _ in 0..12 {
        let texts = [words(30), words(30), words(30)];
        let log = home.open("/project", &[]).await;
        for text in &texts {
            // Each ends a passage.
            log.record(&[replied(text, &[]), replied(&"-".repeat(16 << 10), &[])]).await.unwrap();
        }
        sessions.insert(0, (log.id().clone(), texts));
    }
    home.store.index().await.unwrap();
    for round in 0..120 {
        let query: String = words(2 + round % 4).chars().skip(round % 3).collect();
        let holders =
            sessions.iter().filter(|(_, texts)| texts.iter().any(|text| text.contains(query.trim())));
        assert_eq!(
            home.found(&query).await,
            holders.map(|(id, _)| id.clone()).collect::<Vec<_>>(),
            "{query:?}"
        );
    }
}

#[tokio::test]
async fn an_indexed_session_is_not_read_unless_it_matches() {
    let home = Home::new().await;
    let id = home.session("导出账号 Straße", "").await;
    home.store.index().await.unwrap();
    home.database().execute("UPDATE events SET body = replace(body, 'Straße', 'Straße zq9')", []).unwrap();
    for query in ["账", "账号", "出账号", "STRAẞE"] {
        assert_eq!(home.found(query).await, std::slice::from_ref(&id), "{query}");
    }
    for query in ["z", "zq", "zq9"] {
        assert_eq!(home.found(query).await, [], "{query}");
    }
}

#[tokio::test]
async fn steps_of_a_running_turn_are_found_at_once() {
    let home = Home::new().await;
    let log = home.open("/project", &[started("first")]).await;
    home.store.index().await.unwrap();
    let attachment =
        Attachment { source: "notes.md".into(), text: "attached words".into(), ..Attachment::default() };
    log.record(&[
        Event::Attached(attachment),
        replied("Later \x1b[1mwords\x1b[0m,\n  wrapped", &[call("make check")]),
    ])
    .await
    .unwrap();
    let id = log.id().clone();
    drop(log);
    for query in ["first", "later words, wrapped", "make check", "attached words"] {
        assert_eq!(home.found(query).await, std::slice::from_ref(&id), "{query}");
    }
}

#[tokio::test]
async fn prompts_are_searched_whole_and_output_at_its_ends() {
    let home = Home::new().await;
    let long =
        |middle: &str| format!("start{middle} {0} {middle}here {0} end{middle}", "filler ".repeat(5000));
    let id = home.session(&long("prompt"), &long("output")).await;
    for _ in 0..2 {
        for query in ["prompthere", "startoutput", "endoutput"] {
            assert_eq!(home.found(query).await, std::slice::from_ref(&id), "{query}");
        }
        assert_eq!(home.found("outputhere").await, []);
        home.store.index().await.unwrap();
    }
    let hit =
        home.store.search(SearchQuery { text: "PROMPTHERE".into(), ..SearchQuery::default() }).await.unwrap();
    let snippet = &hit.items[0].snippet;
    assert!(
        snippet.starts_with('…') && snippet.contains("filler prompthere filler") && snippet.len() < 200,
        "{snippet}"
    );
}

#[tokio::test]
async fn an_index_that_is_damaged_or_of_another_store_gives_no_wrong_answer() {
    let (home, other) = (Home::new().await, Home::new().await);
    let id = home.session("the real text", "").await;
    other.session("something else", "").await;
    for home in [&home, &other] {
        home.store.index().await.unwrap();
    }
    for content in [fs::read(other.dir.path().join("search/0.db")).unwrap(), vec![7; 9000], Vec::new()] {
        fs::write(home.dir.path().join("search/0.db"), content).unwrap();
        for _ in 0..2 {
            assert_eq!(home.found("real").await, std::slice::from_ref(&id));
            assert_eq!(home.found("something").await, []);
            home.store.index().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_search_that_reads_much_leaves_an_index() {
    let home = Home::new().await;
    home.session("small", "").await;
    home.found("absent").await;
    assert!(!home.dir.path().join("search/0.db").exists());
    home.session("large", &"output ".repeat(200_000)).await;
    home.found("absent").await;
    assert!((1..100_000).contains(&bytes(&home.dir.path().join("search")).len()));
}

#[tokio::test]
async fn an_index_of_a_newer_format_is_not_trusted_and_is_made_again() {
    let home = Home::new().await;
    let id = home.session("the real text", "").await;
    home.store.index().await.unwrap();
    let index = || rusqlite::Connection::open(home.dir.path().join("search/0.db")).unwrap();
    index().execute_batch("DELETE FROM starts; PRAGMA user_version = 99").unwrap();
    assert_eq!(home.found("real").await, [id]);
    home.store.index().await.unwrap();
    assert!(index().prepare("SELECT * FROM starts").unwrap().exists([]).unwrap());
}
