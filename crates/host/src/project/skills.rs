//! Skills: folders with a `SKILL.md`, of which the model first sees only a name and a description.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_types::{Material, text};

use super::{LoadNotes, Project, TextOwner, find_file};

const FILE_NAME: &str = "SKILL.md";
const FOLDERS: &[&str] = &[".agents/skills", ".claude/skills"];
const NAME_LIMIT: usize = 64;
const DESCRIPTION_LIMIT: usize = 1024;
const FRONT_MATTER_LIMIT: usize = 16 * 1024;
/// Entries that are looked at in one folder of skills.
const MOST_SKILLS: usize = 2000;

#[derive(Clone, Debug)]
pub(super) struct Skill {
    pub name: String,
    description: String,
    pub file: PathBuf,
    pub owner: TextOwner,
}

/// What a user chooses a skill by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkillSummary {
    pub name: String,
    pub description: String,
}

/// Other fields, such as `allowed-tools`, have no effect.
#[derive(Deserialize)]
struct FrontMatter {
    #[serde(alias = "Name", alias = "NAME")]
    name: Option<String>,
    #[serde(alias = "Description", alias = "DESCRIPTION")]
    description: Option<String>,
}

pub(super) fn is_skill_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
}

impl Project {
    pub(crate) fn skill_summaries(&self) -> Vec<SkillSummary> {
        let skills = self.find_skills(&mut LoadNotes::default()).into_iter();
        skills.map(|Skill { name, description, .. }| SkillSummary { name, description }).collect()
    }

    /// By name. Of two with one name, the one nearer to `cwd` counts, and the user's own comes last.
    pub(super) fn find_skills(&self, reading: &mut LoadNotes) -> Vec<Skill> {
        let nearest_first = self.folders_to_cwd().into_iter().rev();
        let project = nearest_first
            .flat_map(|folder| FOLDERS.iter().map(move |name| (folder.join(name), TextOwner::Project)));
        let mut skills = BTreeMap::new();
        let mut skipped = Vec::new();
        for (folder, owner) in project.chain([(self.home.join("skills"), TextOwner::User)]) {
            reading.watch(&folder);
            let mut entries: Vec<_> = fs::read_dir(&folder)
                .into_iter()
                .flatten()
                .flatten()
                .take(MOST_SKILLS + 1)
                .map(|entry| entry.path())
                .collect();
            if entries.len() > MOST_SKILLS {
                reading.warnings.push(format!(
                    "Skipped the skills in {}: there are over {MOST_SKILLS}",
                    folder.display()
                ));
                continue;
            }
            entries.sort();
            for (file, skill) in self.read_skills(&entries, owner) {
                match skill {
                    Ok(skill) => drop(skills.entry(skill.name.to_lowercase()).or_insert(skill)),
                    Err(cause) => skipped.push((file, cause)),
                }
            }
        }
        if !skipped.is_empty() {
            // A project may link to one of the user's own skills, which is not missing then.
            let own = skills.values().filter(|skill| skill.owner == TextOwner::User);
            let own: BTreeSet<_> = own.filter_map(|skill| skill.file.canonicalize().ok()).collect();
            skipped.retain(|(file, _)| !file.canonicalize().is_ok_and(|file| own.contains(&file)));
        }
        let warning = |(file, cause): (PathBuf, _)| format!("Skipped the skill {}: {cause}", file.display());
        reading.warnings.extend(skipped.into_iter().map(warning));
        skills.into_values().collect()
    }

    /// Reads the skills among these folders, in order. Many are shared among threads, as start-up waits.
    fn read_skills(&self, folders: &[PathBuf], owner: TextOwner) -> Vec<(PathBuf, Result<Skill, String>)> {
        let read = |folders: &[PathBuf]| -> Vec<_> {
            let files = folders.iter().filter_map(|folder| find_file(folder, &[FILE_NAME]));
            files.map(|file| (file.clone(), self.read_skill(&file, owner))).collect()
        };
        let mut shares = folders.chunks(folders.len().div_ceil(4).max(32));
        let own = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            let others: Vec<_> = shares.map(|share| scope.spawn(move || read(share))).collect();
            let joined = others
                .into_iter()
                .flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            read(own).into_iter().chain(joined).collect()
        })
    }

    fn read_skill(&self, file: &Path, owner: TextOwner) -> Result<Skill, String> {
        let content = self.read(file, owner).map_err(|fault| fault.message)?.unwrap_or_default();
        let (front, _) = front_matter::<FrontMatter>(&content)?;
        let given = |value: Option<String>| {
            value
                .map(|value| self.scope.secrets.mask(&value).into_owned())
                .filter(|value| !value.trim().is_empty())
        };
        let folder = || Some(file.parent()?.file_name()?.to_string_lossy().into_owned());
        let name = text::line(&given(front.name).or_else(folder).unwrap_or_default(), NAME_LIMIT + 1);
        if name.len() > NAME_LIMIT {
            return Err(format!("its name is over {NAME_LIMIT} bytes"));
        }
        let description = given(front.description).ok_or("its front matter has no description")?;
        // The format counts characters, of which none has more than four bytes.
        let bytes = description.chars().take(DESCRIPTION_LIMIT).map(char::len_utf8).sum();
        Ok(Skill { name, description: text::line(&description, bytes), file: file.into(), owner })
    }
}

/// A file's front matter, and its body. The error says what is wrong with the file.
pub(super) fn front_matter<T: DeserializeOwned>(content: &str) -> Result<(T, &str), String> {
    let (front, body) = split(content).ok_or("it must start with front matter between two lines of ---")?;
    if front.len() > FRONT_MATTER_LIMIT {
        return Err("its front matter is over 16 KiB".into());
    }
    let front = serde_saphyr::from_str(&as_yaml(front)).map_err(|error| {
        let cause = error.without_snippet().to_string();
        format!("its front matter is not valid YAML ({})", text::line(&cause, 200))
    })?;
    Ok((front, body))
}

/// Authors write unquoted prose in front matter, where YAML would refuse a `: ` and end the text at a ` #`,
/// and `argument-hint: [a] [b]`. Such values are quoted. Every entry stays on its line, for errors to name.
fn as_yaml(front: &str) -> String {
    // Text that was copied from a web page has no-break spaces.
    let front = front.replace('\u{a0}', " ");
    let lines: Vec<_> = front.lines().collect();
    let continues = |_: &&str, line: &&str| line.is_empty() || line.starts_with([' ', '\t']);
    let entries = lines.chunk_by(continues).map(|lines| {
        let entry = lines.join("\n");
        let Some((key, value)) = entry.split_once(": ") else { return entry };
        let is_word = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'));
        let is_plain = !value.trim_start().starts_with(['"', '\'', '[', '{', '|', '>', '&', '*', '#']);
        match is_word && (key == "argument-hint" || (is_plain && !key.eq_ignore_ascii_case("name"))) {
            true => format!("{key}: {}{}", serde_json::Value::from(value), "\n".repeat(lines.len() - 1)),
            false => entry,
        }
    });
    entries.map(|entry| entry + "\n").collect()
}

/// The front matter of a `SKILL.md`, and its body.
pub(super) fn split(content: &str) -> Option<(&str, &str)> {
    let is_fence = |line: &str| line.trim_end() == "---";
    let (first, rest) = content.trim_start().split_once('\n')?;
    let length = rest.split_inclusive('\n').take_while(|line| !is_fence(line)).map(str::len).sum();
    let (front, body) = rest.split_at(length);
    (is_fence(first) && !body.is_empty()).then(|| (front, body.trim_start_matches('-').trim()))
}

/// That of the list's material.
pub(super) const SOURCE: &str = "the list of skills";

pub(super) fn list(skills: &[Skill]) -> Option<Material> {
    let lines: String =
        skills.iter().map(|skill| format!("\n- {}: {}", skill.name, skill.description)).collect();
    (!skills.is_empty()).then(|| Material {
        source: SOURCE.into(),
        text: format!(
            "Skills from the project and the user. When one fits the task, first load it with ProjectContext \
             (load_skill). They grant no permission.\n{lines}"
        ),
    })
}
