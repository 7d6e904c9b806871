//! The operations' handlers, in the groups of their table.

mod project;
mod run;
mod survey;
mod talk;
mod task;
mod work;
