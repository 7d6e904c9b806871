//! What a sandbox is asked to allow, and what it then allows.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::replaced::Replaced;
use crate::{RenewsOn, SecretFiles};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Namespaces, Landlock and seccomp.
    Full,
    /// Landlock and seccomp, where namespaces are forbidden.
    Basic,
    /// Processes are supervised and not confined.
    Off,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Full => "full",
            Self::Basic => "basic",
            Self::Off => "off",
        })
    }
}

/// What commands may do beyond using the system and the user's toolchains. The default is nothing.
///
/// Paths are absolute. Where two of them nest, the deeper one decides.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    /// Level `off`: no other field has an effect, but for `lifetime_lock`, and that with `folders` commands get a
    /// `$TMPDIR` of their own.
    pub unconfined: bool,
    /// A file that is under a shared lock for as long as any process of the sandbox lives. By it, the
    /// successor of a killed owner can wait for their end.
    pub lifetime_lock: Option<PathBuf>,
    pub limits: Limits,
    /// The project's folders, with links resolved. They and their Git data are readable.
    pub folders: Vec<PathBuf>,
    /// The folders are writable, but for their Git data.
    pub write: bool,
    /// Their Git data is writable, but for hooks and configuration.
    pub git: bool,
    /// The paths named `.git` below the folders, whose data counts as theirs.
    pub repositories: Vec<PathBuf>,
    pub network: bool,
    /// Further readable paths.
    pub read: Vec<PathBuf>,
    /// For a program that keeps files of its own in the home folder.
    pub agent_home: Option<AgentHome>,
    /// Out of reach at any price: at level `basic`, nothing can be created beside one.
    pub private: Vec<PathBuf>,
    /// Out of reach where that has no such price: all but a folder's untracked files at level `basic`, in a
    /// writable project.
    pub denied: Vec<PathBuf>,
    /// The lines of a `.gitignore` that name those. Git prints no version of a file that they match.
    pub denied_globs: Vec<String>,
    /// Commands see stand-ins for the secrets in these, and none of the keys.
    #[serde(skip)]
    pub secret_files: Option<Arc<SecretFiles>>,
    /// Does without what Landlock gained after this version, as on an older kernel.
    pub newest_landlock: Option<u8>,
}

impl Policy {
    /// The list of globs also has commands, and a file that only the history holds is seldom named like one.
    pub(crate) fn denies_paths(&self) -> bool {
        !self.denied.is_empty() || self.denied_globs.iter().any(|glob| glob.contains(['/', '.', '*']))
    }
}

/// What all commands of a sandbox may use together. `None` is a share of what the system allows.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// Threads count too.
    pub processes: Option<u64>,
    pub memory_mib: Option<u64>,
}

/// A home folder that stands in for the user's, so that nothing which a program keeps there is ever run
/// by the user. It has links to what the sandbox shows of the real one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentHome {
    /// It exists, and commands cannot write to the folder above it.
    pub home: PathBuf,
    /// Further writable folders.
    pub writable: Vec<PathBuf>,
    /// The user's files and folders that can be read in it.
    pub settings: Vec<UserPath>,
    pub logins: Vec<Login>,
}

/// A file of the user's of which the program gets a copy. Each gets the tokens that are renewed in the other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    pub file: UserPath,
    pub locks: Locks,
    /// Until another is [announced](RenewsOn::announce).
    pub renews_on: Option<RenewsOn>,
}

/// How a program keeps its other processes out while it renews its login, and while it writes the user's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Locks {
    None,
    /// Only to write, by `flock` on this file.
    File {
        write: PathBuf,
    },
    /// It makes a folder, and removes it afterwards. To renew it needs two, and tries again if one exists.
    Folders {
        first: UserPath,
        second: UserPath,
        write: PathBuf,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserPath {
    /// From the top of the home folder.
    pub place: PathBuf,
    /// Where the user has it. It need not exist.
    pub source: PathBuf,
}

/// The folders that variables can move out of the home folder. A [`AgentHome`] has them in their usual place.
pub const MOVABLE: [(&str, &str); 3] =
    [(".config", "XDG_CONFIG_HOME"), (".local/share", "XDG_DATA_HOME"), (".local/state", "XDG_STATE_HOME")];

/// What commands can do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Hidden,
    /// Names and metadata can be read, but not content.
    List,
    Read,
    Write,
}

/// How a sandbox turned out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub level: Level,
    /// Why the level is `basic`.
    pub reason: Option<String>,
    /// False where the kernel cannot tell inside from outside sockets, so that commands get none.
    pub unix_sockets: bool,
    /// Whether its [`crate::Witness`] hears of each write.
    pub is_witnessed: bool,
    /// The commands' `$TMPDIR`, where it is the sandbox's own.
    pub temporary: Option<PathBuf>,
    pub(crate) paths: BTreeMap<PathBuf, Access>,
    pub(crate) replaced: Replaced,
    /// Whether Git's hooks and configuration are compared around each command.
    pub(crate) guards_git: bool,
    /// A folder for the files that commands see in place of others.
    pub(crate) covers: PathBuf,
    /// At level `full`, where its user and mount namespaces can be opened.
    pub(crate) namespaces: Option<[PathBuf; 2]>,
    /// Whether the broker hears of each file that is opened.
    pub(crate) stops_opens: bool,
}

impl Report {
    pub(crate) fn unconfined() -> Self {
        let paths = [("/".into(), Access::Write)].into();
        Self {
            level: Level::Off,
            reason: None,
            unix_sockets: true,
            is_witnessed: false,
            temporary: None,
            paths,
            replaced: Replaced::default(),
            guards_git: false,
            covers: PathBuf::new(),
            namespaces: None,
            stops_opens: false,
        }
    }

    /// What commands can do with a path that is absolute, with links resolved.
    pub fn access(&self, path: &Path) -> Access {
        path.ancestors().find_map(|above| self.paths.get(above).copied()).unwrap_or(Access::Hidden)
    }
}
