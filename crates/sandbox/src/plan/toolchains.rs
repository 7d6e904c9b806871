//! Where toolchains and package caches live. Relative paths start at the home folder.

#[rustfmt::skip]
pub const SYSTEM: &[&str] = &[
    "/bin", "/etc", "/gnu", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/opt", "/sbin", "/snap",
    "/sys", "/usr",
    // Often links to files under `/run`.
    "/etc/hosts", "/etc/localtime", "/etc/resolv.conf", "/home/linuxbrew/.linuxbrew", "/run/current-system",
    "/var/cache/fontconfig", "/var/lib/ca-certificates", "/var/lib/dpkg", "/var/lib/gems", "/var/lib/rpm",
    "/var/lib/texmf",
];

/// Readable whole.
#[rustfmt::skip]
pub const TOOLCHAINS: &[&str] = &[
    // Rust, Go, Zig, Haskell, OCaml, Lean, Swift, .NET
    ".rustup", ".config/go/env", ".goenv",  ".zvm", ".ghcup", ".cabal/bin", ".cabal/packages",
    ".cabal/store", ".opam", ".elan", ".local/share/swiftly", ".dotnet/sdk", ".dotnet/shared", ".dotnet/host",
    ".dotnet/packs", ".dotnet/tools", ".dotnet/dotnet",
    // JavaScript
    ".nvm", ".config/nvm", ".fnm", ".local/share/fnm", ".volta", ".nodenv", ".bun", ".deno",
    ".local/share/pnpm", ".npm-global/bin", ".npm-global/lib", ".yarn/bin", ".config/yarn/global",
    // Python
    ".pyenv", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx", ".local/pipx",
    ".virtualenvs", ".local/share/virtualenvs", ".local/share/pypoetry", ".local/share/hatch", ".rye/py",
    ".rye/self", ".pixi/envs", ".conda/envs", "anaconda3", "mambaforge", "micromamba", "miniconda3",
    "miniforge3",
    // The JVM, Ruby, Elixir, Perl
    ".sdkman", ".jdks", ".jenv", ".rbenv", ".rvm", ".rubies", ".gem/ruby", ".local/share/gem/ruby",
    ".mix/archives", "perl5",
    // Several languages
    ".asdf", ".tool-versions", ".local/share/mise", ".config/mise/config.toml", ".nix-profile", ".linuxbrew",
    ".local/bin", ".local/include", ".local/lib",
    // Git
    ".config/git/attributes", ".config/git/ignore",
];

/// Variables that name something to be read whole.
#[rustfmt::skip]
pub const TOOLCHAIN_VARIABLES: &[&str] = &[
    "ANDROID_HOME", "ASDF_DATA_DIR", "ASDF_DIR", "BUN_INSTALL", "CONDA_PREFIX", "DENO_INSTALL", "DOTNET_ROOT",
    "FNM_DIR", "GEM_HOME", "GOROOT", "GRADLE_HOME", "JAVA_HOME", "MAMBA_ROOT_PREFIX", "MAVEN_HOME",
    "MISE_DATA_DIR", "NVM_DIR", "PLAYWRIGHT_BROWSERS_PATH", "PNPM_HOME", "PYENV_ROOT", "RBENV_ROOT",
    "RUSTUP_HOME", "SDKMAN_DIR", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR", "VIRTUAL_ENV", "VOLTA_HOME",
    "CARGO_BUILD_RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER", "RUSTC_WRAPPER",
    // Certificates
    "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
    "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE",
];

/// Variables that say where builds write. One that leads where commands cannot gets a private folder.
#[rustfmt::skip]
pub const OUTPUT_VARIABLES: &[&str] = &[
    "CARGO_BUILD_BUILD_DIR", "CARGO_TARGET_DIR", "CCACHE_DIR", "GOCACHE", "GOTMPDIR", "MYPY_CACHE_DIR",
    "PIP_CACHE_DIR", "RUFF_CACHE_DIR", "UV_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR",
];

/// The user's settings that name a file which is needed too.
#[rustfmt::skip]
pub const NAMED_FILES: &[&str] = &[
    "attributesfile", "cafile", "cainfo", "excludesfile", "linker", "rustc-workspace-wrapper", "rustc-wrapper",
    "sslcainfo",
];

/// Stores that hold programs to be run as they are. Not even the network grant lets commands fill them.
pub const PROGRAM_STORES: &[&str] = &["_npx", "jdks", "node", "pre-commit", "wrapper"];

/// A package manager's folder. Commands write to the user's own only with the network grant, and then
/// only to its stores.
pub struct Cache {
    /// Moves it. Empty if no variable does.
    pub variable: &'static str,
    pub default: &'static str,
    /// The program that fills it. Empty if each store is named after its own.
    pub manager: &'static str,
    /// Its readable parts.
    pub tools: &'static [&'static str],
    /// Its parts that hold downloads. Those not filled are writable through an overlay, else readable.
    pub stores: &'static [&'static str],
    /// Without overlays, its manager can do without a writable one until it downloads.
    pub works_read_only: bool,
    /// What the writable one then links to, and how many levels of folders are its own.
    pub linked: &'static [(&'static str, usize)],
}

const WHOLE: Cache = Cache {
    variable: "",
    default: "",
    manager: "",
    tools: &[],
    stores: &[""],
    works_read_only: true,
    linked: &[],
};

pub const CACHES: &[Cache] = &[
    Cache {
        variable: "CARGO_HOME",
        default: ".cargo",
        manager: "cargo",
        tools: &["bin", "config", "config.toml", "env"],
        stores: &["git", "registry"],
        works_read_only: true,
        linked: &[("bin", 0), ("config", 0), ("config.toml", 0)],
    },
    Cache {
        variable: "XDG_CACHE_HOME",
        default: ".cache",
        manager: "",
        tools: &["Cypress", "huggingface/hub", "ms-playwright", "puppeteer", "pypoetry/virtualenvs"],
        stores: &["composer", "coursier", "deno", "node", "node-gyp", "pip", "pre-commit", "uv", "yarn"],
        works_read_only: false,
        linked: &[
            ("Cypress", 1),
            ("ms-playwright", 1),
            ("node", 3),
            ("puppeteer", 1),
            ("pypoetry/virtualenvs", 1),
        ],
    },
    Cache {
        variable: "npm_config_cache",
        default: ".npm",
        manager: "npm",
        stores: &["_cacache", "_npx"],
        works_read_only: false,
        ..WHOLE
    },
    Cache { variable: "BUN_INSTALL_CACHE_DIR", default: ".bun/install/cache", manager: "bun", ..WHOLE },
    Cache { variable: "YARN_GLOBAL_FOLDER", default: ".yarn/berry", manager: "yarn", ..WHOLE },
    Cache { variable: "GOPATH", default: "go", manager: "go", tools: &["bin"], stores: &["pkg"], ..WHOLE },
    Cache { variable: "GOMODCACHE", manager: "go", ..WHOLE },
    Cache { default: ".m2", manager: "mvn", stores: &["repository", "wrapper"], ..WHOLE },
    Cache {
        variable: "GRADLE_USER_HOME",
        default: ".gradle",
        manager: "gradle",
        tools: &[],
        stores: &["caches", "jdks", "wrapper"],
        works_read_only: false,
        linked: &[("jdks", 1), ("wrapper", 4)],
    },
    Cache { variable: "NUGET_PACKAGES", default: ".nuget/packages", manager: "dotnet", ..WHOLE },
    Cache {
        variable: "PUB_CACHE",
        default: ".pub-cache",
        manager: "dart",
        stores: &["git", "hosted", "hosted-hashes"],
        ..WHOLE
    },
];
