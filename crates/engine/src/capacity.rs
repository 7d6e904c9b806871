//! How much a request to the model may hold.

use tenon_types::Window;

use crate::context::DEFAULT_WINDOW;
use crate::{History, Settings};

/// What is known of the window.
pub(crate) struct Capacity {
    pub window: Option<Window>,
    /// The window in tokens, as an overflow error gave it.
    pub stated: Option<u64>,
    reserve: Option<usize>,
    /// The server has been asked after a reply, when a local one has its model loaded.
    pub asked: bool,
    /// The provider refused a request of about this many bytes.
    pub ceiling: usize,
    /// Steps until the model may be asked for another summary.
    pub pause: u32,
}

impl Capacity {
    pub fn new(settings: &Settings) -> Self {
        let reserve = settings.output_reserve_bytes.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        Self { window: settings.window, stated: None, reserve, asked: false, ceiling: usize::MAX, pause: 0 }
    }

    pub fn window(&self) -> Window {
        self.window.or(self.stated.map(Window::Tokens)).unwrap_or(DEFAULT_WINDOW)
    }

    /// An error can make the window smaller than the user's, but never larger.
    pub fn window_bytes(&self, history: &History) -> usize {
        let stated = self.stated.map_or(usize::MAX, |tokens| history.window_bytes(Window::Tokens(tokens)));
        history.window_bytes(self.window()).min(stated)
    }

    /// The most that a request may hold.
    pub fn usable_bytes(&self, history: &History) -> usize {
        let window = self.window_bytes(history);
        window.saturating_sub(self.reserve.unwrap_or(window / 8))
    }

    /// What a request should stay under: a size that was refused, and room for the longest reply.
    pub fn advisable_bytes(&self, history: &History, output_tokens: Option<u64>) -> usize {
        let window = self.window_bytes(history);
        let output = output_tokens.filter(|_| self.reserve.is_none());
        let output = output.map_or(0, |tokens| history.window_bytes(Window::Tokens(tokens)));
        self.ceiling.min(window - output.min(window / 2))
    }
}
