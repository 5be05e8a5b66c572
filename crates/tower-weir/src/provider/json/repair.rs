//! Making readable the JSON that providers accept and a strict parser does not.
//!
//! Python writes `NaN` and `-Infinity`, JavaScript writes half of an emoji if a string was cut in
//! the middle of one, and nothing bounds how deep a caller nests. Such a request is served and
//! billed, so it has to be counted too.
//!
//! The repair is made on a copy, which is only ever read. Every byte keeps its place, so a position
//! in the copy is the same position in the original.

/// A value that is nested deeper becomes one string. The parser gives up at 128 levels.
const MAX_DEPTH: usize = 100;

/// The length of an escape such as `\ud83d`.
const UNICODE_ESCAPE_LEN: usize = 6;

/// A readable copy of `json`, or `None` if there is nothing in it that can be repaired.
pub(crate) fn repaired(json: &[u8]) -> Option<Vec<u8>> {
    let mut copy = Vec::with_capacity(json.len());
    for chunk in json.utf8_chunks() {
        copy.extend_from_slice(chunk.valid().as_bytes());
        copy.extend(chunk.invalid().iter().map(|_| b'?'));
    }
    let mut depth = 0usize;
    let mut at = 0;
    while let Some(&byte) = copy.get(at) {
        let rest = &mut copy[at..];
        at += match byte {
            b'"' => repair_string(rest),
            b'{' | b'[' if depth == MAX_DEPTH => flatten(rest),
            b'{' | b'[' => {
                depth += 1;
                1
            }
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                1
            }
            _ if is_in_number(byte) => repair_number(rest),
            _ => 1,
        };
    }
    (copy != json).then_some(copy)
}

/// Repairs the string that `json` starts with, and returns its length with its quotes.
fn repair_string(json: &mut [u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = json.get(at) {
        at += match byte {
            b'"' => return at + 1,
            b'\\' => repair_escape(&mut json[at..]),
            ..b' ' => {
                json[at] = b' ';
                1
            }
            _ => 1,
        };
    }
    json.len()
}

/// Repairs the escape that `json` starts with, and returns its length.
fn repair_escape(json: &mut [u8]) -> usize {
    let next = json.get(UNICODE_ESCAPE_LEN..).and_then(code_unit);
    match (code_unit(json), next) {
        (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 2 * UNICODE_ESCAPE_LEN,
        (Some(0xD800..=0xDFFF), _) => {
            json[..UNICODE_ESCAPE_LEN].copy_from_slice(br"\ufffd");
            UNICODE_ESCAPE_LEN
        }
        (Some(_), _) => UNICODE_ESCAPE_LEN,
        (None, _) if json.get(1).is_some_and(|letter| br#""\/bfnrt"#.contains(letter)) => 2,
        (None, _) => {
            json[0] = b' ';
            1
        }
    }
}

fn code_unit(json: &[u8]) -> Option<u16> {
    let digits = json.get(..UNICODE_ESCAPE_LEN)?.strip_prefix(br"\u")?;
    let add = |unit: u16, &digit: &u8| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
    digits.iter().try_fold(0, add)
}

fn is_in_number(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)
}

/// Puts an empty string in place of a number that is not finite. Returns the word's length.
fn repair_number(json: &mut [u8]) -> usize {
    let len = json.iter().take_while(|&&byte| is_in_number(byte)).count();
    let word = &mut json[..len];
    let number = str::from_utf8(word).ok().and_then(|word| word.parse::<f64>().ok());
    if number.is_some_and(|number| !number.is_finite()) {
        word.fill(b' ');
        // The shortest such word, `NaN`, has room for both quotes.
        word[..2].copy_from_slice(br#""""#);
    }
    len
}

/// Turns the object or list that `json` starts with into a string, so that its text still counts.
/// Returns its length.
fn flatten(json: &mut [u8]) -> usize {
    let mut depth = 0usize;
    let mut len = 0;
    while let Some(&byte) = json.get(len) {
        len += if byte == b'"' { repair_string(&mut json[len..]) } else { 1 };
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => {
                for byte in json[..len].iter_mut().filter(|it| matches!(it, b'"' | b'\\' | ..b' '))
                {
                    *byte = b' ';
                }
                json[0] = b'"';
                json[len - 1] = b'"';
                break;
            }
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    len
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(json: impl AsRef<[u8]>) -> Value {
        let copy = repaired(json.as_ref()).unwrap();
        assert_eq!(copy.len(), json.as_ref().len());
        serde_json::from_slice(&copy).unwrap()
    }

    #[test]
    fn what_is_valid_needs_no_repair() {
        let json = r#"{"NaN":["\ud83d\ude00 \\ud83d \" é Infinity",-1.5e+3,true,null]}"#;
        assert_eq!(repaired(json.as_bytes()), None);
    }

    #[test]
    fn a_string_keeps_its_text() {
        assert_eq!(read(r#"["a\ud83d","\ude00\ud83d\u0041"]"#), json!(["a�", "��A"]));
        assert_eq!(read(b"[\"caf\xe9\n\\x\"]"), json!(["caf?  x"]));
    }

    #[test]
    fn a_number_that_is_not_finite_is_no_number() {
        assert_eq!(read("[NaN,-Infinity,Infinity,1e999,2]"), json!(["", "", "", "", 2]));
    }

    #[test]
    fn what_follows_a_deep_value_can_be_read() {
        let deep = format!(r#"{}"a]\"b"{}"#, "[".repeat(5000), "]".repeat(5000));
        assert_eq!(read(format!(r#"{{"deep":{deep},"model":"m"}}"#))["model"], "m");
    }

    #[test]
    fn no_bytes_make_it_panic_or_change_the_length() {
        let pieces: [&[u8]; 10] =
            [b"\"", b"\\", b"\\u", b"d83d", b"[", b"]", b"NaN", b"-", b"\xff", &[b'['; 60]];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let json: Vec<_> =
                (0..random.usize(..20)).map(|_| pieces[random.usize(..10)]).collect();
            let json = json.concat();
            assert!(repaired(&json).is_none_or(|copy| copy.len() == json.len()));
        }
    }
}
