//! Reads Git's configuration files, as git-config(1) describes them.

use std::iter::Peekable;
use std::str::Chars;

/// A variable, without its subsection. The names are in lower case.
#[derive(Debug, PartialEq)]
pub struct Setting {
    pub section: String,
    pub key: String,
    pub value: String,
}

pub fn parse(text: &str) -> Vec<Setting> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut rest = text.chars().peekable();
    let mut section = String::new();
    let mut settings = Vec::new();
    while let Some(next) = rest.peek().copied() {
        if next.is_ascii_alphabetic() {
            let key = name(&mut rest);
            while rest.next_if(|next| matches!(next, ' ' | '\t')).is_some() {}
            if rest.next_if_eq(&'=').is_some() {
                settings.push(Setting { section: section.clone(), key, value: until('\n', &mut rest) });
            }
        } else if rest.next_if_eq(&'[').is_some() {
            section = name(&mut rest);
            until(']', &mut rest);
        } else if matches!(next, '#' | ';') {
            until('\n', &mut rest);
        } else {
            rest.next();
        }
    }
    settings
}

fn name(rest: &mut Peekable<Chars>) -> String {
    let letters = std::iter::from_fn(|| rest.next_if(|next| next.is_ascii_alphanumeric() || *next == '-'));
    letters.map(|letter| letter.to_ascii_lowercase()).collect()
}

/// The text up to `end` or a comment, without its quotes and escapes.
fn until(end: char, rest: &mut Peekable<Chars>) -> String {
    let mut text = String::new();
    let mut is_quoted = false;
    while let Some(next) = rest.next().filter(|&next| next != '\n' && (is_quoted || next != end)) {
        match next {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => while rest.next_if(|&next| next != '\n').is_some() {},
            '\\' => text.extend(rest.next().filter(|&next| next != '\n').map(|next| match next {
                'n' => '\n',
                't' => '\t',
                other => other,
            })),
            _ => text.push(next),
        }
    }
    text.trim().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn settings_as_people_write_them() {
        let text = "\u{feff}[Core] HooksPath = \"my hooks\" # it's\r\n\tbare\n; a = b \\\n\
                    [includeIf \"gitdir:~/a]\\\"/\"]\n path=../a\\\nb;c\n[filter.x]\nclean = a \"#\" \\\"b\\\"";
        let found: Vec<_> =
            super::parse(text).iter().map(|it| format!("{}.{}={}", it.section, it.key, it.value)).collect();
        assert_eq!(found, ["core.hookspath=my hooks", "includeif.path=../ab", "filter.clean=a # \"b\""]);
    }
}
