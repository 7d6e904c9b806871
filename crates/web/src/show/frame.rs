//! What is around every page.

use maud::{DOCTYPE, Markup, html};
use tenon_types::text;

pub struct HtmlPage {
    pub title: String,
    pub body: Markup,
    pub is_of_sessions: bool,
}

impl HtmlPage {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, is_of_sessions: false }
    }
}

/// What a live page gets anew. No control character of any text reaches the browser as one.
pub fn content(page: &HtmlPage) -> String {
    let content = html! { main #page tabindex="-1" data-title={ (page.title) " · Tenon" } { (page.body) } }.0;
    if content.contains(text::is_control) { text::escaped(&content) } else { content }
}

pub fn document(base: &str, page: &HtmlPage, is_live: bool) -> String {
    let current = |is: bool| is.then_some("page");
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                (head(&format!("{} · Tenon", text::plain(&page.title))))
                base href=(base);
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="tenon.css";
                script type="module" src="tenon.js" {}
            }
            body data-live[is_live] {
                button #skip type="button" { "Skip to the content" }
                header.top {
                    a.brand href="./" { img src="icon.svg" alt="" width="22" height="22"; "Tenon" }
                    nav aria-label="Main" {
                        a href="./" aria-current=[current(!page.is_of_sessions)] { "Tasks" }
                        a href="sessions" aria-current=[current(page.is_of_sessions)] { "Sessions" }
                    }
                    span #live {}
                    a.button href="new" { "New task" }
                }
                p #trouble role="status" {}
                (maud::PreEscaped(content(page)))
            }
        }
    }
    .0
}

/// For whoever has no token, and so gets no style either.
pub fn bare(words: &str) -> String {
    html! { (DOCTYPE) html lang="en" { head { (head("Tenon")) } body { h1 { "Tenon" } (super::prose::inline(words)) } } }.0
}

fn head(title: &str) -> Markup {
    html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width, initial-scale=1";
        meta name="color-scheme" content="light dark";
        title { (title) }
    }
}
