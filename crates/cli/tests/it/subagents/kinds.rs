//! Kinds of subagent that files define.

use tenon_testkit::Answer;

use super::{cast, job, last_of, start};
use crate::world::{ALL, World, bash, holds, lacks, read};

fn define(world: &World, path: &str, front: &str) {
    world.write(path, format!("---\ndescription: Made by {path}\n{front}\n---\nReport faults.\n"));
}

#[test]
fn a_definition_chooses_among_its_parents_tools_however_it_names_them() {
    let cases = [
        ("tools: Read, Grep", "Read Search"),
        ("Tools: [read, Glob, Task]", "Find Read"),
        ("tools: \n  - Read\n  - LS # folders", "ListFiles Read"),
        ("tools: Read Bash(git diff:*)", "Read"),
        ("tools: Read, Write, Edit\ndisallowedTools: Write(src/**)", "Edit Read"),
        ("tools: Read, Bash\npermissionMode: plan", "Read"),
        ("tools: []", ""),
    ];
    let world = World::new();
    let names = ["job-0", "job-1", "job-2", "job-3", "job-4", "job-5", "job-6"];
    for (name, (front, _)) in names.iter().zip(cases) {
        define(&world, &format!(".claude/agents/{name}.md"), front);
    }
    let ran =
        world.run(cast(vec![Answer::calls(names.map(|name| job(name, name)))], Vec::new()), ALL).exits(0);
    for (name, (front, tools)) in names.iter().zip(cases) {
        let mut offered = last_of(&ran.requests, name).tool_names.clone();
        offered.sort();
        assert_eq!(offered.join(" "), tools, "{front}");
    }
    holds(&ran.err, &["job-3 does not get Bash(git diff:*)"]);
}

#[test]
fn the_nearest_definition_counts_and_it_widens_nothing() {
    let world = World::new();
    let front = "name: rev\r\ntools: Bash, Read\r\nmodel: openai/other\r\npermissionMode: bypassPermissions\r\nmaxTurns: 2";
    world.write(
        ".agents/agents/team/x.md",
        format!("\u{feff}---\r\n{front}\r\ndescription: Use: after a change\r\n---\r\nReport faults.\r\n"),
    );
    let own = |name: &str| world.home.join(".claude/agents").join(name).to_string_lossy().into_owned();
    define(&world, &own("rev.md"), "");
    define(&world, &own("mine.md"), "");
    world.write(".claude/agents/broken.md", "No front matter.");
    let parent = vec![start("job-a", "REV"), start("job-b", "nonesuch")];
    let steps = vec![bash("touch made"), read("README.md"), read("README.md")];
    let ran = world.run(cast(parent, vec![("job-a", steps)]), &[]).exits(0);

    holds(&ran.requests[0].raw, &["- rev: Use: after a change", "- mine: Made by"]);
    lacks(&ran.requests[0].raw, &["Report faults."]);
    let child = last_of(&ran.requests, "job-a");
    assert!(
        child.system.ends_with("Report faults.") && child.body["model"] == "scripted" && !world.has("made")
    );
    holds(&child.tool_results[0], &["--allow-command"]);
    holds(&ran.results()[0], &["budget of 2 steps"]);
    holds(&ran.results()[1], &["explore, general-purpose, mine, rev"]);
    assert_eq!(ran.err.matches("Skipped the subagent").count(), 1, "{}", ran.err);
}

#[test]
fn another_name_for_a_tool_gives_no_way_to_write_that_was_not_meant() {
    let cases = [
        ("job-0", "tools: Read, BashOutput, KillShell", "Read"),
        ("job-1", "tools: Read, Bash", "Bash Job Read"),
        ("job-2", "tools: Read, apply_patch", "Read apply_patch"),
        ("job-3", "tools: Read, Edit, Write\ndisallowedTools: apply_patch", "Read"),
    ];
    let world = World::new();
    for (name, front, _) in cases {
        define(&world, &format!(".claude/agents/{name}.md"), front);
    }
    let calls = Answer::calls(cases.map(|(name, ..)| job(name, name)));
    let ran = world.run(cast(vec![calls], Vec::new()), ALL).exits(0);
    for (name, front, tools) in cases {
        let mut offered = last_of(&ran.requests, name).tool_names.clone();
        offered.sort();
        assert_eq!(offered.join(" "), tools, "{front}");
    }
}
