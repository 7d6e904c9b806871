//! The verbs that connect to one server. The user types them, so nothing is asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenon_agent::mcp::{Connection, ListKind, Server, describe};
use tenon_types::json::{list_of, text_of};
use tenon_types::{CancellationToken, Code, Fault, Object};
use tokio::sync::broadcast::error::RecvError;

use super::{ConfiguredServers, show};
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};
use crate::signals::Signals;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Connect to a server and show its tools, or the phase that failed
    Inspect {
        /// The server's name
        server: String,
    },
    /// Call a tool
    Call {
        /// The server's name
        server: String,
        /// The tool's name
        tool: String,
        /// NAME=VALUE, where a value is JSON unless the tool takes text; or one JSON object
        arguments: Vec<String>,
    },
    /// List a server's resources
    Resources {
        /// The server's name
        server: String,
    },
    /// List a server's resource templates
    Templates {
        /// The server's name
        server: String,
    },
    /// Print a resource
    Read {
        /// The server's name
        server: String,
        /// The resource's address
        uri: String,
    },
    /// Print a line whenever one of these resources changes
    Watch {
        /// The server's name
        server: String,
        /// Their addresses
        #[arg(required = true, value_name = "URI")]
        uris: Vec<String>,
        /// End after this many changes
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        count: Option<u32>,
        /// End after this time
        #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
        timeout: Duration,
    },
    /// List a server's prompts
    Prompts {
        /// The server's name
        server: String,
    },
    /// Print a prompt
    Prompt {
        /// The server's name
        server: String,
        /// The prompt's name
        name: String,
        /// NAME=VALUE
        arguments: Vec<String>,
    },
    /// Print the values that a server suggests for an argument
    Complete {
        /// The server's name
        server: String,
        /// A prompt's name, or a resource template
        of: String,
        /// NAME=VALUE for those that are chosen, and last NAME or NAME=START
        #[arg(required = true)]
        arguments: Vec<String>,
    },
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("give a number of seconds")
}

pub async fn execute(verb: Verb, here: &ConfiguredServers) -> Result<Exit, Failure> {
    let (Verb::Inspect { server }
    | Verb::Call { server, .. }
    | Verb::Resources { server }
    | Verb::Templates { server }
    | Verb::Read { server, .. }
    | Verb::Watch { server, .. }
    | Verb::Prompts { server }
    | Verb::Prompt { server, .. }
    | Verb::Complete { server, .. }) = &verb;
    let server = here.server(server)?;
    let signals = Signals::watch()?;
    let done = ServerQuery { here, server, cancel: &signals.cancel }.run(verb).await;
    server.close().await;
    match done {
        Ok(_) if signals.cancel.is_cancelled() => Ok(signals.exit()),
        Err(Failure { fault, .. }) if signals.cancel.is_cancelled() => {
            Err(Failure { fault, exit: signals.exit() })
        }
        done => done,
    }
}

struct ServerQuery<'a> {
    here: &'a ConfiguredServers,
    server: &'a Arc<Server>,
    cancel: &'a CancellationToken,
}

pub fn cancelled() -> Fault {
    Fault::new(Code::CANCELLED, "Cancelled")
}

/// `schema` says which values stay text.
fn object(arguments: &[String], schema: Option<&Value>) -> Result<Object, Failure> {
    let wrong = |cause: String| Failure::usage(cause, "Write each as NAME=VALUE, or give one JSON object.");
    if let [whole] = arguments
        && whole.trim_start().starts_with('{')
    {
        return serde_json::from_str(whole)
            .map_err(|error| wrong(format!("The arguments are not JSON: {error}")));
    }
    let field = |argument: &String| {
        let (name, text) = argument.split_once('=').ok_or_else(|| wrong("An argument has no `=`".into()))?;
        let takes_text =
            |it: &Value| it["type"] == "string" || list_of(&it["type"]).iter().any(|kind| kind == "string");
        let property = schema.map(|schema| &schema["properties"][name]);
        let typed = property.filter(|it| !takes_text(it) && !list_of(&it["anyOf"]).iter().any(takes_text));
        Ok((name.into(), typed.and_then(|_| serde_json::from_str(text).ok()).unwrap_or_else(|| text.into())))
    };
    arguments.iter().map(field).collect()
}

/// The server's `values`, `total` and `hasMore` for the last of the arguments.
pub async fn complete(
    connection: &Connection,
    of: &str,
    arguments: &[String],
    cancel: &CancellationToken,
) -> Result<Value, Failure> {
    let (last, chosen) = arguments.split_last().map_or(("", arguments), |(last, chosen)| (last, chosen));
    let (name, value) = last.split_once('=').unwrap_or((last, ""));
    let reference = match of.contains('{') {
        true => json!({"type": "ref/resource", "uri": of}),
        false => json!({"type": "ref/prompt", "name": of}),
    };
    let context = json!({"arguments": object(chosen, None)?});
    let params = json!({"ref": reference, "argument": {"name": name, "value": value}, "context": context});
    Ok(connection.request("completion/complete", params, cancel).await?["completion"].clone())
}

impl ServerQuery<'_> {
    async fn connect(&self) -> Result<Arc<Connection>, Fault> {
        Ok(self.cancel.run_until_cancelled(self.server.connect()).await.ok_or_else(cancelled)??)
    }

    async fn run(&self, verb: Verb) -> Result<Exit, Failure> {
        match verb {
            Verb::Inspect { .. } => self.inspect().await,
            Verb::Call { tool, arguments, .. } => self.call(&tool, &arguments).await,
            Verb::Resources { .. } => self.list(ListKind::Resources).await,
            Verb::Templates { .. } => self.list(ListKind::Templates).await,
            Verb::Prompts { .. } => self.list(ListKind::Prompts).await,
            Verb::Read { uri, .. } => self.fetch("resources/read", json!({"uri": uri})).await,
            Verb::Prompt { name, arguments, .. } => {
                self.fetch("prompts/get", json!({"name": name, "arguments": object(&arguments, None)?})).await
            }
            Verb::Watch { uris, count, timeout, .. } => self.watch(&uris, count, timeout).await,
            Verb::Complete { of, arguments, .. } => {
                let found = complete(&*self.connect().await?, &of, &arguments, self.cancel).await?;
                let items = list_of(&found["values"]);
                let has_more = found["hasMore"] == true;
                self.here.print(
                    json!({"items": items, "nextCursor": null, "hasMore": has_more}),
                    |list| {
                        list_of(&list["items"])
                            .iter()
                            .map(|value| out::one_line(text_of(value)) + "\n")
                            .collect()
                    },
                )?;
                Ok(Exit::Success)
            }
        }
    }

    async fn inspect(&self) -> Result<Exit, Failure> {
        let started = Instant::now();
        let outcome = self.cancel.run_until_cancelled(self.server.connect()).await.ok_or_else(cancelled)?;
        let tool = |listed: &Value| {
            let mut tool = json!({"name": listed["name"], "description": listed["description"], "inputSchema": listed["inputSchema"]});
            match self.server.offer(listed) {
                Ok(offer) => {
                    tool["offeredAs"] = offer.spec.name.into();
                    tool["readOnly"] = offer.spec.read_only.into();
                }
                Err(cause) => tool["disabled"] = cause.into(),
            }
            tool
        };
        let definition = &self.server.definition;
        let mut report = match outcome.clone() {
            Ok(connection) => {
                let mut report = connection.info.clone();
                report["startupMs"] = json!(started.elapsed().as_millis());
                report["tools"] = self.server.tools().iter().map(tool).collect();
                report["stderr"] = self.server.stderr().into();
                report
            }
            Err(mut failure) => {
                failure.fault.hint.take_if(|hint| hint.contains("mcp inspect"));
                json!(failure)
            }
        };
        report["name"] = json!(definition.name);
        report["transport"] = json!(definition.fields.transport());
        report["ok"] = outcome.is_ok().into();
        self.here.print(report, show::inspection)?;
        Ok(if outcome.is_ok() { Exit::Success } else { Exit::Failed })
    }

    async fn call(&self, tool: &str, arguments: &[String]) -> Result<Exit, Failure> {
        object(arguments, None)?;
        self.connect().await?;
        let tools = self.server.tools();
        let is_offered_so =
            |listed: &&Value| self.server.offer(listed).is_ok_and(|offer| offer.spec.name == tool);
        let listed =
            tools.iter().find(|listed| listed["name"] == tool).or_else(|| tools.iter().find(is_offered_so));
        let listed = listed.ok_or_else(|| {
            let name = &self.server.definition.name;
            Fault::new(Code::UNKNOWN_TOOL, format!("{name} has no tool {tool}"))
                .hint(format!("`tenon mcp inspect {name}` lists its tools."))
        })?;
        let arguments = object(arguments, Some(&listed["inputSchema"]))?;
        self.show(self.connect().await?.call(listed, json!(arguments), self.cancel).await?)
    }

    async fn fetch(&self, method: &str, params: Value) -> Result<Exit, Failure> {
        self.show(self.connect().await?.request(method, params, self.cancel).await?)
    }

    fn show(&self, result: Value) -> Result<Exit, Failure> {
        self.here.print(&result, |result| describe(result).0)?;
        Ok(if result["isError"] == true { Exit::Failed } else { Exit::Success })
    }

    async fn list(&self, listing: ListKind) -> Result<Exit, Failure> {
        let items = self.connect().await?.list(listing, self.cancel).await?;
        self.here.print(json!({"items": items, "nextCursor": null}), |list| show::listing(listing, list))?;
        Ok(Exit::Success)
    }

    async fn watch(&self, uris: &[String], count: Option<u32>, timeout: Duration) -> Result<Exit, Failure> {
        let connection = self.connect().await?;
        let mut updates = connection.subscribe(uris, self.cancel).await?;
        let mut items = Vec::new();
        let mut seen = 0;
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        let ended_by = loop {
            let update = tokio::select! {
                biased;
                () = self.cancel.cancelled() => break "signal",
                () = &mut deadline => break "timeout",
                update = updates.recv() => update,
                fault = connection.ended() => return Err(fault.into()),
            };
            let uri = match update {
                Ok(uri) => self.here.secrets.mask(&uri).into_owned(),
                Err(RecvError::Lagged(missed)) => {
                    out::warning(&format!("{} came too fast to be shown", out::count(missed, "change")));
                    continue;
                }
                Err(RecvError::Closed) => return Err(connection.ended().await.into()),
            };
            let at = format!("{:.3}", jiff::Timestamp::now());
            match self.here.format {
                Format::Json => items.push(json!({"uri": uri, "at": at})),
                Format::Text if out::data_if_read(&format!("{at} {}\n", out::one_line(&uri)))? => {}
                Format::Text => break "signal",
            }
            seen += 1;
            if count.is_some_and(|count| seen >= u64::from(count)) {
                break "count";
            }
        };
        self.here
            .print(json!({"items": items, "nextCursor": null, "endedBy": ended_by}), |_| String::new())?;
        Ok(Exit::Success)
    }
}
