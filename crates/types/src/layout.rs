//! The names of all that Tenon keeps in its home and its state folder, which are one folder by default.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

macro_rules! entries {
    ($($(#[$doc:meta])* $name:ident = $text:literal,)*) => {
        $($(#[$doc])* pub const $name: &str = $text;)*

        /// What no agent may see, also where its project is one of the two folders.
        pub const ALL: &[&str] = &[$($name),*];
    };
}

entries! {
    CONFIGURATION = "config.json",
    /// The backups from before its migrations have names that start alike.
    DATABASE = "tenon.db",
    DATABASE_LOG = "tenon.db-wal",
    DATABASE_MEMORY = "tenon.db-shm",
    DATABASE_LOCK = "tenon.lock",
    SESSION_LOCKS = "locks",
    SEARCH_INDEX = "search",
    WATCHERS = "watchers",
    CHECKPOINTS = "checkpoints",
    /// The old content of a file, while a tool overwrites it in place.
    FILE_BACKUPS = "backups",
    LOGS = "logs",
    EVALUATIONS = "evals",
    /// The home of programs that use Tenon as a library.
    LIBRARY = "library",
    /// What providers have said of their models.
    MODELS = "models",
    LOCAL_SERVER = "local-server",
    /// The logins of MCP servers, and the projects that are trusted to name some.
    MCP = "mcp",
    PLUGINS = "plugins",
    CONTROLLER_LOCK = "controller.lock",
    CONTROLLER_SOCKET = "controller.sock",
    SANDBOXES_LOCK = "sandboxes.lock",
    ROLE_SOCKETS = "doors",
    OPERATOR = "operator",
    REPOSITORIES = "repos",
    WORKSPACES = "work",
}

/// Makes a folder and those above it, each for the user alone, unless it exists.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
