//! Reads traces in the format of the Azure LLM inference trace.

use std::path::{Path, PathBuf};
use std::time::Duration;

use csv::{ByteRecord, ReaderBuilder, Trim};
use jiff::civil::DateTime;

const COLUMNS: [&str; 3] = ["TIMESTAMP", "ContextTokens", "GeneratedTokens"];

/// What spreadsheets put between cells: a semicolon where the comma is the decimal mark.
const SEPARATORS: &[u8] = b",;\t";

/// Beyond any model's context. A prompt of this size is built in memory.
pub(super) const MOST_TOKENS: u64 = 10_000_000;

/// One call of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The time since the first call.
    pub at: Duration,
    /// Input tokens.
    pub input: u64,
    /// Output tokens.
    pub output: u64,
}

/// Why a trace could not be read: the file, the line if there is one, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct TraceError {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

/// What is wrong with a file's contents.
#[derive(Debug)]
pub(super) struct Damage {
    pub(super) line: Option<usize>,
    pub(super) cause: String,
}

impl Damage {
    fn of_file(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    pub(super) fn no_calls() -> Self {
        Self::of_file("there are no calls in it")
    }
}

/// Reads a CSV file with the columns `TIMESTAMP`, `ContextTokens` and `GeneratedTokens`, separated
/// by commas, semicolons or tabs.
///
/// There is at least one row, and the rows are in order of time.
pub fn read_trace(path: impl AsRef<Path>) -> Result<Vec<Row>, TraceError> {
    read_file(path.as_ref(), parse)
}

pub(super) fn read_file<T>(
    path: &Path,
    parse: fn(&[u8]) -> Result<T, Damage>,
) -> Result<T, TraceError> {
    let parsed = std::fs::read(path).map_err(Damage::of_file).and_then(|bytes| {
        check_encoding(&bytes)?;
        parse(&bytes)
    });
    parsed.map_err(|Damage { line, cause }| TraceError { path: path.to_owned(), line, cause })
}

/// UTF-16 would otherwise be reported as a file with none of the columns.
fn check_encoding(bytes: &[u8]) -> Result<(), Damage> {
    if bytes.contains(&0) {
        return Err(Damage::of_file("this is not UTF-8 text; save it in UTF-8"));
    }
    Ok(())
}

/// The separator that the header has most of.
fn separator(bytes: &[u8]) -> u8 {
    let mut lines = bytes.split(|byte| b"\r\n".contains(byte));
    let header = lines.find(|line| line.iter().any(u8::is_ascii_alphabetic)).unwrap_or_default();
    let count = |separator: &u8| header.iter().filter(|&byte| byte == separator).count();
    SEPARATORS.iter().copied().rev().max_by_key(count).unwrap_or(b',')
}

fn parse(bytes: &[u8]) -> Result<Vec<Row>, Damage> {
    let reader = ReaderBuilder::new()
        .delimiter(separator(bytes))
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(bytes);
    let mut header = None;
    let mut calls = Vec::new();
    for record in reader.into_byte_records() {
        let record = record.map_err(Damage::of_file)?;
        let located = |cause| Damage { line: Some(line_of(bytes, &record)), cause };
        match &header {
            _ if record.iter().all(<[u8]>::is_empty) => {}
            // Excel reads and writes a first line that names the separator.
            None if record[0].starts_with(b"sep=") => {}
            None => header = Some(Header::read(&record).map_err(located)?),
            Some(header) => calls.push(header.call(&record).map_err(located)?),
        }
    }
    calls.sort_by_key(|&(time, ..)| time);
    let &(first, ..) = calls.first().ok_or_else(Damage::no_calls)?;
    let since_first = |time: DateTime| time.duration_since(first).unsigned_abs();
    Ok(calls
        .iter()
        .map(|&(time, input, output)| Row { at: since_first(time), input, output })
        .collect())
}

/// The reader's own line number is short by the line ends that it skipped before the record.
fn line_of(bytes: &[u8], record: &ByteRecord) -> usize {
    let start = record.position().map_or(0, |position| position.byte() as usize);
    let skipped = bytes[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
    let before = &bytes[..start + skipped];
    let count = |end| before.iter().filter(|&&byte| byte == end).count();
    1 + count(b'\n').max(count(b'\r'))
}

struct Header {
    columns: [usize; 3],
    width: usize,
}

impl Header {
    fn read(record: &ByteRecord) -> Result<Self, String> {
        let find = |name: &str| {
            record.iter().position(|cell| cell.eq_ignore_ascii_case(name.as_bytes())).ok_or_else(
                || {
                    let names = COLUMNS.join(",");
                    format!("no column {name}; the first line must be the header {names}")
                },
            )
        };
        let [time, input, output] = COLUMNS.map(find);
        Ok(Self { columns: [time?, input?, output?], width: record.len() })
    }

    fn call(&self, record: &ByteRecord) -> Result<(DateTime, u64, u64), String> {
        // An unquoted "1,020" would otherwise be read as two sizes.
        if record.iter().skip(self.width).any(|cell| !cell.is_empty()) {
            return Err(format!("{} fields, but the header has {}", record.len(), self.width));
        }
        let cell = |column: usize| {
            String::from_utf8_lossy(record.get(self.columns[column]).unwrap_or_default())
        };
        let invalid = |column: usize, expected: &str| match cell(column) {
            cell if cell.is_empty() => format!("{} is missing", COLUMNS[column]),
            cell => format!("{} is {cell:?}, which is not {expected}", COLUMNS[column]),
        };
        let tokens = |column| {
            let tokens = cell(column).parse().ok().filter(|&tokens| tokens <= MOST_TOKENS);
            tokens
                .ok_or_else(|| invalid(column, &format!("a whole number from 0 to {MOST_TOKENS}")))
        };
        let time = cell(0).parse().map_err(|_| invalid(0, "a time like 2023-11-16 18:15:46.68"))?;
        Ok((time, tokens(1)?, tokens(2)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\n\
        2024-05-01 09:59:59.5000000,120,7\n\
        2024-05-01 10:00:01.0000000,3000,45";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [
            Row { at: Duration::ZERO, input: 120, output: 7 },
            Row { at: Duration::from_millis(1500), input: 3000, output: 45 },
        ];
        let reordered = "generatedtokens,Note,timestamp,contexttokens\n\
            45,,2024-05-01T10:00:01,3000\n7,x,2024-05-01T09:59:59.5,120\n";
        for text in [
            CLEAN.to_owned(),
            format!("\u{feff}{}\r\n", CLEAN.replace('\n', "\r\n")),
            format!("\n{}\n,,\n  \n", CLEAN.replace('\n', "\n\n")),
            CLEAN.replace(',', " , "),
            CLEAN.replace(',', "\t"),
            CLEAN.replace(',', ";").replace('.', ","),
            format!("sep=;\n{}", CLEAN.replace(',', ";")),
            reordered.to_owned(),
        ] {
            assert_eq!(parse(text.as_bytes()).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn an_error_names_the_line_that_an_editor_shows() {
        let bad = CLEAN.replace("3000", "many");
        for (end, line) in [("\n", 3), ("\r\n", 3), ("\r", 3), ("\r\n\r\n", 5)] {
            let Damage { line: found, cause } =
                parse(bad.replace('\n', end).as_bytes()).unwrap_err();
            assert_eq!(found, Some(line), "{end:?}");
            assert!(cause.starts_with(r#"ContextTokens is "many""#), "{cause}");
        }
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        for (text, cause) in [
            (CLEAN.replace("3000", "3,000"), "4 fields, but the header has 3"),
            (CLEAN.replace(",45", ""), "GeneratedTokens is missing"),
            (CLEAN.replace("120", "-1"), "not a whole number"),
            (CLEAN.replace("2024-05-01", "01/05/2024"), "not a time"),
            (CLEAN.replace(',', "|"), "no column TIMESTAMP"),
            (CLEAN.replace('0', "0\0"), "UTF-8"),
            (String::new(), "no calls"),
        ] {
            let bytes = text.as_bytes();
            let found = check_encoding(bytes).and_then(|()| parse(bytes)).unwrap_err().cause;
            assert!(found.contains(cause), "{found}");
        }
    }

    #[test]
    fn a_missing_file_is_named() {
        assert!(read_trace("no/such.csv").unwrap_err().to_string().starts_with("no/such.csv: "));
    }
}
