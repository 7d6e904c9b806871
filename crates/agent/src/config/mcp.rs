//! Which MCP servers there are: the user's, a caller's, and the project's once the user trusts them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tenon_extensions::mcp::{McpDefinition, McpOrigin, ServerEnvironment, ServerFields, Servers};
use tenon_types::{Approver, Digest, Fault, Place, Secrets, layout, text};

use super::{Config, Source, file, invalid, validate};

const PROJECT_FILE: &str = ".mcp.json";
const EXAMPLE: &str = r#"For example: {"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}"#;

/// A project's `.mcp.json`, as it was when it was read.
pub struct ProjectServers {
    pub path: PathBuf,
    pub servers: BTreeMap<String, ServerFields>,
    /// Each entry that cannot be read, with the cause.
    flaws: Vec<String>,
    /// Holds the digest of the servers that the user trusts in this root.
    record: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProjectFile {
    mcp_servers: BTreeMap<String, Value>,
}

impl ProjectServers {
    /// Of all that Tenon reads from the file, so that its layout and comments do not count.
    fn digest(&self) -> Digest {
        Digest::of(json!(self.servers).to_string())
    }

    /// Names the entries that are left out, if there are any.
    pub fn left_out(&self, secrets: &Secrets) -> Option<String> {
        let flaws = text::line(&secrets.mask(&self.flaws.join("; ")), 2000);
        (!flaws.is_empty()).then(|| format!("Left out of {PROJECT_FILE}: {flaws}"))
    }

    pub fn is_trusted(&self) -> bool {
        file::read_text(&self.record).is_ok_and(|text| text.as_deref() == Some(self.digest().as_str()))
    }

    pub fn trust(&self) -> Result<(), Fault> {
        file::save(&self.record, self.digest().as_str())
    }
}

impl Config {
    fn trust_record(&self, place: &Place) -> PathBuf {
        let root = Digest::of(place.root.as_os_str().as_encoded_bytes());
        self.home.join(layout::MCP).join("trust").join(root.as_str())
    }

    /// Withdraws the trust in the project's servers, and says whether there was any.
    pub fn distrust(&self, place: &Place) -> Result<bool, Fault> {
        let record = self.trust_record(place);
        match std::fs::remove_file(&record) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(invalid(format!("{} cannot be removed: {error}", record.display()))),
            Ok(()) => Ok(true),
        }
    }

    /// Other clients read the same file, so fields that only they know are passed over.
    pub fn project_servers(&self, place: &Place) -> Result<Option<ProjectServers>, Fault> {
        let path = place.root.join(PROJECT_FILE);
        let Some(text) = path.is_file().then(|| file::read_text(&path)).transpose()?.flatten() else {
            return Ok(None);
        };
        let known = json!(ServerFields::default());
        let mut servers = BTreeMap::new();
        let mut flaws = Vec::new();
        for (name, entry) in file::parse_as::<ProjectFile>(&path, &text, EXAMPLE)?.mcp_servers {
            let place = format!("server {name:?}");
            let Value::Object(mut entry) = entry else {
                flaws.push(format!("{place}: it is not an object"));
                continue;
            };
            ServerFields::tidy(&mut entry);
            entry.retain(|field, _| known.get(field).is_some());
            if let Some(Value::Object(oauth)) = entry.get_mut("oauth") {
                let known = json!(tenon_extensions::mcp::OAuthFields::default());
                oauth.retain(|field, _| known.get(field).is_some());
            }
            match validate::deserialize(&entry.into()) {
                Ok(fields) => drop(servers.insert(name, fields)),
                Err(problem) => flaws.push(problem.in_other_file(&place, EXAMPLE).message),
            }
        }
        Ok(Some(ProjectServers { path, servers, flaws, record: self.trust_record(place) }))
    }

    /// Whether a session in this place may have any server. It reads no file.
    pub fn may_have_servers(&self, place: &Place) -> bool {
        self.fields.mcp_servers.as_ref().is_some_and(|servers| !servers.is_empty())
            || !self.further_servers.is_empty()
            || place.root.join(PROJECT_FILE).is_file()
    }

    /// The servers of a session in this place, none of them started. `secrets` learn theirs.
    pub fn servers(&self, place: &Place, secrets: &Arc<Secrets>) -> Servers {
        self.servers_with_user(place, secrets, None)
    }

    /// [`Config::servers`], which can put questions to this user.
    pub(crate) fn servers_with_user(
        &self,
        place: &Place,
        secrets: &Arc<Secrets>,
        user: Option<Arc<dyn Approver>>,
    ) -> Servers {
        let mut notices = Vec::new();
        let project = self.project_servers(place);
        let left_out = project.iter().flatten().find_map(|project| project.left_out(secrets));
        let project = match project {
            Ok(Some(project)) if project.servers.is_empty() || project.is_trusted() => project.servers,
            Ok(None) => BTreeMap::new(),
            Err(fault) => {
                notices.push(format!("No server of the project is used: {}", secrets.mask(&fault.message)));
                BTreeMap::new()
            }
            Ok(Some(_)) => {
                notices.push(format!(
                    "The servers in {PROJECT_FILE} are not used until you run `tenon mcp trust`"
                ));
                BTreeMap::new()
            }
        };
        notices.extend(left_out);
        let base = match self.source("mcpServers") {
            Some(Source::File) => self.file.parent().unwrap_or(&self.home),
            _ => &self.environment.current_dir,
        };
        // Later ones replace earlier ones, so a project cannot take the name of a server of the user's.
        let mut definitions = BTreeMap::new();
        for (servers, origin, base) in [
            (project, McpOrigin::Project, &*place.root),
            (self.fields.mcp_servers.clone().unwrap_or_default(), McpOrigin::User, base),
            (self.further_servers.clone(), McpOrigin::Caller, &place.cwd),
        ] {
            for (name, fields) in servers {
                definitions.insert(name.clone(), McpDefinition { name, fields, origin, base: base.into() });
            }
        }
        let is_withheld = self.is_withheld(secrets);
        let inherited = self
            .environment
            .texts()
            .filter(|(name, value)| *name == "TENON_HOME" || !is_withheld(name, value));
        let around = ServerEnvironment {
            root: place.root.clone(),
            folder: self.home.join(layout::MCP),
            helper: self.helper.clone(),
            variables: self.environment.variables.clone(),
            inherited: inherited.map(|(name, value)| (name.into(), value.into())).collect(),
            secrets: Arc::clone(secrets),
            user,
            web: tenon_models::HttpClients::default(),
        };
        Servers::new(definitions.into_values().collect(), around, notices)
    }
}
