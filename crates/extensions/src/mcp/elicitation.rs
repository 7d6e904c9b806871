//! Putting a server's form to the user, a field at a time. Nothing is sent until they have seen all of it.

use std::sync::Arc;

use serde_json::{Value, json};
use tenon_types::{Approver, Inquiry, InquiryAnswer, InquiryOption, InquiryOutcome, Object, text};
use tokio::sync::watch;

use super::failure::FaultWriter;
use super::form::Field;
use super::text_of;

/// Of a server's message, which each question repeats.
const MESSAGE_BYTES: usize = 4096;

/// The user, as one connection reaches them.
pub(super) struct Elicitor {
    user: Option<Arc<dyn Approver>>,
    fault_writer: Arc<FaultWriter>,
    /// Each call that is under way holds a receiver.
    calls: watch::Sender<()>,
    /// How many forms are open.
    forms: watch::Sender<usize>,
}

struct OpenForm<'a>(&'a watch::Sender<usize>);

impl Drop for OpenForm<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|open| *open -= 1);
    }
}

impl Elicitor {
    pub fn new(user: Option<Arc<dyn Approver>>, fault_writer: Arc<FaultWriter>) -> Self {
        Self { user, fault_writer, calls: watch::Sender::default(), forms: watch::Sender::default() }
    }

    pub fn has_user(&self) -> bool {
        self.user.is_some()
    }

    /// The server may ask until this is dropped. At any other time, nobody watches for a question.
    pub fn begin_call(&self) -> impl Send + use<> {
        self.calls.subscribe()
    }

    /// How many forms wait for the user.
    pub fn forms(&self) -> watch::Receiver<usize> {
        self.forms.subscribe()
    }

    /// The result of an `elicitation/create` with these parameters. Dropping the future withdraws its question.
    pub async fn answer(&self, params: &Value) -> Value {
        let is_form = matches!(params["mode"].as_str(), None | Some("form"));
        let fields = Field::all(&params["requestedSchema"]).filter(|_| is_form && !self.calls.is_closed());
        let Some((user, fields)) = self.user.as_deref().zip(fields) else {
            return json!({"action": "decline"});
        };
        self.forms.send_modify(|open| *open += 1);
        let _open = OpenForm(&self.forms);
        let filled = tokio::select! {
            filled = self.fill(user, text_of(&params["message"]), fields) => filled,
            () = self.calls.closed() => Err(InquiryOutcome::NobodyToAsk),
        };
        match filled {
            Ok(content) => json!({"action": "accept", "content": content}),
            Err(InquiryOutcome::Declined) => json!({"action": "decline"}),
            Err(_) => json!({"action": "cancel"}),
        }
    }

    async fn fill(
        &self,
        user: &dyn Approver,
        message: &str,
        mut fields: Vec<Field<'_>>,
    ) -> Result<Object, InquiryOutcome> {
        let message =
            text::clip(&self.fault_writer.mask(message), MESSAGE_BYTES, "It is too long.").into_owned();
        loop {
            for field in &mut fields {
                let mut inquiry = field.inquiry();
                while let Err(wanted) = field.fill(self.ask(user, &message, inquiry).await?) {
                    inquiry = field.inquiry();
                    inquiry.text += &format!("\nIt must be {wanted}.");
                }
            }
            let line = |field: &Field<'_>| Some(format!("{}: {}\n", field.title(), field.shown_value()?));
            let (options, question) = match fields.is_empty() {
                true => (&["Accept"][..], "Accept?"),
                false => (&["Send", "Change"][..], "Send these answers?"),
            };
            let review = Inquiry {
                text: fields.iter().filter_map(line).collect::<String>() + question,
                options: options.iter().copied().map(InquiryOption::new).collect(),
                ..Inquiry::default()
            };
            if self.ask(user, &message, review).await? == InquiryAnswer::option(0) {
                return Ok(fields
                    .into_iter()
                    .filter_map(|it| Some((it.name.to_owned(), it.value?)))
                    .collect());
            }
        }
    }

    async fn ask(
        &self,
        user: &dyn Approver,
        message: &str,
        inquiry: Inquiry,
    ) -> Result<InquiryAnswer, InquiryOutcome> {
        let heading = format!("The MCP server {} asks", self.fault_writer.name);
        let inquiry = Inquiry { heading, text: format!("{message}\n\n{}", inquiry.text), ..inquiry };
        match user.inquire(inquiry.fit_to_show(|words| self.fault_writer.mask(words))).await {
            InquiryOutcome::Answered(answer) => Ok(answer),
            other => Err(other),
        }
    }
}
