//! The embeddings of Vertex AI's `:predict`.
//!
//! A request has its texts under `instances`, and the answer has one of its `predictions` for each.
//! Each has its own count of tokens, and nothing gives their sum. Gemini and Claude at Vertex AI are
//! in the files of their own APIs.

use std::ops::Range;

use super::gemini;
use crate::provider::framing::Framing;
use crate::provider::interface::{
    Dialect, Event, EventKey, Findings, Operation, PartKey, Relocation, RequestFields, RequestKey,
    Vocabulary,
};
use crate::provider::json::{Object, SearchKey};
use crate::provider::vertex;

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Predict];

/// The vectors themselves are not read, so it is the list of predictions that shows an answer.
static OUTPUT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""predictions""#)];

#[derive(Debug)]
struct Predict;

impl Dialect for Predict {
    fn path_endings(&self) -> &'static [&'static str] {
        &[":predict"]
    }

    /// Models that draw, and those that customers deploy, have the same method.
    fn has_path(&self, path: &str) -> bool {
        self.ending_of(path).is_some()
            && vertex::is_published_by(path, gemini::PUBLISHER)
            && self.model_in_path(path).is_some_and(|model| path[model].contains("embedding"))
    }

    fn operation(&self) -> Operation {
        Operation::Embeddings
    }

    fn own_vocabulary(&self) -> Option<&'static Vocabulary> {
        Some(&VOCABULARY)
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= key == "instances";
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        gemini::model_before_method(path)
    }

    fn framing(&self, _is_stream: bool, _is_json: bool) -> Framing {
        Framing::WithoutVectors
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        &OUTPUT_KEYS
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        let models = to.at_vertex()?.models_of(gemini::PUBLISHER, to.old_path)?;
        Some(self.path_with_model(&format!("{models}/_:predict"), to.model))
    }

    fn own_key_header(&self) -> Option<&'static str> {
        Some(gemini::KEY_HEADER)
    }
}

static VOCABULARY: Vocabulary = Vocabulary {
    request_key: |key| (key == "instances").then_some(RequestKey::Prompt),
    part_key,
    event_keys: &[PREDICTIONS],
    read_fields,
    ..Vocabulary::EMPTY
};

fn part_key(key: &str) -> Option<PartKey> {
    Some(match key {
        "bytesBase64Encoded" => PartKey::Media,
        "gcsUri" => PartKey::StoredMedia,
        "task_type" | "taskType" => PartKey::Ignored,
        _ => return None,
    })
}

/// Part of the list would give part of the sum, which is worse than an estimate.
const PREDICTIONS: EventKey = EventKey::if_whole("predictions");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    let predictions = event.get(PREDICTIONS);
    if predictions.is_set() {
        let counts = predictions.items().map(|prediction| {
            Object::of(prediction)
                .object("embeddings")
                .object("statistics")
                .get("token_count")
                .count()
        });
        findings.counts.input = counts.sum();
    }
}
