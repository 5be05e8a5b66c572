//! Reading the price file.
//!
//! Many hands edit the file, so one bad entry must not spoil the rest. Each entry is parsed apart,
//! and one that cannot be understood is named in a warning and left out.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::entry::{self, Fields};
use super::index::{Entry, Index, Match};
use crate::money::model::ModelPrices;
use crate::provider::repaired;
use crate::support::setting::{ConfigError, ConfigWarning};

/// Over ten times the size of LiteLLM's list. A larger file is surely something else.
const MAX_BYTES: u64 = 64 << 20;

/// The entry that describes the fields, and is no model.
const SAMPLE: &str = "sample_spec";

pub(crate) struct PriceFile {
    /// It is absolute, so that reading it again does not depend on the working directory.
    pub(crate) path: PathBuf,
    /// One for each entry that was skipped.
    pub(crate) warnings: Vec<ConfigWarning>,
    index: Index,
}

impl PriceFile {
    pub(crate) fn read(path: &Path) -> Result<Self, ConfigError> {
        let error = |problem: String| {
            ConfigError::new("price_file", format!("names {}, which {problem}", path.display()))
        };
        let unreadable = |cause: std::io::Error| error(format!("cannot be read: {cause}"));
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(unreadable)?;
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(error(format!("is larger than {} MiB", MAX_BYTES >> 20)));
        }
        let text = str::from_utf8(&bytes).map_err(|_| error("is not saved as UTF-8".into()))?;
        Self::parse(std::path::absolute(path).map_err(unreadable)?, text).map_err(error)
    }

    /// The error completes the sentence "the file ...".
    pub(crate) fn parse(path: PathBuf, text: &str) -> Result<Self, String> {
        let json = text.strip_prefix('\u{feff}').unwrap_or(text);
        if json.trim().is_empty() {
            return Err("is empty".into());
        }
        // Python writes `NaN` for a missing number, which must spoil only its own entry.
        let copy = repaired(json.as_bytes());
        let json = copy.as_deref().unwrap_or(json.as_bytes());
        let unparsed: BTreeMap<String, &RawValue> = serde_json::from_slice(json)
            .map_err(|cause| format!("is not a JSON object of models: {cause}"))?;

        let mut reading = Reading::default();
        for (name, json) in unparsed.iter().filter(|(name, _)| *name != SAMPLE) {
            if let Err(problem) = reading.add(name, json) {
                reading.skip(name, &problem);
            }
        }
        reading.resolve_aliases(|name| unparsed.contains_key(name));
        if reading.entries.is_empty() {
            let why =
                reading.warnings.first().map(|first| format!(": {first}")).unwrap_or_default();
            return Err(format!("has no model with an `input_cost_per_token`{why}"));
        }
        Ok(Self { path, warnings: reading.warnings, index: Index::new(reading.entries) })
    }

    pub(crate) fn find(&self, host: &str, model: &str) -> Option<Match<'_>> {
        self.index.find(host, model)
    }

    /// The prices of one of the dearest models that generate text.
    pub(crate) fn dear_model(&self) -> Option<&ModelPrices> {
        self.index.dear_model()
    }
}

/// What has been read of a file so far.
#[derive(Default)]
struct Reading {
    entries: HashMap<String, Arc<Entry>>,
    /// For each alias, the name that it stands for.
    aliases: BTreeMap<String, String>,
    warnings: Vec<ConfigWarning>,
}

impl Reading {
    fn add(&mut self, name: &str, json: &RawValue) -> Result<(), String> {
        let fields: Fields = serde_json::from_str(json.get())
            .map_err(|_| "it is not an object that can be read".to_owned())?;
        let text = |key| fields.get(key).and_then(Value::as_str);
        if let Some(prices) = entry::read(name, &fields)? {
            let provider = text("litellm_provider").unwrap_or_default().to_owned();
            self.entries.insert(name.to_owned(), Arc::new(Entry { provider, prices }));
        } else if let Some(original) = text("alias_of") {
            self.aliases.insert(name.to_owned(), original.to_owned());
        }
        Ok(())
    }

    fn resolve_aliases(&mut self, is_in_file: impl Fn(&str) -> bool) {
        for (alias, original) in std::mem::take(&mut self.aliases) {
            if let Some(entry) = self.entries.get(&original).cloned() {
                self.entries.insert(alias, entry);
            } else if !is_in_file(&original) {
                self.skip(&alias, &format!("it is an alias of {original:?}, which is missing"));
            }
        }
    }

    fn skip(&mut self, name: &str, problem: &str) {
        let message = format!("the entry {name:?} of `price_file` is skipped, since {problem}");
        self.warnings.push(ConfigWarning::of_all(message));
    }
}

impl fmt::Debug for PriceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PriceFile").field("path", &self.path).finish_non_exhaustive()
    }
}
