//! Finding the tests that a change deletes or may weaken, by the usual conventions of many languages.

use std::collections::HashMap;

use tenon_git::{ChangeKind, FileDiff};
use tenon_tasks::Commits;
use tenon_types::text;

use crate::Result;
use crate::task::LoadedTask;

/// How a line that declares a test starts.
const DECLARATIONS: &[&str] = &[
    "#[test]",
    "#[tokio::test",
    "@Test",
    "@test ",
    "[Fact]",
    "[Test]",
    "async def test",
    "def test",
    "func Test",
    "it '",
    "it \"",
    "it(",
    "test \"",
    "test(",
    "TEST(",
    "TEST_F(",
];
const ASSERTIONS: &[&str] =
    &["assert", "Assert", "ASSERT_", "EXPECT_", "expect(", ".raises(", "t.Error", "t.Fatal"];
/// What a line holds that turns tests off.
const SKIPS: &[&str] = &[
    "#[ignore",
    "@Disabled",
    "@Ignore",
    "describe.only(",
    "describe.skip(",
    "it.only(",
    "it.skip(",
    "mark.skip",
    "mark.xfail",
    "pytest.skip(",
    "skipTest(",
    "t.Skip",
    "test.only(",
    "test.skip(",
    "unittest.skip",
    " xit(",
];
/// How a line starts that tests nothing.
const INERT: &[&str] = &["# ", "//", "from ", "import ", "use "];
/// The most tests of one file that are named.
const MOST_NAMED: usize = 5;

/// For the change from the task's bases to these commits.
pub(crate) async fn of_task(task: &LoadedTask, heads: &Commits) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (project, head) in task.store.projects_at(heads) {
        if head != project.base {
            let whose = if heads.len() > 1 { format!("{}: ", project.name) } else { String::new() };
            let files = task.services.repo(&project).file_diffs(&project.base, &head).await?;
            lines.extend(among(&files).into_iter().map(|line| format!("{whose}{line}")));
        }
    }
    Ok(lines)
}

/// A line for each file. What has only moved, also to another file, does not count.
pub(crate) fn among(files: &[FileDiff]) -> Vec<String> {
    let mut added = HashMap::<&str, usize>::new();
    for line in files.iter().filter(|file| holds_tests(file)).flat_map(|file| changed_lines(file, '+')) {
        *added.entry(line).or_default() += 1;
    }
    let mut lines = Vec::new();
    for file in files.iter().filter(|file| file.kind != ChangeKind::Added && holds_tests(file)) {
        let mut lost = Vec::new();
        for line in changed_lines(file, '-') {
            match added.get_mut(line) {
                Some(count @ 1..) => *count -= 1,
                _ => lost.push(line),
            }
        }
        let findings = findings(file, &lost);
        if !findings.is_empty() {
            lines.push(format!("{} ({})", text::line(&text::escaped(&file.path), 300), findings.join("; ")));
        }
    }
    lines
}

fn findings(file: &FileDiff, lost: &[&str]) -> Vec<String> {
    let is_test_file = is_test_path(old_path(file));
    if is_test_file && file.kind == ChangeKind::Deleted {
        return vec!["deleted".into()];
    }
    let mut findings = Vec::new();
    if is_test_file && !is_test_path(&file.path) {
        findings.push(format!("was {}", text::line(&text::escaped(old_path(file)), 300)));
    }
    if file.patch.is_none() {
        findings.push("changed, in a diff too large to compare".into());
    }
    let mut tests: Vec<_> =
        lost.iter().enumerate().filter_map(|(at, _)| declared_test(&lost[at..])).collect();
    if tests.len() > MOST_NAMED {
        let more = tests.split_off(MOST_NAMED).len();
        tests.push(format!("and {more} more"));
    }
    if !tests.is_empty() {
        findings.push(format!("removes {}", tests.join(", ")));
    }
    let skips = |sign| changed_lines(file, sign).filter(|line| has_any(&format!(" {line}"), SKIPS)).count();
    let assertions =
        lost.iter().filter(|line| has_any(line, ASSERTIONS) && !starts_with_any(line, INERT)).count();
    findings.extend(counted(assertions, "assertion", "removed or changed"));
    findings.extend(counted(skips('+').saturating_sub(skips('-')), "skip", "added"));
    if is_test_file && findings.is_empty() {
        let others = lost.iter().filter(|line| !starts_with_any(line, INERT)).count();
        findings.extend(counted(others, "line", "removed or changed"));
    }
    findings
}

/// The test that the first line declares. A mere attribute has its name in the next.
fn declared_test(lines: &[&str]) -> Option<String> {
    let first = lines.first().filter(|line| starts_with_any(line, DECLARATIONS))?;
    let is_attribute = first.starts_with(['#', '[']) || *first == "@Test";
    let line = if is_attribute { lines.get(1).unwrap_or(first) } else { first };
    Some(format!("`{}`", text::line(&text::escaped(line.trim_end_matches(['{', ':', ' '])), 80)))
}

fn counted(count: usize, noun: &str, how: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {noun}{} {how}", if count == 1 { "" } else { "s" }))
}

/// The lines that a patch marks with this sign, without their indentation.
fn changed_lines(file: &FileDiff, sign: char) -> impl Iterator<Item = &str> {
    let hunks = file.patch.as_deref().unwrap_or_default().lines().skip_while(|line| !line.starts_with("@@"));
    hunks.filter_map(move |line| Some(line.strip_prefix(sign)?.trim())).filter(|line| !line.is_empty())
}

fn old_path(file: &FileDiff) -> &str {
    file.renamed_from.as_deref().unwrap_or(&file.path)
}

/// Tests may share a file with the code. Git repeats the line of their module in a hunk's heading.
fn holds_tests(file: &FileDiff) -> bool {
    let is_sign = |line: &str| {
        line.contains("mod tests")
            || starts_with_any(line.get(1..).unwrap_or_default().trim_start(), DECLARATIONS)
    };
    is_test_path(old_path(file)) || file.patch.as_deref().unwrap_or_default().lines().any(is_sign)
}

fn is_test_path(path: &str) -> bool {
    const WORDS: &[&str] = &["conftest", "spec", "specs", "test", "testdata", "tests"];
    let is_word =
        path.split(['/', '.', '_', '-']).any(|word| WORDS.iter().any(|test| word.eq_ignore_ascii_case(test)));
    is_word || has_any(path, &["Test.", "Tests.", "Spec."])
}

fn has_any(line: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| line.contains(sign))
}

fn starts_with_any(line: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| line.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(changes: &[(&str, &str)], wanted: &[&str]) {
        let file = |&(path, hunk): &(&str, &str)| FileDiff {
            path: path.into(),
            renamed_from: None,
            kind: ChangeKind::Modified,
            lines: None,
            patch: Some(format!("--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@{hunk}")),
        };
        assert_eq!(among(&changes.iter().map(file).collect::<Vec<_>>()), wanted);
    }

    #[test]
    fn what_takes_from_a_test_is_named() {
        check(
            &[("tests/test_a.py", "\n-def test_b():\n-    assert b()\n+@pytest.mark.skip")],
            &["tests/test_a.py (removes `def test_b()`; 1 assertion removed or changed; 1 skip added)"],
        );
        check(&[("src/a.rs", " mod tests {\n-    #[test]\n-    fn b() {")], &["src/a.rs (removes `fn b()`)"]);
        check(&[("test.sh", "\n-exit 1\n+exit 0")], &["test.sh (1 line removed or changed)"]);
    }

    #[test]
    fn what_is_added_moved_or_no_test_is_not() {
        check(&[("a_test.py", "\n-import a\n+import a, b\n+assert b\n+sys.exit(0)")], &[]);
        check(&[("a_test.py", "\n-def test_b():"), ("b_test.py", "\n+    def test_b():")], &[]);
        check(&[("src/a.py", "\n-assert size > 0")], &[]);
    }
}
