//! The pre-commit hooks, linters and type checkers that a project has set up.

use std::path::Path;

use serde_json::Value;

use super::read;

pub(super) const PRE_COMMIT_CONFIG: &str = ".pre-commit-config.yaml";
/// The setup command fetches the hooks into the workspace, since a check has no network.
const PRE_COMMIT_HOME: &str = ".pre-commit-home";

/// Each with its command, the files of its own that configure it, and its section in a shared one.
const PYTHON_TOOLS: &[(&str, &str, &[&str], &str)] = &[
    ("ruff", "ruff check .", &["ruff.toml", ".ruff.toml"], "[tool.ruff"),
    ("flake8", "flake8 --extend-exclude .venv,.pre-commit-home", &[".flake8"], "[flake8]"),
    ("black", "black --check --extend-exclude '^/\\.' .", &[], "[tool.black]"),
    ("mypy", "mypy", &["mypy.ini", ".mypy.ini"], "[tool.mypy]"),
    ("mypy", "mypy", &[], "[mypy]"),
    ("pyright", "pyright", &["pyrightconfig.json"], "[tool.pyright]"),
];

/// For one purpose: the usual names of its script, and else each tool's package, configuration and command.
type ScriptTools =
    (&'static [&'static str], &'static [(&'static str, &'static [&'static str], &'static str)]);

const SCRIPT_TOOLS: &[ScriptTools] = &[
    (
        &["lint:check", "lint"],
        &[
            ("eslint", &["eslint.config.", ".eslintrc"], "eslint ."),
            ("@biomejs/biome", &["biome.json"], "biome check ."),
        ],
    ),
    (&["format:check", "check:format", "prettier:check"], &[]),
    (
        &["typecheck", "type-check", "check-types", "check:types", "test:types"],
        &[("typescript", &["tsconfig.json"], "tsc --noEmit")],
    ),
];

#[derive(Default)]
pub(super) struct Linters {
    pub checks: Vec<String>,
    /// What follows the project's other setup commands.
    pub setup: Vec<String>,
}

/// `tests` are the commands that run the project's tests, which tell its languages and package managers.
pub(super) fn find(top: &Path, tests: &[String]) -> Linters {
    let runner = |names: &[&'static str]| {
        names.iter().copied().find(|name| tests.iter().any(|test| test.starts_with(&format!("{name} "))))
    };
    let hooks = read(&top.join(PRE_COMMIT_CONFIG));
    let is_hook = |tool: &str| {
        let ids = hooks.lines().filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("id:"));
        ids.map(str::trim).any(|id| id == tool || id == format!("{tool}-check"))
    };
    let mut found = Linters::default();
    let python = runner(&["uv", ".venv/bin/python"]);
    let prefix = match python {
        Some("uv") => "uv run --no-sync ",
        Some(_) => ".venv/bin/",
        None => "",
    };
    let mut packages = Vec::new();
    for (tool, command) in python_tools(top).into_iter().filter(|(tool, _)| !is_hook(tool)) {
        found.checks.push(format!("{prefix}{command}"));
        // By itself, it would fetch Node.js when it first runs.
        packages.push(if tool == "pyright" { "'pyright[nodejs]'" } else { tool });
    }
    if let Some(manager) = runner(&["npm", "pnpm", "yarn", "bun"]) {
        found.checks.extend(script_tools(top, manager));
    }
    if runner(&["cargo"]).is_some() {
        found.checks.extend(rust_tools(top));
    }
    if runner(&["go"]).is_some() {
        found.checks.push("go vet ./...".into());
        found.checks.extend(has_file(top, &[".golangci."]).then(|| "golangci-lint run".into()));
    }
    if found.checks.is_empty() && hooks.is_empty() {
        let targets = ["lint", "typecheck"].into_iter().filter(|target| super::has_target(top, target));
        found.checks.extend(targets.map(|target| format!("make {target}")));
    }
    packages.extend((!hooks.is_empty()).then_some("pre-commit"));
    if let Some(python) = python.filter(|_| !packages.is_empty()) {
        let pip = if python == "uv" { "uv pip" } else { ".venv/bin/python -m pip" };
        // A version that the project's own setup has installed stays.
        found.setup.push(format!("{pip} install {}", packages.join(" ")));
    }
    if !hooks.is_empty() {
        let program = format!("PRE_COMMIT_HOME=\"$PWD/{PRE_COMMIT_HOME}\" {prefix}pre-commit");
        found.setup.push(format!("{program} install-hooks && echo '*' > {PRE_COMMIT_HOME}/.gitignore"));
        found.checks.push(format!("{program} run --all-files"));
    }
    found.checks.extend(hook_scripts(top));
    found
}

/// Whether a name at the top starts with one of these.
fn has_file(top: &Path, starts: &[&str]) -> bool {
    let mut names = top.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.any(|name| starts.iter().any(|start| name.to_string_lossy().starts_with(start)))
}

fn python_tools(top: &Path) -> Vec<(&'static str, String)> {
    let settings = ["pyproject.toml", "setup.cfg", "tox.ini", "mypy.ini", ".mypy.ini"];
    let settings = settings.map(|name| read(&top.join(name))).join("\n");
    let lines = || settings.lines().map(str::trim);
    let mut tools: Vec<(&str, String)> = Vec::new();
    for &(tool, command, files, section) in PYTHON_TOOLS {
        let is_set_up = has_file(top, files) || lines().any(|line| line.starts_with(section));
        // One type checker is enough.
        let is_covered = tools.iter().any(|(earlier, _)| *earlier == "mypy");
        if !is_set_up || is_covered {
            continue;
        }
        let own = lines().skip_while(|line| !matches!(*line, "[tool.mypy]" | "[mypy]")).skip(1);
        let mut keys = own.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
        let names_files = keys.any(|(key, _)| ["files", "modules", "packages"].contains(&key.trim()));
        let place = if tool == "mypy" && !names_files { " ." } else { "" };
        tools.push((tool, format!("{command}{place}")));
    }
    tools
}

fn script_tools(top: &Path, manager: &str) -> Vec<String> {
    let manifest: Value = serde_json::from_str(&read(&top.join("package.json"))).unwrap_or_default();
    // A script that mends what it finds would pass on a commit that still has it.
    let only_checks = |name: &&&str| {
        let script = manifest["scripts"][**name].as_str();
        script.is_some_and(|it| !it.split(' ').any(|word| matches!(word, "--fix" | "--write" | "--watch")))
    };
    let is_needed = |package: &str| {
        ["dependencies", "devDependencies"].iter().any(|kind| manifest[kind][package].is_string())
    };
    let run = match manager {
        "npm" => "npx --no-install".into(),
        "bun" => "bun run".into(),
        _ => format!("{manager} exec"),
    };
    let mut checks = Vec::new();
    for (scripts, tools) in SCRIPT_TOOLS {
        if let Some(script) = scripts.iter().find(only_checks) {
            checks.push(format!("{manager} run {script}"));
            continue;
        }
        let used = tools.iter().filter(|(package, files, _)| is_needed(package) && has_file(top, files));
        checks.extend(used.map(|(.., command)| format!("{run} {command}")));
    }
    checks
}

/// Both come with the toolchain, so only their settings or the project's CI show that it heeds them.
fn rust_tools(top: &Path) -> Vec<String> {
    let workflows = top.join(".github/workflows").read_dir().into_iter().flatten().flatten();
    let files =
        workflows.map(|entry| entry.path()).chain([".gitlab-ci.yml", "Cargo.toml"].map(|it| top.join(it)));
    let text: String = files.map(|path| read(&path)).collect();
    let mut checks = Vec::new();
    if has_file(top, &["rustfmt.toml", ".rustfmt.toml"]) || text.contains("cargo fmt") {
        checks.push("cargo fmt --all --check".into());
    }
    if has_file(top, &["clippy.toml", ".clippy.toml"]) || text.contains("clippy") {
        checks.push("cargo clippy --all-targets -- -D warnings".into());
    }
    checks
}

/// The hooks that the project keeps as scripts. One that looks at the staged files would find none.
fn hook_scripts(top: &Path) -> Vec<String> {
    let hooks = [
        (".githooks/pre-commit", "./.githooks/pre-commit"),
        (".husky/pre-commit", "PATH=\"$PWD/node_modules/.bin:$PATH\" sh -e .husky/pre-commit"),
    ];
    let checks_all = |script: String| {
        // An older Husky's hook reads a file that only its installation makes.
        !script.is_empty() && !["staged", "--cached", "husky.sh"].iter().any(|word| script.contains(word))
    };
    let hooks = hooks.into_iter().filter(|(file, _)| checks_all(read(&top.join(file))));
    hooks.map(|(_, command)| command.into()).collect()
}
