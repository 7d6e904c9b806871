//! Trials of the promise that nothing is lost and nothing runs twice.
//!
//! A trial gives the real binary a [`Job`] and a scripted model, does it a [`Harm`], goes on as a user
//! would, and panics unless all ends well. The binary must have its failpoints.

mod gate;
mod job;
mod ledger;
mod merging;
mod process;
mod script;
mod trial;
mod trouble;
mod weather;

pub use gate::Point;
pub use job::{Job, trial};
pub use trial::{Figures, Harm};
pub use trouble::Trouble;
pub use weather::Mishap;
