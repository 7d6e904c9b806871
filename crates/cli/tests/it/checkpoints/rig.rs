//! A host in a temporary root, and a user beside it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tenon_host::checkpoints::{self, Plan, Report};
use tenon_host::tool::{Proposal, Tool};
use tenon_host::{CommandSettings, HostSettings, LocalHost, Scope, SessionHost};
use tenon_types::{
    Call, CallContext, CancellationToken, Fault, Grant, Host, Intent, Object, Observer, Progress, SessionId,
    ToolResult, ToolSpec, TurnId, async_trait,
};

/// Each path with its type and mode, and its content or target.
pub type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// A session whose commands run in the sandbox, or else in a tool that no witness hears.
pub struct Rig<const IN_SANDBOX: bool> {
    pub folder: Arc<tempfile::TempDir>,
    pub root: PathBuf,
    pub state: PathBuf,
    pub session: SessionId,
    pub host: LocalHost,
    pub runtime: tokio::runtime::Runtime,
    pub cancel: CancellationToken,
    warnings: Arc<Warnings>,
}

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Observer for Warnings {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        if let Progress::Warning(warning) = progress {
            self.0.lock().unwrap().push(warning);
        }
        Ok(())
    }
}

/// Runs a script in the root. With `die`, it never returns, as if Tenon had been killed.
struct Shell(PathBuf);

#[async_trait]
impl Tool for Shell {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: "Shell".into(),
            description: String::new(),
            input_schema: json!({}),
            read_only: false,
        }
    }

    async fn prepare(&self, _: &Object) -> Result<Proposal, ToolResult> {
        Ok(Intent::Opaque.into())
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        shell(&self.0, input["script"].as_str().unwrap());
        if input.contains_key("die") {
            context.cancel.cancel();
            std::future::pending::<()>().await;
        }
        ToolResult::ok("")
    }
}

#[track_caller]
pub fn shell(folder: &Path, script: &str) {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(folder)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

pub fn picture(top: &Path) -> Picture {
    let (mut picture, mut folders) = (Picture::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let link = fs::read_link(&path).map(|target| target.into_os_string().into_vec());
            let bytes = if metadata.is_file() { fs::read(&path).unwrap() } else { link.unwrap_or_default() };
            picture.insert(path.strip_prefix(top).unwrap().into(), (metadata.mode(), bytes));
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    picture
}

impl<const IN_SANDBOX: bool> Rig<IN_SANDBOX> {
    /// `script` makes the project. Beside it lie `extra`, an added folder, and `outside`.
    pub fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        shell(folder.path(), "mkdir root extra outside state");
        shell(&folder.path().join("root"), script);
        Self::within(folder.into(), "state", SessionId::random())
    }

    pub fn within(folder: Arc<tempfile::TempDir>, state: &str, session: SessionId) -> Self {
        let top = folder.path().canonicalize().unwrap();
        let (root, state) = (top.join("root"), top.join(state));
        let scope = Scope {
            root: root.clone(),
            cwd: root.clone(),
            extra_dirs: vec![top.join("extra")],
            private: vec![state.clone()],
            backup_dir: state.join("backups"),
            grants: [Grant::Write, Grant::Command, Grant::Git, Grant::Secrets].into(),
            gate: None,
            in_team: false,
            denied_paths: Vec::new(),
            denied_commands: Vec::new(),
            secrets: Arc::default(),
        };
        let (key_variables, read, reviewed) = Default::default();
        let (helper, env) = (
            env!("CARGO_BIN_EXE_tenon").into(),
            std::env::vars_os().filter(|(name, _)| name == "PATH").collect(),
        );
        let settings = HostSettings {
            commands: CommandSettings {
                helper,
                lifetime_lock: None,
                limits: Default::default(),
                confined: true,
                env,
                key_variables,
                passed: Vec::new(),
                read,
                reviewed,
            },
            tools: None,
            home: state.clone(),
            allowed_tools: Vec::new(),
            further_tools: vec![Arc::new(Shell(root.clone()))],
            checkpoints_in: Some(state.clone()),
        };
        let (host, warnings) = (LocalHost::new(scope.into(), settings).unwrap(), Arc::<Warnings>::default());
        host.name_session(&session);
        host.report_to(warnings.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { folder, root, state, session, host, runtime, cancel: CancellationToken::new(), warnings }
    }

    pub fn another_session(&self) -> Self {
        Self::within(self.folder.clone(), "state", SessionId::random())
    }

    /// `None` if it was cancelled and never returned.
    pub fn call(&self, name: &str, input: Value) -> Option<ToolResult> {
        let call = Call::new(name, input.as_object().unwrap().clone());
        self.runtime.block_on(async {
            let intent = self.host.prepare(&call).await.unwrap();
            let run = self.host.run(&call, &intent, &self.cancel);
            if input.get("die").is_some() {
                self.cancel.run_until_cancelled(run).await
            } else {
                Some(run.await)
            }
        })
    }

    /// A command of the turn.
    #[track_caller]
    pub fn command(&self, script: &str) {
        let result = match IN_SANDBOX {
            true => self.call("Bash", json!({"command": format!("set -e\n{script}")})).unwrap(),
            false => self.call("Shell", json!({"script": script})).unwrap(),
        };
        assert_eq!(result.error, None, "{}", result.text);
    }

    /// A file tool's change.
    #[track_caller]
    pub fn write(&self, path: &str, content: &str) {
        self.call("Read", json!({"path": path}));
        let result = self.call("Write", json!({"path": path, "content": content, "overwrite": true}));
        assert_eq!(result.unwrap().error, None);
    }

    #[track_caller]
    pub fn user(&self, script: &str) {
        shell(&self.root, script);
    }

    pub fn finish(&self) -> Vec<PathBuf> {
        self.runtime.block_on(self.host.finish_turn())
    }

    /// A whole turn of one command.
    #[track_caller]
    pub fn turn(&self, script: &str) -> TurnId {
        let id = TurnId::random();
        self.host.begin_turn(&id);
        self.command(script);
        self.finish();
        id
    }

    #[track_caller]
    pub fn plan(&self) -> Plan {
        checkpoints::plan_undo(&self.state, &self.session, None).unwrap()
    }

    #[track_caller]
    pub fn undo(&self) -> Report {
        self.plan().apply().unwrap()
    }

    #[track_caller]
    pub fn redo(&self) -> Report {
        checkpoints::plan_redo(&self.state, &self.session, None).unwrap().apply().unwrap()
    }

    pub fn undo_refusal(&self) -> Option<String> {
        let plan = checkpoints::plan_undo(&self.state, &self.session, None);
        plan.err().map(|fault| fault.code.as_str().into())
    }

    pub fn picture(&self) -> Picture {
        picture(&self.root)
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    pub fn warnings(&self) -> String {
        self.warnings.0.lock().unwrap().join("\n")
    }

    /// Asserts that an undo of this turn brings back the tree before it, and a redo the tree after it.
    #[track_caller]
    pub fn round_trip(&self, script: &str) {
        let before = self.picture();
        self.turn(script);
        let after = self.picture();
        assert_eq!(kept(&self.undo()), [""; 0]);
        assert_eq!(self.picture(), before);
        self.redo();
        assert_eq!(self.picture(), after);
    }
}

pub fn kept(report: &Report) -> Vec<&str> {
    report.collisions.iter().map(|collision| collision.path.to_str().unwrap()).collect()
}

/// The plan's lines, without the doubt that a comparison has of each.
pub fn lines(report: &Report) -> Vec<String> {
    let doubt = " (changed while a call ran outside the sandbox, so perhaps not by the turn)";
    report.lines().iter().map(|line| line.replace(doubt, "")).collect()
}
