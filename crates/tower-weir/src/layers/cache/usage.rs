//! The usage of a cached answer as bytes, from which the meter tells what a hit has saved.
//!
//! Version 1 of the format has four counts. Version 2 may have the rest of the bill after them, and
//! says so in its first byte. An answer whose bill has nothing more is still written as version 1,
//! which every release can read. `docs/formats.md` describes both.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::field::{put_field, take_field, text};
use crate::provider::{Billing, Details, Ending, Pass, Usage};
use crate::support::store::Version;

/// The values of the first byte.
const NO_USAGE: u8 = 0;
const REPORTED: u8 = 1;
const ESTIMATED: u8 = 2;
/// In version 2, this is added to the first byte.
const HAS_MORE: u8 = 0x80;

/// The length of the first byte and the four counts.
pub(super) const SHORTEST: usize = 1 + 4 * 8;

/// What was stored of an answer's bill.
pub(super) struct StoredBill {
    pub(super) usage: Option<Usage>,
    pub(super) billing: Option<Arc<Billing>>,
}

/// The oldest version that has room for all that the cost of this answer depends on. A cost that
/// the provider stated is not kept, since a hit does not cost that.
pub(super) fn version_for(ending: &Ending) -> Version {
    let has_details = ending.usage.is_some_and(|usage| usage.details() != Details::default());
    let has_billing = (ending.billing.as_deref())
        .is_some_and(|it| it.tier.is_some() || it.region.is_some() || !it.passes.is_empty());
    if has_details || has_billing { Version::Second } else { Version::First }
}

pub(super) fn encode(to: &mut Vec<u8>, ending: &Ending) {
    let kind = match ending.usage {
        None => NO_USAGE,
        Some(usage) if usage.is_estimated() => ESTIMATED,
        Some(_) => REPORTED,
    };
    let has_more = version_for(ending) == Version::Second;
    let usage = ending.usage.unwrap_or_default();
    to.put_u8(if has_more { kind + HAS_MORE } else { kind });
    put_totals(to, &usage);
    if has_more {
        put_details(to, &usage);
        put_billing(to, ending.billing.as_deref().unwrap_or(&Billing::default()));
    }
}

pub(super) fn decode(from: &mut Bytes) -> Option<StoredBill> {
    let first = from.try_get_u8().ok()?;
    let mut usage = take_totals(from)?;
    let mut billing = None;
    if first & HAS_MORE != 0 {
        usage = usage.with_details(take_details(from)?);
        billing = Some(Arc::new(take_billing(from)?));
    }
    let usage = match first & !HAS_MORE {
        NO_USAGE => None,
        REPORTED => Some(usage),
        ESTIMATED => Some(usage.into_estimate()),
        _ => return None,
    };
    Some(StoredBill { usage, billing })
}

fn put_totals(to: &mut Vec<u8>, usage: &Usage) {
    to.put_u64(usage.input_tokens());
    to.put_u64(usage.output_tokens());
    to.put_u64(usage.cached_input_tokens());
    to.put_u64(usage.reasoning_tokens());
}

fn take_totals(from: &mut Bytes) -> Option<Usage> {
    let mut count = || from.try_get_u64().ok();
    let usage = Usage::new(count()?, count()?);
    Some(usage.with_cached_input_tokens(count()?).with_reasoning_tokens(count()?))
}

fn put_details(to: &mut Vec<u8>, usage: &Usage) {
    for count in usage.details().counts_mut() {
        to.put_u64(*count);
    }
}

fn take_details(from: &mut Bytes) -> Option<Details> {
    let mut details = Details::default();
    for count in details.counts_mut() {
        *count = from.try_get_u64().ok()?;
    }
    Some(details)
}

fn put_billing(to: &mut Vec<u8>, billing: &Billing) {
    put_name(to, billing.tier.as_deref());
    put_name(to, billing.region.as_deref());
    to.put_u32(billing.passes.len() as u32);
    for pass in &billing.passes {
        put_name(to, pass.model.as_deref());
        put_totals(to, &pass.usage);
        put_details(to, &pass.usage);
    }
}

fn take_billing(from: &mut Bytes) -> Option<Billing> {
    let tier = text(&take_field(from)?).map(Box::from);
    let region = text(&take_field(from)?).map(Box::from);
    let mut passes = Vec::new();
    for _ in 0..from.try_get_u32().ok()? {
        let model = text(&take_field(from)?).map(Box::from);
        let usage = take_totals(from)?.with_details(take_details(from)?);
        passes.push(Pass { model, usage });
    }
    Some(Billing { tier, region, passes, ..Billing::default() })
}

fn put_name(to: &mut Vec<u8>, name: Option<&str>) {
    put_field(to, name.unwrap_or_default().as_bytes());
}
