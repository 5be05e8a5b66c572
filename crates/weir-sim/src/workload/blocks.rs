//! Reads traces in the format of the Mooncake traces, which tell what prompts have in common.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::request::Chat;
use super::trace::{Damage, MOST_TOKENS, Row, TraceError, read_file};
use crate::{count_tokens, prose};

/// The size of a block in the published traces.
const BLOCK_TOKENS: u64 = 512;

/// One call of a trace whose prompts share prefixes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockRow {
    /// Its time and sizes.
    pub row: Row,
    /// An id for each 512 tokens of its prompt. Calls that begin with the same ids share that text.
    pub blocks: Vec<u64>,
}

impl BlockRow {
    /// A chat of this row's sizes, with one message for each block.
    pub fn chat(&self) -> Chat {
        let whole_block = prose(BLOCK_TOKENS - 1);
        let mut chat = Chat::empty().input_tokens(self.row.input).output_tokens(self.row.output);
        let mut left = self.row.input;
        for id in self.blocks.iter().map(u64::to_string) {
            let tokens = left.min(BLOCK_TOKENS);
            left -= tokens;
            let text = match tokens.saturating_sub(count_tokens(&id)) {
                rest if rest == BLOCK_TOKENS - 1 => format!("{id} {whole_block}"),
                rest => format!("{id} {}", prose(rest)),
            };
            chat = chat.message("user", text);
        }
        chat
    }
}

#[derive(Deserialize)]
struct Line {
    /// In milliseconds.
    timestamp: u64,
    input_length: u64,
    output_length: u64,
    hash_ids: Vec<u64>,
}

/// Reads a file with a JSON object on each line, whose fields are `timestamp` in milliseconds,
/// `input_length`, `output_length` and `hash_ids`.
///
/// There is at least one row, and the rows are in order of time.
pub fn read_block_trace(path: impl AsRef<Path>) -> Result<Vec<BlockRow>, TraceError> {
    read_file(path.as_ref(), parse)
}

fn parse(bytes: &[u8]) -> Result<Vec<BlockRow>, Damage> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(text.trim_start_matches('\u{feff}').split(['\n', '\r'])) {
        if text.trim().is_empty() {
            continue;
        }
        let located = |cause| Damage { line: Some(number), cause };
        let line: Line = serde_json::from_str(text).map_err(|cause| located(cause.to_string()))?;
        if line.input_length.max(line.output_length) > MOST_TOKENS {
            return Err(located(format!("a length is above {MOST_TOKENS} tokens")));
        }
        lines.push(line);
    }
    lines.sort_by_key(|line| line.timestamp);
    let first = lines.first().ok_or_else(Damage::no_calls)?.timestamp;
    let block_row = |line: Line| {
        let at = Duration::from_millis(line.timestamp - first);
        let row = Row { at, input: line.input_length, output: line.output_length };
        BlockRow { row, blocks: line.hash_ids }
    };
    Ok(lines.into_iter().map(block_row).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str =
        r#"{"timestamp": 500, "input_length": 600, "output_length": 7, "hash_ids": [0, 4]}"#;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let row = Row { at: Duration::ZERO, input: 600, output: 7 };
        let expected = vec![BlockRow { row, blocks: vec![0, 4] }; 2];
        for end in ["\n", "\r\n", "\r", "\n\n"] {
            let text = format!("\u{feff}{LINE}{end}{LINE}{end}");
            assert_eq!(parse(text.as_bytes()).unwrap(), expected, "{end:?}");
        }
    }

    #[test]
    fn an_error_names_its_line() {
        let damage = parse(format!("{LINE}\r\n\r\n{{}}").as_bytes()).unwrap_err();
        assert_eq!(damage.line, Some(3));
        assert!(damage.cause.contains("timestamp"), "{}", damage.cause);
    }
}
