//! A question that the model or a server puts to the user. Its answer grants nothing.

use serde::{Deserialize, Serialize};

use crate::{CallId, text};

const TEXT_BYTES: usize = 8 * 1024;
const LINE_BYTES: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inquiry {
    /// The call that asks, if that is known.
    pub call_id: Option<CallId>,
    /// Says who asks, on one line.
    pub heading: String,
    pub text: String,
    pub options: Vec<InquiryOption>,
    pub takes_several: bool,
    /// Words of the user's own are an answer too.
    pub takes_words: bool,
    /// What an empty answer means, if it is one.
    pub if_empty: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InquiryOption {
    pub label: String,
    pub description: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InquiryAnswer {
    /// Positions among the options.
    pub chosen: Vec<usize>,
    pub words: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InquiryOutcome {
    Answered(InquiryAnswer),
    Declined,
    NobodyToAsk,
}

impl Inquiry {
    /// The tool by which a model asks.
    pub const TOOL: &str = "AskUser";

    /// Masked, of a bounded length, and without control sequences.
    #[must_use]
    pub fn fit_to_show(mut self, mask: impl Fn(&str) -> String) -> Self {
        let options = self.options.iter_mut().flat_map(|it| [&mut it.label, &mut it.description]);
        for line in options.chain([&mut self.heading]).chain(&mut self.if_empty) {
            *line = text::line(&mask(&text::plain(line)), LINE_BYTES);
        }
        self.text = text::clip(mask(&text::plain(&self.text)).trim(), TEXT_BYTES, "It is too long.").into();
        self
    }

    pub fn takes(&self, InquiryAnswer { chosen, words }: &InquiryAnswer) -> bool {
        chosen.iter().all(|at| *at < self.options.len())
            && (chosen.len() <= 1 || self.takes_several)
            && (words.is_none() || self.takes_words)
            && (!chosen.is_empty() || words.is_some() || self.if_empty.is_some())
    }

    /// The answer that a typed line is: numbers of options, from 1, an option's label, or words.
    pub fn read(&self, typed: &str) -> Option<InquiryAnswer> {
        let typed = typed.trim();
        let numbers = typed.split([',', ' ']).filter(|word| !word.is_empty());
        let by_number: Option<Vec<_>> =
            numbers.map(|word| word.parse::<usize>().ok()?.checked_sub(1)).collect();
        let by_label = self.options.iter().position(|option| option.label.eq_ignore_ascii_case(typed));
        let choices = by_number.into_iter().chain(by_label.map(|at| vec![at])).map(|mut chosen| {
            chosen.sort_unstable();
            chosen.dedup();
            InquiryAnswer { chosen, words: None }
        });
        let words =
            (!typed.is_empty()).then(|| InquiryAnswer { chosen: Vec::new(), words: Some(typed.into()) });
        choices.chain(words).find(|answer| self.takes(answer))
    }
}

impl InquiryOption {
    pub fn new(label: impl Into<String>) -> Self {
        Self { label: label.into(), description: String::new() }
    }

    /// Its label, and its description if it has one.
    pub fn line(&self) -> String {
        match self.description.as_str() {
            "" => self.label.clone(),
            description => format!("{}: {description}", self.label),
        }
    }
}

impl InquiryAnswer {
    pub fn option(position: usize) -> Self {
        Self { chosen: vec![position], words: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_typed_line_is_an_answer_only_if_the_question_takes_it() {
        let options = ["Red", "8"].map(InquiryOption::new).into();
        let one = Inquiry { options, ..Inquiry::default() };
        let chosen = |inquiry: &Inquiry, typed| inquiry.read(typed).map(|answer| answer.chosen);
        assert_eq!([" 2", "red", "8"].map(|typed| chosen(&one, typed)), [1, 0, 1].map(|at| Some(vec![at])));
        assert!(["", "0", "3", "1 2", "blue"].iter().all(|typed| one.read(typed).is_none()));
        let any = Inquiry { takes_several: true, takes_words: true, if_empty: Some("None".into()), ..one };
        assert_eq!([chosen(&any, "2, 1,2"), chosen(&any, "")], [Some(vec![0, 1]), Some(vec![])]);
        assert_eq!(any.read("8080").unwrap().words.unwrap(), "8080");
    }
}
