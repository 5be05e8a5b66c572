//! Weighing a prompt of any shape while it is scanned, without building it.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::fields::{Key, Scan};
use crate::provider::json::{Field, is_key_of_string};
use crate::provider::text;

/// What an image, a recording or a file is taken to cost, as its encoded length is no guide.
/// Providers charge from 258 to about 1,600 for an ordinary image.
const MEDIA_TOKENS: u64 = 1000;
/// The markers that a chat template puts around each message.
const MESSAGE_TOKENS: u64 = 4;

#[derive(Default)]
pub(super) struct Prompt {
    /// A weight, as in [`text::weight`].
    pub(super) text: u64,
    pub(super) media: u64,
    /// It names a file or an item that the provider keeps.
    pub(super) has_reference: bool,
}

pub(super) struct Weigher<'a> {
    prompt: &'a mut Prompt,
    scan: Scan<'a>,
    under: Under,
}

/// The keys that change the meaning of what stands under them.
#[derive(Clone, Copy, PartialEq)]
enum Under {
    /// Holds either base64 or text.
    Data,
    /// Says where Anthropic finds an image or a document.
    Source,
    Other,
}

impl<'a> Weigher<'a> {
    pub(super) fn new(prompt: &'a mut Prompt, scan: Scan<'a>) -> Self {
        Self { prompt, scan, under: Under::Other }
    }

    fn nested(&mut self, key: &str) -> Weigher<'_> {
        let under = match key {
            "data" | "result" => Under::Data,
            "source" => Under::Source,
            _ => Under::Other,
        };
        Weigher { prompt: self.prompt, scan: self.scan, under }
    }

    /// Weighs the value of `key`. A string is weighed where it stands, since serde would copy all
    /// of one that has a line break.
    pub(super) fn value_of<'de, A>(mut self, key: &str, map: &mut A) -> Result<(), A::Error>
    where
        A: MapAccess<'de>,
    {
        let needs_text = self.scan.tokenizer.is_some() || self.under == Under::Data;
        if needs_text || !is_key_of_string(self.scan.json, key) {
            return map.next_value_seed(self);
        }
        let quoted = map.next_value::<Field<'_>>()?.raw();
        let escaped = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default();
        self.string(escaped, || text::weight_of_escaped(escaped.as_bytes()));
        Ok(())
    }

    fn string(&mut self, string: &str, weight: impl FnOnce() -> u64) {
        if (self.under == Under::Data && is_base64(string)) || is_data_url(string) {
            self.prompt.media += MEDIA_TOKENS;
        } else {
            self.prompt.text += weight();
        }
    }

    /// A bare number or flag, such as a token's id.
    fn scalar<E>(self) -> Result<(), E> {
        self.prompt.text += text::weight_of_tokens(1);
        Ok(())
    }
}

/// Judges by the start, which no text is like.
fn is_base64(string: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/-_=\r\n".contains(&byte);
    string.len() >= 64 && string.bytes().take(1024).all(is_digit)
}

fn is_data_url(string: &str) -> bool {
    let header = string.strip_prefix("data:").and_then(|rest| rest.split_once(','));
    header.is_some_and(|(header, _)| header.len() < 256 && header.ends_with(";base64"))
}

impl<'de> DeserializeSeed<'de> for Weigher<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Weigher<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a prompt")
    }

    fn visit_str<E>(mut self, string: &str) -> Result<(), E> {
        let tokenizer = self.scan.tokenizer;
        self.string(string, || match tokenizer {
            Some(count) => text::weight_of_tokens(count(string)),
            None => text::weight(string.as_bytes()),
        });
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            match &*key {
                "role" => self.prompt.text += text::weight_of_tokens(MESSAGE_TOKENS),
                "image_url" | "video_url" | "audio_url" | "file_url" | "file_id" | "file_data"
                | "input_audio" | "images" | "inlineData" | "inline_data" | "fileData" => {
                    let media: Field<'_> = map.next_value()?;
                    let count = media.items().count().max(media.has_substance().into());
                    // OpenAI's `file_data` is the file itself, and Gemini's an object that names it.
                    let is_reference = matches!(&*key, "file_id" | "fileData")
                        || (key == "file_data" && media.raw().starts_with('{'));
                    self.prompt.has_reference |= count > 0 && is_reference;
                    self.prompt.media += count as u64 * MEDIA_TOKENS;
                    continue;
                }
                "type" => {
                    let kind: Field<'_> = map.next_value()?;
                    self.prompt.has_reference |= kind.raw() == "\"item_reference\"";
                    continue;
                }
                "url" if self.under == Under::Source => self.prompt.media += MEDIA_TOKENS,
                "model" | "id" | "cache_control" | "media_type" | "signature"
                | "thoughtSignature" | "thought_signature" | "encrypted_content" => {}
                key => {
                    self.nested(key).value_of(key, &mut map)?;
                    continue;
                }
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.nested(""))?.is_some() {}
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.scalar()
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.scalar()
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
