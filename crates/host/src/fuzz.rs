//! What the fuzzer asserts of any edit and any command line.

use crate::files::edit::Replacement;
use crate::files::nearest;
use crate::permission::shell::parts;

/// The input is a text, what to find and what to put there, with NULs between them. Apart from line endings, the
/// result is that of a plain replacement.
pub fn edit(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let [text, find, replace] = input.splitn(3, '\0').collect::<Vec<_>>()[..] else { return };
    if find.is_empty() {
        return;
    }
    let edit = Replacement::new(text.as_bytes(), find, replace);
    let new = edit.apply(&edit.matches(Vec::new(), true)).map(|(new, _)| String::from_utf8(new));
    if edit.matches(Vec::new(), false).is_empty() {
        nearest::show(text, find);
    }
    let Ok(new) = new.unwrap_or_else(|| Ok(text.into())) else { unreachable!("it has cut a character") };
    let plain = [text, find, replace, &new].map(|text| text.replace("\r\n", "\n"));
    let is_literal = find.contains('\r') && text.contains(find);
    if is_literal {
        assert_eq!(new, text.replace(find, replace));
    } else if !plain[..3].iter().any(|text| text.contains('\r')) {
        assert_eq!(plain[3], plain[0].replace(&plain[1], &plain[2]));
    }
}

/// In a line that is taken apart, a plain reading of its quotes finds no substitution and no further command.
pub fn shell(input: &[u8]) {
    let line = String::from_utf8_lossy(input);
    let Some(parts) = parts(&line) else { return };
    let mut bare = String::new();
    let mut quote = None;
    let mut is_escaped = false;
    for letter in line.chars() {
        assert!(quote == Some('\'') || !"$`".contains(letter), "it substitutes");
        match quote {
            None if "'\"".contains(letter) => quote = Some(letter),
            None => bare.push(letter),
            Some(open) if open == letter && !is_escaped => {
                quote = None;
                bare.push('q');
            }
            Some(_) => {}
        }
        is_escaped = quote == Some('"') && letter == '\\' && !is_escaped;
    }
    assert!(quote.is_none() && !bare.contains(['(', ')', '{', '}', '\\', '#']), "{bare:?}");
    let bare = ["2>&1", "1>&2", ">&2"].iter().fold(bare, |bare, copy| bare.replace(copy, ""));
    let files =
        ["2>", ">", "<"].iter().flat_map(|sign| [format!("{sign}/dev/null"), format!("{sign} /dev/null")]);
    let bare = files.fold(bare, |bare, file| bare.replace(&file, "")).replace("&&", ";");
    assert!(!bare.contains(['<', '>', '&']), "{bare:?}");
    assert_eq!(
        bare.split([';', '|', '\n']).filter(|command| !command.trim().is_empty()).count(),
        parts.len()
    );
}

#[test]
fn the_claims_hold_of_usual_input() {
    edit(b"one\r\ntwo\r\n\0one\ntwo\0three\nfour");
    shell(b"cargo test 2>&1 | grep -v 'a $b' && echo \"; done\" >/dev/null");
}
