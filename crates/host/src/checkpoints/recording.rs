//! One running turn, from its first effect on. All of it blocks.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tenon_types::{CancellationToken, SessionId, TurnId};

use super::area::Area;
use super::comparison::{Comparison, Journal};
use super::journal::Change;
use super::node::{Gap, Node};
use super::slot::{Held, Marker, Slot};
use super::witness::{Occasion, Record, Witness};
use super::{Error, crash};
use crate::files::ignores::IgnoreCache;
use crate::lock;

/// Whose checkpoints they are, and where they go.
pub(super) struct Owner {
    pub state_dir: PathBuf,
    pub session: SessionId,
}

pub(super) struct Recording {
    pub area: Area,
    witness: Arc<Witness>,
    /// Without one, nothing is saved, and only the names of changed files are learnt.
    record: Option<(Record, Held)>,
    /// From the first effect on that the witness cannot hear.
    pub comparison: Option<Comparison>,
    /// The first and the last state of what the witness heard of, once the turn has ended.
    heard: Vec<Change>,
}

impl Recording {
    /// `is_busy` says whether processes of earlier turns are left.
    pub fn start(
        area: Area,
        owner: Option<(&Owner, &TurnId)>,
        witness: Arc<Witness>,
        is_busy: bool,
        cancel: &CancellationToken,
    ) -> Result<Self, Error> {
        let mut record = None;
        if let Some((Owner { state_dir, session }, id)) = owner {
            let slot = Slot::new(state_dir, session);
            let store = slot.bind(&area.root)?;
            let held = slot.hold()?;
            crash::settle(state_dir, &store, Some((session, &held)))?;
            let transaction = store.write(cancel)?;
            let turn = store.begin_turn(session, id, &area)?;
            transaction.commit()?;
            held.marker.mark(None);
            store.make_durable()?;
            record = Some((slot, Record { store: Mutex::new(store).into(), turn }, held));
        }
        witness.begin(
            area.clone(),
            record.as_ref().map(|(slot, record, _)| (slot, record.clone())),
            is_busy,
        )?;
        let record = record.map(|(_, record, held)| (record, held));
        Ok(Self { area, witness, record, comparison: None, heard: Vec::new() })
    }

    /// Only a comparison needs to know when an effect ran.
    pub fn marker(&self) -> Option<&Arc<Marker>> {
        self.record.as_ref().filter(|_| self.comparison.is_some()).map(|(_, held)| &held.marker)
    }

    pub fn after_command(&mut self, is_busy: bool) -> Result<(), Error> {
        self.witness.close(Occasion::Command { is_busy })
    }

    pub fn before_unseen(&mut self, cancel: &CancellationToken) -> Result<(), Error> {
        if self.comparison.is_none() {
            self.comparison =
                Some(with_journal(&self.record, |journal| Comparison::start(&self.area, journal, cancel))?);
        }
        self.compare(Comparison::before_effect)
    }

    /// Works on the comparison, if there is one.
    pub fn compare(
        &mut self,
        work: impl FnOnce(&mut Comparison, Journal) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(comparison) = &mut self.comparison else { return Ok(()) };
        with_journal(&self.record, |journal| work(comparison, journal))
    }

    /// Gives the paths that the tool may change.
    pub fn before_files(&mut self, paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
        self.compare(|comparison, journal| comparison.around_tool(journal, &[]))?;
        let mut all = Vec::new();
        for path in paths {
            all.extend(self.witness.before_tool(path)?);
        }
        Ok(all)
    }

    pub fn after_files(&mut self, paths: &[PathBuf], took_effect: bool) -> Result<(), Error> {
        self.witness.after_tool(paths, took_effect)?;
        self.compare(|comparison, journal| {
            comparison.around_tool(journal, if took_effect { paths } else { &[] })
        })
    }

    pub fn finish(&mut self, is_busy: bool) -> Result<(), Error> {
        let closed;
        (self.heard, closed) = self.witness.end(is_busy);
        closed?;
        self.compare(Comparison::finish)?;
        with_journal(&self.record, |journal| {
            let Some((store, turn)) = journal else { return Ok(()) };
            store.in_transaction(|| {
                store.end_turn(turn)?;
                if !is_busy {
                    store.forget_if_empty(turn)?;
                }
                store.tidy()
            })?;
            store.make_durable()
        })
    }

    /// Frees the session for an undo or the next turn, and gives the files that the turn changed.
    pub fn close(mut self) -> Vec<PathBuf> {
        self.record = None;
        let mut compared = BTreeMap::new();
        if let Some(mut comparison) = self.comparison {
            compared = std::mem::take(&mut comparison.changed);
            comparison.close();
        }
        let ignores = IgnoreCache::default();
        let mut rules = HashMap::new();
        let mut is_ignored = |path: &Path| {
            let Some(folder) = path.parent() else { return false };
            if !rules.contains_key(folder.as_os_str()) {
                rules.insert(
                    folder.as_os_str().to_owned(),
                    ignores.in_folder(folder, self.area.top_of(folder).unwrap_or(folder)),
                );
            }
            rules[folder.as_os_str()].as_ref().is_none_or(|rules| rules.ignore(path, false))
        };
        let changed = self
            .heard
            .into_iter()
            .chain(compared.into_iter().map(|(path, (before, after))| Change { path, before, after }));
        let is_news = |Change { path, before: old, after: new }: &Change| match (*old, *new) {
            _ if old == new => false,
            // They can be undone, but a list of the turn's work is better without build output.
            (Node::Absent, _) => new.is_file() && !is_ignored(path),
            (_, Node::Absent) if old.gap().is_some_and(|why| why != Gap::Cache) => true,
            _ => old.is_file() || new.is_file(),
        };
        changed.filter(is_news).map(|change| change.path).collect()
    }
}

fn with_journal<T>(record: &Option<(Record, Held)>, work: impl FnOnce(Journal) -> T) -> T {
    let store = record.as_ref().map(|(record, _)| (lock(&record.store), record.turn));
    work(store.as_ref().map(|(store, turn)| (&**store, *turn)))
}
