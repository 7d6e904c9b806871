//! Proposing checks and a setup command from a project's manifests and lockfiles.

mod linters;

use std::path::Path;

use serde_json::Value;
use tenon_tasks::Recipe;

/// The files whose change makes a workspace's setup run again.
#[rustfmt::skip]
pub(crate) const MANIFESTS: &[&str] = &[
    "Cargo.lock", "Cargo.toml", "Gemfile", "Gemfile.lock", "build.gradle", "build.gradle.kts", "bun.lock", "composer.json",
    "composer.lock", "go.mod", "go.sum", "mix.exs", "mix.lock", "package-lock.json", "package.json", "pnpm-lock.yaml",
    "poetry.lock", "pom.xml", "pyproject.toml", "requirements-dev.txt", "requirements.txt", "uv.lock", "yarn.lock",
    linters::PRE_COMMIT_CONFIG,
];

pub(crate) fn is_manifest(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| MANIFESTS.contains(&name))
}

/// For each language, the first row whose file is there counts: that file, a check and a setup command.
const LANGUAGES: &[&[(&str, &str, &str)]] = &[
    &[("Cargo.lock", "cargo test", "cargo fetch --locked"), ("Cargo.toml", "cargo test", "cargo fetch")],
    &[
        ("pnpm-lock.yaml", "pnpm test", "pnpm install --frozen-lockfile"),
        ("yarn.lock", "yarn test", "yarn install"),
        ("bun.lock", "bun run test", "bun install --frozen-lockfile"),
        ("package-lock.json", "npm test", "npm ci"),
        ("package.json", "npm test", "npm install"),
    ],
    &[
        ("uv.lock", "uv run --no-sync pytest", "uv sync --locked"),
        ("poetry.lock", ".venv/bin/python -m pytest", "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"),
        (
            "requirements.txt",
            ".venv/bin/python -m pytest",
            "python3 -m venv .venv && .venv/bin/pip install pytest -r requirements.txt",
        ),
        (
            "pyproject.toml",
            ".venv/bin/python -m pytest",
            "python3 -m venv .venv && .venv/bin/pip install pytest -e .",
        ),
    ],
    &[("go.mod", "go test ./...", "go mod download")],
    &[("pom.xml", "mvn --offline --batch-mode test", "mvn --batch-mode test -Dmaven.test.failure.ignore")],
];

pub(crate) fn recipe(top: &Path) -> Recipe {
    let rows = LANGUAGES.iter().filter_map(|rows| rows.iter().find(|(file, ..)| top.join(file).is_file()));
    let is_script =
        |check: &str| ["npm ", "pnpm ", "yarn ", "bun "].iter().any(|runner| check.starts_with(runner));
    let (mut checks, setups): (Vec<_>, Vec<_>) =
        rows.map(|&(_, check, setup)| (check.to_owned(), setup)).unzip();
    let linters = linters::find(top, &checks);
    checks.retain(|check| !is_script(check) || has_test_script(top));
    if checks.is_empty() && has_target(top, "test") {
        checks.push("make test".into());
    }
    checks.extend(linters.checks);
    let setups: Vec<_> = setups.into_iter().map(String::from).chain(linters.setup).collect();
    Recipe { checks, setup: (!setups.is_empty()).then(|| setups.join(" && ")), copy: Vec::new() }
}

fn has_target(top: &Path, target: &str) -> bool {
    read(&top.join("Makefile")).lines().any(|line| line.starts_with(&format!("{target}:")))
}

/// `npm init` writes one that only fails.
fn has_test_script(top: &Path) -> bool {
    let manifest: Value = serde_json::from_str(&read(&top.join("package.json"))).unwrap_or_default();
    manifest["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"))
}

fn read(path: &Path) -> String {
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() < 1 << 20);
    let bytes = if is_small { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()
}
