//! The operations' handlers, in the groups of their table.

mod history;
mod overview;
mod planning;
mod project;
mod release;
mod run;
mod storage;
mod talk;
mod task;
mod work;
