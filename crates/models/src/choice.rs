//! Which of a provider's models to offer to a user who has yet to choose.

use std::cmp::Reverse;

use tenon_types::{Category, ModelError};

use crate::{Endpoint, ModelInfo, Providers, catalog};

/// Lists do not say what a model is for, but those for speech, pictures and search have such a word in their names.
const OTHER_USES: &str = "asr audio babbage dall davinci embed embedding embeddings guard image imagen imagine live \
    lyria moderation ocr realtime rerank reranker robotics safeguard sora speech transcribe tts veo video voxtral whisper";

/// Whether a model of this name may be one that works with text and tools.
pub fn is_for_chat(model: &str) -> bool {
    let name = model.to_lowercase();
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    !words.any(|word| OTHER_USES.split(' ').any(|other| other == word))
}

#[derive(Clone, Debug, Default)]
pub struct ModelChoices {
    /// The recommended one, those of the catalog, then the rest; each group with the newest first.
    pub models: Vec<ModelInfo>,
    pub recommended: Option<String>,
}

impl Providers {
    /// The server's models, or the catalog's for a provider that has no list. The catalog fills in windows.
    pub async fn model_choices(&self, endpoint: &Endpoint) -> Result<ModelChoices, ModelError> {
        let vendor = endpoint.vendor;
        let in_catalog: Vec<_> = vendor.into_iter().flat_map(catalog::models).collect();
        let mut models = match self.list_models(endpoint).await {
            Err(error) if error.category == Category::InvalidRequest && !in_catalog.is_empty() => {
                in_catalog.iter().map(|&id| ModelInfo { id: id.into(), ..ModelInfo::default() }).collect()
            }
            listed => listed?,
        };
        for model in &mut models {
            model.facts = model.facts.clone().or(catalog::facts(vendor, &model.id));
        }
        let favourite = vendor.and_then(|vendor| vendor.recommended());
        let is_known = |model: &ModelInfo| in_catalog.contains(&model.id.as_str());
        let is_favourite = |model: &ModelInfo| Some(model.id.as_str()) == favourite;
        models.sort_by_cached_key(|it| {
            Reverse((is_favourite(it), is_for_chat(&it.id), is_known(it), it.created))
        });
        let first = models.first().filter(|it| favourite.is_some() && (is_favourite(it) || is_known(it)));
        Ok(ModelChoices { recommended: first.map(|model| model.id.clone()), models })
    }
}
