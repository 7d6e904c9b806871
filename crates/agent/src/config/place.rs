//! Resolving `root` and `cwd`.

use std::path::{Path, PathBuf};

use tenon_types::{Fault, Place};

use super::{Config, Source, invalid};

impl Config {
    /// Where a new session works. Started outside a `root` that is given, it works at the root's top.
    pub fn place(&self) -> Result<Place, Fault> {
        let cwd = folder("cwd", self.fields.cwd.as_deref().unwrap_or(&self.environment.current_dir))?;
        let root = self.fields.root.as_deref().map_or(Ok(cwd.clone()), |root| folder("root", root))?;
        match (cwd.starts_with(&root), &self.fields.cwd) {
            (true, _) => Ok(Place { root, cwd }),
            (false, None) => Ok(Place { cwd: root.clone(), root }),
            (false, Some(_)) => {
                Err(invalid(format!("cwd {} is outside root {}", cwd.display(), root.display()))
                    .hint("Give a --cwd inside the root."))
            }
        }
    }

    /// Where a session works that a client asks for in this folder. A `root` counts only if it holds that.
    pub fn place_at(&self, cwd: &Path) -> Result<Place, Fault> {
        let cwd = folder("cwd", cwd)?;
        let root = self.fields.root.as_deref().map(|root| folder("root", root)).transpose()?;
        Ok(Place { root: root.filter(|root| cwd.starts_with(root)).unwrap_or_else(|| cwd.clone()), cwd })
    }

    /// Makes sure that a session can go on in its stored place, and that this invocation asks for no other.
    pub fn confirm_place(&self, stored: &Place) -> Result<(), Fault> {
        let parts = [("root", &stored.root, &self.fields.root), ("cwd", &stored.cwd, &self.fields.cwd)];
        for (field, stored, given) in parts {
            if folder(field, stored).ok().as_ref() != Some(stored) {
                return Err(invalid(format!(
                    "The session's {field} {} is gone or has moved",
                    stored.display()
                ))
                .hint("Put the folder back, or start a new session."));
            }
            if let Some(given) = given.as_deref().filter(|_| self.source(field) > Some(Source::File))
                && folder(field, given)? != *stored
            {
                return Err(invalid(format!(
                    "The session's {field} is {}, not {}",
                    stored.display(),
                    given.display()
                ))
                .hint(format!("Leave out --{field}, or start a new session.")));
            }
        }
        Ok(())
    }
}

/// An existing folder, with links resolved.
pub(crate) fn folder(what: &str, path: &Path) -> Result<PathBuf, Fault> {
    let cause = match path.canonicalize() {
        Ok(found) if !found.is_dir() => "it is not a folder".into(),
        Ok(found) if found.to_str().is_none() => "its name is not UTF-8".into(),
        Ok(found) => return Ok(found),
        Err(error) => error.to_string(),
    };
    Err(invalid(format!("{what} {} cannot be used: {cause}", path.display()))
        .hint("Name a folder that exists."))
}
