//! Which extensions a session gets.

use std::sync::Arc;

use tenon_host::{LocalHost, Scope};
use tenon_types::Fault;

use crate::Config;

impl Config {
    /// Joins the extensions to a host, by [`LocalHost::add_source`]. It starts none of them.
    pub(crate) fn extend(&self, _host: &LocalHost, _scope: &Arc<Scope>) -> Result<(), Fault> {
        Ok(())
    }
}
