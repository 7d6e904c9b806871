//! The bundled catalog of models, which `cargo xtask catalog` writes. Only the line that is asked for is parsed.

use crate::presets::Vendor;
use crate::{ModelFacts, Prices};

const CATALOG: &str = include_str!("catalog.tsv");

/// Gateways and clouds serve these vendors' models under the same names.
const RESOLD: [Vendor; 3] = [Vendor::Anthropic, Vendor::OpenAi, Vendor::Google];

/// A model that is not the vendor's own has its maker's limits, and no known price.
pub(crate) fn facts(vendor: Option<Vendor>, model: &str) -> ModelFacts {
    let resold = || {
        let name = model.rsplit_once("anthropic.").map_or(model, |(_, name)| name);
        let facts = RESOLD.into_iter().find_map(|maker| line(maker, name))?;
        Some(ModelFacts { prices: None, long_prompt_prices: None, ..facts })
    };
    match vendor {
        Some(vendor) if !vendor.is_hosted() => ModelFacts::default(),
        _ => vendor.and_then(|vendor| line(vendor, model)).or_else(resold).unwrap_or_default(),
    }
}

pub(crate) fn models(vendor: Vendor) -> impl Iterator<Item = &'static str> {
    let names = CATALOG.lines().filter_map(|line| line.split('\t').next()?.split_once('/'));
    names.filter(move |(owner, _)| *owner == vendor.name()).map(|(_, model)| model)
}

fn line(vendor: Vendor, model: &str) -> Option<ModelFacts> {
    let (_, rest) = CATALOG.split_once(&format!("\n{}/{model}\t", vendor.name()))?;
    let columns: Vec<_> = rest.lines().next()?.split('\t').collect();
    let &[window, output, usual_prices, long_prices, efforts, abilities] = &columns[..] else { return None };
    let levels = efforts.split(',').filter_map(|level| serde_json::from_value(level.into()).ok());
    let can = |ability| Some(abilities.split(',').any(|it| it == ability));
    Some(ModelFacts {
        context_tokens: window.parse().ok(),
        output_tokens: output.parse().ok(),
        prices: prices(usual_prices),
        long_prompt_prices: long_prices
            .split_once(':')
            .and_then(|(above, text)| above.parse().ok().zip(prices(text))),
        efforts: (efforts != "?").then(|| levels.collect()),
        thinks_by_budget: can("budget"),
        sees_images: can("images"),
    })
}

fn prices(text: &str) -> Option<Prices> {
    let mut numbers = text.split(',').map(|number| number.parse().ok());
    let mut next = || numbers.next().flatten();
    Some(Prices { input: next()?, output: next()?, cache_read: next(), cache_write: next() })
}

#[test]
fn every_line_can_be_read() {
    for name in CATALOG.lines().filter(|line| !line.starts_with('#')).flat_map(|line| line.split('\t').next())
    {
        let facts = name.split_once('/').and_then(|(vendor, model)| line(Vendor::named(vendor)?, model));
        let facts = facts.unwrap_or_default();
        assert!(facts.context_tokens.and(facts.output_tokens).and(facts.prices).is_some(), "{name}");
    }
}

#[test]
fn it_has_each_recommended_model() {
    let vendors = crate::presets().into_keys().filter_map(|name| Vendor::named(&name));
    for vendor in vendors.filter(|&vendor| vendor != Vendor::OpenRouter) {
        assert!(vendor.recommended().is_none_or(|model| line(vendor, model).is_some()), "{vendor:?}");
    }
}
