//! One line of the input.

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

/// A request's body, alone or wrapped as in the input of OpenAI's Batch API.
pub struct Line {
    pub custom_id: Option<Box<RawValue>>,
    /// Under the base URL.
    pub path: Option<String>,
    /// Exactly as written, since the order of keys can change a model's answer.
    pub body: String,
}

#[derive(Deserialize)]
struct Wrapper<'a> {
    custom_id: Option<Box<RawValue>>,
    url: Option<String>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
}

impl Line {
    /// Gives `None` for a blank line.
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Option<Self>> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.context("not UTF-8 text")?.trim_start_matches('\u{feff}').trim_end();
        if text.is_empty() {
            return Ok(None);
        }
        ensure!(text.trim_start().starts_with('{'), "not a JSON object");
        let Wrapper { custom_id, url, body } = match serde_json::from_str(text) {
            Ok(wrapper) => wrapper,
            Err(error) => bail!(error.to_string().replace(" at line 1 column ", " at column ")),
        };
        ensure!(body.is_some() || custom_id.is_none(), "a line with a custom_id needs a body");
        let path = url.filter(|_| body.is_some());
        ensure!(path.as_ref().is_none_or(|path| path.starts_with('/')), "url must start with /");
        Ok(Some(Self {
            custom_id,
            // The base URL has the version.
            path: path.map(|path| path.strip_prefix("/v1/").map_or(path.clone(), Into::into)),
            body: body.map_or(text, RawValue::get).to_owned(),
        }))
    }
}
