//! From model fields and presets to endpoints with their keys.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use tenon_engine::{BYTES_PER_TOKEN, OnEmptyReply, OnToolFailure, Settings, TurnBudget, WaveRules};
use tenon_models::{Adapter, Endpoint, ModelOptions, Preset, Providers, Vendor, is_loopback};
use tenon_types::{Code, Fault, Grants, Model, Object, Secret, Secrets, Window, layout, text};

use super::address::{Credential, FULL_URL, PlainHttp, parse_url};
use super::fields::ModelFields;
use super::gateways::{self, ANTHROPIC_TOKEN, Gateway};
use super::{Config, Source, file, invalid, preset_of, provider_fields};

pub const NO_MODEL: Code = Code::new("no_model");
pub const MISSING_KEY: Code = Code::new("missing_key");

/// The configured model and its fallbacks, ready to use.
#[derive(Clone, Debug)]
pub struct Chain {
    pub primary: ChainModel,
    pub fallbacks: Vec<ChainModel>,
    /// `None` leaves it to the server.
    pub window: Option<Window>,
    pub options: ModelOptions,
    /// The `fake` model cannot correct a call, so a failed one ends its turn.
    pub on_tool_failure: OnToolFailure,
    pub on_empty_reply: OnEmptyReply,
}

#[derive(Clone, Debug)]
pub struct ChainModel {
    pub endpoint: Endpoint,
    /// As the user wrote it, with its provider.
    pub name: String,
    pub credential: Credential,
    pub preset: Option<Preset>,
}

impl Chain {
    /// The model that needs no server.
    pub fn fake() -> Self {
        Self {
            primary: ChainModel {
                endpoint: Endpoint::fake(),
                name: "fake".into(),
                credential: Credential::Anonymous,
                preset: None,
            },
            fallbacks: Vec::new(),
            window: None,
            options: ModelOptions::default(),
            on_tool_failure: OnToolFailure::EndTurn,
            on_empty_reply: OnEmptyReply::AskAgain,
        }
    }

    pub fn is_fake(&self) -> bool {
        self.primary.endpoint.adapter == Adapter::Fake
    }

    pub fn links(&self) -> impl Iterator<Item = &ChainModel> {
        std::iter::once(&self.primary).chain(&self.fallbacks)
    }

    /// The model of one session.
    pub fn model(&self, providers: &Providers) -> Box<dyn Model> {
        providers.model(self.links().map(|link| link.endpoint.clone()).collect(), self.options)
    }

    /// Adds the keys, and what looks like one in a header or a URL.
    pub(crate) fn add_secrets(&self, secrets: &mut Secrets) {
        for ChainModel { endpoint, credential, .. } in self.links() {
            let name = if let Credential::Variable(name) = credential { name } else { "API_KEY" };
            endpoint.key.iter().for_each(|key| secrets.add_provider_key(name, key));
            let headers = endpoint.headers.iter().map(|(name, value)| (name.into(), value.expose().into()));
            for (name, value) in endpoint.url.query_pairs().chain(headers) {
                if let Some(token) =
                    value.split_whitespace().last().filter(|_| Secrets::is_secret_name(&name))
                {
                    secrets.add_provider_key(&name, &Secret::new(token));
                }
            }
        }
    }
}

impl Config {
    /// What all sessions of the process share.
    pub fn providers(&self) -> Providers {
        self.providers.get_or_init(|| Providers::new(self.fields.rate_limit.unwrap_or_default())).clone()
    }

    /// This configuration with another model. `PROVIDER/NAME` picks a preset, which gets no other endpoint's
    /// key or headers. Any other name stays on the present endpoint.
    pub fn with_model(&self, name: &str) -> Result<Self, Fault> {
        let mut config = self.clone();
        let mut name = name.trim().to_owned();
        if name.is_empty() {
            return Err(invalid("The model's name is empty").hint("Write it as PROVIDER/NAME."));
        }
        let present = self.chosen_preset();
        match preset_of(&name).filter(|preset| self.presets().contains_key(preset)) {
            Some(preset) if Some(&preset) == present.as_ref() => {}
            Some(_) => Arc::make_mut(&mut config.values)
                .retain(|field, _| field != "adapter" && !provider_fields().any(|name| name == field)),
            None => {
                name = present
                    .filter(|_| name != "fake")
                    .map_or(name.clone(), |preset| format!("{preset}/{name}"))
            }
        }
        config.overlay(Object::from_iter([("model".into(), name.into())]), Source::Flag, &self.home)?;
        Ok(config)
    }

    /// For what is no model's request, and so has no other limit.
    pub fn model_timeout(&self) -> Duration {
        self.model_options().total()
    }

    fn model_options(&self) -> ModelOptions {
        let duration = |ms: Option<NonZeroU64>| ms.map(|ms| Duration::from_millis(ms.get()));
        ModelOptions {
            retry: self.fields.retry.unwrap_or_default(),
            timeout: duration(self.fields.model_timeout_ms),
            stall_timeout: duration(self.fields.stall_timeout_ms),
        }
    }

    /// A window that only the server knows cannot be judged.
    pub fn check_reserve(&self, chain: &Chain) -> Result<(), Fault> {
        let window = chain.window.map(|window| match window {
            Window::Bytes(bytes) => bytes,
            Window::Tokens(tokens) => tokens.saturating_mul(BYTES_PER_TOKEN as u64),
        });
        match self.fields.output_reserve_bytes.zip(window) {
            Some((reserve, window)) if reserve >= window => Err(invalid(format!(
                "`outputReserveBytes` is {reserve}, and leaves nothing of a window of {window} bytes"
            ))
            .hint("Lower it, or leave it out for an eighth of the window.")),
            _ => Ok(()),
        }
    }

    /// With no grants and no checks.
    pub(crate) fn settings(&self, chain: &Chain, system: String) -> Settings {
        Settings {
            system,
            model: chain.primary.name.clone(),
            grants: Grants::new(),
            budget: self.budget(),
            window: chain.window,
            output_reserve_bytes: self.fields.output_reserve_bytes,
            checks: Vec::new(),
            answer_form: None,
            waves: WaveRules::default(),
            on_tool_failure: chain.on_tool_failure,
            on_empty_reply: chain.on_empty_reply,
        }
    }

    fn budget(&self) -> TurnBudget {
        TurnBudget {
            steps: self.fields.max_steps(),
            tokens: self.fields.max_tokens.map(u64::from),
            cost: self.fields.max_cost,
        }
    }

    /// The built-in presets and the user's, which may replace them.
    pub fn presets(&self) -> BTreeMap<String, Preset> {
        let own = self
            .fields
            .providers
            .iter()
            .flatten()
            .map(|(name, preset)| (name.to_lowercase(), preset.clone()));
        let built_in = tenon_models::presets().into_iter();
        let built_in =
            built_in.map(|(name, it)| (name.clone(), gateways::apply(&name, it, &self.environment)));
        built_in.chain(own).collect()
    }

    /// Every place that the configuration or a preset names for a key, used or not.
    pub(crate) fn credentials(&self) -> Vec<Credential> {
        let built_in = tenon_models::presets();
        let presets = built_in.values().chain(self.fields.providers.iter().flat_map(BTreeMap::values));
        let fallbacks = self.fields.fallbacks.iter().flatten().flat_map(|model| &model.credential_ref);
        let references =
            presets.map(|preset| &preset.credential_ref).chain(fallbacks).chain(&self.shadowed_keys);
        references
            .chain(&self.fields.credential_ref)
            .filter_map(|reference| Credential::parse(reference).ok())
            .chain([Credential::Variable(ANTHROPIC_TOKEN.into())])
            .collect()
    }

    /// Resolves the models and reads their keys. It uses no network.
    pub fn chain(&self, http: PlainHttp) -> Result<Chain, Fault> {
        let fields = &self.fields;
        let primary = self.link(fields.primary(), http)?;
        let fallbacks = fields.fallbacks.iter().flatten().zip(1..).map(|(model, number)| {
            self.link(model.clone(), http).map_err(|fault| match fault.code == NO_MODEL {
                true => invalid(format!("Fallback {number} has no `model`"))
                    .hint("Each has its own model fields."),
                false => Fault { message: format!("Fallback {number}: {}", fault.message), ..fault },
            })
        });
        // Any other server may give the model less than it allows, and is asked.
        let known = primary.endpoint.facts.context_tokens.filter(|_| primary.endpoint.is_hosted());
        let of_preset = primary.preset.as_ref().and_then(|preset| preset.context_tokens);
        let tokens = fields.context_tokens.map(u64::from).or(of_preset).or(known);
        let chain = Chain {
            window: fields
                .context_bytes
                .map(|bytes| Window::Bytes(bytes.get()))
                .or(tokens.map(Window::Tokens)),
            options: self.model_options(),
            on_empty_reply: OnEmptyReply::AskAgain,
            on_tool_failure: match primary.endpoint.adapter {
                Adapter::Fake => OnToolFailure::EndTurn,
                _ => OnToolFailure::TellModel,
            },
            fallbacks: fallbacks.collect::<Result<_, _>>()?,
            primary,
        };
        if let Some(link) = chain.links().find(|link| fields.max_cost.is_some() && !link.endpoint.has_cost())
        {
            return Err(invalid(format!("`maxCost` is set, but {} has no `prices`", link.name))
                .hint(r#"Add them per million tokens, such as "prices": {"input": 3, "output": 15}."#));
        }
        Ok(chain)
    }

    /// A preset's endpoint, with no model chosen.
    pub fn provider(&self, name: &str, preset: &Preset, http: PlainHttp) -> Result<Endpoint, Fault> {
        Ok(self.connect(ModelFields::default(), format!("{name}/"), "", Some(preset.clone()), http)?.endpoint)
    }

    pub(super) fn link(&self, fields: ModelFields, http: PlainHttp) -> Result<ChainModel, Fault> {
        let name = fields.model.as_deref().map(str::trim).unwrap_or_default().to_owned();
        if fields.adapter == Some(Adapter::Fake) || (fields.adapter.is_none() && name == "fake") {
            return Ok(Chain::fake().primary);
        }
        if name.is_empty() {
            return Err(Fault::new(NO_MODEL, "No model is configured").hint(
                "Run `tenon setup`, or pass --model PROVIDER/NAME, or --adapter, --endpoint and --model.",
            ));
        }
        if fields.adapter.is_some() {
            return self.connect(fields, name.clone(), &name, None, http);
        }
        let mut presets = self.presets();
        let parts = name.split_once('/').filter(|(_, model)| !model.is_empty());
        match parts.and_then(|(provider, model)| Some((presets.remove(&provider.to_lowercase())?, model))) {
            Some((preset, model)) => self.connect(fields, name.clone(), model, Some(preset), http),
            None => {
                let known = presets.into_keys().collect::<Vec<_>>().join(", ");
                Err(invalid(format!("The model `{}` names no known provider", text::line(&name, 100))).hint(
                    format!(
                        "Write it as PROVIDER/NAME with one of {known}; or set `adapter` and `endpoint`."
                    ),
                ))
            }
        }
    }

    fn connect(
        &self,
        fields: ModelFields,
        name: String,
        model: &str,
        preset: Option<Preset>,
        http: PlainHttp,
    ) -> Result<ChainModel, Fault> {
        let adapter = fields.adapter.or(preset.as_ref().map(|preset| preset.adapter));
        let address = fields.endpoint.as_ref().or(preset.as_ref().map(|preset| &preset.endpoint));
        let (Some(adapter), Some(address)) = (adapter, address) else {
            return Err(invalid("`adapter` is set, but `endpoint` is not").hint(
                "Give the API's full URL, or leave `adapter` out and write the model as PROVIDER/NAME.",
            ));
        };
        let is_own = |name: &String| {
            self.fields.providers.iter().flatten().any(|(own, _)| own.to_lowercase() == *name)
        };
        let built_in = preset_of(&name).filter(|name| preset.is_some() && !is_own(name));
        if let Some(name) = built_in.as_ref().filter(|_| address.is_empty()) {
            return Err(gateways::no_address(name));
        }
        let gateway = Gateway::at(address, &self.environment);
        let url = parse_url(address, http).map_err(|fault| match gateway {
            Some(gateway) => Fault {
                message: fault.message.replace("`endpoint`", gateway.base_url),
                hint: fault
                    .hint
                    .map(|hint| if hint == FULL_URL { "Correct or unset it.".into() } else { hint }),
                ..fault
            },
            None => fault,
        })?;
        let mut headers = gateway.map(|gateway| gateway.headers(&self.environment)).unwrap_or_default();
        headers.extend(fields.headers.clone().unwrap_or_default());
        let credential =
            match fields.credential_ref.as_ref().or(preset.as_ref().map(|preset| &preset.credential_ref)) {
                Some(reference) => Credential::parse(reference)?,
                None if is_loopback(&url) => Credential::Anonymous,
                None => {
                    return Err(Fault::new(MISSING_KEY, "`credentialRef` is not set")
                        .hint("Set it to env:NAME, file:PATH, command:COMMAND or anonymous."));
                }
            };
        let plain = Endpoint::new(adapter, url, model);
        let mut endpoint = Endpoint {
            vendor: plain.vendor.or(built_in.as_deref().and_then(Vendor::named)),
            token_command: match &credential {
                Credential::Command(command) => Some(self.token_command(command)),
                _ => None,
            },
            cache_lifetime: self.cache_lifetime,
            key: self.key(&credential)?,
            is_bearer_token: credential == Credential::Variable(ANTHROPIC_TOKEN.into()),
            headers,
            stream: fields.stream(),
            effort: fields.effort,
            max_output_tokens: fields.max_output_tokens.map(|tokens| tokens.get().into()),
            temperature: fields.temperature,
            prices: fields.prices,
            ..plain
        };
        endpoint.recall_facts(&self.state_dir().join(layout::MODELS));
        endpoint.check().map_err(|error| Fault { code: Code::INVALID_CONFIGURATION, ..error.into() })?;
        Ok(ChainModel { endpoint, name, credential, preset })
    }

    /// `None` also for a command, which runs only when a request needs its token.
    pub(crate) fn key(&self, credential: &Credential) -> Result<Option<Secret>, Fault> {
        let (text, problem, remedy) = match credential {
            Credential::Anonymous | Credential::Command(_) => return Ok(None),
            Credential::Variable(name) => (
                self.environment.get(name).map(String::from),
                format!("the variable {name} is not set"),
                format!("Run `export {name}=…`, or name another place with --credential-ref."),
            ),
            Credential::File(path) => (
                file::read_text(path)?,
                format!("the file {} is missing or empty", path.display()),
                "Save the key there, or name another place with --credential-ref.".into(),
            ),
        };
        // As after `env:$MY_KEY`, where the shell puts in the key itself.
        let is_key = |name: &str| {
            name.len() >= 24
                && name.contains(|c: char| c.is_ascii_digit())
                && name.contains(char::is_lowercase)
        };
        match text.as_deref().map(str::trim) {
            None if matches!(credential, Credential::Variable(name) if is_key(name)) => Err(Fault::new(
                MISSING_KEY,
                "There is no API key: the variable after `env:` is not set, and its name looks like a key",
            )
            .hint("Give the variable's name, without a `$`.")),
            None | Some("") => {
                Err(Fault::new(MISSING_KEY, format!("There is no API key: {problem}")).hint(remedy))
            }
            Some(key) => Ok(Some(Secret::new(key))),
        }
    }
}
