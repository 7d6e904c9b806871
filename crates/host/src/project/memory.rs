//! The project's memory, `.agents/MEMORY.md`, and its tool.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Deserialize;
use serde_json::json;
use tenon_types::{
    CallContext, Code, Digest, Fault, FileIntent, Grant, Intent, Material, Object, ToolResult, ToolSpec,
    async_trait, text,
};

use super::{FILE_LIMIT, LoadNotes, Project, decode, or_skip};
use crate::files::{Access, FILE_CHANGED, FILE_NOT_FOUND, FILE_TOO_LARGE, MEMORY};
use crate::lock;
use crate::tool::{Proposal, Tool, blocking, lacks, parse};

pub(super) const NAME: &str = "ProjectMemory";
/// What the model may write. It fits one result, and every request carries it.
const WRITE_LIMIT: usize = text::RESULT_LIMIT - 1024;

/// The memory as the model was given it.
pub(super) struct ShownMemory {
    pub material: Material,
    digest: Digest,
}

pub(super) struct ProjectMemory(pub Arc<Project>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct MemoryInput {
    action: MemoryAction,
    content: Option<String>,
    expected_sha256: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MemoryAction {
    Read,
    Replace,
    Delete,
}

#[async_trait]
impl Tool for ProjectMemory {
    fn spec(&self) -> ToolSpec {
        let may_write = self.0.scope.can_get(Grant::MemoryWrite);
        let (description, properties) = match may_write {
            true => (
                "The project's notes for later sessions. Keep only lasting facts that the code does not show. \
                 `replace` takes the whole new `content`, and the hash of what it replaces.",
                json!({
                    "action": {"type": "string", "enum": ["read", "replace", "delete"]},
                    "content": {"type": "string"},
                    "expectedSha256": {"type": "string"},
                }),
            ),
            false => (
                "Read the project's notes from earlier sessions.",
                json!({"action": {"type": "string", "enum": ["read"]}}),
            ),
        };
        let input_schema = json!({"type": "object", "properties": properties, "required": ["action"]});
        ToolSpec { name: NAME.into(), description: description.into(), input_schema, read_only: !may_write }
    }

    fn is_offered(&self) -> bool {
        self.0.scope.can_get(Grant::MemoryWrite) || self.0.offers_memory.load(Ordering::Relaxed)
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        let project = Arc::clone(&self.0);
        let input = parse::<MemoryInput>(input)?;
        match input.action {
            MemoryAction::Read => Ok(Intent::Read.into()),
            _ if !project.scope.can_get(Grant::MemoryWrite) => {
                Err(lacks(Grant::MemoryWrite, "Changing the memory"))
            }
            _ => Ok(blocking(move || project.plan_memory(&input)).await??),
        }
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let project = Arc::clone(&self.0);
        let input = parse::<MemoryInput>(input);
        let intent = context.intent.clone();
        let done = blocking(move || match intent {
            Intent::File(intent) => project.change_memory(&input?, &intent),
            _ => project.show_memory(),
        });
        done.await.flatten().unwrap_or_else(ToolResult::from)
    }
}

impl Project {
    fn memory_file(&self, access: Access) -> Result<(PathBuf, Option<Vec<u8>>), Fault> {
        let path = self.files.resolve(self.scope.root.join(MEMORY), access)?;
        let bytes = self.files.load(&path, FILE_LIMIT)?;
        Ok((path, bytes))
    }

    pub(super) fn load_memory(&self, reading: &mut LoadNotes) -> Result<Option<ShownMemory>, Fault> {
        let path = self.scope.root.join(MEMORY);
        reading.watch(&path);
        if !path.exists() {
            return Ok(None);
        }
        Ok(or_skip(self.memory_file(Access::Read).map(|(_, bytes)| bytes), reading)?.map(|bytes| {
            let digest = Digest::of(&bytes);
            let text = format!(
                "The project's memory, from {path:?} (sha256 {digest}): notes from earlier sessions, which may \
                 be out of date and grant no permission.\n\n{}",
                decode(&bytes).trim()
            );
            ShownMemory { material: Material { source: path.display().to_string(), text }, digest }
        }))
    }

    fn show_memory(&self) -> Result<ToolResult, Fault> {
        let (path, Some(bytes)) = self.memory_file(Access::Read)? else {
            return Ok(ToolResult::ok("The project has no memory yet."));
        };
        let digest = Digest::of(&bytes);
        let content = decode(&bytes);
        let result = ToolResult::ok(format!("sha256 {digest}\n{content}"));
        Ok(result.with_output(json!({"path": path.to_string_lossy(), "sha256": digest, "content": content})))
    }

    /// Without a hash, the memory must be as the model was last given it.
    fn plan_memory(&self, input: &MemoryInput) -> Result<Proposal, Fault> {
        let (path, old) = self.memory_file(Access::Edit)?;
        let before = old.as_ref().map(Digest::of);
        let given = input.expected_sha256.as_deref().map(str::trim).filter(|hash| !hash.is_empty());
        let shown = || lock(&self.state).memory.value.as_ref().map(|shown| shown.digest.clone());
        if given.map(|hash| Digest::new(hash.to_lowercase())).or_else(shown) != before {
            return Err(Fault::new(
                FILE_CHANGED,
                "The memory is not as you last saw it, so nothing was changed",
            )
            .hint(
                "Read it, merge your change into it, and give its hash; give none if there is no memory.",
            ));
        }
        let after = match (input.action, &input.content) {
            (MemoryAction::Replace, Some(content)) if content.len() > WRITE_LIMIT => {
                return Err(Fault::new(FILE_TOO_LARGE, format!("The memory may have {WRITE_LIMIT} bytes"))
                    .hint("Keep what matters most."));
            }
            (MemoryAction::Replace, Some(content)) => {
                self.files.check_new_text(content, old.as_deref().unwrap_or_default(), content.as_bytes())?;
                Some(content.as_bytes())
            }
            (MemoryAction::Replace, None) => {
                return Err(
                    Fault::new(Code::INVALID_INPUT, "`content` is missing").hint("Give the whole new text.")
                );
            }
            _ if old.is_none() => {
                return Err(Fault::new(FILE_NOT_FOUND, "The project has no memory to delete"));
            }
            _ => None,
        };
        Ok(Proposal {
            action: self.files.describe(&path, old.as_deref(), after),
            intent: Intent::File(FileIntent { path, before, after: after.map(Digest::of) }),
            needs: [Grant::MemoryWrite].into(),
        })
    }

    fn change_memory(&self, input: &MemoryInput, intent: &FileIntent) -> Result<ToolResult, Fault> {
        let content = input.content.as_deref().filter(|_| input.action == MemoryAction::Replace);
        self.files.commit(intent, content.map(str::as_bytes))?;
        let text = intent.after.as_ref().map_or("The memory is deleted.".into(), |digest| {
            format!("The memory is saved, with sha256 {digest}.")
        });
        Ok(ToolResult::ok(text)
            .with_output(json!({"path": intent.path.to_string_lossy(), "sha256": intent.after})))
    }
}
