//! What the terminal UI and the web UI show alike: highlighted code, and numbers in words.

mod syntax;

use std::time::Duration;

pub use syntax::{Highlighter, Kind, Syntaxes};

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `950`, `12.3k`, `1.2M`.
pub fn amount(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

/// It has no sign, since prices are in a currency of the user's choice.
pub fn cost(cost: f64) -> String {
    format!("{cost:.*}", if cost < 0.1 { 3 } else { 2 })
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}
