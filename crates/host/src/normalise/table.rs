//! What other agents call Tenon's tools and their arguments. Letter case, `_` and `-` count in none of them.

use serde_json::Value;
use tenon_types::Object;

use super::shell;

pub(super) struct ToolHabits {
    pub tool: &'static str,
    /// Other names, each with the arguments that it implies.
    pub names: &'static [(&'static str, &'static [(&'static str, &'static str)])],
    /// Each argument with its other names, at any depth.
    pub arguments: &'static [(&'static str, &'static [&'static str])],
    /// Arguments that change nothing here, beside those in [`REMARKS`].
    pub harmless: &'static [&'static str],
    /// What a change of names cannot do. It is told whether any name was another agent's.
    pub finish: fn(&mut Object, bool),
}

/// Words for the user, which any of these tools may get.
pub(super) const REMARKS: &[&str] =
    &["description", "explanation", "justification", "reason", "comment", "title", "summary", "thought"];

const PATH: (&str, &[&str]) = (
    "path",
    &["file_path", "file", "filename", "target_file", "notebook_path", "directory", "dir", "dir_path"],
);
const CWD: (&str, &[&str]) = ("cwd", &["workdir", "working_directory", "directory"]);
const PLAIN: ToolHabits =
    ToolHabits { tool: "", names: &[], arguments: &[], harmless: &[], finish: |_, _| {} };
const AS_REGEX: &[(&str, &str)] = &[("regex", "true")];

pub(super) const TABLE: &[ToolHabits] = &[
    ToolHabits {
        tool: "Read",
        names: &[("read_file", &[]), ("view_image", &[]), ("NotebookRead", &[])],
        arguments: &[PATH, ("offset", &["start_line"]), ("pages", &["page"])],
        harmless: &["allow_large", "detail"],
        ..PLAIN
    },
    ToolHabits {
        tool: "Edit",
        names: &[("MultiEdit", &[]), ("NotebookEdit", &[("edit_mode", "replace")]), ("edit_file", &[])],
        arguments: &[
            PATH,
            ("find", &["old_string", "old_str", "old_text", "search"]),
            ("replace", &["new_string", "new_str", "new_text", "new_source"]),
            ("all", &["replace_all"]),
            ("cell", &["cell_id"]),
        ],
        ..PLAIN
    },
    ToolHabits {
        tool: "Write",
        names: &[("write_file", &[])],
        arguments: &[PATH, ("content", &["contents", "text", "file_text"])],
        finish: finish_write,
        ..PLAIN
    },
    ToolHabits {
        tool: "apply_patch",
        names: &[("patch", &[])],
        arguments: &[("input", &["patch", "patch_text"]), CWD],
        ..PLAIN
    },
    ToolHabits {
        tool: "ListFiles",
        names: &[("LS", &[]), ("list", &[]), ("list_dir", &[])],
        arguments: &[PATH, ("max_entries", &["limit"])],
        harmless: &["ignore"],
        ..PLAIN
    },
    ToolHabits { tool: "Find", names: &[("Glob", &[])], arguments: &[PATH, ("pattern", &["glob"])], ..PLAIN },
    ToolHabits {
        tool: "Search",
        names: &[
            ("Grep", AS_REGEX),
            ("grep_files", &[("regex", "true"), ("output_mode", "files_with_matches")]),
        ],
        arguments: &[
            PATH,
            ("pattern", &["query"]),
            ("glob", &["include"]),
            ("ignore_case", &["-i", "case_insensitive"]),
            ("context", &["-C"]),
            ("before", &["-B"]),
            ("after", &["-A"]),
            ("max_matches", &["head_limit", "limit", "max_results"]),
        ],
        // Each line has its number, and the whole line holds the part that matched.
        harmless: &["-n", "-o"],
        finish: finish_search,
    },
    ToolHabits {
        tool: "Bash",
        names: &[("shell", &[]), ("shell_command", &[]), ("exec_command", &[]), ("local_shell", &[])],
        // All three agents count in milliseconds.
        arguments: &[
            ("command", &["cmd"]),
            CWD,
            ("timeout_ms", &["timeout"]),
            ("background", &["run_in_background"]),
            ("tty", &["terminal"]),
        ],
        harmless: &["login", "max_output_tokens", "prefix_rule"],
        finish: shell::finish,
    },
    ToolHabits {
        tool: "Job",
        names: &[
            ("write_stdin", &[("input", "")]),
            ("BashOutput", &[("action", "read")]),
            ("TaskOutput", &[("action", "wait")]),
            ("KillShell", &[("action", "stop")]),
            ("KillBash", &[("action", "stop")]),
            ("TaskStop", &[("action", "stop")]),
        ],
        arguments: &[
            ("id", &["job_id", "session_id", "bash_id", "shell_id", "task_id"]),
            ("input", &["chars"]),
            ("timeout_ms", &["timeout", "yield_time_ms"]),
        ],
        harmless: &["max_output_tokens"],
        finish: finish_job,
    },
    ToolHabits {
        tool: "Agent",
        names: &[("Task", &[]), ("spawn_agent", &[])],
        arguments: &[("prompt", &["message"]), ("subagent_type", &["agent_type"])],
        ..PLAIN
    },
    ToolHabits {
        tool: "Todo",
        names: &[("TodoWrite", &[]), ("update_plan", &[])],
        arguments: &[("todos", &["plan"]), ("content", &["step"])],
        harmless: &["activeForm", "priority", "id"],
        ..PLAIN
    },
    ToolHabits {
        tool: "AskUser",
        names: &[("AskUserQuestion", &[]), ("question", &[]), ("request_user_input", &[])],
        arguments: &[("multiSelect", &["multiple"])],
        ..PLAIN
    },
    ToolHabits {
        tool: "ProjectContext",
        names: &[("Skill", &[("action", "load_skill")])],
        arguments: &[("name", &["skill"]), PATH],
        ..PLAIN
    },
    ToolHabits { tool: "ProjectMemory", ..PLAIN },
    ToolHabits { tool: "Command", ..PLAIN },
];

/// Other agents have no `overwrite`: theirs replaces a file that was read.
fn finish_write(input: &mut Object, is_foreign: bool) {
    if is_foreign {
        input.entry("overwrite").or_insert(true.into());
    }
}

fn finish_search(input: &mut Object, is_foreign: bool) {
    if !is_foreign {
        return;
    }
    if input.get("max_matches").is_some_and(|most| *most == 0) {
        input.insert("max_matches".into(), u32::MAX.into());
    }
    // Blanks, and commas outside braces, part several globs.
    let mut depth = 0_usize;
    let parts = |character: char| {
        depth = (depth + usize::from(character == '{')).saturating_sub(usize::from(character == '}'));
        depth == 0 && (character == ',' || character == ' ')
    };
    let globs = input.get("glob").and_then(Value::as_str).unwrap_or_default().split(parts);
    let globs: Vec<Value> = globs.filter(|glob| !glob.is_empty()).map(Value::from).collect();
    if globs.len() > 1 {
        input.shift_remove("glob");
        input.insert("globs".into(), globs.into());
    }
}

fn finish_job(input: &mut Object, _: bool) {
    let waits = input.get("action").is_some_and(|action| action == "wait");
    if waits && input.shift_remove("block").is_some_and(|block| block == false || block == "false") {
        input.insert("action".into(), "read".into());
    }
}
