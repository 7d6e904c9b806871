//! The styles. They use only those of the terminal's own colours that read on light and dark palettes.

use ratatui::style::Style;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.bold();
pub const DIM: Style = PLAIN.dim();
pub const ACCENT: Style = PLAIN.cyan().bold();
pub const GOOD: Style = PLAIN.green();
pub const WARN: Style = PLAIN.magenta();
pub const BAD: Style = PLAIN.red();
pub const CODE: Style = PLAIN.cyan();
pub const SELECTED: Style = PLAIN.reversed();
