//! Ranking names against a few typed letters.

/// Higher is better. `None` unless the query's letters occur in the candidate, in order and in any case.
pub fn score(query: &str, candidate: &str) -> Option<i64> {
    let name = candidate.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1);
    let in_name = letters(query, &candidate[name..]).map(|score| score + 40);
    Some(in_name.or_else(|| letters(query, candidate))? - candidate.len() as i64 / 4)
}

/// The best of the candidates, best first. Equals keep their order.
pub fn best<'a, T>(query: &str, all: &'a [T], name: impl Fn(&T) -> &str, most: usize) -> Vec<&'a T> {
    let mut found: Vec<_> = all.iter().filter_map(|one| Some((score(query, name(one))?, one))).collect();
    found.sort_by_key(|(score, _)| -score);
    found.into_iter().take(most).map(|(_, one)| one).collect()
}

/// The best match from any of the places where the first letter stands.
fn letters(query: &str, text: &str) -> Option<i64> {
    let Some(first) = query.chars().next() else { return Some(0) };
    let starts = text.char_indices().filter(|&(_, letter)| same(letter, first)).take(8);
    starts.map_while(|(start, _)| from(query, text, start)).max()
}

/// Letters count more in a row, and at the start of a word.
fn from(query: &str, text: &str, start: usize) -> Option<i64> {
    let mut wanted = query.chars().peekable();
    let mut before = text[..start].chars().next_back();
    let mut score = 0;
    let mut in_a_row = false;
    for letter in text[start..].chars() {
        let starts_word = before
            .is_none_or(|before| !before.is_alphanumeric() || before.is_lowercase() && letter.is_uppercase());
        let matches = wanted.next_if(|&wanted| same(letter, wanted)).is_some();
        score += if matches { 10 * i64::from(in_a_row) + 8 * i64::from(starts_word) } else { -1 };
        if wanted.peek().is_none() {
            return Some(score);
        }
        before = Some(letter);
        in_a_row = matches;
    }
    None
}

fn same(a: char, b: char) -> bool {
    if a.is_ascii() { a.eq_ignore_ascii_case(&b) } else { a.to_lowercase().eq(b.to_lowercase()) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_beats_a_path_and_a_run_beats_scattered_letters() {
        let files = ["domain/login.rs", "main/util.rs", "docs/x.md", "src/Main.rs", "src/my_animation.rs"];
        let best = super::best("main", &files, |file| file, 3);
        assert_eq!(best, [&"src/Main.rs", &"src/my_animation.rs", &"main/util.rs"]);
        assert_eq!(super::best("ÜB", &["a", "über"], |file| file, 3), [&"über"]);
    }
}
