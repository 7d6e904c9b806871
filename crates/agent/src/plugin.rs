//! Reading a plugin's manifest, which has the syntax of the configuration.

use std::path::{Path, PathBuf};

use tenon_extensions::plugins::{INVALID_PLUGIN, MANIFESTS, Manifest};
use tenon_types::Fault;

use crate::config::{file, folder};

const LIMIT: u64 = 1 << 20;

/// The folder, with links resolved, and its manifest. `path` names either.
pub fn read_plugin(path: &Path) -> Result<(PathBuf, Manifest), Fault> {
    let read = || {
        let named =
            path.file_name().and_then(|name| MANIFESTS.into_iter().find(|it| name == *it && path.is_file()));
        let folder = match named {
            Some(_) => folder("The plugin's folder", &Path::new(".").join(path).with_file_name(""))?,
            None => folder("The plugin's folder", path)?,
        };
        let mut manifests = named.into_iter().chain(MANIFESTS).map(|name| folder.join(name));
        let manifest = manifests.find(|it| it.is_file()).ok_or_else(|| {
            Fault::new(INVALID_PLUGIN, format!("{} has no plugin.json or skill.json", folder.display()))
                .hint("Name the plugin's own folder.")
        })?;
        let text = file::read_up_to(&manifest, LIMIT)?.unwrap_or_default();
        Ok((folder, file::parse_as(&manifest, &text, "`tenon plugins schema` describes each field.")?))
    };
    read().map_err(|fault| Fault { code: INVALID_PLUGIN, ..fault })
}
