//! What MCP servers that nobody waits for cost a run.

use std::path::Path;

use serde_json::{Value, json};

use super::{Bench, READ, median, row};
use crate::Result;

const LAUNCHES: usize = 61;
const STEPS: usize = 200;

pub fn run(binary: &Path, folder: &Path) -> Result {
    let bench = Bench::new(binary, &folder.join("mcp"), 0)?;
    let servers: Value =
        (0..5).map(|at| (format!("slow{at}"), json!({"command": "sleep", "args": ["60"]}))).collect();
    let flags = ["--mcp-servers", &servers.to_string()];
    let (mut launches, mut gaps, mut ends) = <([Vec<_>; 2], [Vec<_>; 2], [Vec<_>; 2])>::default();
    // In turns, so that a busy moment of the machine meets both.
    for launch in 0..LAUNCHES {
        for (at, flags) in [&[][..], &flags].into_iter().enumerate() {
            let run = bench.run_with(READ, if launch % 10 == 0 { STEPS } else { 0 }, flags)?;
            launches[at].push(run.launch);
            ends[at].extend((!run.gaps.is_empty()).then_some(run.end));
            gaps[at].extend(run.gaps);
        }
    }
    for (label, times) in [
        ("Launch to first request", launches),
        ("Gap between read steps", gaps),
        ("Last reply to exit", ends),
    ] {
        row(
            &format!("{label}: no MCP server, five that take 60 s to start"),
            times.map(|it| median(&it)).join(", "),
        );
    }
    Ok(())
}
