//! A question of the model's or of an MCP server's: as a form for a client that shows forms, and otherwise as
//! a permission request with an option for each of its own.

use agent_client_protocol::v1::schema::{
    CreateElicitationRequest, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, ToolCall, ToolCallUpdate,
};
use serde_json::{Value, json};
use tenon_session::Answer;
use tenon_types::json::{list_of, text_of};
use tenon_types::{Inquiry, InquiryAnswer};

use super::client::{CANCELLATION_LAG, Channel};

const CHOICE: &str = "choice";
const WORDS: &str = "answer";
const EMPTY: &str = "empty";
const DECLINE: &str = "decline";

/// `shown` stands for the question in the conversation.
pub async fn ask(channel: &Channel, inquiry: &Inquiry, shown: ToolCall) -> Answer {
    if channel.takes_forms {
        by_form(channel, inquiry).await
    } else {
        by_options(channel, inquiry, shown).await
    }
}

async fn by_form(channel: &Channel, inquiry: &Inquiry) -> Answer {
    let request = json!({
        "mode": "form",
        "sessionId": channel.session,
        "message": format!("{}\n\n{}", inquiry.heading, inquiry.text),
        "requestedSchema": schema(inquiry),
    });
    let Ok(request) = serde_json::from_value::<CreateElicitationRequest>(request) else {
        return Answer::NobodyToAsk;
    };
    let Ok(response) = channel.connection.send_request(request).block_task().await else {
        return Answer::NobodyToAsk;
    };
    let response = json!(response);
    match text_of(&response["action"]) {
        "accept" => {}
        "decline" => return Answer::No(None),
        _ => {
            tokio::time::sleep(CANCELLATION_LAG).await;
            return Answer::NobodyToAsk;
        }
    }
    let choice = &response["content"][CHOICE];
    let chosen = list_of(choice).iter().chain([choice]).filter_map(|it| it.as_str()?.parse().ok());
    let words = Some(text_of(&response["content"][WORDS]).trim()).filter(|words| !words.is_empty());
    taken(inquiry, InquiryAnswer { chosen: chosen.collect(), words: words.map(String::from) })
}

fn schema(inquiry: &Inquiry) -> Value {
    let options = inquiry.options.iter().enumerate();
    let options: Vec<_> =
        options.map(|(at, it)| json!({"const": at.to_string(), "title": it.line()})).collect();
    let mut fields = tenon_types::Object::new();
    if !options.is_empty() {
        let choice = match inquiry.takes_several {
            true => json!({"type": "array", "title": "Choose any", "items": {"anyOf": options}}),
            false => json!({"type": "string", "title": "Choose one", "oneOf": options}),
        };
        fields.insert(CHOICE.into(), choice);
    }
    if inquiry.takes_words {
        let title = if fields.is_empty() { "Your answer" } else { "Or in your own words" };
        fields.insert(WORDS.into(), json!({"type": "string", "title": title}));
    }
    if let Some(meaning) = &inquiry.if_empty {
        fields
            .values_mut()
            .for_each(|field| field["description"] = format!("If left empty: {meaning}").into());
    }
    let required: Vec<_> =
        fields.keys().filter(|_| fields.len() == 1 && inquiry.if_empty.is_none()).collect();
    json!({"type": "object", "properties": fields, "required": required})
}

async fn by_options(channel: &Channel, inquiry: &Inquiry, shown: ToolCall) -> Answer {
    let own = inquiry.options.iter().enumerate().map(|(at, option)| (at.to_string(), option.line()));
    let own = own.chain(inquiry.if_empty.clone().map(|meaning| (EMPTY.into(), meaning)));
    let mut options: Vec<_> =
        own.map(|(id, name)| PermissionOption::new(id, name, PermissionOptionKind::AllowOnce)).collect();
    if options.is_empty() {
        channel.warn(&format!("{}, but this editor shows no forms for a typed answer.", inquiry.heading));
        return Answer::NobodyToAsk;
    }
    options.push(PermissionOption::new(DECLINE, "Decline", PermissionOptionKind::RejectOnce));
    let request =
        RequestPermissionRequest::new(channel.session.clone(), ToolCallUpdate::from(shown), options);
    match channel.connection.send_request(request).block_task().await.map(|it| it.outcome) {
        Ok(RequestPermissionOutcome::Selected(selected)) => match &*selected.option_id.0 {
            EMPTY => taken(inquiry, InquiryAnswer::default()),
            id => id.parse().map_or(Answer::No(None), |at| taken(inquiry, InquiryAnswer::option(at))),
        },
        _ => {
            tokio::time::sleep(CANCELLATION_LAG).await;
            Answer::NobodyToAsk
        }
    }
}

/// An answer that the question does not take would leave it open for good.
fn taken(inquiry: &Inquiry, answer: InquiryAnswer) -> Answer {
    if inquiry.takes(&answer) { Answer::Inquiry(answer) } else { Answer::No(None) }
}
