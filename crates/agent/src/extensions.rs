//! Which extensions a session gets.

use std::sync::Arc;

use tenon_extensions::plugins::{Plugins, Registry};
use tenon_host::{LocalHost, Scope};
use tenon_types::Place;

use crate::Config;

impl Config {
    /// Joins the extensions to a host, by [`LocalHost::add_source`]. It starts none of them.
    pub(crate) fn extend(&self, host: &LocalHost, scope: &Arc<Scope>) {
        let place = Place { root: scope.root.clone(), cwd: scope.cwd.clone() };
        if self.may_have_servers(&place) {
            host.add_source(Arc::new(self.servers(&place, &scope.secrets)));
        }
        host.add_source(Arc::new(Plugins::new(&Registry::in_home(&self.home), &host.programs())));
    }
}
