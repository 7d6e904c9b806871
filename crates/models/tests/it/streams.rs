//! The many ways in which servers write a reply.

use serde_json::{Value, json};
use tenon_models::{Endpoint, Prices};
use tenon_testkit::{Answer, Api, ScriptedModel};
use tenon_types::{Category, Reply, Stop, Usage};

use crate::support::*;

async fn chat(frames: impl IntoIterator<Item = Value>) -> Reply {
    outcome(Api::Chat, Answer::events(frames.into_iter().chain([json!("[DONE]")]))).await.unwrap()
}

/// The entries that a reply becomes in the next request.
async fn replayed(api: Api, frames: Vec<Value>) -> Vec<Value> {
    let server = ScriptedModel::play(vec![Answer::events(frames)]);
    let mut talk = Talk::new(endpoint(&server, api));
    talk.step().await;
    talk.step().await;
    let history = server.wait_for(2).history().to_vec();
    history[server.wait_for(1).history().len()..history.len() - 1].to_vec()
}

#[tokio::test]
async fn call_deltas_are_joined_whatever_they_lack() {
    const A: &str = r#"{"n":1}"#;
    const B: &str = r#"{"n":2}"#;
    let (none, at) = (None, Some);
    #[rustfmt::skip]
    let cases = [
        (vec![(none, "x", "R", "{\"n\""), (none, "", "", ":1}"), (none, "y", "R", B)], ["x", "y"]),
        (vec![(at(0), "", "R", "{\"n\""), (at(1), "", "R", B), (at(0), "", "", ":1}")], ["", ""]),
        (vec![(at(0), "x", "R", A), (at(0), "y", "R", B)], ["x", "y"]),
        (vec![(at(0), "", "R", A), (at(0), "", "R", B)], ["", ""]),
        (vec![(at(0), "z", "R", A), (at(1), "z", "R", B)], ["z", "z"]),
        (vec![(none, "z", "R", A), (none, "z", "R", ""), (none, "z", "", B)], ["z", "z"]),
        (vec![(none, "x", "R", ""), (none, "y", "R", B), (none, "x", "", A)], ["x", "y"]),
        (vec![(at(0), "x", "R", "{\"n\""), (at(0), "x", "R", ":1}"), (at(0), "x", "R", ""), (at(1), "y", "R", B)], ["x", "y"]),
        (vec![(at(0), "x", "R", ""), (at(0), "junk", "", A), (at(7), "y", "", ""), (at(7), "", "R", B)], ["x", "y"]),
    ];
    for (parts, [first, second]) in cases {
        let frames = parts.iter().map(|(index, id, name, arguments)| {
            delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
        });
        let reply = chat(frames.chain([finish("stop")])).await;
        assert_eq!(calls(&reply), json!([[first, "R", {"n": 1}], [second, "R", {"n": 2}]]), "{parts:?}");
    }
}

#[tokio::test]
async fn the_reason_for_the_end_does_not_decide_the_calls() {
    let text = || delta(json!({"content": "hi"}));
    let reply = chat([text(), finish("tool_calls")]).await;
    assert_eq!((reply.calls.len(), reply.stop, reply.usage), (0, Stop::Complete, Usage::default()));
    assert_eq!(chat([text(), finish("length"), finish("stop")]).await.stop, Stop::Length);
    assert_eq!(chat([text(), finish("content_filter")]).await.stop, Stop::Refused);
    let refusal = chat([delta(json!({"refusal": "No."})), finish("stop")]).await;
    assert_eq!((&*refusal.text, refusal.stop), ("No.", Stop::Refused));
}

#[tokio::test]
async fn comments_line_endings_and_an_open_last_event_are_accepted() {
    let frames = [delta(json!({"content": "hé"})), json!({"usage": {"prompt_tokens": 7}}), finish("stop")];
    let [text, usage, end] = frames.map(|frame| frame.to_string());
    let text = text.replacen(':', ":\ndata: ", 1);
    let stream =
        format!("\u{feff}: hello\n\nid: 1\ndata:{text}\n\ndata: ping\n\ndata: {usage}\n\ndata: {end}");
    for ending in ["\n", "\r\n", "\r"] {
        let reply = outcome(Api::Chat, Answer::raw(200, [stream.replace('\n', ending)])).await.unwrap();
        assert_eq!((&*reply.text, reply.usage), ("hé", Usage { input_tokens: Some(7), ..Usage::default() }));
    }
}

#[tokio::test]
async fn an_answer_is_read_in_the_form_it_has_and_not_the_one_asked_for() {
    for (api, stream) in modes() {
        let server = ScriptedModel::start(move |request| {
            let mut other = request.clone();
            other.body["stream"] = json!(!stream);
            Answer::raw(200, read("a").with_text("hi").with_ids(["x"]).chunks(&other, 0))
        });
        let reply = Talk::new(Endpoint { stream, ..endpoint(&server, api) }).step().await;
        assert_eq!((&*reply.text, calls(&reply)), ("hi", json!([["x", "Read", {"path": "a"}]])));
    }
}

#[tokio::test]
async fn cached_tokens_are_counted_and_priced_apart() {
    let details = json!({"cached_tokens": 600, "cache_write_tokens": 300});
    let bodies = [
        json!({"choices": [{"message": {"content": "a"}}], "usage": {"prompt_tokens": 1000,
            "prompt_tokens_details": details, "completion_tokens": 4, "total_tokens": 1010}}),
        json!({"output": [], "usage": {"input_tokens": 1000, "input_tokens_details": details, "output_tokens": 10}}),
        json!({"content": [], "usage": {"input_tokens": 100, "cache_read_input_tokens": 600,
            "cache_creation_input_tokens": 300, "output_tokens": 10}}),
    ];
    let prices = Some(Prices { input: 4.0, output: 20.0, cache_read: Some(0.5), cache_write: Some(5.0) });
    for (api, mut body) in Api::ALL.into_iter().zip(bodies) {
        let counted = Answer::json(200, &body);
        body["usage"].take();
        let server = ScriptedModel::play(vec![counted, Answer::json(200, &body)]);
        let mut talk = Talk::new(Endpoint { prices, ..endpoint(&server, api) });
        let expected = json!({"inputTokens": 100, "cacheReadTokens": 600, "cacheWriteTokens": 300,
            "outputTokens": 10, "cost": 0.0024});
        assert_eq!(json!(talk.ask().await.unwrap().usage), expected);
        assert_eq!(talk.ask().await.unwrap().usage, Usage::default());
    }
}

#[tokio::test]
async fn opaque_chat_fields_go_back_whole() {
    let thought = |fields: Value| delta(json!({"reasoning": fields["text"], "reasoning_details": [fields]}));
    let signed = json!({"google": {"thought_signature": "c2ln"}});
    let sealed = json!({"type": "reasoning.encrypted", "data": "xyz", "index": 0});
    let function = json!({"name": "Read", "arguments": "{}"});
    let frames = vec![
        thought(json!({"type": "reasoning.text", "text": "ha", "signature": "", "index": 0})),
        thought(json!({"type": "reasoning.text", "text": "ha", "signature": "", "index": 0})),
        thought(json!({"type": "reasoning.text", "signature": "sig", "index": 0})),
        thought(sealed.clone()),
        delta(
            json!({"label": "same", "tool_calls": [{"id": "x", "function": function, "extra_content": signed}]}),
        ),
        delta(json!({"label": "same", "refusal": null, "annotations": []})),
        finish("tool_calls"),
    ];
    let expected = json!({
        "role": "assistant", "content": null, "reasoning": "haha", "label": "same",
        "reasoning_details": [{"type": "reasoning.text", "text": "haha", "signature": "sig", "index": 0}, sealed],
        "tool_calls": [{"id": "x", "type": "function", "function": function, "extra_content": signed}],
    });
    assert_eq!(replayed(Api::Chat, frames).await, [expected]);
}

#[tokio::test]
async fn messages_blocks_may_overlap_and_go_back_in_their_order() {
    let blocks = [
        json!({"type": "text", "text": "one"}),
        json!({"type": "redacted_thinking", "data": "xyz"}),
        json!({"type": "tool_use", "id": "x", "name": "Read", "input": {"path": "a"}}),
        json!({"type": "text", "text": "two"}),
    ];
    let start = |index: usize, block: &Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let grow =
        |index: usize, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let frames = vec![
        start(0, &json!({"type": "text", "text": ""})),
        start(1, &blocks[1]),
        start(2, &json!({"type": "tool_use", "id": "x", "name": "Read"})),
        grow(0, json!({"type": "text_delta", "text": "one"})),
        start(3, &blocks[3]),
        json!({"type": "something_new"}),
        grow(2, json!({"type": "input_json_delta", "partial_json": "{\"path\":\"a\"}"})),
        start(4, &json!({"type": "thinking", "thinking": "cut before its signature"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}),
        json!({"type": "message_stop"}),
    ];
    assert_eq!(replayed(Api::Messages, frames).await, [json!({"role": "assistant", "content": blocks})]);
}

#[tokio::test]
async fn responses_items_keep_their_phase_and_lose_what_needs_a_store() {
    let content = json!([{"type": "output_text", "text": "hi", "annotations": []}]);
    let done = |item: Value| json!({"type": "response.output_item.done", "item": item});
    let call = json!({"type": "function_call", "call_id": "x", "name": "Read", "arguments": "{}"});
    let frames = vec![
        done(json!({"type": "reasoning", "id": "rs_1", "summary": []})),
        done(json!({"type": "message", "id": "msg_1", "phase": "commentary", "content": content})),
        done(call.clone()),
        json!({"type": "response.completed", "response": {"output": []}}),
    ];
    let message = json!({"type": "message", "role": "assistant", "phase": "commentary", "content": content});
    assert_eq!(replayed(Api::Responses, frames).await, [message, call]);
}

#[tokio::test]
async fn a_response_that_used_up_its_limit_was_cut_whatever_its_status() {
    let server = ScriptedModel::play(vec![read("a").with_usage(5, 16)]);
    let mut talk = Talk::new(Endpoint { max_output_tokens: Some(16), ..endpoint(&server, Api::Responses) });
    assert_eq!(talk.step().await.stop, Stop::Length);
}

#[tokio::test]
async fn an_end_mark_does_not_make_half_a_call_whole() {
    let chat =
        delta(json!({"tool_calls": [{"id": "x", "function": {"name": "Read", "arguments": "{\"pa"}}]}));
    let item =
        json!({"type": "response.output_item.added", "item": {"type": "function_call", "name": "Read"}});
    let block = json!({"type": "content_block_start", "content_block": {"type": "tool_use", "name": "Read"}});
    let ends = [json!("[DONE]"), json!({"type": "response.completed"}), json!({"type": "message_stop"})];
    for ((api, start), end) in Api::ALL.into_iter().zip([chat, item, block]).zip(ends) {
        let error = outcome(api, Answer::events([start, end])).await.unwrap_err();
        assert_eq!(error.category, Category::Transport);
    }
}

#[tokio::test]
async fn a_server_that_keeps_the_body_open_does_not_hold_up_a_whole_reply() {
    for api in Api::ALL {
        let server =
            ScriptedModel::start(|request| Answer::raw(200, Answer::text("hi").chunks(request, 0)).hang());
        let mut talk = Talk::with(vec![endpoint(&server, api)], ONCE);
        assert_eq!([talk.step().await.text, talk.step().await.text], ["hi", "hi"]);
    }
}

#[tokio::test]
async fn endless_answers_are_refused_at_their_limits() {
    let filler = "x".repeat(1 << 20);
    let text = format!("data: {}\n\n", delta(json!({"content": filler})));
    let calls =
        delta(json!({"tool_calls": vec![json!({"function": {"name": "R", "arguments": "{}"}}); 100]}));
    let cases = [
        (200, "data: ", filler.clone(), "an event of more than 16 MiB"),
        (200, "{\"a\": \"", filler.clone(), "a reply of more than 16 MiB"),
        (200, ":\n", text, "a reply of more than 8 MiB"),
        (200, ":\n", format!("data: {calls}\n\n"), "a reply of more than 8 MiB"),
        (200, ":\n", format!(":{filler}\n"), "a stream of more than 256 MiB"),
        (400, "x", filler.clone(), "answered 400: xxx"),
    ];
    for (status, start, rest, expected) in cases {
        let error = outcome(Api::Chat, Answer::raw(status, [start]).then_forever(rest)).await.unwrap_err();
        assert!(error.message.contains(expected) && error.message.len() < 1200, "{}", error.message);
    }
}

#[tokio::test]
async fn a_million_values_are_refused_before_they_are_parsed() {
    let wide = format!(r#"{{"a": [{}0]}}"#, "0,".repeat(1_000_000));
    for body in [format!("data: {wide}\n\n"), wide.clone()] {
        let error = outcome(Api::Chat, Answer::raw(200, [body])).await.unwrap_err();
        assert!(error.message.contains("a million values"), "{}", error.message);
    }

    let call = json!({"id": "1", "function": {"name": "Read", "arguments": wide}});
    let answer = Answer::json(200, &json!({"choices": [{"message": {"tool_calls": [call]}}]}));
    let reply = outcome(Api::Chat, answer).await.unwrap();
    assert!(reply.calls[0].flaw.as_ref().unwrap().contains("a million values"));

    let server = ScriptedModel::play(vec![]);
    server.route("/v1/models", vec![Answer::raw(200, [wide])]);
    let error = providers().list_models(&endpoint(&server, Api::Chat)).await.unwrap_err();
    assert!(error.message.contains("a million values"), "{}", error.message);
}

#[tokio::test]
async fn a_write_to_the_cache_for_an_hour_costs_twice_the_input() {
    let usage = json!({"cache_creation_input_tokens": 3_000_000, "cache_creation": {"ephemeral_1h_input_tokens": 1_000_000}});
    let body = json!({"content": [{"type": "text", "text": "hi"}], "usage": usage});
    let server = ScriptedModel::play(vec![Answer::json(200, &body)]);
    let prices = Some(Prices { input: 4.0, output: 20.0, cache_read: None, cache_write: Some(5.0) });
    let reply = Talk::new(Endpoint { prices, ..endpoint(&server, Api::Messages) }).step().await;
    assert_eq!(reply.usage.cost, Some(2.0 * 5.0 + 8.0));
}
