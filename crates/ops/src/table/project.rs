use std::path::PathBuf;

use tenon_tasks::{Knowledge, KnowledgeId, Project, ProjectName};

use crate::spec::operations;
use crate::{Cited, Page, Suggestion};

operations! {
    ProjectOperations;

    /// Register a Git repository
    "project add" as project_add: Change for []
    ProjectAdd(
        /// Any folder of the repository
        path: PathBuf,
    ) [
        /// Its name in Tenon [default: the folder's]
        name: Option<ProjectName>,
        /// A command that must pass on every merge (repeatable)
        #[arg(value_name = "CMD")]
        check: Vec<String>,
        /// A command that makes a new workspace ready; it has the network
        #[arg(value_name = "CMD")]
        setup: Option<String>,
        /// Ignored files to copy into workspaces, such as .env (repeatable)
        #[arg(value_name = "GLOB")]
        copy: Vec<String>,
    ] -> Project;

    /// List the projects
    "project list" as project_list: Read for [Operator]
    ProjectList() -> Page<Project>;

    /// Show a project
    "project show" as project_show: Read for []
    ProjectShow(
        /// The project's name
        name: ProjectName,
    ) -> Project;

    /// Change a project; an empty value clears a setting
    "project update" as project_update: Change for []
    ProjectUpdate(
        /// The project's name
        name: ProjectName,
    ) [
        /// Where the repository has moved to
        path: Option<PathBuf>,
        /// Replaces the checks (repeatable)
        #[arg(value_name = "CMD")]
        check: Vec<String>,
        /// Replaces the setup command
        #[arg(value_name = "CMD")]
        setup: Option<String>,
        /// Replaces the files to copy (repeatable)
        #[arg(value_name = "GLOB")]
        copy: Vec<String>,
    ] -> Project;

    /// Forget a project and its knowledge, once its tasks are over
    "project remove" as project_remove: Destroy for []
    ProjectRemove(
        /// The project's name
        name: ProjectName,
    ) -> Project;

    /// Propose checks and a setup command from a repository's manifests and linters
    "project suggest" as project_suggest: Read for [Operator]
    ProjectSuggest(
        /// Any folder of the repository
        #[arg(default_value = ".")]
        path: PathBuf,
    ) -> Suggestion;

    /// Add a fact that every agent of the project is told
    "project knowledge add" as knowledge_add: Change for []
    KnowledgeAdd(
        /// The project's name
        project: ProjectName,
        /// The fact
        text: String,
    ) -> Cited<Knowledge>;

    /// Propose a lasting fact about the project
    "project knowledge propose" as knowledge_propose: Change for [Leader, Worker]
    KnowledgePropose(
        /// Needed only in a task with several
        #[arg(required = true, help = "The project's name")]
        project: Option<ProjectName>,
        /// The fact
        text: String,
    ) -> Cited<Knowledge>;

    /// Accept a proposal
    "project knowledge accept" as knowledge_accept: Change for []
    KnowledgeAccept(id: KnowledgeId) -> Cited<Knowledge>;

    /// Reject a proposal
    "project knowledge reject" as knowledge_reject: Change for []
    KnowledgeReject(id: KnowledgeId) -> Cited<Knowledge>;

    /// Stop telling agents a fact
    "project knowledge retire" as knowledge_retire: Change for []
    KnowledgeRetire(id: KnowledgeId) -> Cited<Knowledge>;

    /// List a project's knowledge and proposals
    "project knowledge list" as knowledge_list: Read for []
    KnowledgeList(
        /// The project's name
        project: ProjectName,
    ) -> Page<Cited<Knowledge>>;
}
