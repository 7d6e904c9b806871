//! How text looks: pure functions from text to styled lines, with no terminal.

mod diff;
mod escape;
mod inline;
mod markdown;
mod para;
mod signs;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
pub mod theme;

pub use diff::diff;
pub use markdown::Markdown;
pub use para::Para;
pub use signs::{exact, lines, spelled_out};
pub use syntax::Syntaxes;
