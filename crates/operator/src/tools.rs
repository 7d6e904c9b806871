//! The Operator's tools, and the user's word on their calls.

use std::sync::Arc;

use serde_json::Value;
use tenon_agent::{Proposal, Tool};
use tenon_ops::{
    Client, Effect, Operation, OperationSpec, QuestionAnswer, QuestionList, TaskNews, UserTools,
    answer_for_agent, needs_confirmation,
};
use tenon_session::{Answer, Asker, Question};
use tenon_tasks::RecordId;
use tenon_types::{CallContext, Code, Fault, Intent, Object, ToolResult, ToolSpec, async_trait};

use crate::news::cursor_of;

struct OperationTool {
    operation: &'static OperationSpec,
    tools: Arc<UserTools>,
    user: Arc<Client>,
    asker: Asker,
}

pub(crate) fn all(tools: &Arc<UserTools>, user: &Arc<Client>, asker: &Asker) -> Vec<Arc<dyn Tool>> {
    let tool = |operation| -> Arc<dyn Tool> {
        Arc::new(OperationTool { operation, tools: tools.clone(), user: user.clone(), asker: asker.clone() })
    };
    tools.specs().filter(|operation| operation.path != TaskNews::PATH).map(tool).collect()
}

impl OperationTool {
    /// With all that the user is asked to agree to.
    async fn question(&self, input: &Object) -> Result<Question, Fault> {
        if self.operation.path == QuestionAnswer::PATH {
            let QuestionAnswer { id, answer } = tenon_agent::parse_input(input)?;
            let all = self.user.call(&QuestionList { task: id.task() }, None).await?.items;
            let asked = all.into_iter().find(|question| question.record.id == id);
            let asked = asked.ok_or_else(|| Fault::new(Code::NOT_FOUND, format!("There is no {id}")))?;
            let sections = vec![(format!("{id} asks"), asked.record.text), ("The answer".into(), answer)];
            return Ok(Question::Confirm { title: "Send this as your answer?".into(), sections });
        }
        let input = self.tools.admit(self.operation, input.clone()).await?;
        let line = |(name, value): (&String, &Value)| {
            format!("{name}: {}\n", value.as_str().map_or_else(|| value.to_string(), String::from))
        };
        let arguments: String = input.iter().map(line).collect();
        Ok(Question::Confirm {
            title: format!("Let the Operator run `tenon {}`?", self.operation.path),
            sections: vec![(self.operation.about.into(), arguments.trim_end().into())],
        })
    }
}

#[async_trait]
impl Tool for OperationTool {
    fn spec(&self) -> ToolSpec {
        self.tools.tool(self.operation)
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        if self.operation.effect == Effect::Read {
            return Ok(Intent::Read.into());
        }
        // News comes from agents, so no change may follow from it alone.
        let is_news = self.asker.turn().is_some_and(|turn| cursor_of(&turn).is_some());
        if is_news || needs_confirmation(self.operation, input) {
            let question = self.question(input).await.map_err(|fault| answer_for_agent(Err(fault)))?;
            if self.asker.ask(question).await != Answer::Yes {
                let refusal = Fault::new(Code::PERMISSION_DENIED, "The user did not agree");
                return Err(refusal.hint("End your turn, and ask what they want.").into());
            }
        }
        Ok(Intent::Opaque.into())
    }

    async fn run(&self, input: &Object, _: &CallContext) -> ToolResult {
        if self.operation.path != QuestionAnswer::PATH {
            return self.tools.call(&self.operation.tool_name(), input.clone()).await;
        }
        let answered = self.user.call_path(self.operation.path, input.clone().into(), None).await;
        answered.map_or_else(|fault| answer_for_agent(Err(fault)), |_| ToolResult::ok("It is answered."))
    }
}
