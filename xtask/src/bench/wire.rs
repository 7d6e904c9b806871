//! What the protocol adds to a step: `run --engine "tenon engine"` against a plain run.

use std::path::Path;

use super::{Bench, READ, SHELL, median, milliseconds, row};
use crate::Result;

const ROUNDS: usize = 5;
const STEPS: usize = 100;

pub fn run(binary: &Path, folder: &Path) -> Result {
    let bench = Bench::new(binary, &folder.join("wire"), 0)?;
    let engine = format!("exec '{}' engine", binary.display().to_string().replace('\'', r"'\''"));
    for (name, script) in [("read", READ), ("shell", SHELL)] {
        let (mut plain, mut wired) = (Vec::new(), Vec::new());
        // In turns, so that a busy moment of the machine meets both.
        for _ in 0..ROUNDS {
            plain.extend(bench.run(script, STEPS)?.gaps);
            wired.extend(bench.run_with(script, STEPS, &["--engine", &engine])?.gaps);
        }
        let added = (milliseconds(&wired) - milliseconds(&plain)).max(0.0);
        row(
            &format!("Gap between {name} steps: in process, over the wire, added"),
            format!("{}, {}, {added:.2} ms", median(&plain), median(&wired)),
        );
    }
    Ok(())
}
