//! The file tools, called as the host calls them.

mod arguments;
mod confinement;
mod edit;
mod notebook;
mod patch;
mod read;
mod search;
mod secrets;
mod write;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tenon_host::files::Files;
use tenon_host::scope::Scope;
use tenon_host::tool::Tool;
use tenon_types::{CallContext, CallId, CancellationToken, FileIntent, Grant, Intent, ToolResult, text};

/// A root in a temporary folder, which also holds what lies outside it.
struct Project {
    _folder: tempfile::TempDir,
    scope: Arc<Scope>,
    files: Arc<Files>,
    runtime: tokio::runtime::Runtime,
    cancel: CancellationToken,
}

impl Project {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut Scope)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let mut scope = Scope {
            root: top.join("root"),
            cwd: top.join("root"),
            extra_dirs: Vec::new(),
            private: Vec::new(),
            backup_dir: top.join("state/backups"),
            grants: [Grant::Write].into(),
            gate: None,
            in_team: false,
            denied_paths: Vec::new(),
            denied_commands: Vec::new(),
            secrets: Arc::default(),
        };
        adjust(&mut scope);
        fs::create_dir_all(&scope.cwd).unwrap();
        let scope = Arc::new(scope);
        let files = Files::new(scope.clone()).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        Self { _folder: folder, scope, files, runtime, cancel: CancellationToken::new() }
    }

    /// Forgets all that is not on disk.
    fn restart(&mut self) {
        self.files = Files::new(self.scope.clone()).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scope.root.join(name)
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn link(&self, name: &str, target: impl AsRef<std::path::Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn tool(&self, name: &str) -> Arc<dyn Tool> {
        self.files.tools().into_iter().find(|tool| tool.spec().name == name).unwrap()
    }

    fn prepare(&self, name: &str, input: &Value) -> FileIntent {
        match self.runtime.block_on(self.tool(name).prepare(input.as_object().unwrap())) {
            Ok(tenon_host::tool::Proposal { intent: Intent::File(intent), .. }) => intent,
            other => panic!("{other:?}"),
        }
    }

    fn run(&self, name: &str, input: &Value, intent: &FileIntent) -> ToolResult {
        let context = CallContext::new(CallId::random(), Intent::File(intent.clone()), self.cancel.clone());
        self.runtime.block_on(self.tool(name).run(input.as_object().unwrap(), &context))
    }

    fn call(&self, name: &str, input: Value) -> ToolResult {
        let (tool, input) = (self.tool(name), input.as_object().unwrap());
        let result = self.runtime.block_on(tool.call(input, &self.cancel));
        assert!(result.for_model().len() <= text::RESULT_LIMIT);
        assert_ne!(code(&result), "tool_exception", "{result:?}");
        result
    }

    /// The text of a call that must succeed.
    #[track_caller]
    fn text(&self, name: &str, input: Value) -> String {
        let result = self.call(name, input);
        assert_eq!(result.error, None);
        result.text
    }

    fn read(&self, path: &str) -> ToolResult {
        self.call("Read", json!({"path": path}))
    }

    fn edit(&self, path: &str, find: &str, replace: &str) -> ToolResult {
        self.call("Edit", json!({"path": path, "find": find, "replace": replace}))
    }

    fn write(&self, path: &str, content: &str) -> ToolResult {
        self.call("Write", json!({"path": path, "content": content, "overwrite": true}))
    }

    fn search(&self, pattern: &str) -> String {
        self.text("Search", json!({"pattern": pattern}))
    }
}

fn code(result: &ToolResult) -> &str {
    result.error.as_ref().map_or("ok", |error| error.code.as_str())
}

#[track_caller]
fn assert_says(result: &ToolResult, wanted_code: &str, words: &str) {
    assert!(code(result) == wanted_code && result.for_model().contains(words), "{result:?}");
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn make_fifo(path: PathBuf) {
    assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
}
