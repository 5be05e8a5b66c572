//! A whole answer as bytes. This is part of the stored format, which `docs/formats.md` describes.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, response::Parts};

use super::field::{put_field, take_field, text};
use super::usage::{self, StoredBill};
use crate::call::ChosenTarget;
use crate::provider::{Ending, headers};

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
    let model = ending.model.as_deref().unwrap_or_default();
    let mut bill = Vec::with_capacity(usage::SHORTEST);
    usage::encode(&mut bill, ending);
    // The cache counts an entry's memory by its length, so it must have no room to spare.
    let mut entry = Vec::with_capacity(bill.len() + 4 + model.len() + head.len() + body.len());
    entry.put_slice(&bill);
    put_field(&mut entry, model.as_bytes());
    entry.put_slice(head);
    entry.put_slice(body);
    entry.into()
}

pub(super) fn decode(mut entry: Bytes) -> Option<Entry> {
    let StoredBill { usage, billing } = usage::decode(&mut entry)?;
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
    let ending = Ending { billing, ..Ending::kept(usage, model) };
    Some(Entry { head, body: entry, ending, target })
}
