//! Reading and editing the configuration file.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenon_host::files::TextForm;
use tenon_types::{Fault, Object, layout};

use super::validate::{self, Problem, ProblemKind};
use super::{invalid, preset_of};

const LIMIT: u64 = 64 * 1024;

/// JSON, with comments and trailing commas.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// A small text file of the user's, or `None` if there is none.
pub fn read_text(path: &Path) -> Result<Option<String>, Fault> {
    read_up_to(path, LIMIT)
}

pub(crate) fn read_up_to(path: &Path, limit: u64) -> Result<Option<String>, Fault> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => {
            return Err(invalid(format!("{} cannot be read: {error}", path.display()))
                .hint("Check the path and its permissions."));
        }
        Ok(size) if size as u64 > limit => {
            return Err(invalid(format!("{} is larger than {} KiB", path.display(), limit / 1024))
                .hint("Check the path, or shorten the file."));
        }
        Ok(_) => {}
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(Some(text.into_owned())),
        (_, _, true) => {
            Err(invalid(format!("{} is not UTF-8 text", path.display())).hint("Save it as UTF-8."))
        }
    }
}

/// The values in the text of a configuration file, checked.
pub(super) fn parse(path: &Path, text: &str) -> Result<Object, Fault> {
    let check = |values: Object| validate::check(values.clone()).map(|_| values);
    parse_with(path, text, r#"For example: {"model": "PROVIDER/NAME"}"#, check, Problem::at)
}

/// The text of another file with the same syntax. `example` is the hint for what has no better one.
pub(crate) fn parse_as<T: DeserializeOwned>(path: &Path, text: &str, example: &str) -> Result<T, Fault> {
    let explain = |problem: Problem, place: &str| problem.in_other_file(place, example);
    parse_with(path, text, example, |values| validate::deserialize(&values.into()), explain)
}

/// Any value in the same syntax. The error is the number of the line that is wrong.
pub fn parse_value(text: &str) -> Result<Value, usize> {
    let parsed =
        parse_to_ast(text, &CollectOptions::default(), &SYNTAX).map_err(|error| error.line_display())?;
    parsed.value.map(Value::from).ok_or(1)
}

fn parse_with<T>(
    path: &Path,
    text: &str,
    example: &str,
    check: impl FnOnce(Object) -> Result<T, Problem>,
    explain: impl FnOnce(Problem, &str) -> Fault,
) -> Result<T, Fault> {
    let place =
        |offset: usize| format!("{}, line {}", path.display(), text[..offset].matches('\n').count() + 1);
    let parsed = parse_to_ast(text, &CollectOptions::default(), &SYNTAX)
        .map_err(|error| syntax_error(path, &error))?;
    let Some(tree) = parsed.value else {
        return check(Object::new()).map_err(|problem| explain(problem, &place(0)));
    };
    if let Some(name) = repeated_name(&tree) {
        let message = format!("{}: `{}` is given twice", place(name.start()), name.as_str());
        return Err(invalid(message).hint("Remove one of them."));
    }
    let Value::Object(values) = tree.clone().into() else {
        let lists_servers = Value::from(tree)[0].get("id").is_some();
        let hint = if lists_servers { validate::IMPORT_HINT } else { example };
        return Err(invalid(format!("{} must hold one JSON object", path.display())).hint(hint));
    };
    check(values).map_err(|problem| {
        let place = place(offset_of(&tree, &problem.path));
        explain(problem, &place)
    })
}

fn syntax_error(path: &Path, error: &ParseError) -> Fault {
    invalid(format!("{}, line {}: {}", path.display(), error.line_display(), error.kind()))
        .hint("The file is JSON, with comments and trailing commas allowed.")
}

fn repeated_name<'a>(value: &'a ast::Value<'a>) -> Option<&'a ast::ObjectPropName<'a>> {
    match value {
        ast::Value::Array(array) => array.elements.iter().find_map(repeated_name),
        ast::Value::Object(object) => {
            let mut seen = HashSet::new();
            object.properties.iter().find_map(|property| match seen.insert(property.name.as_str()) {
                true => repeated_name(&property.value),
                false => Some(&property.name),
            })
        }
        _ => None,
    }
}

fn offset_of(value: &ast::Value<'_>, path: &[String]) -> usize {
    let Some((first, rest)) = path.split_first() else { return value.start() };
    match value {
        ast::Value::Object(object) => object.get(first).map(|property| match rest {
            [] => property.start(),
            _ => offset_of(&property.value, rest),
        }),
        ast::Value::Array(array) => {
            first.parse().ok().and_then(|at: usize| array.elements.get(at)).map(|item| offset_of(item, rest))
        }
        _ => None,
    }
    .unwrap_or(value.start())
}

/// One change to the file. A name with dots reaches into a section.
#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Set { field: &'a str, text: &'a str },
    Unset { field: &'a str },
}

/// The file's text after the edits, with its comments and layout. The result is checked, but the file
/// need not be valid before, so that an edit can repair it.
pub fn edited(path: &Path, edits: &[Edit<'_>]) -> Result<String, Fault> {
    let text = read_text(path)?.filter(|text| !text.trim().is_empty());
    let text = text.unwrap_or_else(|| "{\n  \"schemaVersion\": 1\n}\n".into());
    let root = CstRootNode::parse(&text, &SYNTAX).map_err(|error| syntax_error(path, &error))?;
    let Some(top) = root.object_value_or_create() else { return parse(path, &text).map(|_| text) };
    let text_of = |field| Some(top.get(field)?.to_serde_value()?.as_str()?.to_owned());
    let preset = || preset_of(&text_of("model").filter(|_| text_of("adapter").is_none())?);
    let old_preset = preset();
    for edit in edits {
        let (Edit::Set { field, .. } | Edit::Unset { field }) = *edit;
        let names: Vec<_> = field.split('.').collect();
        let Some((name, sections)) = names.split_last() else { continue };
        if let Edit::Set { text, .. } = edit {
            let section = top.get(names[0]).and_then(|property| property.to_serde_value());
            let context = section.filter(|_| !sections.is_empty()).map(|value| (names[0].to_owned(), value));
            let value = validate::from_text(&names, text, &context.into_iter().collect());
            let value = to_input(value.map_err(|problem| problem.at("Not saved"))?);
            let parent = sections.iter().fold(top.clone(), |object, name| object.object_value_or_set(name));
            match parent.get(name) {
                Some(property) => property.set_value(value),
                None => drop(parent.append(name, value)),
            }
        } else if let Some(parent) =
            sections.iter().try_fold(top.clone(), |object, name| object.object_value(name))
            && let Some(property) = parent.get(name)
        {
            property.remove();
        } else if let Err(problem @ Problem { kind: ProblemKind::Unknown { .. }, .. }) =
            validate::from_text(&names, "null", &Object::new())
        {
            return Err(problem.at("Not saved"));
        }
    }
    let is_left = |name: &&str| {
        top.get(name).is_some()
            && !edits.iter().any(|edit| matches!(edit, Edit::Set { field, .. } if field == name))
    };
    if let (Some(old), Some(new)) = (old_preset, preset())
        && old != new
        && let Some(field) = ["credentialRef", "endpoint", "headers"].into_iter().find(is_left)
    {
        return Err(invalid(format!("Not saved: the file's `{field}` for {old} would be used with {new}"))
            .hint("Change the provider with `tenon setup --model PROVIDER/NAME`, which replaces it."));
    }
    let text = root.to_string();
    if text.len() as u64 > LIMIT {
        return Err(invalid("The configuration would be larger than 64 KiB").hint("Use a shorter value."));
    }
    parse(path, &text).map(|_| text)
}

/// The file's text without an MCP server, or `None` if it has no such server. Only its syntax is checked.
pub fn without_server(path: &Path, name: &str) -> Result<Option<String>, Fault> {
    let text = read_text(path)?.unwrap_or_default();
    let root = CstRootNode::parse(&text, &SYNTAX).map_err(|error| syntax_error(path, &error))?;
    let entry = root.object_value().and_then(|top| top.object_value("mcpServers")?.get(name));
    Ok(entry.map(|entry| {
        entry.remove();
        root.to_string()
    }))
}

fn to_input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(to_input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.into_iter().map(|(name, value)| (name, to_input(value))).collect())
        }
    }
}

/// Replaces the file at once, through a symbolic link if it is one. It keeps its encoding, mode and owner.
pub fn save(path: &Path, text: &str) -> Result<(), Fault> {
    let write = || -> io::Result<()> {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let folder = path.parent().unwrap_or(Path::new("."));
        layout::create_private_folder(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        let old = fs::metadata(&path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let old_bytes = if old.is_some() { fs::read(&path)? } else { Vec::new() };
        file.write_all(&TextForm::of(&old_bytes).0.encode(text.as_bytes()))?;
        if let Some(old) = old {
            // Only root can give a file away, and only root needs to.
            let _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|error| {
        invalid(format!("{} cannot be written: {error}", path.display()))
            .hint("Check the folder's permissions and free space.")
    })
}
