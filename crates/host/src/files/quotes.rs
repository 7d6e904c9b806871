//! Matching straight quotes to curly ones, which many models cannot write.

use memchr::memmem;

/// Each straight quote, with its opening and closing form.
const QUOTES: [[char; 3]; 2] = [['"', '“', '”'], ['\'', '‘', '’']];

fn straight(character: char) -> char {
    QUOTES.iter().find(|forms| forms.contains(&character)).map_or(character, |forms| forms[0])
}

/// Where `text` has `find` with quotes of either form, and how it is spelt there.
pub(super) fn spellings(text: &[u8], find: &str) -> Vec<(usize, String)> {
    let find: String = find.chars().map(straight).collect();
    if !find.contains(['"', '\'']) {
        return Vec::new();
    }
    let mut plain = Vec::with_capacity(text.len());
    // The places in `plain` that take two bytes more in `text`.
    let mut curly = Vec::new();
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            if straight(character) != character {
                curly.push(plain.len());
            }
            plain.extend(straight(character).encode_utf8(&mut [0; 4]).bytes());
        }
        plain.extend(chunk.invalid());
    }
    let in_text = |at: usize| at + 2 * curly.partition_point(|&place| place < at);
    let ranges = memmem::find_iter(&plain, &find).map(|at| in_text(at)..in_text(at + find.len()));
    ranges.map(|range| (range.start, String::from_utf8_lossy(&text[range]).into_owned())).collect()
}

/// `replace`, with the quotes of the text that it replaces.
pub(super) fn like(old: &str, replace: &str) -> String {
    let old: Vec<char> = old.chars().collect();
    let mut new: Vec<char> = replace.chars().collect();
    let is_same = |(old, new): &(&char, &char)| straight(**old) == straight(**new);
    let head = old.iter().zip(&new).take_while(is_same).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(is_same).count();
    for [plain, opening, closing] in QUOTES {
        let places =
            |text: &[char]| Vec::from_iter((0..text.len()).filter(|&at| straight(text[at]) == plain));
        let old_places = places(&old);
        let new_places = places(&new);
        let are_curly = !old_places.is_empty() && old_places.iter().all(|&at| old[at] != plain);
        for (index, &at) in new_places.iter().enumerate() {
            let from_end = new.len() - at;
            let before = at.checked_sub(1).map(|before| new[before]);
            new[at] = if new_places.len() == old_places.len() {
                old[old_places[index]]
            } else if at < head {
                old[at]
            } else if from_end <= tail {
                old[old.len() - from_end]
            } else if !are_curly || new[at] != plain {
                // Where the old text has straight ones too, they may be a program's.
                new[at]
            } else if before.is_none_or(|it| it.is_whitespace() || "([{“‘—".contains(it)) {
                opening
            } else {
                closing
            };
        }
    }
    new.into_iter().collect()
}
