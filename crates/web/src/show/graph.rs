//! The items as a dependency graph, from left to right.
//!
//! An edge that skips a column passes through a gap of its own there, so it never seems to touch an item.

use std::collections::{BTreeMap, HashMap, HashSet};

use maud::{Markup, html};
use tenon_ops::ItemLine;
use unicode_width::UnicodeWidthChar;

use super::{Tone, local, within};

const WIDTH: usize = 208;
const HEIGHT: usize = 56;
const ACROSS: usize = WIDTH + 44;
const GAP: usize = 12;
/// Items without any edge fill rows of at least so many.
const COLUMNS: usize = 3;
const MOST_ITEMS: usize = 300;
const TITLE_CELLS: usize = 22;

/// An item, or the edges from it as they pass through a later column.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Cell {
    column: usize,
    item: usize,
}

impl Cell {
    /// Of its height.
    fn half(self, columns: &[usize]) -> usize {
        if columns[self.item] == self.column { HEIGHT / 2 } else { 0 }
    }
}

struct Layout {
    /// Of each item.
    columns: Vec<usize>,
    /// The height of each place's middle.
    middles: HashMap<Cell, usize>,
    /// For each place, those that lead to it.
    edges: BTreeMap<Cell, Vec<Cell>>,
}

pub fn graph(all: &[ItemLine]) -> Markup {
    let mut items: Vec<_> = all.iter().collect();
    items.sort_by_key(|item| item.status != "open");
    items.truncate(MOST_ITEMS);
    items.sort_by_key(|item| item.id);
    let position = |id| items.binary_search_by_key(id, |item| item.id).ok();
    let after: Vec<Vec<_>> =
        items.iter().map(|item| item.after.iter().filter_map(position).collect()).collect();
    let Layout { columns, middles, edges } = Layout::of(&after);
    let width = columns.iter().max().unwrap_or(&0) * ACROSS + WIDTH + 4;
    let height = middles.iter().map(|(place, middle)| middle + place.half(&columns)).max().unwrap_or(0) + 4;
    let middle = |place: &Cell| middles.get(place).copied().unwrap_or(0);
    html! {
        .scroll tabindex="0" role="group" aria-label="The items and their dependencies" {
            svg.graph width=(width) height=(height) viewBox={ "-2 -2 " (width) " " (height) } {
                @for (to, sources) in &edges {
                    @let x = to.column * ACROSS;
                    @let y = middle(to);
                    @let is_item = columns[to.item] == to.column;
                    @let left = x - (ACROSS - WIDTH);
                    @let bend = x - (ACROSS - WIDTH) / 2;
                    @for from in sources {
                        @let start = middle(from);
                        path.edge.met[items[from.item].status == "accepted"]
                            d=(format!("M{left} {start}C{bend} {start} {} {y} {} {y}{}", bend - 6, x - 6, if is_item { "h5m-5-4 5 4-5 4".into() } else { format!("h{}", WIDTH + 6) })) {}
                    }
                }
                @for (index, item) in items.iter().enumerate() {
                    @let place = Cell { column: columns[index], item: index };
                    (node(item, place.column * ACROSS, middle(&place) - HEIGHT / 2))
                }
            }
        }
        @if all.len() > items.len() {
            p.muted { "The graph has " (items.len()) " of " (all.len()) " items, the open ones first. Delivery lists all." }
        }
    }
}

fn node(item: &ItemLine, x: usize, y: usize) -> Markup {
    let after: Vec<_> = item.after.iter().map(local).collect();
    let stage = within(tenon_tasks::RecordId::task(item.id), &item.stage);
    html! {
        a.node.(Tone::of_item(item).class()).retired[item.status == "retired"] id=(local(item.id)) href=(item.id) {
            title { (item.title) @if !after.is_empty() { " (after " (after.join(", ")) ")" } }
            rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="8" {}
            svg x=(x) y=(y) width=(WIDTH - 6) height=(HEIGHT) {
                text.name x="12" y="23" { (fit(&item.title)) }
                circle cx="16" cy="39" r="3.5" {}
                text.stage x="25" y="43" { (local(item.id)) " · " (stage) }
            }
        }
    }
}

fn fit(title: &str) -> String {
    let mut cells = 0;
    let fits = |character: &char| {
        cells += character.width().unwrap_or(1);
        cells <= TITLE_CELLS
    };
    let kept: String = title.chars().take_while(fits).collect();
    if kept.len() < title.len() { format!("{}…", kept.trim_end()) } else { kept }
}

impl Layout {
    /// `after` has each item's dependencies, among which is no cycle.
    fn of(after: &[Vec<usize>]) -> Self {
        let mut known = vec![None; after.len()];
        let mut columns: Vec<_> = (0..after.len()).map(|item| depth(after, item, &mut known)).collect();
        let mut edges = BTreeMap::<Cell, Vec<Cell>>::new();
        for (item, sources) in after.iter().enumerate() {
            for &source in sources {
                let mut to = Cell { column: columns[item], item };
                while to.column > columns[source] {
                    let from = Cell { column: to.column - 1, item: source };
                    edges.entry(to).or_default().push(from);
                    if edges.contains_key(&from) {
                        break;
                    }
                    to = from;
                }
            }
        }
        let needed: HashSet<_> = after.iter().flatten().collect();
        let (roots, alone): (Vec<_>, Vec<_>) =
            (0..after.len()).filter(|&item| after[item].is_empty()).partition(|item| needed.contains(item));
        let mut middles: HashMap<_, _> = (roots.iter().enumerate())
            .map(|(row, &item)| (Cell { column: 0, item }, row * (HEIGHT + GAP) + HEIGHT / 2))
            .collect();
        // Each lies as near to the mean of its sources as those above it allow.
        let places: Vec<_> = edges.iter().collect();
        for column in places.chunk_by(|one, next| one.0.column == next.0.column) {
            let mean =
                |from: &[Cell]| from.iter().filter_map(|it| middles.get(it)).sum::<usize>() / from.len();
            let mut wishes: Vec<_> = column.iter().map(|(place, from)| (mean(from), **place)).collect();
            wishes.sort();
            let mut free = 0;
            let mut placed = Vec::new();
            for (wish, place) in wishes {
                let half = place.half(&columns);
                let middle = wish.max(free + half);
                placed.push((place, middle, middle - wish));
                free = middle + half + GAP;
            }
            // That has only pushed them down, so all move up by the mean, as far as there is room.
            let room = placed.first().map_or(0, |(place, middle, _)| middle - place.half(&columns));
            let lift = room.min(placed.iter().map(|(.., push)| push).sum::<usize>() / placed.len());
            middles.extend(placed.into_iter().map(|(place, middle, _)| (place, middle - lift)));
        }
        let top =
            middles.iter().map(|(place, middle)| middle + place.half(&columns) + GAP).max().unwrap_or(0);
        let across = columns.iter().max().map_or(0, |last| last + 1).clamp(COLUMNS, 2 * COLUMNS);
        for (index, item) in alone.into_iter().enumerate() {
            columns[item] = index % across;
            let middle = top + index / across * (HEIGHT + GAP) + HEIGHT / 2;
            middles.insert(Cell { column: columns[item], item }, middle);
        }
        Self { columns, middles, edges }
    }
}

/// The length of the longest chain before an item.
fn depth(after: &[Vec<usize>], item: usize, known: &mut [Option<usize>]) -> usize {
    if let Some(depth) = known[item] {
        return depth;
    }
    known[item] = Some(0);
    let depth = after[item].iter().map(|&source| depth(after, source, known) + 1).max().unwrap_or(0);
    *known[item].insert(depth)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_go_one_column_to_the_right_and_nothing_overlaps() {
        // A diamond, an edge that skips it, a dependency on a later item, and four items by themselves.
        let after = [
            vec![],
            vec![0],
            vec![0],
            vec![1, 2],
            vec![0, 3],
            vec![6],
            vec![],
            vec![],
            vec![],
            vec![],
            vec![],
        ];
        let Layout { columns, middles, edges } = Layout::of(&after);
        assert_eq!(columns, [0, 1, 1, 2, 3, 1, 0, 0, 1, 2, 3]);
        assert_eq!(middles.len(), after.len() + 2);
        assert!(edges.iter().all(|(to, from)| from.iter().all(|from| from.column + 1 == to.column)));
        let half = |place: &Cell| place.half(&columns);
        for (one, y) in &middles {
            let others = middles.iter().filter(|(other, _)| other.column == one.column && *other != one);
            others.for_each(|(other, z)| assert!(y.abs_diff(*z) > half(one) + half(other)));
        }
    }
}
