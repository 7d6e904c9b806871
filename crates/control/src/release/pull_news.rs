//! What a pull request has for the Leader: checks that fail, and the comments of people with write access.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use tenon_git::ProgramRunner;
use tenon_tasks::untrusted::{quote, visible};
use tenon_tasks::{PullNews, Watch};
use tenon_types::{Secrets, text};

use super::api::{Api, escaped};
use super::checks::{Bucket, PullCheck};
use super::forge::{Forge, Pull};
use crate::Result;

/// In bytes: one log or comment, and all of one wake. What finds no room comes with the next.
const ITEM_LIMIT: usize = 6000;
const WAKE_LIMIT: usize = 48_000;
/// The jobs of a matrix mostly fail alike, so further checks are only named.
const MOST_LOGS: usize = 4;
/// How many people's access one look asks for.
const MOST_AUTHORS: usize = 30;

/// A plain comment, a review, or a comment on a line.
#[derive(Deserialize)]
struct Comment {
    id: u64,
    /// `None` for a deleted account.
    user: Option<Author>,
    body: Option<String>,
    /// A review's.
    state: Option<String>,
    pull_request_review_id: Option<u64>,
    path: Option<String>,
    line: Option<u64>,
    diff_hunk: Option<String>,
}

#[derive(Deserialize)]
struct Author {
    login: String,
    #[serde(rename = "type")]
    kind: String,
}

/// The forge gives `write` for a maintainer, and for a custom role its base.
#[derive(Deserialize)]
struct Access {
    permission: String,
}

pub(super) struct NewsReader<'a> {
    pub watch: &'a Watch,
    pub secrets: &'a Secrets,
    pub queries: ProgramRunner<'a>,
}

fn is_full(news: &PullNews) -> bool {
    news.items.iter().map(|(_, words)| words.len()).sum::<usize>() >= WAKE_LIMIT
}

/// A job's log without its times, up to its last error. What follows that is the runner's cleanup.
fn up_to_error(log: &str) -> String {
    let is_time = |word: &str| word.trim_start_matches('\u{feff}').parse::<jiff::Timestamp>().is_ok();
    let lines = log.lines().map(|line| match line.split_once(' ') {
        Some((time, rest)) if is_time(time) => rest,
        _ => line,
    });
    let mut lines: Vec<_> = lines.collect();
    if let Some(last) = lines.iter().rposition(|line| line.starts_with("##[error]")) {
        lines.truncate(last + 1);
    }
    lines.join("\n")
}

impl NewsReader<'_> {
    fn api(&self) -> Api<'_> {
        Api(&self.watch.plan.repository)
    }

    /// It is masked before it is cut, so that no part of a secret is left.
    fn cleaned(&self, words: &str) -> String {
        self.secrets.mask(&visible(words)).into_owned()
    }

    /// For a pull request that was viewed with `statusCheckRollup`, and is at the watch's commit.
    pub async fn read(&self, pull: &Pull) -> Result<PullNews> {
        let mut news = PullNews::default();
        self.add_checks(pull, &mut news).await?;
        self.add_comments(pull.number, &mut news).await?;
        Ok(news)
    }

    async fn add_checks(&self, pull: &Pull, news: &mut PullNews) -> Result {
        let checks = Forge(&self.watch.plan).checks(pull, self.queries).await?;
        for check in checks.iter().filter(|check| check.bucket == Bucket::Fail) {
            let name = text::line(&self.cleaned(&check.name), 100);
            let workflow = text::line(&self.cleaned(&check.workflow), 100);
            let key = format!("check {} {workflow:?} {name}", pull.head_ref_oid);
            news.failing.insert(name.clone());
            if self.watch.seen.contains(&key) || is_full(news) || !news.seen.insert(key) {
                continue;
            }
            let about = text::line(&self.cleaned(&format!("{} {}", check.link, check.description)), 500);
            let (log, remark) = match self.log(check, news.items.len() < MOST_LOGS).await {
                Some(log) => (log, "with the end of its log"),
                None => (String::new(), "whose log Tenon has not got"),
            };
            let words =
                format!("A check that fails, {remark}:\n{}", quote(&format!("{name} {about}\n{log}")));
            news.items.push(("a failing check".into(), words));
        }
        Ok(())
    }

    /// Only a job of Actions has one. The check is worth telling without it.
    async fn log(&self, check: &PullCheck, is_wanted: bool) -> Option<String> {
        let (_, job) =
            check.link.split_once("/actions/runs/").filter(|_| is_wanted)?.1.split_once("/job/")?;
        let job = job.split(['?', '#']).next()?.parse().ok()?;
        let log = up_to_error(&self.api().job_log(job, self.queries).await.ok()?);
        Some(text::tail(&self.cleaned(text::tail(&log, 16 * ITEM_LIMIT)), ITEM_LIMIT).into())
    }

    async fn add_comments(&self, number: u64, news: &mut PullNews) -> Result {
        let mut writers = HashMap::new();
        let mut unsent = BTreeSet::new();
        for (kind, path) in [
            ("review", format!("pulls/{number}/reviews")),
            ("line comment", format!("pulls/{number}/comments")),
            ("comment", format!("issues/{number}/comments")),
        ] {
            let pages: Vec<Vec<Comment>> =
                self.api().pages(&format!("{path}?per_page=100"), self.queries).await?;
            for comment in pages.into_iter().flatten() {
                let key = format!("{kind} {}", comment.id);
                // The user's token also sees the review that they are still writing.
                if comment.state.as_deref() == Some("PENDING") {
                    unsent.insert(comment.id);
                    continue;
                } else if self.watch.seen.contains(&key)
                    || comment.pull_request_review_id.is_some_and(|review| unsent.contains(&review))
                    || matches!(comment.state.as_deref(), Some("APPROVED" | "DISMISSED"))
                    || comment.body.as_deref().is_none_or(|body| body.trim().is_empty())
                {
                    continue;
                }
                let Some(Author { login, .. }) = comment.user.as_ref().filter(|user| user.kind != "Bot")
                else {
                    continue;
                };
                if is_full(news) || writers.len() == MOST_AUTHORS && !writers.contains_key(login) {
                    return Ok(());
                } else if !writers.contains_key(login) {
                    writers.insert(login.clone(), self.may_write(login).await?);
                }
                news.seen.insert(key);
                if writers.get(login) == Some(&true) {
                    let briefly = format!("a {kind} by {}", text::line(&escaped(login), 100));
                    let words =
                        format!("From somebody with write access, {briefly}:\n{}", self.quoted(&comment));
                    news.items.push((briefly, words));
                }
            }
        }
        Ok(())
    }

    fn quoted(&self, Comment { body, state, path, line, diff_hunk, .. }: &Comment) -> String {
        let mut words = state.as_ref().map(|state| format!("({state})\n")).unwrap_or_default();
        if let Some(path) = path {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            // It ends with the line that is meant.
            let hunk = self.cleaned(diff_hunk.as_deref().unwrap_or_default());
            words += &format!("{path}{line}\n{}\n\n", text::tail(&hunk, ITEM_LIMIT / 10));
        }
        words += body.as_deref().unwrap_or_default();
        quote(&text::clip(&self.cleaned(&words), ITEM_LIMIT, "It is longer."))
    }

    /// A comment's `author_association` does not tell: a member or a collaborator may only be able to read.
    async fn may_write(&self, login: &str) -> Result<bool> {
        let path = format!("collaborators/{}/permission", escaped(login));
        let pages: Vec<Access> = self.api().pages_if_offered(&path, self.queries).await?;
        Ok(pages.iter().any(|access| ["admin", "write"].contains(&access.permission.as_str())))
    }
}
