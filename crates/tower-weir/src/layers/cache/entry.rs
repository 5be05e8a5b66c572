//! A whole answer as bytes. This is part of the stored format, which `docs/fleet.md` describes.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, response::Parts};

use crate::call::ChosenTarget;
use crate::provider::{Ending, Usage, headers};

const NO_USAGE: u8 = 0;
const REPORTED: u8 = 1;
const ESTIMATED: u8 = 2;

pub(super) struct Entry {
    pub(super) head: Parts,
    pub(super) body: Bytes,
    pub(super) ending: Ending,
    pub(super) target: Option<ChosenTarget>,
}

/// The route's target, and the headers that a later caller may have.
pub(super) fn encode_head(target: Option<&ChosenTarget>, all: &HeaderMap) -> Vec<u8> {
    let kept = || all.iter().filter(|(name, _)| !headers::is_momentary(name.as_str()));
    let mut encoded = Vec::with_capacity(256);
    put_field(&mut encoded, target.map_or("", |target| &target.name).as_bytes());
    put_field(&mut encoded, target.map_or("", |target| &target.model).as_bytes());
    encoded.put_u32(kept().count() as u32);
    for (name, value) in kept() {
        put_field(&mut encoded, name.as_str().as_bytes());
        put_field(&mut encoded, value.as_bytes());
    }
    encoded
}

/// The usage, the model, the head and the body. The status is always 200.
pub(super) fn encode(ending: &Ending, head: &[u8], body: &[u8]) -> Bytes {
    let (usage, model) = (ending.usage.unwrap_or_default(), ending.model.as_deref().unwrap_or(""));
    let mut entry = Vec::with_capacity(1 + 4 * 8 + 4 + model.len() + head.len() + body.len());
    entry.put_u8(match ending.usage {
        None => NO_USAGE,
        Some(usage) if usage.is_estimated() => ESTIMATED,
        Some(_) => REPORTED,
    });
    entry.put_u64(usage.input_tokens());
    entry.put_u64(usage.output_tokens());
    entry.put_u64(usage.cached_input_tokens());
    entry.put_u64(usage.reasoning_tokens());
    put_field(&mut entry, model.as_bytes());
    entry.put_slice(head);
    entry.put_slice(body);
    entry.into()
}

pub(super) fn decode(mut entry: Bytes) -> Option<Entry> {
    let kind = entry.try_get_u8().ok()?;
    let mut count = || entry.try_get_u64().ok();
    let usage = Usage::new(count()?, count()?)
        .with_cached_input_tokens(count()?)
        .with_reasoning_tokens(count()?);
    let usage = match kind {
        NO_USAGE => None,
        REPORTED => Some(usage),
        ESTIMATED => Some(usage.into_estimate()),
        _ => return None,
    };
    let [model, name, routed_to] = [(); 3].map(|()| take_field(&mut entry));
    let model = text(&model?).map(Box::from);
    let target = (text(&name?).zip(text(&routed_to?)))
        .map(|(name, model)| ChosenTarget { name: name.into(), model: model.into() });

    let (mut head, ()) = Response::new(()).into_parts();
    let headers = entry.try_get_u32().ok()?;
    // With room for the two that the cache adds.
    head.headers.try_reserve(headers as usize + 2).ok()?;
    for _ in 0..headers {
        let name = HeaderName::from_bytes(&take_field(&mut entry)?).ok()?;
        head.headers.append(name, HeaderValue::from_maybe_shared(take_field(&mut entry)?).ok()?);
    }
    Some(Entry { head, body: entry, ending: Ending::kept(usage, model), target })
}

fn text(field: &[u8]) -> Option<&str> {
    str::from_utf8(field).ok().filter(|text| !text.is_empty())
}

fn put_field(to: &mut Vec<u8>, field: &[u8]) {
    to.put_u32(field.len() as u32);
    to.put_slice(field);
}

fn take_field(from: &mut Bytes) -> Option<Bytes> {
    let len = from.try_get_u32().ok()? as usize;
    (len <= from.len()).then(|| from.split_to(len))
}
