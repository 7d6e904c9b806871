//! Retries, timeouts, fallbacks, and adapting to what a server refuses.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_models::{Endpoint, ModelOptions};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};
use tenon_types::{Category, Secret};

use crate::support::*;

const IMPATIENT: ModelOptions = ModelOptions { stall_timeout: Some(Duration::from_millis(100)), ..QUICK };

#[tokio::test]
async fn a_cut_reply_is_asked_for_again() {
    for (api, stream) in modes() {
        let server = ScriptedModel::play(vec![read("a").with_text("void").cut()]);
        let mut talk = Talk::new(Endpoint { stream, ..endpoint(&server, api) });
        let reply = talk.step().await;
        assert_eq!(
            (&*reply.text, reply.calls.len(), talk.retries[0].1.category),
            ("done", 0, Category::Transport)
        );
        assert_eq!(server.wait_for(1).raw, server.wait_for(2).raw);
    }
}

#[tokio::test]
async fn silence_or_mere_keep_alives_after_some_output_time_out_and_are_retried() {
    let keep_alives = format!(
        ": ping\n\nevent: ping\ndata: {{\"type\":\"ping\"}}\n\ndata: {}\n\n",
        delta(json!({"content": ""}))
    );
    for api in Api::ALL {
        let server =
            ScriptedModel::play(vec![Answer::text("void").hang(), read("a").then_forever(&*keep_alives)]);
        let mut talk = Talk::with(vec![endpoint(&server, api)], IMPATIENT);
        assert_eq!(talk.step().await.text, "done");
        assert_eq!(talk.retries.iter().filter(|(_, error)| error.message.contains("stalled")).count(), 2);
    }
}

#[tokio::test]
async fn a_stream_that_never_begins_is_asked_for_again() {
    let options = ModelOptions { timeout: Some(Duration::from_secs(3)), ..QUICK };
    let mut talks = tokio::task::JoinSet::new();
    let role = delta(json!({"role": "assistant", "content": "", "reasoning_content": ""}));
    for api in Api::ALL {
        let pings = Answer::raw(
            200,
            [": ping

"],
        )
        .then_forever(
            ": ping

",
        )
        .paced(Duration::from_millis(20));
        for answer in [Answer::silence(), pings, Answer::events([role.clone()]).hang()] {
            talks.spawn(async move {
                let server = ScriptedModel::play(vec![answer]);
                let mut talk = Talk::with(vec![endpoint(&server, api)], options);
                assert_eq!(talk.step().await.text, "done");
                assert!(talk.retries[0].1.message.contains("after 1.5s"), "{:?}", talk.retries);
            });
        }
    }
    talks.join_all().await;
}

#[tokio::test]
async fn silence_in_thought_without_a_stream_or_on_the_last_attempt_ends_only_with_the_whole_timeout() {
    let text =
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": "Let me think."}});
    let thinking = json!({"type": "content_block_start", "content_block": {"type": "thinking"}});
    let reasoning = json!({"type": "response.output_item.added", "item": {"type": "reasoning"}});
    let cases = [
        (Api::Chat, false, QUICK, Answer::silence()),
        (Api::Chat, true, ONCE, Answer::silence()),
        (Api::Responses, true, QUICK, Answer::events([reasoning]).hang()),
        (Api::Messages, true, QUICK, Answer::events([text, thinking]).hang()),
    ];
    for (api, stream, options, answer) in cases {
        let server = ScriptedModel::play(vec![answer]);
        let options = ModelOptions { timeout: Some(Duration::from_secs(1)), ..options };
        let endpoint = Endpoint { stream, ..endpoint(&server, api) };
        let error = Talk::with(vec![endpoint], options).ask().await.unwrap_err();
        assert!(error.message.ends_with("timed out after 1s"), "{error:?}");
    }
}

#[tokio::test]
async fn a_finished_reply_does_not_wait_for_ever_for_its_usage() {
    let server =
        ScriptedModel::play(vec![Answer::events([delta(json!({"content": "hi"})), finish("stop")]).hang()]);
    assert_eq!(Talk::with(vec![endpoint(&server, Api::Chat)], IMPATIENT).step().await.text, "hi");
}

#[tokio::test]
async fn fallbacks_take_over_in_order_with_their_own_keys_while_the_first_rests() {
    let down = ScriptedModel::start(|_| Answer::error(503, "down"));
    let locked = ScriptedModel::start(|_| Answer::error(401, "locked"));
    let spare = ScriptedModel::play(vec![read("a"), Answer::text("spare"), Answer::error(402, "poor")]);
    let chain = vec![
        endpoint(&down, Api::Chat),
        Endpoint {
            model: "second".into(),
            key: Some(Secret::new("other")),
            ..endpoint(&locked, Api::Responses)
        },
        Endpoint { model: "third".into(), key: None, ..endpoint(&spare, Api::Messages) },
    ];
    let mut talk = Talk::with(chain, QUICK);
    talk.step().await;
    assert_eq!(talk.fallbacks, ["second", "third"]);
    assert_eq!(talk.step().await.text, "spare");
    assert_eq!([&down, &locked, &spare].map(|server| server.requests().len()), [3, 1, 2]);
    assert_eq!(locked.wait_for(1).headers["authorization"], "Bearer other");
    assert!(!spare.wait_for(1).headers.values().any(|value| value.contains(KEY)));

    let error = talk.ask().await.unwrap_err();
    assert!(["poor", "down", "locked"].iter().all(|words| error.message.contains(words)), "{error:?}");
}

#[tokio::test]
async fn a_bad_key_a_bad_request_or_an_overflow_goes_to_no_fallback() {
    for (status, words, falls_back) in
        [(401, "", false), (400, "", false), (400, "prompt is too long", false), (402, "", true)]
    {
        let server = ScriptedModel::play(vec![Answer::error(status, words)]);
        let mut talk = Talk::with(vec![endpoint(&server, Api::Chat), Endpoint::fake()], QUICK);
        assert_eq!(talk.ask().await.is_ok(), falls_back);
    }
}

#[tokio::test]
async fn a_refused_name_for_the_output_limit_is_switched_once_for_all_sessions() {
    let refusal =
        "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.";
    let server = ScriptedModel::start(move |request| match request.body["max_completion_tokens"].as_u64() {
        Some(50) => Answer::text("fine"),
        _ => Answer::error(400, refusal),
    });
    let limited = |server| Endpoint { max_output_tokens: Some(50), ..endpoint(server, Api::Chat) };
    let (providers, mut talk) = (providers(), Talk::with(vec![], ONCE));
    for _ in 0..2 {
        talk.model = providers.model(vec![limited(&server)], ONCE);
        assert_eq!(talk.step().await.text, "fine");
    }
    assert_eq!(server.requests().len(), 3);

    let stubborn = ScriptedModel::start(move |_| Answer::error(400, refusal));
    let too_much = ScriptedModel::start(|_| Answer::error(400, "max_tokens is too large: 50"));
    for (server, attempts) in [(&stubborn, 2), (&too_much, 1)] {
        assert_eq!(Talk::new(limited(server)).ask().await.unwrap_err().category, Category::InvalidRequest);
        assert_eq!(server.requests().len(), attempts);
    }
}

#[tokio::test]
async fn a_server_that_takes_no_user_message_after_a_result_gets_a_reply_between_them() {
    let mut answers = [read("a")].into_iter();
    let server = ScriptedModel::start(move |request| {
        if request.history().windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user") {
            return Answer::error(400, "Unexpected role 'user' after role 'tool'");
        }
        answers.next().unwrap_or_else(|| Answer::text("fine"))
    });
    let mut talk = Talk::new(endpoint(&server, Api::Chat));
    talk.step().await;
    talk.messages.push(user("news"));
    talk.step().await;
    let requests = server.requests();
    assert!(requests.len() == 3 && requests[2].user_texts.last().unwrap() == "news");
}

#[tokio::test]
async fn what_a_server_refuses_is_changed_and_remembered() {
    fn reply(request: &Request) -> &Value {
        request.history().iter().find(|message| message["role"] == "assistant").unwrap()
    }
    type Accepts = fn(&Request) -> bool;
    let cases: [(Api, &str, Accepts); 7] = [
        (Api::Chat, "Extra inputs are not permitted: stream_options", |r| r.body["stream_options"].is_null()),
        (Api::Chat, "Conversation roles must alternate user/assistant", |r| r.user_texts[0] == "notes\n\ngo"),
        (Api::Chat, "Function call is missing a thought_signature in functionCall parts.", |r| {
            reply(r)["tool_calls"][0]["extra_content"]["google"]["thought_signature"].is_string()
        }),
        (Api::Chat, "The `reasoning_content` in the thinking mode must be passed back to the API.", |r| {
            reply(r)["reasoning_content"].is_string()
        }),
        (Api::Responses, "Encrypted content is not supported with this model.", |r| {
            r.body["include"].is_null()
        }),
        (Api::Messages, "max_tokens: 64000 > 8192, which is the maximum allowed", |r| {
            r.body["max_tokens"] == 8192
        }),
        (Api::Messages, "unknown field cache_control", |r| !r.raw.contains("cache_control")),
    ];
    for (api, words, accepts) in cases {
        let first = ScriptedModel::play(vec![read("a")]);
        let mut talk = Talk::new(endpoint(&first, Api::Chat));
        talk.messages.insert(0, user("notes"));
        talk.step().await;
        let server =
            ScriptedModel::start(
                move |r| if accepts(r) { Answer::text("fine") } else { Answer::error(400, words) },
            );
        talk.resume(endpoint(&server, api));
        talk.step().await;
        talk.step().await;
        assert_eq!(server.requests().len(), 3, "{words}");
    }
}

#[tokio::test]
async fn reasoning_that_has_become_void_is_left_out_from_then_on() {
    let cases = [
        (
            Api::Messages,
            "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        ),
        (Api::Responses, "The encrypted content for item rs_1 could not be verified."),
    ];
    for (api, words) in cases {
        let thought = |thought| read("a").with_reasoning(thought);
        let server = ScriptedModel::play(vec![
            thought("old-thought"),
            Answer::error(400, words),
            thought("new-thought"),
        ]);
        let mut talk = Talk::new(endpoint(&server, api));
        for _ in 0..3 {
            talk.step().await;
        }
        talk.resume(endpoint(&server, api));
        talk.step().await;
        let sent = |thought| {
            server.requests().iter().map(|request| request.raw.contains(thought)).collect::<Vec<_>>()
        };
        assert_eq!(sent("old-thought"), [false, true, false, false, false]);
        assert_eq!(sent("new-thought"), [false, false, false, true, true]);
    }
}

#[tokio::test]
async fn a_refused_image_does_not_spoil_the_session() {
    let refusals = [
        (500, "image input is not supported"),
        (400, "Output of tool call should be 'Input text'"),
        (400, "Could not process image"),
    ];
    for (api, (status, words)) in Api::ALL.into_iter().zip(refusals) {
        let server = ScriptedModel::start(move |request| match request.raw.contains("iVBOR") {
            true => Answer::error(status, words),
            false => read("a"),
        });
        let mut talk = Talk::new(endpoint(&server, api));
        talk.step_with(picture()).await;
        talk.step().await;
        talk.step().await;
        assert_eq!(server.requests().len(), 4);
        assert!(server.wait_for(4).tool_results[0].contains("The image is left out"));
    }
}

#[tokio::test]
async fn a_request_into_a_closing_connection_is_sent_again_once_without_a_word() {
    for (hang_ups, retries) in [(1, 0), (2, 1)] {
        let server = ScriptedModel::play([vec![read("a")], vec![Answer::hang_up(); hang_ups]].concat());
        let mut talk = Talk::new(endpoint(&server, Api::Chat));
        talk.step().await;
        assert_eq!((&*talk.step().await.text, talk.retries.len()), ("done", retries));
    }
}

#[tokio::test]
async fn without_a_total_a_reply_may_take_long_and_a_silent_server_gets_three_attempts() {
    let retry = tenon_models::RetryPolicy { max_retries: 8, ..QUICK.retry };
    let options = ModelOptions { retry, timeout: None, ..IMPATIENT };
    let server = ScriptedModel::start(|_| Answer::text("void").hang());
    let error = Talk::with(vec![endpoint(&server, Api::Chat)], options).ask().await.unwrap_err();
    assert!(error.message.contains("stalled") && server.requests().len() == 3, "{error:?}");

    let server = ScriptedModel::play(vec![Answer::text("late").after(Duration::from_millis(500))]);
    assert_eq!(Talk::with(vec![endpoint(&server, Api::Chat)], options).step().await.text, "late");
}

#[tokio::test]
async fn a_reply_that_the_credit_does_not_cover_is_asked_for_shorter() {
    let poor = |tokens: u64| {
        let words =
            "This request requires more credits, or fewer max_tokens. You requested up to 65536 tokens";
        Answer::error(402, &format!("{words}, but can only afford {tokens}. To increase, visit the settings"))
    };
    let cut = Answer::text("long").at_length_limit();
    let server = ScriptedModel::play(vec![poor(8000), read("a"), poor(4000), cut, poor(100)]);
    let mut talk = Talk::new(endpoint(&server, Api::Chat));
    talk.step().await;
    talk.step().await;
    assert_eq!(talk.ask().await.unwrap_err().category, Category::Access);
    let limits: Value = server.requests().iter().map(|request| request.body["max_tokens"].clone()).collect();
    assert_eq!(limits, json!([null, 6000, 6000, 3000, null]));
}

#[tokio::test]
async fn a_daily_quota_is_not_retried() {
    let violation = json!({"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"});
    let details = json!([{"violations": [violation]}, {"retryDelay": "0.001s"}]);
    let body = json!([{"error": {"message": "You exceeded your current quota", "details": details}}]);
    let server = ScriptedModel::start(move |_| Answer::json(429, &body));
    let error = Talk::new(endpoint(&server, Api::Chat)).ask().await.unwrap_err();
    assert!(error.hint.unwrap().contains("today") && server.requests().len() == 1);
    assert!(Talk::with(vec![endpoint(&server, Api::Chat), Endpoint::fake()], QUICK).ask().await.is_ok());
}
