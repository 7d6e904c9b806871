//! What an extension is to the host.

use std::sync::{Arc, Mutex};

use tenon_types::{Fault, Material, async_trait, lock};

use crate::tool::Tool;

/// Tools and materials that are not built in, and may come and go while a session lives.
///
/// Its tools pass the same check, record, cap and masking as any other. One whose name is taken is left
/// out, with a warning. Making a source starts nothing, and dropping it ends all that it started.
#[async_trait]
pub trait ToolSource: Send + Sync {
    /// Names those of the extensions' materials that a resumed session already holds.
    fn remember(&self, _sources: &[&str]) {}

    /// Awaited before each turn. It starts what runs in the background, and waits only for what the turn
    /// cannot begin without. An error fails the turn. The future may be dropped.
    async fn ready(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// What is new since the last call. Asked before every step, so it neither blocks nor does much.
    fn take_update(&self) -> SourceUpdate;

    /// Waits for the part that has this name or could have a tool of this name, or else for all that are
    /// starting. The future may be dropped.
    async fn started(&self, _name: Option<&str>) {}

    /// The servers that it keeps, for the user.
    fn servers(&self) -> Vec<ServerStatus> {
        Vec::new()
    }

    /// Ends what it started, and waits for that.
    async fn close(&self) {}
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct ServerStatus {
    pub name: String,
    /// In a word or two, such as `ready`.
    pub state: String,
    pub detail: String,
}

#[derive(Default)]
pub struct SourceUpdate {
    /// All its tools, if they have changed.
    pub tools: Option<Vec<Arc<dyn Tool>>>,
    /// The host masks them. One that the session already holds is not given to the model again.
    pub materials: Vec<Material>,
    /// For the user. Each is shown once.
    pub warnings: Vec<String>,
    /// The names of its parts whose tools are yet to come, whether new or not.
    pub starting: Vec<String>,
}

/// A source whose tools never change.
pub struct GivenTools(Mutex<Option<Vec<Arc<dyn Tool>>>>);

impl GivenTools {
    pub fn new(tools: Vec<Arc<dyn Tool>>) -> Arc<Self> {
        Arc::new(Self(Some(tools).into()))
    }
}

impl ToolSource for GivenTools {
    fn take_update(&self) -> SourceUpdate {
        SourceUpdate { tools: lock(&self.0).take(), ..SourceUpdate::default() }
    }
}
