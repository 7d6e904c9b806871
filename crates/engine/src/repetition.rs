//! The guard against a model that goes round in circles.

use std::hash::{DefaultHasher, Hash, Hasher};

use tenon_types::{Call, Code, Fault, ToolResult};

const WARN_AT: u32 = 3;
const STOP_AT: u32 = 10;

pub(crate) const WARNING: &str = "\n\n[Tenon] Warning: you keep repeating the same call and getting the same \
    result. Repeating it again will not help: try another way, or say what blocks you.";

/// Watches single calls, and also whole steps, since a model can repeat a pair of calls just as well.
#[derive(Debug, Default)]
pub(crate) struct Repetition {
    calls: Streak,
    steps: Streak,
    step: DefaultHasher,
}

#[derive(Debug, Default)]
struct Streak {
    fingerprint: u64,
    length: u32,
    longest: u32,
}

impl Streak {
    fn extend(&mut self, fingerprint: u64) -> u32 {
        self.length = if fingerprint == self.fingerprint { self.length + 1 } else { 1 };
        self.fingerprint = fingerprint;
        self.longest = self.longest.max(self.length);
        self.length
    }
}

impl Repetition {
    /// Notes a call, and says whether the model is to be warned.
    pub fn is_repeating(&mut self, call: &Call, result: &ToolResult, ends_step: bool) -> bool {
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.input, result.for_model(), result.file.as_ref().map(|file| &file.digest))
            .hash(&mut hasher);
        let fingerprint = hasher.finish();
        self.step.write_u64(fingerprint);
        let mut length = self.calls.extend(fingerprint);
        if ends_step {
            length = length.max(self.steps.extend(std::mem::take(&mut self.step).finish()));
        }
        length >= WARN_AT
    }

    pub fn stuck(&self) -> Option<Fault> {
        (self.calls.longest.max(self.steps.longest) >= STOP_AT).then(|| {
            let message =
                format!("The model made the same call with the same result {STOP_AT} times running");
            Fault::new(Code::NO_PROGRESS, message)
                .hint("Give it a lead with --continue, or use another model.")
        })
    }
}
