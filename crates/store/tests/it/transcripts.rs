//! Reading transcripts, however they are damaged.

use std::io::Write;

use tenon_store::{Imported, Novelty, Transcripts};
use tenon_types::{Attachment, Image, Secrets, Steer};

use super::*;

fn read(file: impl AsRef<[u8]>) -> Transcripts {
    Transcripts::read(file.as_ref(), &Secrets::default()).unwrap()
}

pub async fn import(home: &Home, file: impl AsRef<[u8]>) -> Imported {
    home.store.import(read(file).sessions.remove(0), place("/project")).await.unwrap().unwrap()
}

async fn export(home: &Home, id: &SessionId) -> Vec<String> {
    home.store.transcript(id).await.unwrap().records().map(|record| format!("{record}\n")).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes.as_ref()).and_then(|()| packer.finish()).unwrap()
}

/// The lines of a session with everything that a conversation can hold.
async fn sample(home: &Home) -> Vec<String> {
    let (calls, own) = ([call("one"), call("two")], call("mine"));
    let result = |call: &Call, result| Event::CallFinished { call_id: call.id.clone(), result };
    let images = vec![Image { media_type: "image/png".into(), base64: "iVBORw0KGgo=".into() }];
    let failure = tenon_types::Fault::new(tenon_types::Code::CHECK_FAILED, "It failed").hint("Try again.");
    let mut events = vec![
        started("导出 \"it\"\r\n"),
        Event::Attached(Attachment {
            source: "a.png".into(),
            text: "a picture".into(),
            images: images.clone(),
            file: None,
        }),
        replied("Both at once.", &calls),
        result(&calls[0], ToolResult { images, ..ToolResult::ok("first") }),
        result(&calls[1], failure.into()),
        Event::Steered(Steer::new("1", "and then")),
        replied("Done.", &[]),
        Event::Notice { text: "[Tenon] A check fails.".into() },
        replied("Mended.", &[]),
        finished(),
        started("!mine"),
        Event::UserCalled(own.clone()),
        result(&own, ToolResult::ok("my output")),
        finished(),
    ];
    events.extend(turn("last", "output"));
    let log = home.open("/project", &events).await;
    home.store.rename(log.id(), Some("A title".into()), None).await.unwrap();
    export(home, log.id()).await
}

#[tokio::test]
async fn a_conversation_comes_back_as_it_went_and_only_once() {
    let (home, other) = (Home::new().await, Home::new().await);
    let lines = sample(&home).await;
    assert_eq!(import(&home, lines.concat()).await.outcome, Novelty::Unchanged);
    let imported = import(&other, lines.concat()).await;
    assert_eq!((imported.outcome, imported.session.turns), (Novelty::Created, 3));
    assert_eq!(export(&other, &imported.session.id).await, lines);
    assert_eq!(import(&other, gzip(lines.concat())).await.outcome, Novelty::Unchanged);
}

#[tokio::test]
async fn a_fuller_file_replaces_an_import_but_never_later_work() {
    let (lines, home) = (sample(&Home::new().await).await, Home::new().await);
    let id = import(&home, lines[1..4].concat()).await.session.id;
    let fuller = import(&home, lines[..8].concat()).await;
    assert_eq!((fuller.outcome, &fuller.session.id), (Novelty::Updated, &id));
    assert_eq!(export(&home, &id).await, lines[..8]);

    home.store.own_session(&id).await.unwrap().record(&turn("my own", "")).await.unwrap();
    let whole = import(&home, lines.concat()).await;
    assert!(whole.outcome == Novelty::Created && whole.session.id != id);
    assert_eq!(import(&home, lines.concat()).await.session.id, whole.session.id);
    assert_eq!(home.found("my own").await, [id]);
}

#[tokio::test]
async fn whichever_lines_are_lost_or_moved_each_call_has_its_result() {
    let (lines, home, mut random) =
        (sample(&Home::new().await).await, Home::new().await, fastrand::Rng::with_seed(3));
    for round in 0..150 {
        let mut kept: Vec<_> =
            lines.iter().chain(&lines[..round % 5]).filter(|_| random.u8(..4) > 0).cloned().collect();
        let places = (random.usize(..kept.len()), random.usize(..kept.len()));
        kept.swap(places.0, places.1);
        let file = kept.concat().replace("\"session_id\":\"", &format!("\"session_id\":\"{round}"));
        let id = import(&home, &file).await.session.id;
        let (mut waiting, mut ids, mut is_open) = (Vec::new(), std::collections::HashSet::new(), false);
        for event in home.events(&id).await {
            assert!(waiting.is_empty() || matches!(event, Event::CallFinished { .. }), "{file}");
            assert_eq!(is_open, !matches!(event, Event::TurnStarted { .. }), "{file}");
            is_open = !matches!(event, Event::TurnFinished(_));
            match event {
                Event::ModelReplied(reply) => waiting = reply.calls,
                Event::UserCalled(call) => waiting.push(call),
                Event::CallFinished { call_id, .. } => {
                    assert!(waiting.remove(0).id == call_id && ids.insert(call_id))
                }
                _ => {}
            }
        }
        assert!(!is_open);
        // Nothing new in the file means that nothing of it was lost.
        assert_eq!(import(&home, &file).await.outcome, Novelty::Unchanged, "{file}");
    }
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let clean = sample(&Home::new().await).await.concat();
    let records = |file: &[u8]| {
        let found = read(file);
        assert_eq!((found.damaged_lines, found.sessions.len()), (0, 1), "{:?}", found.damaged);
        found.sessions[0].records().collect::<Vec<_>>()
    };
    let (start, end) = clean.split_at(clean.find('\n').unwrap() + 1);
    let forms: [Vec<u8>; 7] = [
        clean.replace('\n', ",\n").into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', " \n\n\t").trim_end().into(),
        format!("\u{feff}{start}\u{feff}{end}\0\0\0").into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [gzip(start), gzip(end)].concat(),
    ];
    forms.iter().for_each(|form| assert_eq!(records(form), records(clean.as_bytes())));
}

#[test]
fn damage_costs_only_its_own_lines() {
    let line =
        |words: &str| format!("{}\n", json!({"type": "user", "payload": {"message": {"content": words}}}));
    let outcome = |file: &[u8]| {
        let found = read(file);
        (
            found.sessions[0].lines.len(),
            found.damaged.into_iter().map(|it| (it.line, it.problem)).collect::<Vec<_>>(),
        )
    };
    let (good, huge, deep) =
        (line("good"), line(&"x".repeat(32 << 20)), format!("{{\"a\":{}\n", "[".repeat(100_000)));
    let wide = format!("{{\"a\":[{}0]}}\n", "0,".repeat(1_000_000));
    let damages: [(&[u8], &str); 8] = [
        (wide.as_bytes(), "a million values"),
        (b"{\"session_id\": \"5c\n", "cut short"),
        (b"{\"type\": \"\xff\"}\n", "not UTF-8"),
        (b"[1, 2]\n", "not a JSON object"),
        (b"{\"type\": \"user\"}\n", "no `message.content`"),
        (b"{\"type\": \"system\"}\n", "\"system\" is unknown"),
        (huge.as_bytes(), "over 32 MiB"),
        (deep.as_bytes(), "not a JSON object"),
    ];
    for (damage, problem) in damages {
        let (kept, named) = outcome(&[good.as_bytes(), damage, good.as_bytes()].concat());
        assert!(
            kept == 2 && named.len() == 1 && named[0].0 == 2 && named[0].1.contains(problem),
            "{named:?}"
        );
    }

    let packed = gzip((0..2000).map(|number| line(&format!("number {number}"))).collect::<String>());
    let (kept, named) = outcome(&packed[..packed.len() / 2]);
    assert!(
        kept > 800 && named.len() == 1 && named[0].0 == kept + 1 && named[0].1.contains("cut short"),
        "{kept} {named:?}"
    );
    assert_eq!(outcome(&packed[..packed.len() - 4]).0, 2000);

    let (kept, named) = outcome((good.clone() + &"\n".repeat(2_000_000)).as_bytes());
    assert!(kept == 1 && named[0].1.contains("over a million lines"));
    let bomb = [gzip(&good), gzip(vec![b' '; 1 << 20]).repeat(10_000)].concat();
    let (kept, named) = outcome(&bomb);
    assert!(kept == 1 && named[0].1.contains("over 256 MiB"), "{named:?}");
}

#[test]
fn a_file_gives_ten_thousand_sessions_and_each_of_those_whole() {
    let line = |session: Option<usize>| {
        let session = session.map(|number| number.to_string());
        format!(
            "{}\n",
            json!({"session_id": session, "type": "user", "payload": {"message": {"content": "hi"}}})
        )
    };
    let found = read((0..=10_000).map(Some).chain([None, Some(0)]).map(line).collect::<String>());
    let lines = |at: usize| found.sessions[at].lines.len();
    assert_eq!((found.sessions.len(), lines(0), lines(9_999)), (10_000, 2, 1));
    assert_eq!(found.damaged.iter().map(|it| it.line).collect::<Vec<_>>(), [10_001, 10_002]);
    assert!(found.damaged[0].problem.contains("first 10,000"));
}

#[tokio::test]
async fn the_same_words_in_another_order_are_another_conversation_and_times_need_no_zone() {
    let home = Home::new().await;
    let file = |words: [&str; 4]| -> String {
        let record = |(kind, words)| {
            let time = (kind == "assistant").then_some("2025-01-05T10:00:00.5");
            let payload = serde_json::json!({"message": {"content": words}});
            format!(
                "{}\n",
                serde_json::json!({"session_id": "s", "type": kind, "timestamp": time, "payload": payload})
            )
        };
        ["user", "assistant"].into_iter().cycle().zip(words).map(record).collect()
    };
    let first = import(&home, file(["keep it?", "yes", "drop it?", "no"])).await;
    assert_eq!(first.session.created_at.to_string(), "2025-01-05T10:00:00.5Z");
    assert_eq!(import(&home, file(["keep it?", "no", "drop it?", "yes"])).await.outcome, Novelty::Created);
}
