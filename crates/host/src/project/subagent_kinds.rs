//! The kinds of subagent: the built-in ones, and those that Markdown files define.
//!
//! A definition can only narrow. Whatever it says of a model, permissions, hooks or servers has no effect.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tenon_types::{Code, Fault, Material, Object, ToolSpec, text};

use super::{LoadNotes, Project, TextOwner, skills};
use crate::files::APPLY_PATCH;
use crate::normalise;

const FOLDERS: [&str; 2] = [".agents/agents", ".claude/agents"];
const NAME_LIMIT: usize = 64;
const DESCRIPTION_LIMIT: usize = 1024;
/// Entries that are looked at in one folder of definitions and those below it.
const MOST_ENTRIES: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct SubagentKind {
    name: String,
    description: String,
    /// For its system prompt, masked.
    pub instructions: String,
    pub most_steps: Option<u32>,
    only_reads: bool,
    /// `None` is all of its parent's.
    tools: Option<Vec<String>>,
    withheld: Vec<String>,
}

impl SubagentKind {
    /// Other agents' models know them by these names.
    fn built_in(name: &str) -> Option<Self> {
        match name {
            "" | "default" | "explore" | "explorer" | "plan" => {
                Some(Self { only_reads: true, ..Self::default() })
            }
            "general-purpose" | "general" | "worker" => Some(Self::default()),
            _ => None,
        }
    }

    pub fn allows(&self, tool: &ToolSpec) -> bool {
        let is_in = |names: &[String], tool: &str| names.iter().any(|name| covers(name, tool));
        let is_given = |tool: &str| self.tools.as_deref().is_none_or(|names| is_in(names, tool));
        // A patch does the work of both.
        let parts: &[&str] = if tool.name == APPLY_PATCH { &["Edit", "Write"] } else { &[] };
        let is_part = matches!(tool.name.as_str(), "Edit" | "Write");
        // What is typed into a job can be any command.
        let needed = if tool.name == "Job" { "Bash" } else { tool.name.as_str() };
        (tool.read_only || !self.only_reads)
            && (!is_part || !is_in(&self.withheld, APPLY_PATCH))
            && (is_given(needed) || (!parts.is_empty() && parts.iter().all(|part| is_given(part))))
            && !is_in(&self.withheld, &tool.name)
            && !parts.iter().any(|part| is_in(&self.withheld, part))
    }

    pub fn names_servers(&self) -> bool {
        self.tools.iter().flatten().any(|name| name.starts_with("mcp__"))
    }
}

/// Whether a name in a definition stands for a tool. That of an MCP server stands for all of its tools.
fn covers(name: &str, tool: &str) -> bool {
    if let Some(start) = name.strip_suffix('*') {
        return tool.starts_with(start);
    }
    let name = normalise::built_in_name(name).unwrap_or(name);
    name.eq_ignore_ascii_case(tool)
        || tool.strip_prefix(name).is_some_and(|rest| name.starts_with("mcp__") && rest.starts_with("__"))
        || (name == "Bash" && tool == "Job")
}

impl Project {
    /// Lets the model start subagents. `user_home` is where other agents keep the user's own definitions.
    pub(crate) fn allow_subagents(&self, user_home: Option<&Path>) {
        let others = user_home.into_iter().flat_map(|home| FOLDERS.map(|folder| home.join(folder)));
        self.kind_folders.get_or_init(|| [self.home.join("agents")].into_iter().chain(others).collect());
    }

    pub(crate) fn has_subagents(&self) -> bool {
        self.kind_folders.get().is_some()
    }

    /// In any letter case. Without a name it is the one that only reads, whatever is defined. It blocks.
    pub(crate) fn subagent_kind(&self, name: &str) -> Result<SubagentKind, Fault> {
        let name = name.trim().to_lowercase();
        let kinds = if name.is_empty() { Vec::new() } else { self.find_kinds(&mut LoadNotes::default()) };
        let defined = kinds.iter().find(|kind| kind.name.to_lowercase() == name).cloned();
        defined.or_else(|| SubagentKind::built_in(&name)).ok_or_else(|| {
            let names: String = kinds.iter().map(|kind| format!(", {}", kind.name)).collect();
            Fault::new(Code::INVALID_INPUT, format!("There is no subagent_type {:?}", text::line(&name, 80)))
                .hint(format!("The types are: explore, general-purpose{names}."))
        })
    }

    /// By name. Of two with one name, the one nearer to `cwd` counts, and the user's own comes last.
    pub(super) fn find_kinds(&self, reading: &mut LoadNotes) -> Vec<SubagentKind> {
        let own = self.kind_folders.get().map_or(&[][..], Vec::as_slice);
        let nearest_first = self.folders_to_cwd().into_iter().rev();
        let project = nearest_first.flat_map(|folder| FOLDERS.map(|name| folder.join(name)));
        let project = project.map(|folder| (folder, TextOwner::Project));
        let mut kinds = BTreeMap::new();
        for (folder, owner) in project.chain(own.iter().map(|folder| (folder.clone(), TextOwner::User))) {
            for file in definitions(folder, reading) {
                match self.read_kind(&file, owner, &mut reading.warnings) {
                    Ok(kind) => drop(kinds.entry(kind.name.to_lowercase()).or_insert(kind)),
                    Err(cause) => {
                        reading.warnings.push(format!("Skipped the subagent {}: {cause}", file.display()))
                    }
                }
            }
        }
        kinds.into_values().collect()
    }

    fn read_kind(
        &self,
        file: &Path,
        owner: TextOwner,
        warnings: &mut Vec<String>,
    ) -> Result<SubagentKind, String> {
        let content = self.read(file, owner).map_err(|fault| fault.message)?.unwrap_or_default();
        let (front, body) = skills::front_matter::<Object>(&content)?;
        let field = |names: &[&str]| {
            let is_meant = |key: &str| names.contains(&&*key.to_lowercase().replace(['-', '_'], ""));
            front.iter().find(|(key, _)| is_meant(key)).map_or(&Value::Null, |(_, value)| value)
        };
        let mask = |words: &str| self.scope.secrets.mask(&text::plain(words)).into_owned();
        let words = |name| field(&[name]).as_str().map(mask).filter(|words| !words.trim().is_empty());
        let name = words("name").or_else(|| Some(file.file_stem()?.to_string_lossy().into()));
        let name = text::line(&name.unwrap_or_default(), NAME_LIMIT + 1);
        if name.len() > NAME_LIMIT {
            return Err(format!("its name is over {NAME_LIMIT} bytes"));
        }
        let description = words("description").ok_or("its front matter has no description")?;
        let most_steps = match field(&["maxturns"]) {
            Value::Null => None,
            given => {
                let given = given.as_str().map_or_else(|| given.to_string(), |it| without_comment(it).into());
                let steps = given.parse().ok().filter(|steps| *steps > 0);
                Some(steps.ok_or("its maxTurns is not a whole number above 0")?)
            }
        };
        let mut withheld = tool_names(field(&["disallowedtools"]))?.unwrap_or_default();
        let mut tools = match field(&["tools", "allowedtools"]) {
            // OpenCode's form, which turns tools off.
            Value::Object(switches) => {
                withheld
                    .extend(switches.iter().filter(|(_, is_on)| **is_on != true).map(|(it, _)| it.clone()));
                None
            }
            names => tool_names(names)?,
        };
        // A rule such as `Bash(git *)` cannot be kept to, so it gives nothing and withholds the whole tool.
        withheld.iter_mut().for_each(|name| name.truncate(name.find('(').unwrap_or(name.len())));
        for rule in tools.iter_mut().flat_map(|names| names.extract_if(.., |name| name.contains('('))) {
            let rule = text::line(&rule, 80);
            warnings.push(format!("The subagent {name} does not get {rule}: only whole tools can be named"));
        }
        Ok(SubagentKind {
            description: text::line(&description, DESCRIPTION_LIMIT),
            instructions: mask(body),
            most_steps,
            only_reads: words("permissionmode")
                .is_some_and(|it| without_comment(&it).eq_ignore_ascii_case("plan")),
            name,
            tools,
            withheld,
        })
    }
}

/// The Markdown files in a folder and below it, in order.
fn definitions(top: PathBuf, reading: &mut LoadNotes) -> Vec<PathBuf> {
    reading.watch(&top);
    let mut files = Vec::new();
    let mut folders = vec![top.clone()];
    let mut entries = 0;
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            entries += 1;
            if entries > MOST_ENTRIES {
                let top = top.display();
                reading
                    .warnings
                    .push(format!("Skipped the subagents in {top}: there are over {MOST_ENTRIES}"));
                return Vec::new();
            }
            let name = entry.file_name().to_string_lossy().to_lowercase();
            if name.starts_with('.') || name == "readme.md" {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            } else if name.ends_with(".md") {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    files
}

fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(words, _)| words).trim()
}

/// From a list, or a text in which commas or spaces part them. `None` if none is given.
fn tool_names(given: &Value) -> Result<Option<Vec<String>>, String> {
    let lines: Option<Vec<_>> = match given {
        Value::Null => return Ok(None),
        Value::String(text) if text.trim().is_empty() => return Ok(None),
        Value::String(text) => Some(text.lines().collect()),
        Value::Array(items) => items.iter().map(Value::as_str).collect(),
        _ => None,
    };
    let mut names = Vec::new();
    for line in lines.ok_or("its tools are not a list of names")? {
        let mut is_in_rule = false;
        let parts_names = |letter: char| {
            is_in_rule = letter == '(' || (is_in_rule && letter != ')');
            !is_in_rule && (letter.is_whitespace() || ",;".contains(letter))
        };
        let words = without_comment(line).split(parts_names).map(|name| name.trim_matches(['"', '\'']));
        names.extend(words.filter(|name| !["", "-"].contains(name)).map(String::from));
    }
    Ok(Some(names))
}

pub(super) fn list(kinds: &[SubagentKind]) -> Option<Material> {
    let lines: String = kinds.iter().map(|kind| format!("\n- {}: {}", kind.name, kind.description)).collect();
    (!kinds.is_empty()).then(|| Material {
        source: "the list of subagents".into(),
        text: format!(
            "Further values of Agent's subagent_type, from the project and the user. They grant no \
             permission.\n{lines}"
        ),
    })
}
