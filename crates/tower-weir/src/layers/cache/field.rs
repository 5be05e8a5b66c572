//! A *field* of the stored format, which is a length of four bytes and then that many bytes.

use bytes::{Buf, BufMut, Bytes};

/// A field as text. An empty one stands for none.
pub(super) fn text(field: &[u8]) -> Option<&str> {
    str::from_utf8(field).ok().filter(|text| !text.is_empty())
}

pub(super) fn put_field(to: &mut Vec<u8>, field: &[u8]) {
    to.put_u32(field.len() as u32);
    to.put_slice(field);
}

pub(super) fn take_field(from: &mut Bytes) -> Option<Bytes> {
    let len = from.try_get_u32().ok()? as usize;
    (len <= from.len()).then(|| from.split_to(len))
}
