//! The cost of a usage at one model's prices.
//!
//! The usage is split into parts that do not overlap, and each is multiplied by its price in the
//! band that the service tier and the length of the prompt select. A part with no price there is
//! booked at the nearest one, so that it is never free, and the gap is noted.

use super::cost::Cost;
use super::model::{ModelPrices, SearchUnit};
use super::price::{Part, Price};
use crate::provider::{Billing, CacheWriteFactors, Usage};

/// A reason why a cost is approximate.
#[derive(Clone, Copy)]
pub(super) enum Gap {
    /// This part has no price of its own.
    Part(Part),
    /// The service tier has no prices, or none for a prompt of this length.
    Tier,
    Region,
    /// The prices change with the hour or the date.
    Time,
    /// A pass ran on a model that has no prices.
    PassModel,
    /// The prices are those of the same model at another host.
    Host,
    /// The provider ran a tool whose fee the usage does not count.
    Tool,
}

impl Gap {
    const OTHERS: [Self; 6] =
        [Self::Tier, Self::Region, Self::Time, Self::PassModel, Self::Host, Self::Tool];

    /// What has no price, for a warning.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Part(part) => part.key(),
            Self::Tier => "the service tier",
            Self::Region => "the region",
            Self::Time => "the time of the call",
            Self::PassModel => "the model of a pass",
            Self::Host => "the model at this host",
            Self::Tool => "a tool that the provider ran",
        }
    }

    fn bit(self) -> u32 {
        let parts = Part::ALL.len();
        1 << match self {
            Self::Part(part) => part as usize,
            Self::Tier => parts,
            Self::Region => parts + 1,
            Self::Time => parts + 2,
            Self::PassModel => parts + 3,
            Self::Host => parts + 4,
            Self::Tool => parts + 5,
        }
    }
}

/// A set of gaps, with a bit for each.
#[derive(Clone, Copy, Default)]
pub(super) struct Gaps(pub(super) u32);

impl Gaps {
    pub(super) fn note(&mut self, gap: Gap) {
        self.0 |= gap.bit();
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Gap> {
        let all = Part::ALL.into_iter().map(Gap::Part).chain(Gap::OTHERS);
        all.filter(move |gap| self.0 & gap.bit() != 0)
    }
}

/// Prices one run of one model.
pub(super) struct Calculation<'a> {
    pub(super) prices: &'a ModelPrices,
    pub(super) billing: Option<&'a Billing>,
    /// What cache writes cost if the prices do not say.
    pub(super) write_factors: Option<CacheWriteFactors>,
}

impl Calculation<'_> {
    /// The cost of the tokens and the audio in `usage`. `None` if the model has no price at all
    /// for its input or for its output.
    pub(super) fn cost_of_tokens(&self, usage: &Usage, gaps: &mut Gaps) -> Option<Cost> {
        let band = self.band(usage.input_tokens(), gaps);
        let factor = self.region_factor(gaps);
        if self.prices.varies_with_time {
            gaps.note(Gap::Time);
        }
        let mut total = Cost::ZERO;
        for Quantity { part, count } in self.split(usage) {
            if count > 0 {
                let price = self.price_of(part, band, gaps)?;
                total += times(count, part, price * factor);
            }
        }
        Some(total)
    }

    /// The fees for the searches in `usage`.
    pub(super) fn cost_of_searches(&self, usage: &Usage, gaps: &mut Gaps) -> Cost {
        let count = match self.prices.search_unit {
            SearchUnit::Search => usage.searches(),
            SearchUnit::CallThatSearched => usage.searches().min(1),
            SearchUnit::EveryCall => usage.searches().max(1),
        };
        if count == 0 {
            return Cost::ZERO;
        }
        let band = self.band(usage.input_tokens(), gaps);
        let price = self.price_of(Part::Search, band, gaps).unwrap_or_else(|| {
            // No price of tokens is any guide to the price of a search.
            gaps.note(Gap::Part(Part::Search));
            0.0
        });
        times(count, Part::Search, price)
    }

    /// The prices for the tier that answered and for a prompt of this length.
    fn band(&self, input_tokens: u64, gaps: &mut Gaps) -> &Price {
        let standard = self.prices.standard.band(input_tokens);
        let Some(name) = self.billing.and_then(|billing| billing.tier.as_deref()) else {
            return standard.price;
        };
        let Some(tier) = self.prices.tiers.get(name).map(|tier| tier.band(input_tokens)) else {
            gaps.note(Gap::Tier);
            return standard.price;
        };
        if tier.above >= standard.above {
            return tier.price;
        }
        // A long prompt costs more, but the tier does not say how much. The dearer one is safer.
        gaps.note(Gap::Tier);
        let is_tier_dearer = tier.price.get(Part::Input) > standard.price.get(Part::Input);
        if is_tier_dearer { tier.price } else { standard.price }
    }

    fn region_factor(&self, gaps: &mut Gaps) -> f64 {
        let Some(name) = self.billing.and_then(|billing| billing.region.as_deref()) else {
            return 1.0;
        };
        self.prices.regions.get(name).copied().unwrap_or_else(|| {
            gaps.note(Gap::Region);
            1.0
        })
    }

    /// Splits `usage` into parts that do not overlap.
    fn split(&self, usage: &Usage) -> [Quantity; 12] {
        let details = usage.details();
        let has = |part| self.prices.standard.base.get(part).is_some();
        let cached = usage.cached_input_tokens();

        let mut input = Remainder(usage.input_tokens().saturating_sub(cached));
        let writes = input.take(details.cache_write_tokens);
        let audio = input.take(details.audio_input_tokens - details.cached_audio_tokens);
        let images = input.take(details.image_input_tokens);
        // Some providers report both the seconds of a recording and its tokens. One is paid for.
        let has_seconds_alone = usage.input_tokens() == 0 && usage.output_tokens() == 0;
        let is_priced_by_second = has(Part::AudioSecond) && !has(Part::AudioInput);
        let pays_seconds = details.audio_seconds > 0 && (has_seconds_alone || is_priced_by_second);

        let mut output = Remainder(usage.output_tokens());
        let audio_output = output.take(details.audio_output_tokens);
        let image_output = output.take(details.image_output_tokens);
        let reasoning = output.take(usage.reasoning_tokens());

        let of = |part, count| Quantity { part, count };
        [
            of(Part::Input, input.0),
            of(Part::CachedInput, cached - details.cached_audio_tokens),
            of(Part::CachedAudioInput, details.cached_audio_tokens),
            of(Part::CacheWrite, writes.saturating_sub(details.cache_write_1h_tokens)),
            of(Part::CacheWrite1h, details.cache_write_1h_tokens),
            of(Part::AudioInput, if pays_seconds { 0 } else { audio }),
            of(Part::AudioSecond, if pays_seconds { details.audio_seconds } else { 0 }),
            of(Part::ImageInput, images),
            of(Part::Output, output.0),
            of(Part::Reasoning, reasoning),
            of(Part::AudioOutput, audio_output),
            of(Part::ImageOutput, image_output),
        ]
    }

    /// The price of `part` in `band`, or the nearest one that there is.
    fn price_of(&self, part: Part, band: &Price, gaps: &mut Gaps) -> Option<f64> {
        if let Some(price) = band.get(part).or_else(|| self.scaled_from_base(part, band, gaps)) {
            return Some(price);
        }
        let nearest = match (part, self.write_factors) {
            (Part::CacheWrite, Some(factors)) => {
                return Some(factors.five_minutes * self.price_of(Part::Input, band, gaps)?);
            }
            (Part::CacheWrite1h, Some(factors)) => {
                return Some(factors.one_hour * self.price_of(Part::Input, band, gaps)?);
            }
            // Most models have no price for these, and bill them like any other token.
            (Part::ImageInput, _) => return self.price_of(Part::Input, band, gaps),
            (Part::Reasoning, _) => return self.price_of(Part::Output, band, gaps),
            (Part::Input | Part::Search | Part::AudioSecond, _) => return None,
            // A model that only draws or speaks need not say that its output is of that kind.
            (Part::Output, _) => {
                let base = &self.prices.standard.base;
                [Part::ImageOutput, Part::AudioOutput]
                    .into_iter()
                    .find(|&it| base.get(it).is_some())?
            }
            (Part::CachedInput | Part::CacheWrite | Part::AudioInput, _) => Part::Input,
            (Part::CacheWrite1h, _) => Part::CacheWrite,
            (Part::CachedAudioInput, _) => Part::CachedInput,
            (Part::AudioOutput | Part::ImageOutput, _) => Part::Output,
        };
        gaps.note(Gap::Part(part));
        self.price_of(nearest, band, gaps)
    }

    /// The base price of `part`, changed in the ratio in which `band` changes its side's price.
    fn scaled_from_base(&self, part: Part, band: &Price, gaps: &mut Gaps) -> Option<f64> {
        let base = &self.prices.standard.base;
        let price = base.get(part)?;
        let Some(side) = part.side() else { return Some(price) };
        match (band.get(side), base.get(side)) {
            (Some(new), Some(old)) if old > 0.0 && new != old => {
                gaps.note(Gap::Part(part));
                Some(price * new / old)
            }
            _ => Some(price),
        }
    }
}

/// How much of one part a usage has.
struct Quantity {
    part: Part,
    count: u64,
}

/// What is left of a total as its parts are taken out. The parts that a provider reports may
/// overlap, and no token is to be paid for twice.
struct Remainder(u64);

impl Remainder {
    fn take(&mut self, wanted: u64) -> u64 {
        let taken = wanted.min(self.0);
        self.0 -= taken;
        taken
    }
}

fn times(count: u64, part: Part, price: f64) -> Cost {
    Cost::from_picos(u128::from(count).saturating_mul(part.picos_each(price)))
}
