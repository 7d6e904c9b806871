//! A form is an operation: `op` names it, and the other fields are its arguments, as on the command line.

use clap::{ArgAction, Command};
use tenon_ops::{Effect, Operation, TaskStart};
use tenon_types::{Code, Fault};

use crate::Result;
use crate::app::App;
use crate::route::Fields;

/// Gives the page to go to, if that is another.
pub async fn perform(app: &App, form: &Fields) -> Result<Option<String>> {
    let invalid = |message: &str| Fault::new(Code::INVALID_INPUT, message).hint("Correct it, and try again.");
    let spec = tenon_ops::spec(form.get("op").unwrap_or_default())?;
    if spec.effect != Effect::Change {
        return Err(invalid("No form makes that call"));
    }
    let command = (spec.arguments)(Command::new("form").no_binary_name(true));
    let words = words(&command, form);
    let input = command.try_get_matches_from(words).and_then(|matches| (spec.input)(&matches));
    let input = input.map_err(|error| {
        let said = error.to_string();
        let cause = said.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        invalid(&format!("The form is not valid: {}", tenon_types::text::line(cause, 300)))
    })?;
    let output = app.client.call_path(spec.path, input, None).await?;
    Ok(output["id"].as_str().filter(|_| spec.path == TaskStart::PATH).map(String::from))
}

/// No value can pass for a flag. Of an argument that can be repeated, each line is one.
fn words(command: &Command, form: &Fields) -> Vec<String> {
    let mut flags = Vec::new();
    let mut positional = vec!["--".to_owned()];
    for argument in command.get_arguments() {
        for value in form.all(argument.get_id().as_str()).map(|value| value.replace("\r\n", "\n")) {
            match (argument.get_long(), argument.get_action()) {
                (None, _) => positional.push(value),
                (Some(flag), ArgAction::SetTrue) => {
                    flags.extend((value == "on").then(|| format!("--{flag}")))
                }
                (Some(flag), ArgAction::Append) => {
                    let lines = value.lines().map(str::trim).filter(|line| !line.is_empty());
                    flags.extend(lines.map(|line| format!("--{flag}={line}")));
                }
                (Some(flag), _) => flags.push(format!("--{flag}={}", value.trim())),
            }
        }
    }
    [flags, positional].concat()
}
