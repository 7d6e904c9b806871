//! The README and the manual say what the binary does.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel, Terminal};

use crate::tasks::drivers::stand_in;
use crate::tasks::{Role, Team, role, worker};
use crate::world::{Running, World, bash, call, holds};

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<PathBuf> {
    let all = [top(), top().join("docs")].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    all.map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .collect()
}

/// The lines of a page's shell blocks that start Tenon, as `tenon …` without their comments.
fn commands(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().replace("\\\n", " ");
    let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let lines = blocks.flat_map(str::lines).map(|line| line.split(" # ").next().unwrap().trim());
    let lines = lines.map(|line| {
        if line == "cargo run" { "tenon".into() } else { line.replacen("cargo run --", "tenon", 1) }
    });
    lines.filter(|line| line.split(' ').next() == Some("tenon")).collect()
}

/// Puts the programs first in `PATH`, under these names.
fn install(world: &mut World, programs: &[(&str, &Path)]) {
    let folder = world.write(world.home.join("programs/bin/.keep"), "").with_file_name("");
    programs.iter().for_each(|(name, program)| symlink(program, folder.join(name)).unwrap());
    world.env.insert("PATH".into(), format!("{}:{}", folder.display(), world.env["PATH"]));
}

#[test]
fn the_commands_of_the_readme_work_in_their_order() {
    let mut team = Team::new();
    let model = team.serve(ScriptedModel::start(|request| {
        let is_in_team = request.raw.contains("task_complete");
        match (role(request), request.tool_results.len()) {
            (Role::Reviewer, _) => worker(request),
            (_, 0) => bash("echo x >> made"),
            _ if is_in_team && (request.tool_results.len() == 1 || !crate::tasks::has_called(request)) => {
                call("task_complete", json!({"summary": "Made."}))
            }
            _ => Answer::text("Done."),
        }
    }));
    let (tenon, gh) =
        (team.binary.clone(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/tasks/gh.sh"));
    install(
        &mut team,
        &[("tenon", &tenon), ("cargo", "/bin/true".as_ref()), ("claude", &stand_in()), ("gh", &gh)],
    );
    let forge = team.write(team.home.join("forge/checks"), "[]").with_file_name("");
    team.git("clone -q --bare . ../home/forge/remote.git");
    team.git("remote add origin git@forge.example:o/r.git");
    let ssh = r#"sh -c 'cd "$FORGE" && exec ${2%% *} remote.git' --"#;
    let address = model.address().to_string();
    let env = [
        ("FORGE", forge.to_str().unwrap()),
        ("GIT_SSH_COMMAND", ssh),
        ("GIT_SSH_VARIANT", "simple"),
        ("STAND_IN_MODEL", &address),
    ];
    team.env.extend(env.map(|(name, value)| (name.into(), value.into())));

    let all = commands(&top().join("README.md"));
    assert!(all.len() > 5, "{all:?}");
    for line in all {
        let mut terminal = Terminal::run(team.program("sh").args(["-c", &format!("exec {line}")]), 120, 50);
        match line.as_str() {
            "tenon" => {
                terminal.press_at("Ask anything", "Make it.\r");
                terminal.press_at("Allow once", "y");
                terminal.press_at("Done.", "/quit\r");
            }
            "tenon web" => terminal.press_at("token=", "\x03"),
            _ if line == "tenon undo" || line.contains("--pr") => terminal.press_at("Go ahead?", "y\r"),
            _ => {}
        }
        terminal.exits(if line == "tenon web" { 130 } else { 0 });
    }
    holds(&team.git("branch"), &["tenon/task-1", "tenon/task-2"]);
    assert_eq!(team.read(forge.join("effects")), "pr\n");
}

#[test]
fn every_command_of_the_manual_has_the_flags_that_it_is_shown_with() {
    let mut world = World::new();
    let tenon = world.binary.clone();
    install(&mut world, &[("tenon", &tenon)]);
    for line in pages().iter().flat_map(|page| commands(page)) {
        // Nothing is run: the words are read in their order, up to the `--help`.
        let own = [" | ", " > ", " < ", " -- ", " <<", " && "]
            .iter()
            .fold(&*line, |line, end| line.split(end).next().unwrap());
        let ran = Running::start(world.program("sh").args(["-c", &format!("{own} --help")])).finish();
        assert!(ran.code == Some(0) && ran.out.contains("Usage:"), "{line}\n{}", ran.err);
    }
}

#[test]
fn every_link_of_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let words = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), ""))
    };
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || fs::read_to_string(&target).unwrap().lines().filter_map(anchor).any(|it| it == heading);
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{link} in {}", page.display());
        }
    }
}
