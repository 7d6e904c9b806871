//! A task's checks and reviews.

use tenon_ops::{Page, ReviewView};
use tenon_tasks::{Checks, ReviewSubject};

use super::{listing, paragraphs, quoted};
use crate::out;

pub fn checks(page: &Page<Checks>) -> String {
    let Some(latest) = page.items.last() else { return "They have not run on its latest commit.\n".into() };
    let rows =
        latest.results.iter().map(|it| [it.project.to_string(), it.command.clone(), it.outcome().into()]);
    let table = listing("It has none, so it is unverified.", ["PROJECT", "CHECK", "RESULT"], rows);
    paragraphs([table, quoted("Log", &latest.failures())])
}

pub fn reviews(page: &Page<ReviewView>) -> String {
    let rows = page.items.iter().map(|ReviewView { review, .. }| {
        let subject = match review.subject {
            ReviewSubject::Candidate { candidate } => candidate.to_string(),
            ReviewSubject::Heads => "the whole".into(),
        };
        let verdict = review.verdict.as_ref().map_or_else(|| "-".into(), out::name);
        [review.id.to_string(), subject, out::name(&review.status), verdict]
    });
    listing("There are none.", ["REVIEW", "OF", "STATUS", "VERDICT"], rows)
}
