//! Jupyter notebooks, in format 4: their cells, and where each lies in the file.

mod edit;
mod show;

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use tenon_types::Fault;

pub(super) use self::edit::CellChange;
pub(super) use self::show::show;
use super::DECODE_ERROR;

pub(super) fn is_notebook(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ipynb"))
}

struct Notebook<'a> {
    text: &'a str,
    /// The list of the cells.
    list: &'a RawValue,
    cells: Vec<Cell<'a>>,
    /// Format 4.5 and later gives each cell an id, and earlier ones allow none.
    has_ids: bool,
}

struct Cell<'a> {
    whole: &'a RawValue,
    /// Its own, or else `cell-` and its place from 0.
    id: String,
    kind: String,
    source: &'a RawValue,
    outputs: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct NotebookFields<'a> {
    #[serde(borrow)]
    cells: &'a RawValue,
    #[serde(default)]
    nbformat_minor: u32,
}

#[derive(Deserialize)]
struct CellFields<'a> {
    id: Option<String>,
    cell_type: String,
    #[serde(borrow)]
    source: &'a RawValue,
    #[serde(borrow)]
    outputs: Option<&'a RawValue>,
}

impl<'a> Notebook<'a> {
    fn parse(bytes: &'a [u8], shown: &str) -> Result<Self, Fault> {
        let parse = || -> Result<Self, Box<dyn std::error::Error>> {
            let text = str::from_utf8(bytes)?;
            let fields: NotebookFields = serde_json::from_str(text)?;
            let mut cells = Vec::new();
            for (index, whole) in
                serde_json::from_str::<Vec<&RawValue>>(fields.cells.get())?.into_iter().enumerate()
            {
                let CellFields { id, cell_type, source, outputs } = serde_json::from_str(whole.get())?;
                joined(source).ok_or("a cell's source is not text")?;
                let id = id.unwrap_or_else(|| format!("cell-{index}"));
                cells.push(Cell { whole, id, kind: cell_type, source, outputs });
            }
            Ok(Self { text, list: fields.cells, cells, has_ids: fields.nbformat_minor >= 5 })
        };
        parse().map_err(|error| {
            Fault::new(DECODE_ERROR, format!("{shown} is not a valid notebook: {error}"))
                .hint("Search and commands show it as text, and an edit without `cell` changes that text.")
        })
    }

    /// Where in the file a value lies that was read from it.
    fn range_of(&self, value: &RawValue) -> Range<usize> {
        let start = value.get().as_ptr().addr() - self.text.as_ptr().addr();
        start..start + value.get().len()
    }
}

impl Cell<'_> {
    fn source(&self) -> String {
        joined(self.source).unwrap_or_default()
    }
}

/// A text that is stored whole, or as a list of its lines.
fn joined(value: &RawValue) -> Option<String> {
    let lines = || serde_json::from_str::<Vec<Cow<str>>>(value.get()).map(|lines| lines.concat());
    serde_json::from_str(value.get()).or_else(|_| lines()).ok()
}
