//! Markdown from agents and users. Only the tags that are named here come out: HTML in it is text, an
//! image is a link, and a link leads only to the web.

use maud::{Markup, PreEscaped, Render, html};
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag};
use tenon_display::Syntaxes;
use tenon_types::text;

use super::code::{self, clipped};

/// Deeper tags are left out, and their text stays.
const DEEPEST: usize = 16;

/// A sentence of Tenon's own, whose only marks are backticks.
pub fn inline(sentence: &str) -> Markup {
    html! {
        @for (index, piece) in text::head(sentence, 4000).split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

/// Its code is not highlighted, so it is quick.
pub fn prose(source: &str) -> Markup {
    markdown(None, source)
}

pub fn markdown(syntaxes: Option<&Syntaxes>, source: &str) -> Markup {
    let source = text::plain(source);
    let source = clipped(&source);
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut events = Parser::new_ext(&source, options);
    let mut out = String::new();
    let mut open = Vec::new();
    while let Some(event) = events.next() {
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let mut body = String::new();
                while let Some(Event::Text(text)) = events.next() {
                    body += &text;
                }
                match (syntaxes, &kind) {
                    (Some(syntaxes), CodeBlockKind::Fenced(info)) => {
                        code::block(syntaxes, info.split([' ', ',']).next().unwrap_or_default(), &body)
                    }
                    _ => code::output(&body),
                }
                .render_to(&mut out);
            }
            Event::Start(tag) => {
                let element = element(&tag).filter(|_| open.len() < DEEPEST);
                out.extend(element.iter().map(|(name, attributes)| format!("<{name}{attributes}>")));
                open.push(element.map(|(name, _)| name));
            }
            Event::End(_) => out.extend(open.pop().flatten().map(|name| format!("</{name}>"))),
            Event::Code(text) => html! { code { (*text) } }.render_to(&mut out),
            Event::SoftBreak | Event::HardBreak => out += "<br>",
            Event::Rule => out += "<hr>",
            Event::TaskListMarker(is_done) => out += if is_done { "☑ " } else { "☐ " },
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => str::render_to(&text, &mut out),
        }
    }
    html! { .prose { (PreEscaped(out)) } }
}

/// Its name, and its attributes as markup.
fn element(tag: &Tag<'_>) -> Option<(&'static str, String)> {
    let name = match tag {
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
            let url =
                url::Url::parse(dest_url).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
            let url = url.as_str().render().0;
            return Some(("a", format!(r#" href="{url}" title="{url}" rel="noreferrer" target="_blank""#)));
        }
        Tag::List(Some(first)) => return Some(("ol", format!(r#" start="{first}""#))),
        Tag::HtmlBlock => return Some(("p", r#" class="lines""#.into())),
        Tag::Paragraph => "p",
        // None may pass for a heading of the page.
        Tag::Heading { level: HeadingLevel::H1 | HeadingLevel::H2, .. } => "h4",
        Tag::Heading { .. } => "h5",
        Tag::BlockQuote(_) => "blockquote",
        Tag::List(None) => "ul",
        Tag::Item => "li",
        Tag::Table(_) => "table",
        Tag::TableHead => "thead",
        Tag::TableRow => "tr",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        _ => return None,
    };
    Some((name, String::new()))
}

#[cfg(test)]
mod tests {
    use super::prose;

    #[test]
    fn only_the_named_tags_and_links_to_the_web_come_out() {
        let link = |url: &str| {
            format!(r#"<p><a href="{url}" title="{url}" rel="noreferrer" target="_blank">a</a></p>"#)
        };
        let cases = [
            ("**a** `<b>`", "<p><strong>a</strong> <code>&lt;b&gt;</code></p>".to_owned()),
            ("<script>a</script>", r#"<p class="lines">&lt;script&gt;a&lt;/script&gt;</p>"#.into()),
            ("a <img src=x onerror=y>", "<p>a &lt;img src=x onerror=y&gt;</p>".into()),
            (
                "[a](javascript:b) [a](JaVa&#x09;Script:b) [a](data:text/html,b) [a](//b) [a](new)",
                "<p>a a a a a</p>".into(),
            ),
            ("![a](https://example.com/b.png)", link("https://example.com/b.png")),
            (
                r#"[a](<http://example.com/"onclick="b?c&d>)"#,
                link("http://example.com/%22onclick=%22b?c&amp;d"),
            ),
        ];
        for (source, expected) in cases {
            assert_eq!(prose(source).0, format!(r#"<div class="prose">{expected}</div>"#));
        }
        assert_eq!(
            prose(&format!("{} a", ">".repeat(50_000))).0.matches("<blockquote>").count(),
            super::DEEPEST
        );
    }
}
