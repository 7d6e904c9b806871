//! Where a value ends, in the formats of settings.

pub(super) const LINE_ENDS: [char; 2] = ['\n', '\r'];

pub(super) fn until(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    &text[..text.find(is_end).unwrap_or(text.len())]
}

pub(super) fn first_line(text: &str) -> &str {
    until(text, |letter| LINE_ENDS.contains(&letter))
}

/// What is between the quotes with which `text` starts.
pub(super) fn quoted(text: &str) -> Option<&str> {
    let quote =
        ["\"\"\"", "'''", "\\\"", "\"", "'", "`"].into_iter().find(|quote| text.starts_with(quote))?;
    let inner = &text[quote.len()..];
    let is_escaped = |at: usize| quote == "\"" && (at - inner[..at].trim_end_matches('\\').len()) % 2 == 1;
    let (end, _) = inner.match_indices(quote).find(|(at, _)| !is_escaped(*at))?;
    let next = inner[end + quote.len()..].chars().next();
    next.is_none_or(|next| next.is_whitespace() || ",;})]#".contains(next)).then_some(&inner[..end])
}

/// The lines of a YAML block or a here-document, if `text` starts with the mark of one.
pub(super) fn block(text: &str, indent: usize) -> Option<&str> {
    let mark = first_line(text);
    let below = &text[mark.len()..];
    let mark = mark.trim_end();
    let end = mark.strip_prefix("<<").map(|end| end.trim_matches(['-', '\'', '"']));
    if end.is_none() && !matches!(mark, "|" | "|-" | "|+" | ">" | ">-") {
        return None;
    }
    let is_inside = |line: &&str| match end {
        Some(end) => line.trim() != end,
        None => line.trim().is_empty() || line.len() - line.trim_start().len() > indent,
    };
    Some(below[..below.split_inclusive('\n').take_while(is_inside).map(str::len).sum()].trim())
}

/// The map in braces with which `text` starts, or the YAML lines below it. It is empty if there is neither.
pub(super) fn map(text: &str, indent: usize) -> &str {
    if text.starts_with('{') {
        return until(text, |letter| letter == '}');
    }
    let is_inside = |line: &&str| line.trim().is_empty() || line.len() - line.trim_start().len() > indent;
    let below = text.split_inclusive('\n').take_while(is_inside);
    &text[..if text.starts_with(LINE_ENDS) { below.map(str::len).sum() } else { 0 }]
}

/// The default in Ruby such as `<%= ENV.fetch("NAME") { "default" } %>`.
pub(super) fn erb_fallback(value: &str) -> Option<&str> {
    let code = value.strip_prefix("<%")?;
    ["{", "||", ","].iter().find_map(|sign| quoted(code.split_once(sign)?.1.trim_start()))
}

/// The items of the YAML list below, or of the list of strings, with which `text` starts.
pub(super) fn list(text: &str) -> Vec<&str> {
    let mut items = Vec::new();
    if let Some(mut rest) = text.strip_prefix('[') {
        loop {
            rest = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']);
            let Some(item) = quoted(rest) else { return items };
            items.push(item);
            let quotes = 2 * (item.as_ptr().addr() - rest.as_ptr().addr());
            rest = &rest[item.len() + quotes..];
        }
    }
    if first_line(text).is_empty() {
        let lines = text.split(LINE_ENDS).map(str::trim).filter(|line| !line.is_empty());
        let all = lines.map_while(|line| Some(line.strip_prefix("- ")?.trim_start()));
        let is_mapping = |item: &str| item.contains(": ") || item.ends_with(':');
        items.extend(
            all.map_while(|item| quoted(item).or_else(|| (!is_mapping(item)).then(|| unquoted(item)))),
        );
    }
    items
}

/// The rest of the line, but for a comment and for further variables, as in `A=1 B=2`.
pub(super) fn unquoted(text: &str) -> &str {
    let line = first_line(text);
    let starts_other = |at: &usize| {
        let rest = &line[at + 1..];
        let name = until(rest, |letter| !is_name_letter(letter));
        rest.starts_with('#')
            || *at > 0
                && name.len() > 1
                && is_upper_case_name(name)
                && rest[name.len()..].starts_with('=')
                && !line[..*at].ends_with([' ', '\t'])
                && !rest[name.len()..].starts_with("==")
    };
    &line[..line.match_indices([' ', '\t']).map(|(at, _)| at).find(starts_other).unwrap_or(line.len())]
}

pub(super) fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

pub(super) fn is_upper_case_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.chars().all(|letter| is_name_letter(letter) && !letter.is_ascii_lowercase())
}
