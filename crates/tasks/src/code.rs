//! The codes that more than one place gives.

use tenon_types::Code;

pub const ATTEMPT_LIMIT: Code = Code::new("attempt_limit");
pub const GRANT_REVOKED: Code = Code::new("grant_revoked");
pub const GRANT_SPENT: Code = Code::new("grant_spent");
pub const HEAD_MOVED: Code = Code::new("head_moved");
pub const ILLEGAL_TRANSITION: Code = Code::new("illegal_transition");
pub const INTEGRATION_CONFLICT: Code = Code::new("integration_conflict");
pub const INTEGRATION_RUNNING: Code = Code::new("integration_running");
pub const INVALID_REFERENCE: Code = Code::new("invalid_reference");
pub const INVALID_SOURCE: Code = Code::new("invalid_source");
pub const ITEM_RETIRED: Code = Code::new("item_retired");
pub const NO_LIVE_TURN: Code = Code::new("no_live_turn");
pub const NO_SESSION: Code = Code::new("no_session");
pub const NOT_INTEGRATED: Code = Code::new("not_integrated");
pub const OUT_OF_SCOPE: Code = Code::new("out_of_scope");
pub const PR_CHANGED: Code = Code::new("pr_changed");
pub const PR_CLOSED: Code = Code::new("pr_closed");
pub const PROJECT_EXISTS: Code = Code::new("project_exists");
pub const REMOTE_CHANGED: Code = Code::new("remote_changed");
pub const REVIEW_PENDING: Code = Code::new("review_pending");
pub const RUN_ACTIVE: Code = Code::new("run_active");
pub const RUN_ENDED: Code = Code::new("run_ended");
pub const SESSION_REVOKED: Code = Code::new("session_revoked");
pub const TASK_CHANGED: Code = Code::new("task_changed");
pub const WORKFLOW_STOPPED: Code = Code::new("workflow_stopped");
