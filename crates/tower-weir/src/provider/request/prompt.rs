//! Weighing a prompt of any shape while it is scanned, without building it.
//!
//! Every string in a prompt is weighed as text, however deep it stands, unless a vocabulary gives
//! its key another meaning. So a part that we have never seen still counts for about its size.

use super::prefixes::PrefixScan;
use crate::provider::interface::{PartKey, Prompt, Vocabularies};
use crate::provider::json::{Cursor, Field, Malformed};
use crate::provider::text;

/// Counts the tokens in a text.
pub(crate) type Tokenizer = dyn Fn(&str) -> u64 + Send + Sync;

/// What an image, a recording or a file is taken to cost, as its encoded length is no guide.
/// Providers charge from 258 to about 1,600 for an ordinary image.
const MEDIA_TOKENS: u64 = 1000;
/// The markers that a chat template puts around each message.
const MESSAGE_TOKENS: u64 = 4;
/// A shorter run of base64's characters may well be a word, an id or a digest.
const MIN_BASE64_LEN: usize = 64;
/// How much of a string is checked for being base64. No text goes this far without a space or a
/// mark, and the rest may be megabytes.
const BASE64_SAMPLE_LEN: usize = 1024;
/// The header of a data URL is a media type and a few parameters, and so is shorter than this.
const MAX_DATA_URL_HEADER_LEN: usize = 256;

/// What stays the same throughout the scan of one request.
pub(super) struct Context<'a> {
    pub(super) tokenizer: Option<&'a Tokenizer>,
    pub(super) vocabularies: Vocabularies,
}

/// Adds one JSON value, and all that is within it, to the size of a prompt.
pub(super) struct Weigher<'a> {
    prompt: &'a mut Prompt,
    prefixes: Option<&'a mut PrefixScan>,
    context: &'a Context<'a>,
    /// The value stands at the top level of the request.
    is_outermost: bool,
    /// The meaning of the key that the value stands under.
    under: PartKey,
}

impl<'a> Weigher<'a> {
    pub(super) fn new(
        prompt: &'a mut Prompt,
        mut prefixes: Option<&'a mut PrefixScan>,
        context: &'a Context<'a>,
    ) -> Self {
        prefixes.iter_mut().for_each(|prefixes| prefixes.begin_section());
        Self { prompt, prefixes, context, is_outermost: true, under: PartKey::Content }
    }

    fn nested(&mut self, under: PartKey) -> Weigher<'_> {
        let prefixes = self.prefixes.as_deref_mut();
        Weigher { prompt: self.prompt, prefixes, context: self.context, is_outermost: false, under }
    }

    /// Grows with whatever is weighed.
    fn size(&self) -> u64 {
        self.prompt.text + self.prompt.media
    }

    fn meaning_of(&self, key: &str) -> PartKey {
        let mut vocabularies = self.context.vocabularies.iter();
        vocabularies.find_map(|vocabulary| (vocabulary.part_key)(key)).unwrap_or(PartKey::Content)
    }

    /// Weighs the next value of `cursor`.
    pub(super) fn weigh(mut self, cursor: &mut Cursor<'_>) -> Result<(), Malformed> {
        match cursor.peek()? {
            b'{' => self.object(cursor),
            b'[' => self.list(cursor),
            b'"' => self.quoted(Field::next_of(cursor)?),
            _ => {
                // A bare number or flag, such as a token's id.
                self.prompt.text += text::weight_of_tokens(Field::next_of(cursor)?.is_set().into());
                Ok(())
            }
        }
    }

    fn object(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Malformed> {
        let mut has_id = false;
        let mut is_sealed = false;
        let mut size_without_content = self.size();
        cursor.fields(|cursor, key| {
            match self.meaning_of(&key) {
                PartKey::Role => {
                    self.prefixes.iter_mut().for_each(|prefixes| prefixes.note_role());
                    self.prompt.text += text::weight_of_tokens(MESSAGE_TOKENS);
                    cursor.value()?;
                }
                PartKey::Type => self.part_type(Field::next_of(cursor)?),
                PartKey::Id => has_id |= Field::next_of(cursor)?.has_substance(),
                PartKey::Remark => {
                    let before = self.size();
                    self.nested(PartKey::Content).weigh(cursor)?;
                    size_without_content += self.size() - before;
                }
                PartKey::ToolData => {
                    let had_reference = self.prompt.has_reference;
                    self.nested(PartKey::Content).weigh(cursor)?;
                    self.prompt.has_reference = had_reference;
                }
                meaning @ (PartKey::Media | PartKey::StoredMedia | PartKey::MediaOrStored) => {
                    self.media(meaning, Field::next_of(cursor)?);
                }
                PartKey::Url if self.under == PartKey::Source => {
                    self.add_media(Field::next_of(cursor)?.raw(), 1);
                }
                PartKey::Sealed => is_sealed |= Field::next_of(cursor)?.has_substance(),
                PartKey::CacheMark => self.prompt.note_cache_mark(Field::next_of(cursor)?),
                PartKey::Ignored => _ = cursor.value()?,
                meaning @ (PartKey::Content
                | PartKey::Item
                | PartKey::Data
                | PartKey::Source
                | PartKey::Url) => self.nested(meaning).weigh(cursor)?,
            }
            Ok(())
        })?;
        self.prompt.has_sealed_part |= is_sealed;
        let has_content = is_sealed || self.size() > size_without_content;
        self.prompt.has_reference |= self.under == PartKey::Item && has_id && !has_content;
        Ok(())
    }

    fn list(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Malformed> {
        let meaning = if self.is_outermost { PartKey::Item } else { PartKey::Content };
        cursor.items(|cursor| {
            self.nested(meaning).weigh(cursor)?;
            self.prefixes.iter_mut().for_each(|prefixes| prefixes.end_item(self.is_outermost));
            Ok(())
        })
    }

    /// A string is weighed where it stands if it can be, since its text would be a copy of all of one
    /// that has a line break.
    fn quoted(&mut self, string: Field<'_>) -> Result<(), Malformed> {
        let tokenizer = self.context.tokenizer;
        if tokenizer.is_none() && self.under != PartKey::Data {
            let escaped = &string.raw()[1..string.raw().len() - 1];
            self.string(escaped, || text::weight_of_escaped(escaped.as_bytes()));
            return Ok(());
        }
        let string = string.text().ok_or(Malformed::Invalid)?;
        self.string(&string, || match tokenizer {
            Some(count) => text::weight_of_tokens(count(&string)),
            None => text::weight(string.as_bytes()),
        });
        Ok(())
    }

    fn string(&mut self, string: &str, weight: impl FnOnce() -> u64) {
        if (self.under == PartKey::Data && is_base64(string)) || is_data_url(string) {
            self.add_media(string, 1);
        } else {
            let weight = weight();
            self.prompt.text += weight;
            self.prefixes.iter_mut().for_each(|prefixes| prefixes.add(string, weight));
        }
    }

    fn add_media(&mut self, json: &str, count: u64) {
        self.prompt.media += count * MEDIA_TOKENS;
        let weight = text::weight_of_tokens(count * MEDIA_TOKENS);
        self.prefixes.iter_mut().for_each(|prefixes| prefixes.add(json, weight));
    }

    /// One piece of media, or a list of them.
    fn media(&mut self, meaning: PartKey, media: Field<'_>) {
        let count = media.items().count().max(media.has_substance().into());
        let is_stored = meaning == PartKey::StoredMedia
            || (meaning == PartKey::MediaOrStored && media.is_object());
        self.prompt.has_reference |= count > 0 && is_stored;
        self.add_media(media.raw(), count as u64);
    }

    /// The type of a part, which the model is not shown.
    fn part_type(&mut self, kind: Field<'_>) {
        if let Some(kind) = kind.unescaped_text() {
            let mut vocabularies = self.context.vocabularies.iter();
            self.prompt.has_reference |=
                vocabularies.any(|vocabulary| vocabulary.reference_types.contains(&kind));
        }
    }
}

/// Judges by the start, which no text is like.
fn is_base64(string: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/-_=\r\n".contains(&byte);
    string.len() >= MIN_BASE64_LEN && string.bytes().take(BASE64_SAMPLE_LEN).all(is_digit)
}

fn is_data_url(string: &str) -> bool {
    let header = string.strip_prefix("data:").and_then(|rest| rest.split_once(','));
    header.is_some_and(|(header, _)| {
        header.len() < MAX_DATA_URL_HEADER_LEN && header.ends_with(";base64")
    })
}
