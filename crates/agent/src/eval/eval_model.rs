//! The models that are compared, each with its own configuration.

use std::path::Path;

use tenon_engine::OnToolFailure;
use tenon_models::{Adapter, Providers};
use tenon_types::Fault;
use tenon_types::layout;

use crate::config::{Chain, Config, PlainHttp, invalid};

/// They would send a case's build output, or Git's work, to a folder of the user's.
const REDIRECTIONS: &[&str] =
    &["CARGO_BUILD_TARGET_DIR", "CARGO_TARGET_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"];

pub(super) struct EvalModel {
    pub config: Config,
    pub chain: Chain,
}

/// One model or more, all different.
pub struct EvalModels {
    pub(super) models: Vec<EvalModel>,
    pub(super) providers: Providers,
    /// The one model is each case's recording.
    pub(super) offline: bool,
}

impl EvalModel {
    fn new(mut config: Config, http: PlainHttp) -> Result<Self, Fault> {
        // Another model's answer would be counted as this one's.
        config.fields_mut().fallbacks = None;
        config.has_extensions = false;
        // A home of its own has none of the user's guidance and skills.
        let home = config.state_dir().join(layout::EVALUATIONS);
        config.hidden.extend([config.state_dir().into(), config.home.clone()]);
        config.fields_mut().state_dir = Some(home.clone());
        config.home = home;
        std::sync::Arc::make_mut(&mut config.environment)
            .variables
            .retain(|(name, _)| !REDIRECTIONS.iter().any(|known| name == known));
        Ok(Self { chain: Chain { on_tool_failure: OnToolFailure::TellModel, ..config.chain(http)? }, config })
    }

    pub fn name(&self) -> &str {
        &self.chain.primary.name
    }

    /// Its preset's name, if the configuration puts an address, a key or headers over that preset.
    fn overridden_provider(&self) -> Option<String> {
        let fields = &self.config.fields;
        let is_overridden =
            fields.endpoint.is_some() || fields.credential_ref.is_some() || fields.headers.is_some();
        let (provider, _) = self.name().split_once('/')?;
        (is_overridden && self.chain.primary.preset.is_some()).then(|| provider.to_lowercase())
    }
}

impl EvalModels {
    /// The model of each configuration, without its fallbacks.
    pub fn of(first: Config, further: Vec<Config>, http: PlainHttp) -> Result<Self, Fault> {
        let providers = first.providers();
        let mut models = Vec::<EvalModel>::new();
        for config in std::iter::once(first).chain(further) {
            let eval_model = EvalModel::new(config, http)?;
            if models.iter().any(|other| other.name() == eval_model.name()) {
                return Err(invalid(format!("The model {} is named twice", eval_model.name()))
                    .hint("For several attempts, use --repeat."));
            }
            let other = models.iter().find_map(EvalModel::overridden_provider);
            if let Some((one, other)) =
                other.zip(eval_model.overridden_provider()).filter(|(one, other)| one != other)
            {
                return Err(invalid(format!(
                    "One `endpoint`, `credentialRef` or `headers` would be used for both {one} and {other}"
                ))
                .hint("Give each provider its own under `providers` in the configuration."));
            }
            models.push(eval_model);
        }
        Ok(Self { models, providers, offline: false })
    }

    /// The recorded replies, which need no key and cost nothing.
    pub fn recorded(mut config: Config) -> Result<Self, Fault> {
        config.fields_mut().adapter = Some(Adapter::Fake);
        config.fields_mut().max_cost = None;
        let providers = config.providers();
        let mut eval_model = EvalModel::new(config, PlainHttp::Loopback)?;
        eval_model.chain.primary.name = "recorded".into();
        Ok(Self { models: vec![eval_model], providers, offline: true })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.models.iter().map(EvalModel::name)
    }

    /// Checks run with its configuration, so that they are the same for all.
    pub(super) fn first(&self) -> &EvalModel {
        &self.models[0]
    }

    pub(super) fn hide(&mut self, folder: &Path) {
        self.models.iter_mut().for_each(|eval_model| eval_model.config.hidden.push(folder.into()));
    }
}
