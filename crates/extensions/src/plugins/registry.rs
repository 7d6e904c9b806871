//! The installed plugins: `plugins/registry.json` in Tenon's home, and a copy of each beside it.
//!
//! A change is made under a lock, and takes effect by one `rename`. It blocks.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenon_types::log::OrWarn;
use tenon_types::{Code, Fault, SessionId, layout, text};

use super::copy::FolderContents;
use super::manifest::{INVALID_PLUGIN, Manifest, is_name};

const CONFLICT: Code = Code::new("plugin_conflict");
const REGISTRY_FAILED: Code = Code::new("plugin_registry_failed");
/// Holds the copies, and nothing else.
const COPIES: &str = "copies";
/// Of the registry, which every session reads as it starts.
const FILE_LIMIT: usize = 16 << 20;

pub struct Registry(PathBuf);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installed {
    /// As it was when the plugin was installed.
    pub manifest: Manifest,
    pub enabled: bool,
    pub tags: BTreeSet<String>,
    /// The user's folder that it was installed from.
    pub source: PathBuf,
    /// The name of Tenon's copy.
    copy: String,
}

impl Registry {
    pub fn in_home(home: &Path) -> Self {
        Self(tenon_host::scope::resolved(home.join(layout::PLUGINS)))
    }

    fn file(&self) -> PathBuf {
        self.0.join("registry.json")
    }

    /// Where its copy is.
    pub fn folder_of(&self, plugin: &Installed) -> PathBuf {
        self.0.join(COPIES).join(&plugin.copy)
    }

    /// By id.
    pub fn list(&self) -> Result<Vec<Installed>, Fault> {
        match self.read() {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| self.unusable(&error)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(self.unusable(&error)),
        }
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        // Opening a FIFO would wait for a writer.
        if !fs::metadata(self.file())?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        match File::open(self.file())?.take(FILE_LIMIT as u64 + 1).read_to_end(&mut bytes)? {
            ..=FILE_LIMIT => Ok(bytes),
            _ => Err(io::Error::other("it is over 16 MiB")),
        }
    }

    pub fn find(&self, id: &str) -> Result<Installed, Fault> {
        let mut all = self.list()?;
        Ok(all.swap_remove(position(&all, id)?))
    }

    /// All that [`Registry::install`] checks of the folder itself, which is absolute with links resolved.
    pub fn validate(&self, folder: &Path, manifest: &Manifest) -> Result<(), Fault> {
        self.listing(folder, manifest).map(drop)
    }

    fn listing(&self, folder: &Path, manifest: &Manifest) -> Result<FolderContents, Fault> {
        manifest.check(folder)?;
        let listing = match self.0.starts_with(folder) {
            true => Err(io::Error::other("it holds Tenon's home")),
            false => FolderContents::of(folder),
        };
        listing.map_err(|error| {
            Fault::new(INVALID_PLUGIN, format!("The folder {} cannot be a plugin: {error}", folder.display()))
                .hint("Give the plugin a folder with only what it needs.")
        })
    }

    /// Runs none of it. From the same folder again, it replaces the copy, and keeps its tags and state.
    pub fn install(&self, source: &Path, manifest: Manifest) -> Result<Installed, Fault> {
        let listing = self.listing(source, &manifest)?;
        self.change(|all| {
            let copy = format!("{}-{}", manifest.id, SessionId::random());
            let mut new =
                Installed { manifest, enabled: true, tags: BTreeSet::new(), source: source.into(), copy };
            if let Ok(old) = position(all, &new.manifest.id).map(|at| all.remove(at)) {
                let id = &old.manifest.id;
                if old.source != new.source {
                    let message =
                        format!("The plugin {id} is already installed, from {}", old.source.display());
                    return Err(Fault::new(CONFLICT, message)
                        .hint(format!("Run `tenon plugins uninstall {id}` first.")));
                }
                new.enabled = old.enabled;
                new.tags = old.tags;
            }
            require_own_names(all, &new)?;
            listing.copy(source, &self.folder_of(&new)).map_err(|error| {
                Fault::new(Code::IO_ERROR, format!("{} cannot be copied: {error}", source.display()))
                    .hint("Check its permissions, and the free space.")
            })?;
            all.push(new.clone());
            all.sort_by(|a, b| a.manifest.id.cmp(&b.manifest.id));
            Ok(new)
        })
    }

    /// Removes its entry and Tenon's copy.
    pub fn uninstall(&self, id: &str) -> Result<Installed, Fault> {
        self.change(|all| Ok(all.remove(position(all, id)?)))
    }

    pub fn set_enabled(&self, id: &str, enabled: bool) -> Result<Installed, Fault> {
        self.change(|all| {
            let at = position(all, id)?;
            all[at].enabled = enabled;
            require_own_names(all, &all[at]).map(|()| all[at].clone())
        })
    }

    /// Removes first, and then adds. Tags are kept in lower case.
    pub fn retag(
        &self,
        id: &str,
        is_removed: impl Fn(&str) -> bool,
        added: &[String],
    ) -> Result<Installed, Fault> {
        if let Some(wrong) = added.iter().find(|tag| !is_name(tag)) {
            return Err(Fault::new(
                Code::INVALID_INPUT,
                format!("{:?} cannot be a tag", text::line(wrong, 70)),
            )
            .hint("A tag has up to 64 letters, digits, dots, dashes and underscores."));
        }
        self.change(|all| {
            let at = position(all, id)?;
            all[at].tags.retain(|tag| !is_removed(tag));
            all[at].tags.extend(added.iter().map(|tag| tag.to_lowercase()));
            Ok(all[at].clone())
        })
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Installed>) -> Result<T, Fault>) -> Result<T, Fault> {
        let lock = || {
            layout::create_private_folder(&self.0.join(COPIES))?;
            File::open(&self.0).and_then(|folder| folder.lock().map(|()| folder))
        };
        let folder = lock().map_err(|error| self.unusable(&error))?;
        let mut all = self.list()?;
        let write = |bytes: &[u8]| {
            let next = self.file().with_added_extension("next");
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&next)?;
            file.write_all(bytes)?;
            file.sync_all().and_then(|()| fs::rename(next, self.file())).and_then(|()| folder.sync_all())
        };
        let done = edit(&mut all).and_then(|value| {
            let bytes = serde_json::to_vec_pretty(&all).map_err(|error| self.unusable(&error))?;
            if bytes.len() > FILE_LIMIT {
                return Err(Fault::new(REGISTRY_FAILED, "The plugin registry would be over 16 MiB")
                    .hint("Uninstall a plugin, or shorten this one's manifest."));
            }
            write(&bytes).map(|()| value).map_err(|error| self.unusable(&error))
        });
        self.sweep();
        done
    }

    /// Removes the copies that the registry does not name: replaced ones, and what a crash has left.
    fn sweep(&self) {
        let (Ok(all), Ok(copies)) = (self.list(), fs::read_dir(self.0.join(COPIES))) else { return };
        for copy in copies.flatten().filter(|copy| all.iter().all(|plugin| copy.file_name() != *plugin.copy))
        {
            fs::remove_dir_all(copy.path()).or_warn("remove an old copy of a plugin");
        }
    }

    fn unusable(&self, cause: &dyn Display) -> Fault {
        let message = format!("The plugin registry {} cannot be used: {cause}", self.file().display());
        Fault::new(REGISTRY_FAILED, message)
            .hint("Check its permissions. If it is damaged, remove it and install the plugins again.")
    }
}

fn position(all: &[Installed], id: &str) -> Result<usize, Fault> {
    all.iter().position(|plugin| plugin.manifest.id.eq_ignore_ascii_case(id)).ok_or_else(|| {
        Fault::new(Code::new("plugin_not_found"), format!("No plugin {:?} is installed", text::line(id, 70)))
            .hint("`tenon plugins list` names them.")
    })
}

/// No two enabled plugins share a tool's name.
fn require_own_names(all: &[Installed], plugin: &Installed) -> Result<(), Fault> {
    let names: BTreeSet<_> = plugin.manifest.tools.iter().map(|tool| tool.name.to_lowercase()).collect();
    let others = all.iter().filter(|it| it.enabled && plugin.enabled && it.manifest.id != plugin.manifest.id);
    for Manifest { id, tools, .. } in others.map(|other| &other.manifest) {
        if let Some(tool) = tools.iter().find(|tool| names.contains(&tool.name.to_lowercase())) {
            return Err(Fault::new(CONFLICT, format!("The plugin {id} already has a tool {}", tool.name))
                .hint(format!("Rename the tool, or run `tenon plugins disable {id}`.")));
        }
    }
    Ok(())
}
