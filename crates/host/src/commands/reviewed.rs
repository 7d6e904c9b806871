//! Reviewed commands, and the `Command` tool that runs only those.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tenon_sandbox::Request;
use tenon_types::{CallContext, Code, Fault, Grant, Object, ToolResult, ToolSpec, async_trait, text};

use super::{Commands, DEFAULT_TIMEOUT, GRACE, LONGEST_TIMEOUT, PreparedCommand, denied};
use crate::tool::{Proposal, Tool, blocking, parse};

const VARIABLES: [&str; 4] = ["PATH", "LANG", "LC_ALL", "TZ"];

tenon_types::section! {
    /// The only commands that the model may run. They replace `Bash`.
    #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    pub struct Reviewed {
        /// The commands. A call must match one exactly.
        pub specs: Vec<ReviewedSpec> as Counted,
        /// Their whole environment. It may hold `PATH`, `LANG`, `LC_ALL` and `TZ`.
        #[serde(default)]
        pub env: BTreeMap<String, String> as NamesOnly,
        /// How long one may run, up to a day. The default is 120,000.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub timeout_ms: Option<u64>,
        /// How much of its output is kept, from the start and the end. No result has more than 32 KiB.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub max_output_bytes: Option<u64>,
        /// The time between `SIGTERM` and `SIGKILL` when one is stopped, up to a minute. The default is 500.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub kill_grace_ms: Option<u64>,
    }
}

/// One command, with all its arguments.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReviewedSpec {
    /// An absolute path. The file must stay as it was when Tenon started.
    pub executable: String,
    /// The arguments after the executable. No shell reads them.
    pub argv: Vec<String>,
    pub effect: ReviewedEffect,
}

/// What a command does to the project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReviewedEffect {
    /// It needs no `--allow-write`. With that flag it can write like any other command.
    Read,
    /// It changes files, and so also needs `--allow-write`.
    Write,
}

/// Valid specs, each with the file that it named at the start.
pub struct Pinned {
    settings: Reviewed,
    files: Vec<Identity>,
}

/// No write leaves a file's change time as it was.
#[derive(PartialEq)]
struct Identity {
    inode: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Identity {
    fn of(executable: &Path) -> std::io::Result<Self> {
        let file = executable.metadata()?;
        if !file.is_file() || file.mode() & 0o111 == 0 {
            return Err(std::io::Error::other("not an executable file"));
        }
        Ok(Self {
            inode: (file.dev(), file.ino()),
            size: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Pinned {
    pub fn new(settings: Reviewed) -> Result<Self, Fault> {
        let invalid = |message: String| Fault::new(Code::INVALID_CONFIGURATION, format!("command.{message}"));
        if settings.specs.is_empty() {
            return Err(invalid("specs is empty".into()).hint("List a command, or remove the section."));
        }
        if let Some((name, _)) = settings
            .env
            .iter()
            .find(|(name, value)| !VARIABLES.contains(&name.as_str()) || value.contains('\0'))
        {
            return Err(invalid(format!("env cannot hold {name}"))
                .hint(format!("It may hold {}, without NUL characters.", VARIABLES.join(", "))));
        }
        for (name, value, range) in [
            ("timeoutMs", settings.timeout_ms, 1..=LONGEST_TIMEOUT.as_secs() * 1000),
            ("maxOutputBytes", settings.max_output_bytes, 1..=u64::from(u32::MAX)),
            ("killGraceMs", settings.kill_grace_ms, 0..=60_000),
        ] {
            if value.is_some_and(|value| !range.contains(&value)) {
                return Err(invalid(format!("{name} must be from {} to {}", range.start(), range.end())));
            }
        }
        let pin = |(index, spec): (usize, &ReviewedSpec)| {
            let problem = |problem: &str| invalid(format!("specs[{index}] ({}): {problem}", spec.executable));
            let is_same =
                |other: &ReviewedSpec| other.executable == spec.executable && other.argv == spec.argv;
            if !Path::new(&spec.executable).is_absolute() {
                Err(problem("the executable must be an absolute path"))
            } else if spec.argv.iter().any(|argument| argument.contains('\0')) {
                Err(problem("an argument holds a NUL character"))
            } else if settings.specs[..index].iter().any(is_same) {
                Err(problem("it repeats an earlier spec"))
            } else {
                Identity::of(spec.executable.as_ref()).map_err(|error| problem(&error.to_string()))
            }
        };
        let files = settings.specs.iter().enumerate().map(pin).collect::<Result<_, _>>()?;
        Ok(Self { settings, files })
    }

    pub fn executables(&self) -> impl Iterator<Item = PathBuf> {
        self.settings.specs.iter().map(|spec| spec.executable.clone().into())
    }
}

pub struct Command {
    pub commands: Arc<Commands>,
    pub pinned: Arc<Pinned>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CommandInput {
    executable: String,
    #[serde(default)]
    argv: Vec<String>,
}

impl Command {
    async fn decide(&self, input: &Object) -> Result<PreparedCommand, ToolResult> {
        let (input, mut grants) = self.commands.take_grants(input)?;
        let CommandInput { executable, argv } = parse(&input)?;
        let scope = &self.commands.scope;
        let settings = &self.pinned.settings;
        let refusal = |message: &str, hint: &str| Fault::new(Code::PERMISSION_DENIED, message).hint(hint);
        let mut specs = settings.specs.iter().zip(&self.pinned.files);
        let (spec, file) =
            specs.find(|(spec, _)| spec.executable == executable && spec.argv == argv).ok_or_else(|| {
                refusal(
                    "That is not a reviewed command",
                    "Copy executable and argv from the tool's description.",
                )
            })?;
        if spec.effect == ReviewedEffect::Write && !scope.can_get(Grant::Write) {
            let fault = refusal("That command changes files", "The user must pass --allow-write.");
            return Err(ToolResult { missing_grant: Some(Grant::Write), ..fault.into() });
        }
        grants.extend((spec.effect == ReviewedEffect::Write).then_some(Grant::Write));
        let shown =
            std::iter::once(&executable).chain(&argv).map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        denied::check_command(&scope.denied_commands, &shown)?;
        let program = PathBuf::from(&executable);
        if blocking(move || Identity::of(executable.as_ref())).await?.ok().as_ref() != Some(file) {
            let hint = "The user must review it again and restart Tenon.";
            return Err(refusal("The executable has changed since Tenon started", hint).into());
        }
        let request = Request {
            program,
            arguments: argv,
            cwd: scope.cwd.clone(),
            env: Some(settings.env.clone().into_iter().collect()),
            grace: settings.kill_grace_ms.map_or(GRACE, Duration::from_millis),
            ..Request::default()
        };
        Ok(PreparedCommand {
            shown,
            request,
            grants,
            is_typed: false,
            has_terminal: false,
            timeout: settings.timeout_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            timeout_hint: "Only the user can raise command.timeoutMs.",
            output_limit: settings.max_output_bytes.map_or(text::RESULT_LIMIT, |bytes| bytes as usize),
        })
    }
}

fn quote(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-=:,+@".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', "'\\''")) }
}

#[async_trait]
impl Tool for Command {
    fn spec(&self) -> ToolSpec {
        let specs: Vec<_> = self.pinned.settings.specs.iter().map(|spec| json!(spec).to_string()).collect();
        self.commands.offering_grants(ToolSpec {
            name: "Command".into(),
            description: format!(
                "Run a command that the user has reviewed; returns its output and exit code. There is no shell. \
                 executable and argv must be exactly those of one of:\n{}",
                specs.join("\n")
            ),
            input_schema: json!({
                "type": "object",
                "properties": {"executable": {"type": "string"}, "argv": {"type": "array", "items": {"type": "string"}}},
                "required": ["executable", "argv"],
            }),
            read_only: false,
        })
    }

    fn needs(&self) -> Option<Grant> {
        Some(Grant::Command)
    }

    fn runs_in_sandbox(&self) -> bool {
        true
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        self.decide(input).await.map(|prepared| self.commands.propose(prepared))
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        match self.decide(input).await {
            Ok(prepared) => self.commands.run(prepared, &context.cancel).await,
            Err(refusal) => refusal,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use serde_json::Value;

    use super::super::{CommandSettings, test_commands, test_scope, test_settings};
    use super::*;

    fn commands(section: Value) -> Result<Arc<Commands>, Fault> {
        let reviewed = Some(serde_json::from_value(section).unwrap());
        test_commands(test_scope(".".as_ref()), CommandSettings { reviewed, ..test_settings() })
    }

    #[test]
    fn a_bad_section_names_its_field() {
        let spec = |executable| json!({"executable": executable, "argv": [], "effect": "read"});
        for (section, named) in [
            (json!({"specs": []}), "specs is empty"),
            (json!({"specs": [spec("sh")]}), "absolute"),
            (json!({"specs": [spec("/absent")]}), "specs[0] (/absent)"),
            (json!({"specs": [spec("/")]}), "not an executable"),
            (json!({"specs": [spec("/bin/sh"), spec("/bin/sh")]}), "specs[1]"),
            (json!({"specs": [spec("/bin/sh")], "env": {"LD_PRELOAD": "x"}}), "LD_PRELOAD"),
            (json!({"specs": [spec("/bin/sh")], "timeoutMs": 0}), "timeoutMs"),
        ] {
            let fault = commands(section).err().unwrap();
            assert!(fault.code == Code::INVALID_CONFIGURATION && fault.message.contains(named), "{fault}");
        }
    }

    #[tokio::test]
    async fn only_an_exact_match_of_the_same_file_is_allowed() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("script");
        std::fs::write(&script, "#!/bin/sh\n").unwrap();
        std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        let specs = json!([
            {"executable": script, "argv": ["a b"], "effect": "read"},
            {"executable": script, "argv": ["fix"], "effect": "write"},
        ]);
        let tool = commands(json!({"specs": specs})).unwrap().tools().remove(0);
        assert!(tool.spec().description.contains(r#""argv":["a b"]"#));
        let prepare = async |argv: &[&str]| {
            tool.prepare(json!({"executable": script, "argv": argv}).as_object().unwrap()).await
        };
        assert_eq!(prepare(&["a b"]).await.unwrap().intent, tenon_types::Intent::Opaque);
        for argv in [&["a", "b"][..], &["a b", "more"], &[]] {
            assert_eq!(prepare(argv).await.unwrap_err().error.unwrap().code, Code::PERMISSION_DENIED);
        }
        assert_eq!(prepare(&["fix"]).await.unwrap_err().missing_grant, Some(Grant::Write));
        std::fs::write(&script, "#!/bin/sh\nexit 1\n").unwrap();
        assert!(prepare(&["a b"]).await.unwrap_err().for_model().contains("has changed"));
    }
}
