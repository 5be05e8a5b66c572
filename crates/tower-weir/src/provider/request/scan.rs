//! One pass over the top level of a request's JSON.
//!
//! The prompt is weighed as it passes. Every other value is skipped over, and is parsed only if its
//! key means something to one of the call's vocabularies.

use super::prefixes::PrefixScan;
use super::prompt::{Context, Tokenizer, Weigher};
use super::tools::note_tools;
use crate::provider::dialect::Format;
use crate::provider::interface::{Dialect, RequestFields, RequestKey, ToolKind};
use crate::provider::json::{Cursor, Field, Malformed, Object, without_bom};
use crate::provider::text;

/// What a scan is to do beside the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct ScanOptions<'a> {
    /// Counts tokens, in place of the estimate.
    pub(crate) tokenizer: Option<&'a Tokenizer>,
    /// Fingerprints of the prompt's prefixes are needed.
    pub(crate) wants_prefixes: bool,
}

/// The fields of `body`, or nothing unless it is a JSON object.
pub(super) fn scan<'a>(
    body: &'a [u8],
    format: &Format,
    tokenizer: Option<&Tokenizer>,
    prefixes: Option<&mut PrefixScan>,
) -> Option<RequestFields<'a>> {
    let context = Context { tokenizer, vocabularies: format.vocabularies() };
    let mut cursor = Cursor::new(without_bom(body));
    let fields = Scan { context, dialect: format.dialect(), prefixes }.run(&mut cursor).ok()?;
    cursor.end().ok().map(|()| fields)
}

struct Scan<'a> {
    context: Context<'a>,
    dialect: &'a dyn Dialect,
    prefixes: Option<&'a mut PrefixScan>,
}

impl Scan<'_> {
    fn run<'de>(mut self, cursor: &mut Cursor<'de>) -> Result<RequestFields<'de>, Malformed> {
        let mut fields = RequestFields::default();
        let vocabularies = self.context.vocabularies;
        cursor.fields(|cursor, key| {
            let meaning = vocabularies.iter().find_map(|vocabulary| (vocabulary.request_key)(&key));
            if meaning != Some(RequestKey::Prompt) {
                return Field::next_of(cursor).map(|value| self.note(meaning, value, &mut fields));
            }
            fields.has_prompt = true;
            self.dialect.note_prompt_key(&key, &mut fields);
            Weigher::new(&mut fields.prompt, self.prefixes.as_deref_mut(), &self.context)
                .weigh(cursor)
        })?;
        if let Some(model) = fields.model.text()
            && vocabularies.iter().any(|vocabulary| (vocabulary.is_search_model)(&model))
        {
            fields.note_tool(ToolKind::Searches);
        }
        Ok(fields)
    }

    /// Notes the value of a key that is no part of the prompt.
    fn note<'de>(
        &mut self,
        meaning: Option<RequestKey>,
        value: Field<'de>,
        fields: &mut RequestFields<'de>,
    ) {
        match meaning {
            Some(RequestKey::Model) => fields.model = value,
            Some(RequestKey::Stream) => fields.stream = value,
            Some(RequestKey::OutputCap) => fields.note_cap(value),
            Some(RequestKey::Choices) => fields.note_choices(value),
            Some(RequestKey::Temperature) => fields.temperature = value.number(),
            Some(RequestKey::Options) => self.note_options(value, fields),
            Some(RequestKey::Tools) => {
                self.weigh_definitions(value, fields);
                fields.has_tools |= value.has_substance();
                note_tools(value, self.context.vocabularies, fields);
            }
            Some(RequestKey::Schema) => self.weigh_definitions(value, fields),
            Some(RequestKey::CacheKey) => {
                if let (Some(prefixes), Some(key)) = (&mut self.prefixes, value.text()) {
                    prefixes.note_cache_key(&key);
                }
            }
            Some(RequestKey::Tier) => fields.note_tier(value),
            Some(RequestKey::OtherModels) => {
                fields.has_provider_tools |= value.items().next().is_some();
            }
            Some(RequestKey::CacheMark) => fields.prompt.note_cache_mark(value),
            Some(RequestKey::StoredInput) if value.is_set() => fields.note_stored_input(),
            Some(RequestKey::State) if value.is_set() => {
                fields.is_stateful |= value.raw() != "[]";
                fields.has_input_elsewhere = true;
            }
            Some(RequestKey::Background) => fields.is_background = value.is_true(),
            Some(RequestKey::Search) if !matches!(value.raw(), "" | "false" | "[]") => {
                fields.note_tool(ToolKind::Searches);
            }
            Some(RequestKey::StoredInput | RequestKey::State | RequestKey::Search) => {}
            Some(RequestKey::Prompt) | None => {}
        }
    }

    /// Adds tools or a schema, whose JSON the model is shown.
    fn weigh_definitions(&mut self, value: Field<'_>, fields: &mut RequestFields<'_>) {
        let weight = text::weight(value.raw().as_bytes());
        fields.prompt.text += weight;
        if let Some(prefixes) = &mut self.prefixes {
            prefixes.add_definitions(value.raw(), weight);
        }
    }

    fn note_options(&self, options: Field<'_>, fields: &mut RequestFields<'_>) {
        let options = Object::of(options);
        for vocabulary in self.context.vocabularies.iter() {
            (vocabulary.read_options)(&options, fields);
        }
    }
}
