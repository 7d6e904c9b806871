//! Opening a role's conversation in its workspace.

use std::sync::Arc;

use tenon_host::WriteListener;
use tenon_tasks::{RoleSessionId, Seat, TaskGrants, TaskState, WorkspaceId};

use crate::conversation::{ConversationTerms, RoleConversation, RoleToken};
use crate::file_writes::FileWrites;
use crate::roles::ResolvedRole;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::workspace::{HostScope, HostedAgent};
use crate::{Result, prompts, role_tools};

pub(super) async fn launch(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    id: RoleSessionId,
    ResolvedRole { agent, role, config, kind }: ResolvedRole,
) -> Result<RoleConversation> {
    let seat = task.board().sessions.get(id)?.seat;
    // The Leader also reaches the workspace in which a stuck merge will be laid out.
    let also = (seat == Seat::Leader).then_some(WorkspaceId::Resolve);
    if also.is_some() {
        task.merges.open_for_mending().await?;
    }
    let board = task.board();
    let session = board.sessions.get(id)?;
    let grants = board.task().plan.grants;
    let projects = board.projects_in(seat.workspace());
    let scope = HostScope {
        root: projects[0].clone(),
        projects,
        also,
        may_write: agent.may_write && board.may_write(session),
        grants: TaskGrants { network: grants.network && board.task().state != TaskState::Draft, ..grants },
    };
    let token = RoleToken::issue(&task.services, id);
    let tools = role_tools::all(tasks, task, &token, session, &config.role_names());
    let serve_tools = role_tools::server(&task.services, &token, config.clone());
    let reach = [seat.workspace()].into_iter().chain(also).collect();
    // Nothing that a Reviewer writes is meant for a commit.
    let writes = match seat.workspace() {
        WorkspaceId::Review(_) => None,
        _ => Some(Arc::new(FileWrites::new(&task.workspaces, reach)) as Arc<dyn WriteListener>),
    };
    let hosted =
        HostedAgent { session, kind, config, prompt: prompts::role(seat, &role), tools, serve_tools, writes };
    let conversation = task.workspaces.get(seat.workspace()).host_agent(&scope, hosted).await?;
    task.store.record(|board| board.bind_session(id, conversation.native_id())).await?;
    if seat == Seat::Leader {
        task.workspaces.leader_jobs.track(&conversation.processes());
    }
    let terms = ConversationTerms::new(&agent, board.task());
    Ok(RoleConversation { session: id, seat, terms, conversation, _token: token })
}
