//! The one catalog: the built-in tools, those of extensions, and which of them the model is offered.

mod search;
mod source;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use globset::{Glob, GlobSet};
use tenon_types::{Code, Fault, Grant, Materials, ToolResult, ToolSpec, text};

pub use self::source::{GivenTools, ServerStatus, SourceUpdate, ToolSource};
use crate::lock;
use crate::scope::Scope;
use crate::tool::Tool;

/// With more extension tools than this, the model searches for the ones that it wants.
const MOST_OFFERED: usize = 30;
/// Of those, the ones used last are offered. Some providers take no more than 128 tools.
const MOST_LOADED: usize = 64;
/// Starts the source of an extension's material.
const MATERIAL_MARK: &str = "extension: ";

pub struct CatalogEntry {
    pub spec: ToolSpec,
    /// The grant without which it is not offered.
    pub needs: Option<Grant>,
    /// Its calls need the user's approval, or `--allow-tool`.
    pub needs_approval: bool,
    pub(crate) tool: Arc<dyn Tool>,
}

impl CatalogEntry {
    pub(crate) fn of(tool: Arc<dyn Tool>) -> Self {
        Self { spec: tool.spec(), needs: tool.needs(), needs_approval: tool.needs_approval(), tool }
    }
}

pub(crate) struct Catalog {
    scope: Arc<Scope>,
    allowed: GlobSet,
    built_in: Vec<Arc<CatalogEntry>>,
    sources: Mutex<Vec<Arc<dyn ToolSource>>>,
    state: Mutex<CatalogState>,
}

#[derive(Default)]
struct CatalogState {
    /// By source.
    supplied: Vec<Vec<Arc<CatalogEntry>>>,
    /// Those of them that shadow no other.
    joined: Vec<Arc<CatalogEntry>>,
    starting: Vec<String>,
    /// For each built-in tool, whether it last wanted to be offered.
    wanted: Vec<bool>,
    /// The tools that the model has found or called, the latest last.
    loaded: Vec<String>,
    offered: Arc<[ToolSpec]>,
    /// For the next step.
    pending: Materials,
    /// The warnings that were given, and the tools that one named.
    warned: HashSet<String>,
}

impl CatalogState {
    /// Says whether it is new.
    fn load(&mut self, name: &str) -> bool {
        let is_new = self.loaded.extract_if(.., |loaded| loaded == name).count() == 0;
        self.loaded.push(name.into());
        self.loaded.drain(..self.loaded.len().saturating_sub(MOST_LOADED));
        is_new
    }

    fn warn(&mut self, warning: String) {
        if self.warned.insert(warning.clone()) {
            self.pending.warnings.push(warning);
        }
    }
}

impl Catalog {
    /// `allowed` are the globs of `--allow-tool`.
    pub fn new(scope: Arc<Scope>, built_in: Vec<CatalogEntry>, allowed: &[String]) -> Result<Self, Fault> {
        let globs: Result<Vec<_>, _> = allowed.iter().map(|glob| Glob::new(glob.trim())).collect();
        let allowed = globs.and_then(GlobSet::new).map_err(|error| {
            Fault::new(Code::INVALID_INPUT, format!("--allow-tool: {error}"))
                .hint("Give a tool's name, or a glob such as 'mcp__NAME__*'.")
        })?;
        let built_in = built_in.into_iter().map(Arc::new).collect();
        let catalog = Self { scope, allowed, built_in, sources: Mutex::default(), state: Mutex::default() };
        catalog.offer(&mut lock(&catalog.state));
        Ok(catalog)
    }

    /// One with only these of its entries, for a subagent.
    pub fn narrowed_to(&self, entries: Vec<Arc<CatalogEntry>>) -> Self {
        let (built_in, supplied): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| self.is_built_in(&entry.spec.name));
        let supplied = supplied.iter().filter(|entry| self.is_usable(entry));
        let source: Arc<dyn ToolSource> = GivenTools::new(supplied.map(|it| Arc::clone(&it.tool)).collect());
        Self {
            scope: Arc::clone(&self.scope),
            allowed: self.allowed.clone(),
            built_in,
            sources: vec![source].into(),
            state: Mutex::default(),
        }
    }

    pub fn add(&self, source: Arc<dyn ToolSource>) {
        lock(&self.sources).push(source);
    }

    pub fn sources(&self) -> Vec<Arc<dyn ToolSource>> {
        lock(&self.sources).clone()
    }

    pub fn is_built_in(&self, name: &str) -> bool {
        self.built_in.iter().any(|entry| entry.spec.name == name)
    }

    pub fn entries(&self) -> Vec<Arc<CatalogEntry>> {
        [&self.built_in[..], &lock(&self.state).joined].concat()
    }

    /// The same allocation for as long as it is the same list.
    pub fn offered(&self) -> Arc<[ToolSpec]> {
        Arc::clone(&lock(&self.state).offered)
    }

    /// Whether a call to it lacks an approval that no flag gives.
    pub fn must_ask(&self, entry: &CatalogEntry) -> bool {
        entry.needs_approval && !self.allowed.is_match(&entry.spec.name)
    }

    /// Whether a call to it can be allowed, at once or by asking.
    pub fn is_usable(&self, entry: &CatalogEntry) -> bool {
        entry.needs.is_none_or(|grant| self.scope.can_get(grant))
            && (self.scope.gate.is_some() || !self.must_ask(entry))
    }

    /// An extension's tool that is called is offered from then on.
    pub fn find(self: &Arc<Self>, name: &str) -> Option<Arc<CatalogEntry>> {
        let is_it = |entry: &&Arc<CatalogEntry>| entry.spec.name == name;
        if let Some(entry) = self.built_in.iter().find(is_it) {
            return Some(Arc::clone(entry));
        }
        if name == search::NAME && !lock(&self.sources).is_empty() {
            return Some(CatalogEntry::of(Arc::new(search::ToolSearch(Arc::clone(self)))).into());
        }
        let state = &mut *lock(&self.state);
        let entry = Arc::clone(state.joined.iter().find(is_it)?);
        if state.load(name) {
            self.offer(state);
        }
        Some(entry)
    }

    /// See [`ToolSource::ready`].
    pub async fn ready(&self) -> Result<(), Fault> {
        for source in self.sources() {
            source.ready().await.map_err(|mut fault| {
                self.scope.secrets.mask_in_place(&mut fault.message);
                fault
            })?;
        }
        Ok(())
    }

    /// See [`ToolSource::started`].
    pub async fn started(&self, name: Option<&str>) {
        for source in self.sources() {
            source.started(name).await;
        }
        self.refresh();
    }

    /// The refusal of a call that needs approval where nobody can be asked. The user is told too.
    pub fn unapproved(&self, name: &str) -> ToolResult {
        lock(&self.state)
            .warn(format!("A call was blocked. To allow it, run again with --allow-tool {name}"));
        let message = format!("{name} needs --allow-tool, which the user did not give");
        let fault = Fault::new(Code::PERMISSION_DENIED, message)
            .hint("Do what you can without it, and tell the user.");
        fault.into()
    }

    /// Hands the extensions their materials' sources, and gives the others.
    pub fn remember<'a>(&self, sources: &[&'a str]) -> Vec<&'a str> {
        let theirs: Vec<_> = sources.iter().filter_map(|source| source.strip_prefix(MATERIAL_MARK)).collect();
        self.sources().iter().for_each(|source| source.remember(&theirs));
        sources.iter().copied().filter(|source| !source.starts_with(MATERIAL_MARK)).collect()
    }

    /// Takes in what the extensions have brought, and gives their materials and warnings, masked.
    pub fn take_materials(&self) -> Materials {
        self.refresh();
        let mut pending = std::mem::take(&mut lock(&self.state).pending);
        pending.changed.iter_mut().for_each(|material| material.source.insert_str(0, MATERIAL_MARK));
        let texts =
            pending.changed.iter_mut().flat_map(|material| [&mut material.source, &mut material.text]);
        texts.chain(&mut pending.warnings).for_each(|text| self.scope.secrets.mask_in_place(text));
        pending
    }

    pub fn refresh(&self) {
        let updates: Vec<_> = self.sources().iter().map(|source| source.take_update()).collect();
        let state = &mut *lock(&self.state);
        state.supplied.resize_with(updates.len(), Vec::new);
        let mut starting = Vec::new();
        let mut has_changed = false;
        for (index, update) in updates.into_iter().enumerate() {
            if let Some(tools) = update.tools {
                state.supplied[index] = tools.into_iter().map(|tool| self.masked(tool).into()).collect();
                has_changed = true;
            }
            state.pending.changed.extend(update.materials);
            update.warnings.into_iter().for_each(|warning| state.warn(warning));
            starting.extend(update.starting);
        }
        if has_changed {
            self.join(state);
        }
        if has_changed || starting != state.starting || self.wanted() != state.wanted {
            state.starting = starting;
            self.offer(state);
        }
    }

    fn masked(&self, tool: Arc<dyn Tool>) -> CatalogEntry {
        let mut entry = CatalogEntry::of(tool);
        self.scope.secrets.mask_in_place(&mut entry.spec.description);
        if let Some(schema) = entry.spec.input_schema.as_object_mut() {
            self.scope.secrets.mask_object(schema);
        }
        entry
    }

    fn join(&self, state: &mut CatalogState) {
        let mut names: HashSet<_> =
            self.built_in.iter().map(|entry| entry.spec.name.as_str()).chain([search::NAME]).collect();
        let (joined, shadows): (Vec<_>, Vec<_>) =
            state.supplied.iter().flatten().partition(|entry| names.insert(&entry.spec.name));
        let shadows = shadows.iter().map(|entry| {
            format!("An extension's tool {} is left out: another has that name", entry.spec.name)
        });
        let mut warnings: Vec<_> = shadows.collect();
        // Whoever has used the flag knows it.
        let withheld = joined.iter().filter(|entry| entry.needs_approval && self.scope.gate.is_none());
        let withheld: Vec<_> = withheld
            .map(|entry| entry.spec.name.as_str())
            .filter(|name| state.warned.insert((*name).into()))
            .collect();
        if self.allowed.is_empty() && !withheld.is_empty() {
            let names = text::line(&withheld.join(", "), 160);
            warnings
                .push(format!("Not offered without --allow-tool GLOB, as they may have effects: {names}"));
        }
        state.joined = joined.into_iter().cloned().collect();
        warnings.into_iter().for_each(|warning| state.warn(warning));
    }

    fn wanted(&self) -> Vec<bool> {
        self.built_in.iter().map(|entry| entry.tool.is_offered()).collect()
    }

    fn offer(&self, state: &mut CatalogState) {
        state.wanted = self.wanted();
        let usable: Vec<_> = state.joined.iter().filter(|entry| self.is_usable(entry)).collect();
        let are_many = usable.len() > MOST_OFFERED;
        let hidden: Vec<_> = usable.iter().filter(|_| are_many).map(|entry| &*entry.spec.name).collect();
        let search = (are_many || !state.starting.is_empty()).then(|| search::spec(&hidden, &state.starting));
        let wanted = self.built_in.iter().zip(&state.wanted).filter(|(_, is_wanted)| **is_wanted);
        let built_in = wanted.map(|(entry, _)| entry).filter(|entry| self.is_usable(entry));
        let shown = usable.iter().filter(|entry| !are_many || state.loaded.contains(&entry.spec.name));
        let specs = built_in.map(|entry| entry.spec.clone()).chain(search);
        let offered: Arc<[_]> = specs.chain(shown.map(|entry| entry.spec.clone())).collect();
        if offered != state.offered {
            state.offered = offered;
        }
    }
}
