//! `tenon setup`: finding providers and outside agents, and saving the choice of one.

use serde_json::json;
use tenon_agent::config::file::{self, Edit};
use tenon_agent::config::{NATIVE, NO_MODEL, provider_fields};
use tenon_agent::{Chain, Config, Environment, Found, discover};
use tenon_models::is_for_chat;
use tenon_types::Fault;

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out::{self, Format, Style};

/// The models that are listed at once.
const MOST_CHOICES: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// Save the agent that tasks run on: codex, claude, opencode, native or one of `agents`
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only check the choice that --model or --agent gives
    #[arg(long)]
    dry_run: bool,
    /// Accepted as by other commands; naming the model is the confirmation
    #[arg(long, short, hide = true)]
    yes: bool,
    #[command(flatten)]
    config: ConfigFlags<{ group::ALL }>,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let flags = &args.config;
    let here = Environment::of_process().map_err(Failure::misuse)?;
    let path = flags.path()?;
    // Here alone, the file that --config names may be a new one.
    let load = |text: &str| Config::from_text(here.clone(), path.clone(), text, &[]);
    let names_model = flags.fields.iter().any(|flag| matches!(flag.field, "model" | "adapter"));
    let verb = if args.dry_run { "Would save" } else { "Saved" };
    if let Some(agent) = &args.agent {
        if names_model {
            let hint = "Save them one after the other. An outside agent's model is `agents.NAME.model`.";
            return Err(Failure::usage("--agent and --model are separate choices", hint));
        }
        let name = agent.trim().to_lowercase();
        let text =
            file::edited(&path, &[Edit::Set { field: "defaultAgent", text: &name }]).and_then(|text| {
                let config = load(&text)?;
                config.outside_agent(&name)?.map(|program| config.locate(&program)).transpose().map(|_| text)
            });
        let text = text.map_err(Failure::misuse)?;
        if !args.dry_run {
            file::save(&path, &text)?;
        }
        let report = json!({"file": path.to_string_lossy(), "agent": name, "saved": !args.dry_run});
        let next = if name == NATIVE { "" } else { "\nTasks on it need --allow-network." };
        format.print(&report, |_| format!("{verb} the agent {name} in {}{next}", path.display()))?;
        return Ok(Exit::Success);
    }
    if names_model {
        let texts: Result<Vec<_>, _> = flags.fields.iter().map(|flag| flag.saved_text(&here)).collect();
        let texts = texts.map_err(Failure::misuse)?;
        let choice: Vec<_> = flags
            .fields
            .iter()
            .zip(&texts)
            .map(|(flag, text)| Edit::Set { field: flag.field, text })
            .collect();
        let model = choose(&path, &choice, flags, args.dry_run)?;
        let report = json!({"file": path.to_string_lossy(), "model": model, "saved": !args.dry_run});
        format.print(&report, |_| format!("{verb} the model {model} in {}", path.display()))?;
        return Ok(Exit::Success);
    }
    if let Some(flag) = flags.fields.iter().find(|flag| flag.field != "stateDir") {
        let message = format!("{} is saved only together with a model", flag.name);
        return Err(Failure::usage(message, "Add --model, or use `tenon config set`."));
    }
    let config = file::edited(&path, &[]).and_then(|text| load(&text)).map_err(Failure::misuse)?;
    let agents = config.installed_agents();
    let offers: String = agents
        .iter()
        .map(|(name, path)| {
            format!("Found {name} at {}. To run tasks on it: tenon setup --agent {name}\n", path.display())
        })
        .collect();
    if out::can_ask(format) && !args.dry_run {
        out::notes(&offers);
        return interactively(&config, flags).await.map(|()| Exit::Success);
    }
    let found = discover(&config, flags.http).await;
    let agents: Vec<_> =
        agents.iter().map(|(name, path)| json!({"name": name, "program": path.to_string_lossy()})).collect();
    format.print(&json!({"items": found, "agents": agents, "nextCursor": null}), |_| {
        if found.is_empty() {
            return format!("{offers}{}", nothing_found(&config));
        }
        let lines: String =
            models(&found).into_iter().chain(problems(&found)).map(|line| line + "\n").collect();
        match recommended(&found).next() {
            Some(model) => {
                format!("{offers}{lines}\nSave one. Tenon recommends: tenon setup --model {model}")
            }
            None => format!("{offers}{lines}\nSave one with: tenon setup --model PROVIDER/NAME"),
        }
    })?;
    Ok(Exit::Success)
}

/// Saves a model, in place of all that the file says of the last one, if it can be used.
fn choose<const GROUPS: u32>(
    path: &std::path::Path,
    choice: &[Edit<'_>],
    flags: &ConfigFlags<GROUPS>,
    dry_run: bool,
) -> Result<String, Failure> {
    let is_chosen =
        |name: &str| choice.iter().any(|edit| matches!(edit, Edit::Set { field, .. } if *field == name));
    let old = provider_fields().chain(["adapter"]).filter(|field| !is_chosen(field));
    let edits: Vec<_> = old.map(|field| Edit::Unset { field }).chain(choice.iter().copied()).collect();
    let checked = file::edited(path, &edits).and_then(|text| {
        let config = Config::from_text(Environment::of_process()?, path.into(), &text, &flags.fields)?;
        Ok((config.chain(flags.http)?.primary.name, text))
    });
    let (model, text) = checked.map_err(Failure::misuse)?;
    if !dry_run {
        file::save(path, &text)?;
    }
    Ok(model)
}

/// The configuration and its models. If it names none and there is someone to ask, setup comes first.
pub async fn configured(flags: &ConfigFlags, can_ask: bool) -> Result<(Config, Chain), Failure> {
    let mut config = flags.load()?;
    let mut chain = config.chain(flags.http);
    if chain.as_ref().is_err_and(|fault| fault.code == NO_MODEL)
        // Setup offers only presets, and would replace a server that the user has named.
        && config.fields.adapter.is_none()
        && config.fields.endpoint.is_none()
        && can_ask
    {
        interactively(&config, flags).await?;
        config = flags.load()?;
        chain = config.chain(flags.http);
    }
    Ok((config, chain.map_err(Failure::misuse)?))
}

/// Lists the models within reach, asks for one and saves it.
pub async fn interactively<const GROUPS: u32>(
    config: &Config,
    flags: &ConfigFlags<GROUPS>,
) -> Result<(), Failure> {
    out::note(&[(Style::Dim, "Looking for API keys and local servers…")]);
    let found = discover(config, flags.http).await;
    if found.is_empty() {
        return Err(Failure::misuse(nothing_found(config)));
    }
    problems(&found).for_each(|problem| out::warning(&problem));
    let all = models(&found);
    let mut matching: Vec<&String> = all.iter().collect();
    let recommended: Vec<_> = recommended(&found).collect();
    let model = loop {
        for (model, number) in matching.iter().take(MOST_CHOICES).zip(1..) {
            let mark = if recommended.contains(model) { "  recommended" } else { "" };
            out::note(&[(Style::Dim, &format!("{number:>3}  ")), (Style::Plain, model), (Style::Good, mark)]);
        }
        if matching.len() > MOST_CHOICES {
            out::note(&[(Style::Dim, &format!("     and {} more", matching.len() - MOST_CHOICES))]);
        }
        let default = matching.first().copied().filter(|model| recommended.contains(model));
        let enter = if default.is_some() { "; Enter takes 1" } else { "" };
        let question = format!("Model (its number, PROVIDER/NAME, or a word to search for{enter}):");
        let Some(answer) = out::ask(&question).await? else {
            return Err(Failure::misuse(
                Fault::new(NO_MODEL, "No model was chosen").hint("Run `tenon setup` again."),
            ));
        };
        let answer = answer.trim();
        let numbered = answer
            .parse::<usize>()
            .ok()
            .filter(|&number| number <= MOST_CHOICES)
            .and_then(|number| matching.get(number.checked_sub(1)?));
        if let Some(model) = numbered
            .copied()
            .or(default.filter(|_| answer.is_empty()))
            .or(all.iter().find(|model| *model == answer))
        {
            break model.clone();
        }
        matching = all.iter().filter(|model| model.to_lowercase().contains(&answer.to_lowercase())).collect();
        if matching.is_empty() && answer.contains('/') {
            break answer.to_owned();
        } else if matching.is_empty() {
            out::note(&[(Style::Plain, "No model matches. Press Enter to see them all.")]);
        }
    };
    choose(&config.file, &[Edit::Set { field: "model", text: &model }], flags, false)?;
    out::note(&[
        (Style::Good, "Saved "),
        (Style::Plain, &format!("the model {model} in {}", config.file.display())),
    ]);
    Ok(())
}

/// Those that can do the job, with each provider's recommended one at the top.
fn models(found: &[Found]) -> Vec<String> {
    let others = found.iter().flat_map(|found| {
        let fit = found
            .models
            .iter()
            .filter(|&model| is_for_chat(model) && Some(model) != found.recommended.as_ref());
        fit.map(|model| format!("{}/{model}", found.provider))
    });
    recommended(found).chain(others).collect()
}

fn recommended(found: &[Found]) -> impl Iterator<Item = String> {
    found.iter().filter_map(|found| Some(format!("{}/{}", found.provider, found.recommended.as_ref()?)))
}

fn problems(found: &[Found]) -> impl Iterator<Item = String> {
    found.iter().filter_map(|found| Some(format!("{}: {}", found.provider, found.error.as_ref()?)))
}

fn nothing_found(config: &Config) -> Fault {
    let presets = config.presets();
    let variables: Vec<_> =
        presets.values().filter_map(|preset| preset.credential_ref.strip_prefix("env:")).collect();
    Fault::new(NO_MODEL, "Found no API key and no local server").hint(format!(
        "Set one of {}, or start Ollama, LM Studio or llama.cpp. For another server: tenon setup --adapter API --endpoint URL --model NAME{}",
        variables.join(", "),
        config.agent_offer().map(|offer| format!(". {offer}")).unwrap_or_default()
    ))
}
