//! The guard against a model that goes round in circles.

use std::hash::{DefaultHasher, Hash, Hasher};

use tenon_types::{Call, Code, Fault, ToolResult};

/// In rounds of a cycle.
const WARN_AT: usize = 3;
const STOP_AT: usize = 10;
const LONGEST_CYCLE: usize = 3;

pub(crate) const WARNING: &str = "\n\n[Tenon] Warning: you keep repeating the same call and getting the same \
    result. Repeating it again will not help: try another way, or say what blocks you.";

/// Watches single calls, and also whole steps, since a model can repeat a group of calls just as well.
#[derive(Debug, Default)]
pub(crate) struct Repetition {
    calls: Cycles,
    steps: Cycles,
    step: DefaultHasher,
    most_rounds: usize,
}

/// Finds the cycle in which a sequence ends. Both arrays are by a cycle's length, less one.
#[derive(Debug, Default)]
struct Cycles {
    /// The newest first.
    latest: [Option<u64>; LONGEST_CYCLE],
    /// How many in a row were the same as the one that much earlier.
    matches: [usize; LONGEST_CYCLE],
}

impl Cycles {
    /// Gives the rounds that the cycle has made.
    fn extend(&mut self, fingerprint: u64) -> usize {
        for (matches, earlier) in self.matches.iter_mut().zip(self.latest) {
            *matches = if earlier == Some(fingerprint) { *matches + 1 } else { 0 };
        }
        self.latest.rotate_right(1);
        self.latest[0] = Some(fingerprint);
        self.matches.iter().zip(1..).map(|(matches, length)| 1 + matches / length).max().unwrap_or(1)
    }
}

impl Repetition {
    /// Notes a call, and says whether the model is to be warned.
    pub fn is_repeating(&mut self, call: &Call, result: &ToolResult, ends_step: bool) -> bool {
        // What it waits for goes on meanwhile.
        if result.output.as_ref().and_then(|output| output.get("waiting")).is_some_and(|it| it == true) {
            *self = Self { most_rounds: self.most_rounds, ..Self::default() };
            return false;
        }
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.input, result.for_model(), result.file.as_ref().map(|file| &file.digest))
            .hash(&mut hasher);
        let fingerprint = hasher.finish();
        self.step.write_u64(fingerprint);
        let mut rounds = self.calls.extend(fingerprint);
        if ends_step {
            rounds = rounds.max(self.steps.extend(std::mem::take(&mut self.step).finish()));
        }
        self.most_rounds = self.most_rounds.max(rounds);
        rounds >= WARN_AT
    }

    pub fn stuck(&self) -> Option<Fault> {
        (self.most_rounds >= STOP_AT).then(|| {
            let message =
                format!("The model made the same calls with the same results {STOP_AT} times running");
            Fault::new(Code::NO_PROGRESS, message)
                .hint("Give it a lead with --continue, or use another model.")
        })
    }
}
