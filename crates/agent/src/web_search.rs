//! The tool `WebSearch`, which the session's provider carries out.

use std::fmt::Write as _;
use std::sync::Mutex;

use serde::Deserialize;
use serde_json::json;
use tenon_host::ToolName;
use tenon_host::tool::parse;
use tenon_models::{Endpoint, Findings, Providers, RetryPolicy};
use tenon_types::{
    Action, CallContext, Code, Fault, Grant, Intent, Object, Proposal, Stop, Tool, ToolResult, ToolSpec,
    async_trait, lock, text,
};

use crate::config::{Chain, Config};

const NAME: &str = "WebSearch";
const QUERY_LIMIT: usize = 2000;

/// It has no provider while the session's model is one that cannot search.
#[derive(Default)]
pub(crate) struct WebSearch(Mutex<Option<(Providers, Endpoint, RetryPolicy)>>);

#[derive(Deserialize)]
struct Input {
    query: String,
    #[serde(default)]
    allowed_domains: Vec<String>,
    #[serde(default)]
    blocked_domains: Vec<String>,
}

impl Config {
    pub(crate) fn chooses_web_search(&self) -> bool {
        self.fields.tools.as_ref().is_none_or(|tools| tools.contains(&ToolName::WebSearch))
    }
}

impl WebSearch {
    /// From now on, the provider of this chain's first model searches.
    pub fn follow(&self, config: &Config, chain: &Chain) {
        let endpoint = &chain.primary.endpoint;
        *lock(&self.0) =
            endpoint.can_search().then(|| (config.providers(), endpoint.clone(), chain.options.retry));
    }

    async fn search(&self, input: &Object) -> Result<ToolResult, Fault> {
        let (providers, endpoint, retry) = lock(&self.0).clone().ok_or_else(unavailable)?;
        let Findings { mut text, stop, sources, usage } =
            providers.search(&endpoint, retry, &query(input)?).await?;
        let failed =
            |message| Some(Fault::new(Code::new("search_failed"), message).hint("Try another query."));
        let error = match stop {
            Stop::Refused => failed("The provider refused the search"),
            Stop::Length => failed("The report on the search was cut short"),
            _ if text.trim().is_empty() && sources.is_empty() => failed("The search gave nothing"),
            _ => None,
        };
        text.push_str(if sources.is_empty() { "\n\nNo page is cited for this." } else { "\n\nSources:" });
        for (title, url) in &sources {
            let _ = write!(text, "\n- {} {}", text::line(title, 200), text::line(url, 2000));
        }
        Ok(ToolResult { error, usage: Some(usage.into()), ..ToolResult::ok(text.trim_start()) })
    }
}

/// The query, with the sites that Claude Code's tool lets a model name.
fn query(input: &Object) -> Result<String, Fault> {
    let Input { mut query, allowed_domains, blocked_domains } = parse(input)?;
    let is_blank = query.trim().is_empty();
    for (lead, sites) in [("Only on", allowed_domains), ("Not on", blocked_domains)] {
        if !sites.is_empty() {
            let _ = write!(query, "\n{lead} these sites: {}", sites.join(", "));
        }
    }
    if is_blank || query.len() > QUERY_LIMIT {
        return Err(Fault::new(Code::INVALID_INPUT, format!("A query has 1 to {QUERY_LIMIT} bytes"))
            .hint("Search for a few words."));
    }
    Ok(query)
}

fn unavailable() -> Fault {
    Fault::new(Code::UNKNOWN_TOOL, "This model's provider has no web search").hint("Do without it.")
}

#[async_trait]
impl Tool for WebSearch {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: NAME.into(),
            description: "Search the web.".into(),
            input_schema: json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}),
            read_only: true,
        }
    }

    fn needs(&self) -> Option<Grant> {
        Some(Grant::Network)
    }

    fn is_offered(&self) -> bool {
        lock(&self.0).is_some()
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        if !self.is_offered() {
            return Err(unavailable().into());
        }
        query(input)?;
        let action = Action::Call { tool: NAME.into(), input: input.clone() };
        Ok(Proposal { intent: Intent::Read, needs: [Grant::Network].into(), action: Some(action) })
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let cancelled = || Err(Fault::new(Code::TOOL_CANCELLED, "The search was cancelled"));
        let searched = context.cancel.run_until_cancelled(self.search(input)).await;
        searched.unwrap_or_else(cancelled).unwrap_or_else(ToolResult::from)
    }
}
