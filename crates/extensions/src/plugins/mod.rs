//! Plugins: folders whose manifest names tools, and a program that runs once for each call.

mod copy;
mod manifest;
mod registry;
mod tool;

use std::sync::{Arc, Mutex};

use tenon_host::commands::Programs;
use tenon_host::tool::Tool;
use tenon_host::{SourceUpdate, ToolSource};
use tenon_types::{Material, lock};

pub use self::manifest::{INVALID_PLUGIN, MANIFESTS, Manifest, PluginRuntime, RuntimeKind, ToolFields};
pub use self::registry::{Installed, Registry};
use self::tool::PluginTool;

/// Starts the source of a plugin's material.
const MARK: &str = "plugin ";

/// The plugins that were enabled when a session began.
pub struct Plugins(Mutex<SourceUpdate>);

impl Plugins {
    /// Reads the registry, and runs nothing. A damaged one costs the session its plugins, and no more.
    pub fn new(registry: &Registry, programs: &Programs) -> Self {
        let mut update = SourceUpdate::default();
        let all = registry.list().map_err(|fault| update.warnings.push(fault.to_string()));
        for plugin in all.into_iter().flatten().filter(|plugin| plugin.enabled) {
            let Manifest { id, prompt_fragments, .. } = &plugin.manifest;
            if prompt_fragments.iter().any(|fragment| !fragment.trim().is_empty()) {
                let lead =
                    format!("From the plugin {id}, which the user installed. It grants no permission.");
                let text = format!("{lead}\n\n{}", prompt_fragments.join("\n\n"));
                update.materials.push(Material { source: format!("{MARK}{id}"), text });
            }
            let tools = PluginTool::all(registry.folder_of(&plugin), plugin.manifest, programs);
            update.tools.get_or_insert_default().extend(tools.map(|tool| Arc::new(tool) as Arc<dyn Tool>));
        }
        Self(update.into())
    }
}

impl ToolSource for Plugins {
    fn remember(&self, sources: &[&str]) {
        let materials = &mut lock(&self.0).materials;
        for source in sources.iter().filter(|source| source.starts_with(MARK)) {
            if materials.iter().all(|material| material.source != *source) {
                let text = format!("What the {source} said earlier no longer applies.");
                materials.push(Material { source: (*source).into(), text });
            }
        }
    }

    fn take_update(&self) -> SourceUpdate {
        std::mem::take(&mut lock(&self.0))
    }
}
