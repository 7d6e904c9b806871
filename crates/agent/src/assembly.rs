//! From the configuration and the user's grants to a host, and the settings of an engine.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_engine::{AnswerForm, Settings};
use tenon_extensions::plugins::{Plugins, Registry};
use tenon_host::audit::{Audit, AuditSettings};
use tenon_host::checkpoints::{FileChange, Redaction};
use tenon_host::scope::resolved;
use tenon_host::tool::Tool;
use tenon_host::{ApprovalGate, CommandSettings, HostSettings, LocalHost, Scope, SessionHost, ToolName};
use tenon_models::TokenCommand;
use tenon_sandbox::{Credentials, Limits, SecretFiles};
use tenon_types::{Approver, Fault, Grant, Host, Place, Secrets, SessionId, layout, log};

use crate::config::{Chain, Config, Credential, PlainHttp, folder, invalid, require_variable_name};
use crate::host_spec::{Authority, Confinement, HostSpec};
use crate::web_search::WebSearch;
use crate::{prompt, subagents};

/// What a role in a team adds to a session.
#[derive(Clone)]
pub struct RoleSetup {
    /// Says who the agent is, in place of the system prompt's own words on that.
    pub prompt: String,
    pub tools: Vec<Arc<dyn Tool>>,
}

/// A session that is fully checked, but has started and stored nothing.
pub struct Blueprint {
    pub(crate) scope: Arc<Scope>,
    pub(crate) host: Arc<LocalHost>,
    /// What the engine calls: the host, or an adapter around it.
    pub(crate) engine_host: Arc<dyn Host>,
    pub(crate) settings: Settings,
    pub(crate) subagent_system: String,
    /// Where the keys are that commands do not get.
    pub(crate) key_places: Vec<Credential>,
    pub(crate) web_search: Arc<WebSearch>,
    pub(crate) token_command: Option<Arc<TokenCommand>>,
}

impl Blueprint {
    /// `checks` are commands that must pass before a turn counts as completed. [`Config::helper`]
    /// must call [`crate::run_if_helper`] first in its `main`.
    pub fn new(
        config: &Config,
        chain: &Chain,
        place: &Place,
        authority: &Authority,
        checks: Vec<String>,
    ) -> Result<Self, Fault> {
        Self::assemble(config, chain, &HostSpec::solo(place.clone(), authority.clone()), checks, None, None)
    }

    /// A session that offers every tool, and asks the user for what a call lacks.
    pub fn interactive(
        config: &Config,
        chain: &Chain,
        place: &Place,
        authority: &Authority,
        approver: Arc<dyn Approver>,
    ) -> Result<Self, Fault> {
        let cannot_confine = authority.confinement.require_possible().is_err();
        let confinement = if cannot_confine { Confinement::None } else { authority.confinement };
        let gate = ApprovalGate::new(approver, &authority.grants, cannot_confine);
        let spec = HostSpec::solo(place.clone(), Authority { confinement, ..authority.clone() });
        Self::assemble(config, chain, &spec, Vec::new(), None, Some(gate))
    }

    /// A session that has a place in a team.
    pub fn for_role(
        config: &Config,
        chain: &Chain,
        place: &Place,
        authority: &Authority,
        role: RoleSetup,
    ) -> Result<Self, Fault> {
        let spec = HostSpec::team(place.clone(), authority.clone());
        Self::assemble(config, chain, &spec, Vec::new(), Some(role), None)
    }

    /// A session with no workspace: it has only the role's tools, and only its words as the system prompt.
    pub fn without_workspace(
        config: &Config,
        chain: &Chain,
        place: &Place,
        role: RoleSetup,
    ) -> Result<Self, Fault> {
        let mut config = config.clone();
        config.fields_mut().tools = Some(Vec::new());
        config.fields_mut().system_prompt = Some(role.prompt);
        let role = RoleSetup { prompt: String::new(), tools: role.tools };
        let spec = HostSpec { project_context: false, ..HostSpec::team(place.clone(), Authority::default()) };
        let mut blueprint = Self::assemble(&config, chain, &spec, Vec::new(), Some(role), None)?;
        blueprint.settings.system = blueprint.settings.system.trim_start().into();
        Ok(blueprint)
    }

    /// See [`SessionHost::name_session`].
    #[must_use]
    pub fn checkpointed(self, session: &SessionId) -> Self {
        self.host.name_session(session);
        self
    }

    /// No turn is completed without an answer of this form.
    #[must_use]
    pub fn requiring(mut self, answer_form: Option<Arc<dyn AnswerForm>>) -> Self {
        self.settings.answer_form = answer_form;
        self
    }

    /// The host that the session will have.
    pub fn host(&self) -> Arc<dyn SessionHost> {
        self.host.clone()
    }

    /// Puts an adapter between the engine and [`Blueprint::host`].
    pub fn route_calls_through(&mut self, adapter: Arc<dyn Host>) {
        self.engine_host = adapter;
    }

    pub(crate) fn assemble(
        config: &Config,
        chain: &Chain,
        spec: &HostSpec,
        checks: Vec<String>,
        role: Option<RoleSetup>,
        gate: Option<ApprovalGate>,
    ) -> Result<Self, Fault> {
        let authority = &spec.authority;
        let confined = authority.confinement == Confinement::Sandbox;
        if authority.grants.contains(&Grant::Command) || !checks.is_empty() {
            authority.confinement.require_possible()?;
        }
        let (role, tools) = role.map(|role| (role.prompt, role.tools)).unzip();
        let web_search = Arc::new(WebSearch::default());
        web_search.follow(config, chain);
        let mut tools = tools.unwrap_or_default();
        // An interactive session may change to a model that can search.
        if config.chooses_web_search() && (gate.is_some() || web_search.is_offered()) {
            tools.push(web_search.clone());
        }
        let (scope, host) = config.build_host(Some(chain), spec, tools, gate)?;
        let system = prompt::system(&config.fields, role.as_deref(), &scope, confined, &checks);
        let subagent_system = prompt::system(&config.fields, Some(subagents::ROLE), &scope, confined, &[]);
        let settings =
            Settings { grants: authority.grants.clone(), checks, ..config.settings(chain, system) };
        let host = Arc::new(host);
        Ok(Self {
            scope,
            engine_host: host.clone(),
            host,
            settings,
            subagent_system,
            key_places: config.credentials(),
            web_search,
            token_command: chain.primary.endpoint.token_command.clone(),
        })
    }
}

impl Config {
    /// The tools of a session in this place. Without a chain, keys in files are not known as secrets.
    pub fn host(
        &self,
        chain: Option<&Chain>,
        place: &Place,
        authority: &Authority,
    ) -> Result<(Arc<Scope>, LocalHost), Fault> {
        self.host_from(chain, &HostSpec::solo(place.clone(), authority.clone()))
    }

    /// A host whose tools are only shown. It has `WebSearch` if the configured model can search.
    pub fn host_to_list(
        &self,
        place: &Place,
        authority: &Authority,
    ) -> Result<(Arc<Scope>, LocalHost), Fault> {
        let web_search = Arc::new(WebSearch::default());
        if let Ok(chain) = self.chain(PlainHttp::Anywhere) {
            web_search.follow(self, &chain);
        }
        let mut tools: Vec<Arc<dyn Tool>> = Vec::new();
        if self.chooses_web_search() && web_search.is_offered() {
            tools.push(web_search);
        }
        self.build_host(None, &HostSpec::solo(place.clone(), authority.clone()), tools, None)
    }

    /// A host in which nobody can be asked.
    pub fn host_from(
        &self,
        chain: Option<&Chain>,
        spec: &HostSpec,
    ) -> Result<(Arc<Scope>, LocalHost), Fault> {
        self.build_host(chain, spec, Vec::new(), None)
    }

    fn build_host(
        &self,
        chain: Option<&Chain>,
        spec: &HostSpec,
        further_tools: Vec<Arc<dyn Tool>>,
        gate: Option<ApprovalGate>,
    ) -> Result<(Arc<Scope>, LocalHost), Fault> {
        let HostSpec { place, authority, .. } = spec;
        let fields = &self.fields;
        if fields.command.is_none()
            && fields
                .tools
                .as_ref()
                .is_some_and(|tools| tools.contains(&ToolName::Command) && !tools.contains(&ToolName::Bash))
        {
            return Err(invalid("`tools` names `command`, but no reviewed command is configured")
                .hint("Add a `command` section, or name `bash`."));
        }
        let here = &self.environment.current_dir;
        let extra_dirs = authority.extra_dirs.iter().map(|dir| folder("--add-dir", &here.join(dir)));
        let extra_dirs = extra_dirs.collect::<Result<Vec<_>, _>>()?;
        let secrets = Arc::new(self.secrets(chain));
        log::keep_out(&secrets);
        self.secret_files(place, &extra_dirs, &secrets).search_nearby();
        let denied = fields.permissions.clone().unwrap_or_default().deny;
        let audit = fields.audit.as_ref().map(|settings| Audit::new(settings, &secrets)).unwrap_or_default();
        let folders: Vec<_> = std::iter::once(&place.root).chain(&extra_dirs).cloned().collect();
        let credentials = Credentials { env: &self.environment.variables, folders: &folders }.in_project();
        let scope = Arc::new(Scope {
            root: place.root.clone(),
            cwd: place.cwd.clone(),
            private: [self.private_paths(place), credentials].concat(),
            backup_dir: resolved(self.state_dir().into()).join(layout::FILE_BACKUPS),
            extra_dirs,
            grants: authority.grants.clone(),
            in_team: spec.in_team,
            gate: gate.map(|gate| Arc::new(gate.audited(&audit))),
            denied_paths: denied.clone(),
            denied_commands: denied,
            secrets,
        });
        let variables = self.credentials().into_iter().filter_map(|credential| match credential {
            Credential::Variable(name) => Some(name),
            Credential::File(_) | Credential::Command(_) | Credential::Anonymous => None,
        });
        // Tenon's own variables can hold headers and addresses with keys in them.
        let own = self.environment.texts().map(|(name, _)| name).filter(|name| name.starts_with("TENON_"));
        let sandbox = fields.sandbox.clone().unwrap_or_default();
        let mut passed = sandbox.env;
        passed.extend(authority.passed_env.iter().chain(&self.passed_env).cloned());
        passed.iter().try_for_each(|name| require_variable_name(name))?;
        let commands = CommandSettings {
            passed,
            helper: self.helper.clone(),
            lifetime_lock: self.lifetime_lock.clone(),
            limits: Limits {
                processes: sandbox.max_processes.map(u64::from),
                memory_mib: sandbox.max_memory_mib.map(u64::from),
            },
            confined: authority.confinement == Confinement::Sandbox,
            env: self.environment.variables.clone(),
            key_variables: variables.chain(own.map(String::from)).collect(),
            read: sandbox.read,
            reviewed: fields.command.clone(),
        };
        let settings = HostSettings {
            commands,
            tools: fields.tools.clone(),
            home: self.home.clone(),
            checkpoints_in: spec.checkpoints.then(|| self.state_dir().into()),
            allowed_tools: authority.tools.clone(),
            further_tools,
        };
        let host = LocalHost::new(Arc::clone(&scope), settings)?.audited(audit);
        chain.iter().for_each(|chain| host.fit_tools_to(&chain.primary.name));
        if !spec.project_context {
            host.ignore_project();
        }
        if spec.extensions && self.has_extensions {
            if self.may_have_servers(place) {
                host.add_source(Arc::new(self.servers_with_user(place, &scope.secrets, scope.user())));
            }
            host.add_source(Arc::new(Plugins::new(&Registry::in_home(&self.home), &host.programs())));
        }
        Ok((scope, host))
    }

    fn secret_files(&self, place: &Place, extra_dirs: &[PathBuf], masks: &Arc<Secrets>) -> Arc<SecretFiles> {
        let below = (place.cwd != place.root).then_some(&place.cwd);
        let folders = std::iter::once(&place.root).chain(below).chain(extra_dirs).cloned().collect();
        // Only its masks are used, which take in what Git has too.
        SecretFiles::new(folders, &self.private_paths(place), Arc::clone(masks), |_, _| None)
    }

    /// Every secret of the configuration, the environment and the files in this place. It blocks.
    pub fn all_secrets_in(&self, place: &Place) -> Secrets {
        let secrets = Arc::new(self.secrets_in(place));
        secrets.learn(&self.all_secrets());
        self.secret_files(place, &[], &secrets).search();
        Arc::unwrap_or_clone(secrets)
    }

    /// The secrets that a session in this place would mask from its start.
    pub fn secrets_in(&self, place: &Place) -> Secrets {
        let mut secrets = self.secrets(None);
        for credential in self.credentials() {
            if let (Credential::File(_), Ok(Some(key))) = (&credential, self.key(&credential)) {
                secrets.add_provider_key("KEY_FILE", &key);
            }
        }
        let secrets = Arc::new(secrets);
        self.secret_files(place, &[], &secrets).search_nearby();
        Arc::unwrap_or_clone(secrets)
    }

    /// What a diff of these changes must hide. It blocks.
    pub fn redaction(&self, place: &Place, changes: &[FileChange]) -> Result<Redaction, Fault> {
        let denied = self.fields.permissions.clone().unwrap_or_default().deny;
        Redaction::new(self.all_secrets_in(place), &denied, changes, |secrets, file| {
            secrets.add_file(".env".as_ref(), file)
        })
    }

    /// The provider keys, and the secrets of the environment.
    pub(crate) fn secrets(&self, chain: Option<&Chain>) -> Secrets {
        let mut secrets = Secrets::default();
        chain.iter().for_each(|chain| chain.add_secrets(&mut secrets));
        self.add_tokens(&mut secrets);
        for credential in self.credentials() {
            if let Credential::Variable(name) = &credential
                && let Ok(Some(key)) = self.key(&credential)
            {
                secrets.add_provider_key(name, &key);
            }
        }
        self.environment.texts().for_each(|(name, value)| secrets.add_variable(name, value));
        secrets
    }

    /// Tenon's state, configuration, key files and audit log. A folder that is the root cannot be hidden whole.
    fn private_paths(&self, place: &Place) -> Vec<PathBuf> {
        let own_entries = |folder: &Path| {
            let present = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
            let backups =
                present.filter(|name| name.as_encoded_bytes().starts_with(layout::DATABASE.as_bytes()));
            let names: BTreeSet<OsString> = layout::ALL.iter().map(OsString::from).chain(backups).collect();
            names.iter().map(|name| folder.join(name)).collect()
        };
        let folders = [self.state_dir().into(), self.home.clone()].into_iter().chain(self.hidden.clone());
        let state = folders.map(resolved).flat_map(|folder| match place.root == folder {
            true => own_entries(&folder),
            false => vec![folder],
        });
        let keys = self.credentials().into_iter().filter_map(|credential| match credential {
            Credential::File(path) => Some(path),
            Credential::Variable(_) | Credential::Command(_) | Credential::Anonymous => None,
        });
        let files =
            keys.chain([self.file.clone()]).chain(self.fields.audit.iter().flat_map(AuditSettings::files));
        let mut paths: Vec<_> = state.chain(files.map(resolved)).collect();
        paths.sort();
        paths.dedup_by(|inner, outer| {
            inner.starts_with(&*outer) && !(place.root.starts_with(outer) && inner.starts_with(&place.root))
        });
        paths
    }
}
