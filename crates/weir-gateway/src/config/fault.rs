//! Says what is wrong in a file, without quoting what might be a secret.
//!
//! The `toml` crate shows the whole line at fault, and serde quotes the value that it found. Either
//! may be an API key that was typed in the wrong place, and errors end up in logs. So only what
//! looks like a key's name or a number is shown.

use anyhow::{Error, anyhow};

/// Longer than the name of any key.
const LONGEST_NAME: usize = 24;
/// Longer than any number or duration that a person writes.
const LONGEST_NUMBER: usize = 16;

/// The line and the cause of an `error` in `text`.
pub(super) fn describe(text: &str, error: &toml::de::Error) -> Error {
    let cause = without_value(error.message());
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return anyhow!(cause);
    };
    let index = before.matches('\n').count();
    let excerpt = text.lines().nth(index).and_then(excerpt).unwrap_or_default();
    anyhow!("line {}{excerpt}: {cause}", index + 1)
}

fn excerpt(line: &str) -> Option<String> {
    let (key, value) = line.split_once('=')?;
    let (key, value) = (key.trim(), value.trim());
    let value = if is_number(value) { value } else { "…" };
    key.split('.').all(is_name).then(|| format!(" ({key} = {value})"))
}

/// Serde's messages say what was found, and then what was expected.
fn without_value(message: &str) -> String {
    let (found, expected) = message.split_at(message.rfind(", expected").unwrap_or(message.len()));
    let quotes_the_file = found.starts_with("invalid ") || found.starts_with("unknown ");
    match found.split_once(['"', '`']) {
        Some((kind, quoted)) if quotes_the_file => {
            let quoted = quoted.trim_end_matches(['"', '`']);
            if is_name(quoted) || is_number(quoted) {
                message.to_owned()
            } else {
                format!("{}{expected}", kind.trim_end())
            }
        }
        _ => message.to_owned(),
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= LONGEST_NAME && text.chars().all(|c| c.is_ascii_lowercase() || c == '_')
}

/// A duration counts too.
fn is_number(text: &str) -> bool {
    let digits = text.trim_start_matches('-');
    text.len() <= LONGEST_NUMBER && digits.starts_with(|c: char| c.is_ascii_digit())
}
