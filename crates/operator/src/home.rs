//! Where the Operator's conversation is kept, and what an outside agent in its role may do.

use std::path::{Path, PathBuf};

use tenon_agent::config::{NATIVE, Program};
use tenon_agent::{Authority, Config, Confinement};
use tenon_ops::AllowedGrants;
use tenon_store::{ListQuery, SessionInfo, Store};
use tenon_types::{Code, Digest, Fault, Grant, Place, layout};

/// An outside agent's home, in the conversation's folder.
pub(crate) const HOME: &str = "home";

#[derive(Clone)]
pub struct OutsideProgram {
    pub program: Program,
    pub authority: Authority,
    /// The conversation's own.
    pub folder: PathBuf,
}

impl OutsideProgram {
    /// It has an empty folder, and the network to reach its provider.
    pub(crate) async fn new(config: &Config, program: Program, flags: &AllowedGrants) -> Result<Self, Fault> {
        config.locate(&program)?;
        if !flags.network && !flags.no_sandbox {
            let message = format!("The Operator's agent {} needs the network", program.name);
            return Err(Fault::new(Code::NETWORK_REQUIRED, message).hint("Add --allow-network."));
        }
        // The flag is for its tasks. Unconfined, a command of its own could act as the user.
        let is_possible =
            async { tenon_sandbox::probe(&config.helper).await.is_ok_and(|report| report.unix_sockets) };
        let confinement =
            if flags.no_sandbox && !is_possible.await { Confinement::None } else { Confinement::Sandbox };
        let authority = Authority { grants: [Grant::Network].into(), confinement, ..Authority::default() };
        Ok(Self { folder: folder(config, Some(&program)), program, authority })
    }
}

/// Each agent has its own conversation, since none can resume another's.
fn folder(config: &Config, program: Option<&Program>) -> PathBuf {
    config.state_dir().join(layout::OPERATOR).join(match program {
        Some(program) => Digest::of(&program.name).as_str()[..12].to_owned(),
        None => NATIVE.into(),
    })
}

/// The Operator's session is the one whose place is an empty folder that is kept for it.
pub async fn conversation(config: &Config, program: Option<&Program>) -> Result<SessionInfo, Fault> {
    let store = Store::open(config.state_dir()).await?;
    let folder = folder(config, program);
    let root = empty_root(&folder)
        .map_err(|error| Fault::new(Code::IO_ERROR, format!("{folder:?} cannot be made: {error}")))?;
    let known =
        store.list_sessions(ListQuery { root: Some(root.clone()), limit: 1, ..Default::default() }).await?;
    let log = match known.items.first() {
        None => store.create_session(Place { cwd: root.clone(), root }).await?,
        Some(session) => match store.own_session(&session.id).await {
            Err(fault) if fault.code == Code::SESSION_BUSY => {
                let busy = Fault::new(fault.code, "The Operator is open in another terminal");
                return Err(busy.hint("Go on there, or leave it."));
            }
            owned => owned?,
        },
    };
    // The session is owned, so these are left from a killed process, and from an earlier conversation.
    let _ = std::fs::remove_dir_all(folder.join(layout::ROLE_SOCKETS));
    if known.items.is_empty() {
        let _ = std::fs::remove_dir_all(folder.join(HOME));
        let title = program.map_or("Operator".into(), |program| format!("Operator on {}", program.name));
        store.rename(log.id(), Some(title), None).await?;
    }
    store.session(log.id()).await
}

fn empty_root(folder: &Path) -> std::io::Result<PathBuf> {
    let root = folder.join(layout::OPERATOR);
    std::fs::create_dir_all(&root)?;
    root.canonicalize()
}
