//! Turns an agent's reports of usage into what each adds, so that none counts twice.

use tenon_types::Usage;

use super::dialect::UsageReport;

/// For one process of the agent.
#[derive(Default)]
pub(super) struct UsageMeter {
    has_total: bool,
    /// Counted since the last total.
    parts: Usage,
}

impl UsageMeter {
    /// `reported` is the conversation's last total.
    pub fn read(&mut self, reading: UsageReport, reported: &mut Usage) -> Usage {
        match reading {
            UsageReport::Apart(usage) => usage,
            UsageReport::Part(usage) => {
                self.parts += usage;
                usage
            }
            UsageReport::Total(total) => {
                let is_first = !std::mem::replace(&mut self.has_total, true);
                let is_lower =
                    total.uncached_tokens() < reported.uncached_tokens() || total.cost < reported.cost;
                let added = match (is_lower, is_first) {
                    (false, _) => total.since(reported),
                    // The new process counts from nothing.
                    (true, true) => total,
                    (true, false) => return Usage::default(),
                };
                *reported = total;
                added.since(&std::mem::take(&mut self.parts))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the readings of a new process add, after a total of 100.
    type Kind = fn(Usage) -> UsageReport;

    fn added(readings: &[(Kind, u64)]) -> u64 {
        let usage = |tokens| Usage { input_tokens: Some(tokens), ..Usage::default() };
        let (mut meter, mut reported) = (UsageMeter::default(), usage(100));
        readings
            .iter()
            .filter_map(|(kind, tokens)| meter.read(kind(usage(*tokens)), &mut reported).input_tokens)
            .sum()
    }

    #[test]
    fn nothing_counts_twice() {
        use UsageReport::{Apart, Part, Total};
        assert_eq!(added(&[(Total, 100), (Total, 130), (Total, 130), (Total, 110), (Total, 140)]), 40);
        assert_eq!(added(&[(Part, 10), (Part, 10), (Total, 125)]), 25);
        assert_eq!(added(&[(Part, 10), (Total, 12), (Total, 20)]), 20);
        assert_eq!(added(&[(Apart, 7), (Total, 110)]), 17);
    }
}
