//! Ids, titles, forks, recalled prompts and watching.

use tenon_store::{ListQuery, SessionStatus};
use tenon_types::{Intent, Material, Steer};

use super::*;

#[tokio::test]
async fn an_id_may_be_shortened_while_it_is_unique() {
    let home = Home::new().await;
    for id in ["abc111", "abc222"] {
        home.database()
            .execute(
                "INSERT INTO sessions (id, root, cwd, created_at, updated_at) VALUES (?1, '/', '/', 0, 0)",
                [id],
            )
            .unwrap();
    }
    let resolve = async |given| home.store.resolve(&SessionId::new(given)).await;
    assert_eq!(resolve("abc2").await.unwrap().as_str(), "abc222");
    assert_eq!(resolve("abc").await.unwrap_err().code.as_str(), "session_ambiguous");
    for given in ["", "%", "abc_", "abc1111", "bc"] {
        assert_eq!(resolve(given).await.unwrap_err().code.as_str(), "session_not_found", "{given}");
    }
}

#[tokio::test]
async fn a_session_in_use_can_be_renamed_and_keeps_its_receipt() {
    let home = Home::new().await;
    let log = home.open("/project", &turn("a", "b")).await;
    let rename = async |title: Option<&str>, expected| {
        home.store.rename(log.id(), title.map(String::from), expected).await
    };
    let renamed = rename(Some(" My\n\x1b[31mtitle "), Some(0)).await.unwrap();
    assert_eq!((renamed.title.as_deref(), renamed.metadata_revision), (Some("My title"), 1));
    assert_eq!(rename(None, Some(0)).await.unwrap_err().code.as_str(), "metadata_conflict");
    assert!(rename(Some(" "), None).await.is_err() && rename(Some(&"x".repeat(201)), None).await.is_err());
    assert_eq!(rename(None, Some(1)).await.unwrap().title, None);
    assert_eq!(log.receipt().await.unwrap(), log.last_confirmed().await);
}

#[tokio::test]
async fn a_fork_takes_whole_turns_and_never_a_call_in_doubt() {
    let home = Home::new().await;
    let (first, second, doubtful) = (turn("one", "1"), turn("two", "2"), call("rm -r src"));
    let material = vec![Event::Material(Material { source: "AGENTS.md".into(), text: "rules".into() })];
    let begun = Event::CallStarted { call_id: doubtful.id.clone(), intent: Intent::Opaque };
    let open = vec![started("three"), replied("", &[doubtful]), begun];
    let log = home.open("/project", &[&first[..], &material, &second, &material, &open].concat()).await;

    let both = [&first[..], &material, &second].concat();
    for (turns, count, wanted) in
        [(None, 2, &both), (Some(2), 2, &both), (Some(1), 1, &first), (Some(0), 0, &Vec::new())]
    {
        let fork = home.store.fork(log.id(), turns).await.unwrap();
        assert_eq!(&home.events(&fork.id).await, wanted);
        assert_eq!((fork.turns, fork.status, &fork.place), (count, SessionStatus::Ready, log.place()));
        assert_eq!(home.store.list_sessions(ListQuery::default()).await.unwrap().items[0].id, fork.id);
    }
    assert_eq!(home.store.fork(log.id(), Some(3)).await.unwrap_err().code.as_str(), "turn_not_found");
}

#[tokio::test]
async fn only_what_the_user_typed_in_a_root_is_recalled() {
    let home = Home::new().await;
    let older = home.open("/project", &turn("first", "")).await;
    let newer = home.open("/project", &turn("second", "")).await;
    let steer = Event::Steered(Steer::new("1", "steered"));
    older.record(&[started("third"), steer, finished(), started("first"), finished()]).await.unwrap();
    newer.record(&[started(&"piped ".repeat(20_000)), finished(), started(""), finished()]).await.unwrap();
    home.store.fork(newer.id(), None).await.unwrap();
    home.open("/elsewhere", &turn("other root", "")).await;
    home.store
        .create_task_session(place("/project"))
        .await
        .unwrap()
        .record(&turn("a task's", ""))
        .await
        .unwrap();
    transcripts::import(&home, r#"{"type": "user", "payload": {"message": {"content": "imported"}}}"#).await;

    let recall = async |limit| home.store.recent_prompts(Path::new("/project"), limit).await.unwrap();
    assert_eq!(recall(10).await, ["first", "steered", "third", "second"]);
    assert_eq!(recall(2).await, ["first", "steered"]);
}

#[tokio::test]
async fn a_watcher_gets_each_new_event_once_also_in_mid_turn() {
    let home = Home::new().await;
    let running = home.open("/project", &[started("before")]).await;
    let idle = home.session("old", "").await;
    let other = Store::open(home.dir.path()).await.unwrap();
    let (mut all, mut one) =
        (other.watch(None).await.unwrap(), other.watch(Some(idle.clone())).await.unwrap());
    let told = |news: Vec<tenon_store::NewEvent>| {
        news.into_iter().map(|it| (it.session, it.moment.summary)).collect::<Vec<_>>()
    };

    let step = [replied("step", &[])];
    let (news, _) = tokio::join!(all.next(), running.record(&step));
    assert_eq!(told(news.unwrap()), [(running.id().clone(), "step".into())]);
    home.store.fork(&idle, None).await.unwrap();
    home.store.own_session(&idle).await.unwrap().record(&[started("again")]).await.unwrap();
    for watcher in [&mut all, &mut one] {
        assert_eq!(told(watcher.next().await.unwrap()), [(idle.clone(), "again".into())]);
    }
}

#[tokio::test]
async fn what_came_last_is_first_also_after_the_clock_has_gone_back() {
    let home = Home::new().await;
    let resumed = home.session("first word", "").await;
    let ahead = home.open("/elsewhere", &turn("a word", "")).await.id().clone();
    let second = home.session("second word", "").await;
    home.store.index().await.unwrap();
    // So far the clock was a year ahead.
    let shift = "UPDATE sessions SET updated_at = updated_at + 3e13, recency = recency + 30000000000000;
                 UPDATE events SET at = at + 3e13";
    home.database().execute_batch(shift).unwrap();
    let mut watcher = home.store.watch(None).await.unwrap();

    let third = home.session("third word", "").await;
    home.store.own_session(&resumed).await.unwrap().record(&turn("fourth word", "")).await.unwrap();
    let listed = home.store.list_sessions(ListQuery::default()).await.unwrap().items;
    let order = [resumed, third, second, ahead];
    assert_eq!(listed.into_iter().map(|session| session.id).collect::<Vec<_>>(), order);
    assert_eq!(home.found("word").await, order);
    let recalled = home.store.recent_prompts(Path::new("/project"), 10).await.unwrap();
    assert_eq!(recalled, ["fourth word", "third word", "second word", "first word"]);
    let news = watcher.next().await.unwrap();
    let prompts = news.into_iter().filter(|news| matches!(news.event, Event::TurnStarted { .. }));
    assert_eq!(prompts.map(|news| news.moment.summary).collect::<Vec<_>>(), ["fourth word", "third word"]);

    home.open("/newest", &turn("", "")).await;
    assert_eq!(home.store.roots().await.unwrap()[0].root, Path::new("/newest"));
}
