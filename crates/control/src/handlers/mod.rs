//! The operations' handlers, in the groups of their table.

mod planning;
mod project;
mod release;
mod run;
mod survey;
mod talk;
mod task;
mod work;
