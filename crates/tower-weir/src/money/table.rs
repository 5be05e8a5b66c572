//! The `[prices]` tables.
//!
//! A model's table, each of its tiers and each of its `above` entries have the same keys for
//! prices. Serde cannot share fields between structs and still refuse an unknown key, so a macro
//! writes the three structs.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::model::{ModelPrices, Schedule};
use super::price::{Part, Price};
use crate::support::setting::{Amount, Count};

/// Defines a struct with a field for each price, and then the given fields.
macro_rules! table {
    ($name:ident { $($more:tt)* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table of prices, such as `input` and `output`")]
        struct $name {
            input: Amount,
            cached_input: Option<Amount>,
            /// Left out for a model that has no output, such as one for embeddings.
            output: Option<Amount>,
            cache_write: Option<Amount>,
            cache_write_1h: Option<Amount>,
            audio_input: Option<Amount>,
            image_input: Option<Amount>,
            audio_output: Option<Amount>,
            image_output: Option<Amount>,
            per_search: Option<Amount>,
            per_audio_second: Option<Amount>,
            $($more)*
        }

        impl $name {
            fn price(&self) -> Price {
                Price::EMPTY
                    .with(Part::Input, Some(self.input))
                    .with(Part::CachedInput, self.cached_input)
                    .with(Part::Output, self.output)
                    .with(Part::CacheWrite, self.cache_write)
                    .with(Part::CacheWrite1h, self.cache_write_1h)
                    .with(Part::AudioInput, self.audio_input)
                    .with(Part::ImageInput, self.image_input)
                    .with(Part::AudioOutput, self.audio_output)
                    .with(Part::ImageOutput, self.image_output)
                    .with(Part::Search, self.per_search)
                    .with(Part::AudioSecond, self.per_audio_second)
            }
        }
    };
}

table!(PlainTable {});
table!(AboveTable { input_tokens: Count });
table!(ModelTable {
    #[serde(default)]
    tiers: BTreeMap<String, Price>,
    #[serde(default)]
    above: Vec<AboveTable>,
});

impl<'de> Deserialize<'de> for Price {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(PlainTable::deserialize(from)?.price())
    }
}

impl<'de> Deserialize<'de> for ModelPrices {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde::de::Error;

        let table = ModelTable::deserialize(from)?;
        let mut prices = Self::new(Schedule::new(table.price()));
        for band in &table.above {
            let tokens = band.input_tokens.0;
            if prices.standard.above.insert(tokens, band.price()).is_some() {
                return Err(D::Error::custom(format!(
                    "`above` has `input_tokens = {tokens}` twice"
                )));
            }
        }
        for (name, price) in table.tiers {
            prices.tiers.insert(name.to_ascii_lowercase(), Schedule::new(price));
        }
        Ok(prices)
    }
}
