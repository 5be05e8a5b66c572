//! One entry of the price file, as a model's prices.
//!
//! A price's key is the name of a part, then perhaps a length of prompt, and then perhaps a service
//! tier, as in `input_cost_per_token_above_200k_tokens_priority`. Its value is for one token. Keys
//! that price what no usage reports, such as pixels, are passed over.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::money::model::{ModelPrices, Schedule, SearchUnit};
use crate::money::price::{Part, Price};
use crate::support::setting::Amount;

pub(super) type Fields = Map<String, Value>;

/// How the keys of each part begin. A key that begins like another must come before it.
const PARTS: &[(&str, Part)] = &[
    ("input_cost_per_token_cache_hit", Part::CachedInput),
    ("input_cost_per_token", Part::Input),
    ("cache_read_input_token_cost", Part::CachedInput),
    ("cache_creation_input_token_cost_above_1hr", Part::CacheWrite1h),
    ("cache_creation_input_token_cost", Part::CacheWrite),
    ("input_cost_per_audio_token", Part::AudioInput),
    ("cache_read_input_audio_token_cost", Part::CachedAudioInput),
    ("input_cost_per_image_token", Part::ImageInput),
    ("output_cost_per_token", Part::Output),
    ("output_cost_per_reasoning_token", Part::Reasoning),
    ("output_cost_per_audio_token", Part::AudioOutput),
    ("output_cost_per_image_token", Part::ImageOutput),
    ("input_cost_per_second", Part::AudioSecond),
];

/// The fees that every call of a model pays, such as one that ranks documents.
const FEES_FOR_EVERY_CALL: [&str; 2] = ["input_cost_per_query", "input_cost_per_request"];

/// Where a price belongs among those of a model.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place<'a> {
    tier: Option<&'a str>,
    above: Option<u64>,
}

/// The prices in an entry, or `None` if it has none that a usage could be multiplied by.
///
/// The error says what is wrong with the entry.
pub(super) fn read(name: &str, fields: &Fields) -> Result<Option<ModelPrices>, String> {
    let mut sets = read_sets(fields)?;
    read_ranges(fields, &mut sets)?;
    let mut base = sets.remove(&Place::default()).unwrap_or(Price::EMPTY);
    let fee = read_search_fee(name, fields)?;
    if let Some(fee) = &fee {
        base = base.with(Part::Search, Some(fee.price));
    }
    let is_paid_by_call = fee.as_ref().is_some_and(|fee| fee.unit == SearchUnit::EveryCall);
    let counted = [Part::Input, Part::AudioSecond].into_iter().any(|part| base.get(part).is_some());
    // Some models that are paid for by the image have a price of zero for tokens. They are not free.
    if !(counted || is_paid_by_call) || (base.is_free() && has_any_cost(fields)) {
        return Ok(None);
    }
    if is_paid_by_call && base.get(Part::Input).is_none() {
        base = base.with(Part::Input, Some(Amount(0.0)));
    }

    let mut prices = ModelPrices::new(Schedule::new(tidied(base)));
    // The order of the places puts a tier's base before its prices for long prompts.
    for (place, price) in sets.into_iter().filter(|(_, price)| price.get(Part::Input).is_some()) {
        let schedule = match place.tier {
            None => &mut prices.standard,
            Some(tier) => prices.tiers.entry(tier.into()).or_insert(Schedule::new(tidied(price))),
        };
        schedule.above.extend(place.above.map(|above| (above, tidied(price))));
    }
    read_factors(fields, &mut prices);
    prices.search_unit = fee.map_or(SearchUnit::Search, |fee| fee.unit);
    prices.varies_with_time =
        fields.contains_key("off_peak_pricing") || fields.contains_key("scheduled_pricing");
    Ok(Some(prices))
}

/// The prices that stand directly in `fields`.
fn read_sets(fields: &Fields) -> Result<BTreeMap<Place<'_>, Price>, String> {
    let mut sets = BTreeMap::new();
    for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let known = PARTS.iter().find(|(start, _)| key.starts_with(start));
        let Some(&(start, part)) = known else { continue };
        let Some(place) = place_of(&key[start.len()..]) else { continue };
        let set = sets.entry(place).or_insert(Price::EMPTY);
        *set = set.with(part, Some(amount(key, value, part)?));
    }
    Ok(sets)
}

/// Reads the end of a key, which is what follows the name of its part.
fn place_of(mut end: &str) -> Option<Place<'_>> {
    let mut above = None;
    if let Some(length) = end.strip_prefix("_above_") {
        let (thousands, rest) = length.split_once("k_tokens")?;
        above = Some(thousands.parse::<u64>().ok()?.checked_mul(1000)?);
        end = rest;
    }
    let tier = if end.is_empty() { None } else { Some(end.strip_prefix('_')?) };
    Some(Place { tier, above })
}

/// Reads `tiered_pricing`, which lists the prices for each range of the prompt's length.
fn read_ranges(fields: &Fields, sets: &mut BTreeMap<Place<'_>, Price>) -> Result<(), String> {
    let ranges = fields.get("tiered_pricing").and_then(Value::as_array);
    for range in ranges.into_iter().flatten().filter_map(Value::as_object) {
        // A range of another kind, such as of a search's results, has no price for tokens.
        let Some(price) = read_sets(range)?.remove(&Place::default()) else { continue };
        let start = range.get("range").and_then(|range| number(range.get(0)?));
        let start = start.ok_or("a `range` in `tiered_pricing` does not start with a number")?;
        let above = (start > 0.0).then_some(start as u64);
        sets.insert(Place { tier: None, above }, price);
    }
    Ok(())
}

struct SearchFee {
    price: Amount,
    unit: SearchUnit,
}

fn read_search_fee(name: &str, fields: &Fields) -> Result<Option<SearchFee>, String> {
    let set = |key| fields.get(key).filter(|value| !value.is_null());
    for key in FEES_FOR_EVERY_CALL {
        let price = set(key).map(|value| amount(key, value, Part::Search)).transpose()?;
        if let Some(price) = price.filter(|price| price.0 > 0.0) {
            return Ok(Some(SearchFee { price, unit: SearchUnit::EveryCall }));
        }
    }
    let key = "search_context_cost_per_query";
    // A request that names no size of context gets the medium one.
    let Some(value) = set(key).map(|it| it.get("search_context_size_medium").unwrap_or(it)) else {
        return Ok(None);
    };
    let always_searches =
        ["sonar", "-search-preview", "-search-api"].iter().any(|it| name.contains(it));
    // Gemini 2 bills once for a grounded prompt. The entries of later models say that they differ.
    let is_by_prompt = match fields.get("web_search_billing_unit").and_then(Value::as_str) {
        Some(unit) => unit == "per_prompt",
        None => name.contains("gemini"),
    };
    let unit = if always_searches {
        SearchUnit::EveryCall
    } else if is_by_prompt {
        SearchUnit::CallThatSearched
    } else {
        SearchUnit::Search
    };
    Ok(Some(SearchFee { price: amount(key, value, Part::Search)?, unit }))
}

/// Reads the multiples of its prices that a model costs in fast mode, and in a region.
fn read_factors(fields: &Fields, prices: &mut ModelPrices) {
    let factors = fields.get("provider_specific_entry");
    let factor = |key| number(factors?.get(key)?).filter(|factor| *factor > 0.0);
    if let Some(factor) = factor("fast") {
        prices.tiers.insert("fast".into(), prices.standard.times(factor));
    }
    prices.regions.extend(factor("us").map(|factor| ("us".into(), factor)));
}

/// `price` without the file's ways of saying that a part costs nothing extra.
fn tidied(mut price: Price) -> Price {
    if price.get(Part::CacheWrite) == Some(0.0) {
        price = price.with(Part::CacheWrite, price.get(Part::Input).map(Amount));
    }
    if price.get(Part::Reasoning) == price.get(Part::Output) {
        price = price.with(Part::Reasoning, None);
    }
    // The usage of a model that only draws does not say that its output is images.
    if price.get(Part::Output).is_none_or(|output| output == 0.0)
        && let Some(images) = price.get(Part::ImageOutput)
    {
        price = price.with(Part::Output, Some(Amount(images)));
    }
    price
}

fn has_any_cost(fields: &Fields) -> bool {
    let is_cost = |key: &String| key.contains("cost");
    fields.iter().any(|(key, value)| is_cost(key) && number(value).is_some_and(|cost| cost > 0.0))
}

/// A number, written bare or as text.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

/// The file's price for one of `part`, in our unit for it.
fn amount(key: &str, value: &Value, part: Part) -> Result<Amount, String> {
    let price = number(value).and_then(|each| Amount::parse(&(each * part.quantity()).to_string()));
    let price = price.ok_or_else(|| format!("`{key}` is not a price, such as 0.000002"))?;
    if price.0 > 0.0 && part.picos_each(price.0) == 0 {
        return Err(format!("`{key}` rounds to zero, which would make that part free"));
    }
    Ok(price)
}
