//! The patterns of `.gitignore` files, as a walk comes by them.

use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

/// Each with the length of the path of the folder that it applies to. The last match decides.
#[derive(Default)]
pub(crate) struct IgnoreRules(Vec<(usize, Pattern)>);

impl IgnoreRules {
    /// Gives what [`Self::forget`] takes, once the walk leaves the folder.
    pub fn learn(&mut self, base: usize, patterns: &[u8]) -> usize {
        let outer = self.0.len();
        self.0.extend(gix_ignore::parse(patterns, false).map(|(pattern, ..)| (base, pattern)));
        outer
    }

    pub fn forget(&mut self, outer: usize) {
        self.0.truncate(outer);
    }

    /// Whether a path is ignored, if any rule says. Its last part starts at `name_at`.
    pub fn verdict(&self, path: &[u8], name_at: usize, is_folder: bool) -> Option<bool> {
        let matches = |(base, pattern): &&(usize, Pattern)| {
            let name_at = Some(name_at - base).filter(|&at| at > 0);
            let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
            let relative = path[*base..].into();
            pattern.matches_repo_relative_path(relative, name_at, Some(is_folder), Case::Sensitive, mode)
        };
        self.0.iter().rfind(matches).map(|(_, rule)| !rule.is_negative())
    }
}
