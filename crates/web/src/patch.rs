//! Reading the unified diff that `task diff` gives.

/// A line of the diff as it is shown.
#[derive(Clone, Debug, PartialEq)]
pub enum DiffRow<'a> {
    File(File<'a>),
    Hunk(&'a str),
    /// A context line has both numbers.
    Line {
        old: Option<u32>,
        new: Option<u32>,
        text: &'a str,
    },
    /// Such as that a file has no final line break, or that the diff is cut.
    Remark(&'a str),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct File<'a> {
    /// Given in a task with several.
    pub project: Option<&'a str>,
    /// With Git's escapes for control characters and quotes.
    pub name: &'a str,
    pub notes: Vec<String>,
}

/// A line of a file always starts with its sign, so none can pass for a header.
pub fn rows(patch: &str) -> impl Iterator<Item = DiffRow<'_>> {
    let mut lines = patch.split('\n').filter(|line| !line.is_empty()).peekable();
    let mut project = None;
    let mut numbers = [0_u32; 2];
    std::iter::from_fn(move || {
        while let Some(heading) = lines.next_if(|line| line.starts_with("# ")) {
            project = heading.strip_prefix("# ");
        }
        let line = lines.next()?;
        if let Some(names) = line.strip_prefix("diff --git ") {
            // Both are the same, unless a later line says otherwise.
            let name = unquoted(names.get(names.len() / 2 + 1..).unwrap_or(names));
            let mut file = File { project, name: name.strip_prefix("b/").unwrap_or(name), notes: Vec::new() };
            let is_header =
                |line: &&str| !["@@ ", "diff --git ", "# ", "["].iter().any(|it| line.starts_with(it));
            while let Some(header) = lines.next_if(is_header) {
                file.read(header);
            }
            return Some(DiffRow::File(file));
        }
        let mut count = |side: usize| {
            let next = numbers[side].saturating_add(1);
            Some(std::mem::replace(&mut numbers[side], next))
        };
        Some(match line.split_at_checked(1) {
            Some((" ", text)) => DiffRow::Line { old: count(0), new: count(1), text },
            Some(("-", text)) => DiffRow::Line { old: count(0), new: None, text },
            Some(("+", text)) => DiffRow::Line { old: None, new: count(1), text },
            Some(("@", _)) => {
                let start = |side| line.split(' ').nth(side)?.get(1..)?.split(',').next()?.parse().ok();
                numbers = [1, 2].map(|side| start(side).unwrap_or(0));
                DiffRow::Hunk(line)
            }
            _ => DiffRow::Remark(line.trim_start_matches("\\ ")),
        })
    })
}

impl<'a> File<'a> {
    fn read(&mut self, header: &'a str) {
        let after = |start: &str| header.strip_prefix(start);
        if let Some(name) = after("rename to ") {
            self.name = unquoted(name);
        }
        let note = match after("new file mode ").or(after("new mode ")) {
            Some("120000") => "new symbolic link".into(),
            Some("160000") => "new submodule".into(),
            Some("100755") if after("new file").is_some() => "new, executable".into(),
            Some(_) if after("new file").is_some() => "new".into(),
            Some("100755") => "now executable".into(),
            Some(_) => "no longer executable".into(),
            None if after("deleted file").is_some() => "deleted".into(),
            None if after("Binary files").is_some() => "binary".into(),
            None => match after("rename from ") {
                Some(old) => format!("was {}", unquoted(old)),
                None => return,
            },
        };
        self.notes.push(note);
    }

    pub fn language(&self) -> &'a str {
        self.name.rsplit(['.', '/']).next().unwrap_or_default()
    }
}

fn unquoted(name: &str) -> &str {
    name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_come_from_headers_and_never_from_a_files_own_lines() {
        let patch = "# app\ndiff --git a/a b/c.rs b/a b/c.rs\nindex 1..2 100644\n--- a/a b/c.rs\t\n+++ b/a b/c.rs\t\n\
            @@ -7,2 +9 @@ fn x\n--- a/forged\n+++ b/forged\n diff --git a/x b/x\n\\ No newline at end of file\n\
            diff --git a/old b/é\nsimilarity index 100%\nrename from old\nrename to é\n\
            diff --git \"a/t\\tb\" \"b/t\\tb\"\nnew file mode 120000\n\n[… cut …]\n";
        let file = |name, notes: &[&str]| {
            DiffRow::File(File {
                project: Some("app"),
                name,
                notes: notes.iter().map(|&it| it.into()).collect(),
            })
        };
        let expected = [
            file("a b/c.rs", &[]),
            DiffRow::Hunk("@@ -7,2 +9 @@ fn x"),
            DiffRow::Line { old: Some(7), new: None, text: "-- a/forged" },
            DiffRow::Line { old: None, new: Some(9), text: "++ b/forged" },
            DiffRow::Line { old: Some(8), new: Some(10), text: "diff --git a/x b/x" },
            DiffRow::Remark("No newline at end of file"),
            file("é", &["was old"]),
            file("t\\tb", &["new symbolic link"]),
            DiffRow::Remark("[… cut …]"),
        ];
        assert_eq!(rows(patch).collect::<Vec<_>>(), expected);
    }
}
