//! Changing cells. New JSON is laid out like the file's, and no byte around it changes.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};
use tenon_types::{Digest, Fault, Object, text};

use super::show::LEFT_OUT;
use super::{Cell, Notebook};
use crate::files::change::RefusedChange;
use crate::files::edit::{AMBIGUOUS_MATCH, EditedText, NO_MATCH, TextEdit};
use crate::files::{Files, invalid};

/// The arguments of `Edit` that only a notebook takes.
#[derive(Deserialize)]
pub(in crate::files) struct CellChange {
    cell: Option<String>,
    cell_type: Option<CellKind>,
    edit_mode: Option<EditMode>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CellKind {
    Code,
    Markdown,
    Raw,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum EditMode {
    Replace,
    /// After `cell`, or at the start.
    Insert,
    Delete,
}

/// New text for a part of the file.
type Splice = (Range<usize>, String);

impl CellChange {
    pub fn is_given(&self) -> bool {
        self.id().is_some() || self.edit_mode.is_some() || self.cell_type.is_some()
    }

    fn id(&self) -> Option<&str> {
        self.cell.as_deref().filter(|id| !id.is_empty())
    }
}

impl CellKind {
    fn name(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::Markdown => "markdown",
            Self::Raw => "raw",
        }
    }
}

impl Files {
    /// Replaces, inserts or deletes a whole cell.
    pub(in crate::files) fn change_cell(
        &self,
        path: &Path,
        text: &[u8],
        change: &CellChange,
        source: Option<&str>,
    ) -> Result<EditedText, Fault> {
        let notebook = Notebook::parse(text, &self.show(path))?;
        let index = change.id().map(|id| notebook.index_of(id)).transpose()?;
        let source =
            source.ok_or_else(|| invalid("`replace` is missing").hint("Give the cell's whole text."));
        let (splice, done) = match (change.edit_mode.unwrap_or(EditMode::Replace), index) {
            (EditMode::Insert, _) => {
                let source = source?;
                self.check_source(source, "")?;
                let place = index.map_or(0, |index| index + 1);
                let (splice, id) = notebook.insert(place, change.cell_type.unwrap_or(CellKind::Code), source);
                (splice, format!("The new cell is {id}."))
            }
            (_, None) => return Err(invalid("`cell` is missing").hint("Read shows each cell's id.")),
            (EditMode::Delete, Some(index)) => {
                (notebook.delete(index), format!("Cell {} is deleted.", notebook.cells[index].id))
            }
            (EditMode::Replace, Some(index)) => {
                let source = source?;
                let cell = &notebook.cells[index];
                self.check_source(source, &cell.source())?;
                let splice = match change.cell_type.filter(|kind| kind.name() != cell.kind) {
                    Some(kind) => notebook.retype(cell, kind, source),
                    None => notebook.set_source(cell, source),
                };
                (splice, format!("Cell {} has the new text.", cell.id))
            }
        };
        Ok(EditedText { text: notebook.spliced([splice]), replacements: 1, excerpt: done })
    }

    /// Makes an edit in the source of the cells, as `Read` shows it. If none has it, it is one of the file's JSON.
    pub(in crate::files) fn edit_cells(
        &self,
        path: &Path,
        text: &[u8],
        change: &CellChange,
        edit: &TextEdit,
    ) -> Result<EditedText, RefusedChange> {
        if change.cell_type.is_some() || matches!(change.edit_mode, Some(EditMode::Insert | EditMode::Delete))
        {
            return Err(invalid("`cell_type` and `edit_mode` are for a whole cell")
                .hint("Leave out `find`.")
                .into());
        }
        let shown = self.show(path);
        let notebook = match Notebook::parse(text, &shown) {
            Err(_) if !change.is_given() => return self.edit_text(path, &shown, text, edit),
            parsed => parsed?,
        };
        let chosen = change.id().map(|id| notebook.index_of(id)).transpose()?;
        let mut edited = Vec::new();
        for cell in chosen.map_or(&notebook.cells[..], |index| &notebook.cells[index..=index]) {
            match self.edit_text(
                path,
                &format!("cell {} of {shown}", cell.id),
                cell.source().as_bytes(),
                edit,
            ) {
                Ok(source) => edited.push((cell, source)),
                Err(refusal) if chosen.is_none() && is_no_match(&refusal) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        let Some((first, EditedText { excerpt, .. })) = edited.first() else {
            return self.edit_text(path, &shown, text, edit).map_err(|refusal| match is_no_match(&refusal) {
                true => {
                    let sources: Vec<_> = notebook.cells.iter().map(Cell::source).collect();
                    self.no_match("`find`", &shown, sources.join("\n").as_bytes(), &edit.find).into()
                }
                false => refusal,
            });
        };
        if edited.len() > 1 && edit.all != Some(true) {
            let ids: Vec<_> = edited.iter().map(|(cell, _)| cell.id.as_str()).collect();
            let message =
                format!("`find` occurs in several cells of {shown}: {}", text::line(&ids.join(", "), 400));
            return Err(Fault::new(AMBIGUOUS_MATCH, message)
                .hint("Set `cell` to the one you mean, or set `all`.")
                .into());
        }
        let splices =
            edited.iter().map(|(cell, new)| notebook.set_source(cell, &String::from_utf8_lossy(&new.text)));
        Ok(EditedText {
            text: notebook.spliced(splices),
            replacements: edited.iter().map(|(_, new)| new.replacements).sum(),
            excerpt: format!("[{} cell {}]\n{excerpt}", first.kind, first.id),
        })
    }

    fn check_source(&self, new: &str, old: &str) -> Result<(), Fault> {
        if new.contains(LEFT_OUT) && !old.contains(LEFT_OUT) {
            return Err(invalid("[left out] only stands for data in the cell, and cannot take its place")
                .hint("Use `find` to change the text before or after it."));
        }
        self.check_new_text(new, old.as_bytes(), new.as_bytes())
    }
}

fn is_no_match(RefusedChange(result): &RefusedChange) -> bool {
    result.error.as_ref().is_some_and(|fault| fault.code == NO_MATCH)
}

impl Notebook<'_> {
    /// By its id, or by its place from 0, as `3` or `cell-3`.
    fn index_of(&self, id: &str) -> Result<usize, Fault> {
        let place = || id.trim_start_matches("cell-").parse().ok().filter(|place| *place < self.cells.len());
        self.cells.iter().position(|cell| cell.id == id).or_else(place).ok_or_else(|| {
            let ids: Vec<_> = self.cells.iter().map(|cell| cell.id.as_str()).collect();
            invalid(format!("The notebook has no cell {:?}", text::line(id, 80)))
                .hint(format!("Its cells are: {}.", text::line(&ids.join(", "), 2000)))
        })
    }

    fn set_source(&self, cell: &Cell<'_>, source: &str) -> Splice {
        let range = self.range_of(cell.source);
        let value = if cell.source.get().starts_with('"') { source.into() } else { lines(source) };
        let json = self.laid_out(&value, self.indent_at(range.start));
        (range, json)
    }

    /// Only code has outputs, and only other kinds have attachments.
    fn retype(&self, cell: &Cell<'_>, kind: CellKind, source: &str) -> Splice {
        let mut fields: Object = serde_json::from_str(cell.whole.get()).unwrap_or_default();
        let is_code = matches!(kind, CellKind::Code);
        fields.retain(|name, _| {
            name != "outputs" && name != "execution_count" && !(is_code && name == "attachments")
        });
        let range = self.range_of(cell.whole);
        let json = self.laid_out(&cell_of(fields, kind, source), self.indent_at(range.start));
        (range, json)
    }

    /// Also gives the new cell's id.
    fn insert(&self, place: usize, kind: CellKind, source: &str) -> (Splice, String) {
        let mut fields = Object::from_iter([("metadata".into(), json!({}))]);
        let mut id = format!("cell-{place}");
        if self.has_ids {
            // It must be the same each time that the change is worked out.
            id = text::head(Digest::of(format!("{place}{source}{}", self.text)).as_str(), 8).into();
            fields.insert("id".into(), id.as_str().into());
        }
        let cell = cell_of(fields, kind, source);
        let Some(neighbour) = self.cells.get(place.saturating_sub(1)) else {
            let list = self.range_of(self.list);
            let json = self.laid_out(&json!([cell]), self.indent_at(list.start));
            return ((list, json), id);
        };
        let Range { start, end } = self.range_of(neighbour.whole);
        let json = self.laid_out(&cell, self.indent_at(start));
        let gap = &self.text[self.text[..start].trim_end().len()..start];
        let splice = if place == 0 {
            (start..start, format!("{json},{gap}"))
        } else {
            (end..end, format!(",{gap}{json}"))
        };
        (splice, id)
    }

    fn delete(&self, index: usize) -> Splice {
        let range = |index: usize| self.range_of(self.cells[index].whole);
        match index {
            _ if self.cells.len() == 1 => (self.range_of(self.list), "[]".into()),
            0 => (range(0).start..range(1).start, String::new()),
            _ => (range(index - 1).end..range(index).end, String::new()),
        }
    }

    /// The blanks that start the line of this place.
    fn indent_at(&self, at: usize) -> &str {
        let line = &self.text[self.text[..at].rfind('\n').map_or(0, |end| end + 1)..at];
        &line[..line.len() - line.trim_start().len()]
    }

    fn laid_out(&self, value: &Value, indent: &str) -> String {
        let list = self.range_of(self.list).start;
        let Some(line_end) = self.text[..list].rfind('\n') else { return value.to_string() };
        let ending = if self.text[..line_end].ends_with('\r') { "\r\n" } else { "\n" };
        let mut json = Vec::new();
        let formatter = PrettyFormatter::with_indent(self.indent_at(list).as_bytes());
        match value.serialize(&mut Serializer::with_formatter(&mut json, formatter)) {
            Ok(()) => String::from_utf8_lossy(&json).replace('\n', &format!("{ending}{indent}")),
            Err(_) => value.to_string(),
        }
    }

    /// The splices are in the file's order.
    fn spliced(&self, splices: impl IntoIterator<Item = Splice>) -> Vec<u8> {
        let mut text = String::new();
        let mut from = 0;
        for (range, new) in splices {
            text += &self.text[from..range.start];
            text += &new;
            from = range.end;
        }
        (text + &self.text[from..]).into_bytes()
    }
}

fn lines(source: &str) -> Value {
    source.split_inclusive('\n').collect()
}

/// With its keys sorted, as Jupyter writes them.
fn cell_of(mut fields: Object, kind: CellKind, source: &str) -> Value {
    fields.extend([("cell_type".into(), kind.name().into()), ("source".into(), lines(source))]);
    if matches!(kind, CellKind::Code) {
        fields.extend([("execution_count".into(), Value::Null), ("outputs".into(), json!([]))]);
    }
    fields.sort_keys();
    fields.into()
}
