//! An agent with a tool and a recorder of its own.
//!
//! ```sh
//! cargo run -p tenon-agent --example custom_agent                 # a stand-in model: no key, no network
//! cargo run -p tenon-agent --example custom_agent -- anthropic/NAME "How many words has this sentence?"
//! ```

#![expect(clippy::print_stdout, reason = "it is a program")]

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tenon_agent::types::{
    CallContext, CancellationToken, Code, Event, Fault, Object, Observer, Progress, Recorder, ToolResult,
    ToolSpec, async_trait,
};
use tenon_agent::{Agent, Tool, parse_input};

struct CountWords;

#[derive(Deserialize)]
struct Input {
    text: String,
}

#[async_trait]
impl Tool for CountWords {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: "count_words".into(),
            description: "Count the words of a text".into(),
            input_schema: json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}),
            read_only: true,
        }
    }

    async fn run(&self, input: &Object, _: &CallContext) -> ToolResult {
        match parse_input(input) {
            Ok(Input { text }) => {
                let words = text.split_whitespace().count();
                ToolResult::ok(format!("{words} words")).with_output(json!({"words": words}))
            }
            Err(fault) => fault.into(),
        }
    }
}

/// Each batch of events is one line of JSON, so a crash leaves whole batches and at most one torn line.
struct Journal(Arc<File>);

#[async_trait]
impl Recorder for Journal {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        let (file, line) = (Arc::clone(&self.0), format!("{}\n", json!(events)));
        let write = move || (&*file).write_all(line.as_bytes()).and_then(|()| file.sync_data());
        let written = tokio::task::spawn_blocking(write).await.map_err(Into::into).flatten();
        written.map_err(|error| Fault::new(Code::RECORDING_FAILED, error.to_string()))
    }
}

struct ShowCalls;

impl Observer for ShowCalls {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        if let Progress::Event(Event::ModelReplied(reply)) = progress {
            reply.calls.iter().for_each(|call| println!("calling {} {}", call.name, json!(call.input)));
        }
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (model, prompt) = match (std::env::args().nth(1), std::env::args().nth(2)) {
        (Some(model), Some(prompt)) => (model, prompt),
        _ => ("fake".into(), r#"tool count_words {"text": "one two three"}"#.into()),
    };
    let (file, path) = tempfile::Builder::new().prefix("journal-").suffix(".jsonl").tempfile()?.keep()?;

    let mut agent = Agent::builder(&*model, Arc::new(Journal(file.into())))
        .tool(CountWords)
        .observer(Arc::new(ShowCalls))
        .build()?;
    let outcome = agent.turn(&prompt, &CancellationToken::new()).await?;

    println!("{}\nThe session is recorded in {}", outcome.result.text, path.display());
    outcome.result.error.map_or(Ok(()), |fault| Err(fault.into()))
}
