//! Markdown within a block: emphasis, code and links.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use ratatui::style::Style;

use super::Para;
use super::theme::{CODE, DIM};

/// A leading no-break space keeps the parser from taking the text for the start of another block.
const GUARD: char = '\u{a0}';

/// One para for each line of `text`.
pub(super) fn inline(base: Style, text: &str) -> Vec<Para> {
    let guarded = format!("{GUARD}{text}");
    let mut done = Vec::new();
    let mut para = Para::blank();
    let mut styles = Vec::new();
    // The address of each open link, and its text so far.
    let mut links: Vec<(String, String)> = Vec::new();
    for (event, range) in Parser::new(&guarded).into_offset_iter() {
        let style = styles.last().copied().unwrap_or(base);
        if let (Event::Text(text) | Event::Code(text), Some((_, label))) = (&event, links.last_mut()) {
            label.push_str(text);
        }
        match event {
            Event::Text(text) if range.start == 0 => {
                para.push(style, text.strip_prefix(GUARD).unwrap_or(&text))
            }
            Event::Text(text) | Event::InlineHtml(text) => para.push(style, &text),
            Event::Html(text) => para.push(style, text.trim_end()),
            Event::Code(text) => para.push(style.patch(CODE), &text),
            Event::SoftBreak | Event::HardBreak | Event::Start(Tag::HtmlBlock) => {
                done.push(std::mem::take(&mut para))
            }
            Event::Start(Tag::Emphasis) => styles.push(style.italic()),
            Event::Start(Tag::Strong) => styles.push(style.bold()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                styles.push(style.underlined());
                links.push((dest_url.into_string(), String::new()));
            }
            Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link | TagEnd::Image) => {
                styles.pop();
                if matches!(event, Event::End(TagEnd::Link | TagEnd::Image))
                    && let Some((address, label)) = links.pop()
                    && !address.is_empty()
                    && address != label
                {
                    para.push(DIM, &format!(" ({address})"));
                }
            }
            _ => {}
        }
    }
    done.push(para);
    done
}

/// The marks that would close the code and the strong emphasis that `text` leaves open.
pub(super) fn closing_marks(text: &str) -> &'static str {
    let code = text.matches('`').count() % 2 == 1;
    let strong = text.split('`').step_by(2).map(|prose| prose.matches("**").count()).sum::<usize>() % 2 == 1;
    match (code, strong) {
        (true, true) => "`**",
        (true, false) => "`",
        (false, true) => "**",
        (false, false) => "",
    }
}
