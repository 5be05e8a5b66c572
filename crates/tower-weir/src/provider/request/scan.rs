//! One pass over the top level of a request's JSON.
//!
//! The prompt is weighed as it passes. Every other value is skipped over, and is parsed only if its
//! key means something to one of the call's vocabularies.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};

use super::prompt::{Context, Tokenizer, Weigher};
use crate::provider::dialect::Format;
use crate::provider::interface::{Dialect, RequestFields, RequestKey};
use crate::provider::json::{Field, Key, Object, without_bom};
use crate::provider::text;

/// The fields of `body`, or nothing unless it is a JSON object.
pub(super) fn scan<'a>(
    body: &'a [u8],
    format: &Format,
    tokenizer: Option<&Tokenizer>,
) -> Option<RequestFields<'a>> {
    let json = str::from_utf8(without_bom(body)).ok()?;
    let context = Context { json, tokenizer, vocabularies: format.vocabularies() };
    let mut reader = serde_json::Deserializer::from_str(json);
    let fields = reader.deserialize_map(Scan { context, dialect: format.dialect() }).ok()?;
    reader.end().ok().map(|()| fields)
}

struct Scan<'a> {
    context: Context<'a>,
    dialect: &'a dyn Dialect,
}

impl<'de> Visitor<'de> for Scan<'_> {
    type Value = RequestFields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a request")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = RequestFields::default();
        let vocabularies = self.context.vocabularies;
        while let Some(Key(key)) = map.next_key()? {
            let meaning = vocabularies.iter().find_map(|vocabulary| (vocabulary.request_key)(&key));
            if meaning == Some(RequestKey::Prompt) {
                fields.has_prompt = true;
                self.dialect.note_prompt_key(&key, &mut fields);
                Weigher::new(&mut fields.prompt, &self.context).value_of(&key, &mut map)?;
            } else {
                let value = map.next_value()?;
                self.note(meaning, value, &mut fields);
            }
        }
        Ok(fields)
    }
}

impl Scan<'_> {
    /// Notes the value of a key that is no part of the prompt.
    fn note<'de>(
        &self,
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
            Some(RequestKey::Tools) => self.note_tools(value, fields),
            Some(RequestKey::StoredInput) if value.is_set() => fields.note_stored_input(),
            Some(RequestKey::State) if value.is_set() => {
                fields.is_stateful |= value.raw() != "[]";
                fields.has_input_elsewhere = true;
            }
            Some(RequestKey::Background) => fields.is_background = value.is_true(),
            Some(RequestKey::Search) => fields.is_perishable |= value.is_set(),
            Some(RequestKey::StoredInput | RequestKey::State | RequestKey::Prompt) | None => {}
        }
    }

    fn note_options(&self, options: Field<'_>, fields: &mut RequestFields<'_>) {
        let options = Object::of(options);
        for vocabulary in self.context.vocabularies.iter() {
            (vocabulary.read_options)(&options, fields);
        }
    }

    fn note_tools(&self, tools: Field<'_>, fields: &mut RequestFields<'_>) {
        fields.prompt.text += text::weight(tools.raw().as_bytes());
        for tool in tools.items().map(Object::of) {
            for vocabulary in self.context.vocabularies.iter() {
                (vocabulary.read_tool)(&tool, fields);
            }
        }
        // What a provider's own tools bring in is input too.
        fields.has_input_elsewhere |= fields.is_stateful || fields.is_perishable;
    }
}
