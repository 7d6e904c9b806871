//! What is written to the log. The program decides where that goes; without a logger, nowhere.

use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak};

pub use ::log::{Level, debug, error, log_enabled, trace, warn};

use crate::{Secrets, lock};

/// The log is one for the process, so it must know the secrets of all its sessions.
static MASKS: Mutex<Vec<Weak<Secrets>>> = Mutex::new(Vec::new());

/// Keeps these secrets out of the log, and those that they learn, for as long as they are in use.
pub fn keep_out(secrets: &Arc<Secrets>) {
    let mut masks = lock(&MASKS);
    masks.retain(|known| known.strong_count() > 0);
    masks.push(Arc::downgrade(secrets));
}

/// Has all that keep secrets out of the log mask these too: a key that was renewed while they were in use.
pub fn add_to_masks(more: &Secrets) {
    masks().iter().for_each(|secrets| secrets.learn(more));
}

fn masks() -> Vec<Arc<Secrets>> {
    lock(&MASKS).iter().filter_map(Weak::upgrade).collect()
}

pub fn mask(text: &mut String) {
    masks().iter().for_each(|secrets| secrets.mask_with_escapes(text));
}

/// For a failure that the caller can do nothing about.
pub trait OrWarn<T> {
    /// `doing` completes "Failed to …".
    fn or_warn(self, doing: &str) -> Option<T>;
}

impl<T, E: Display> OrWarn<T> for Result<T, E> {
    fn or_warn(self, doing: &str) -> Option<T> {
        self.inspect_err(|error| warn!(target: "tenon", "Failed to {doing}: {error}")).ok()
    }
}
