//! Stepping through JSON, one field or item at a time.
//!
//! Readers want each value as the text that it was written in. serde_json goes over such a value
//! twice, eight bytes at a time. jiter checks and skips it in one vectorised pass.

use std::borrow::Cow;

use jiter::Jiter;
use serde::de::IgnoredAny;

/// How many objects and lists a reader may be within. Readers recurse, so this bounds their stack.
const MAX_DEPTH: u8 = 127;

/// Why a text is not JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Malformed {
    /// It ends too early.
    Cut,
    Invalid,
}

/// A place in a JSON text.
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
    /// All of the text if it is known to be Unicode, and else nothing.
    checked: &'a str,
    depth: u8,
}

impl<'a> Cursor<'a> {
    /// For reading all of `json`. One check that it is Unicode costs less than one of each value.
    pub(crate) fn new(json: &'a [u8]) -> Self {
        str::from_utf8(json).map_or(Self::at_start_of(json), Self::of_text)
    }

    pub(crate) fn of_text(json: &'a str) -> Self {
        Self { rest: json.as_bytes(), checked: json, depth: 0 }
    }

    /// For reading only the start of `json`.
    pub(crate) fn at_start_of(json: &'a [u8]) -> Self {
        Self { rest: json, checked: "", depth: 0 }
    }

    /// The first byte of what comes next, which tells a value's type.
    #[inline]
    pub(crate) fn peek(&mut self) -> Result<u8, Malformed> {
        loop {
            match self.rest {
                [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] => self.rest = rest,
                [first, ..] => return Ok(*first),
                [] => return Err(Malformed::Cut),
            }
        }
    }

    /// Steps over the next value, and returns its text if that is Unicode.
    pub(crate) fn skip(&mut self) -> Result<Option<&'a str>, Malformed> {
        self.peek()?;
        let mut jiter = Jiter::new(self.rest);
        let len = match jiter.next_skip() {
            Ok(()) => jiter.current_index(),
            Err(_) => len_of_odd_value(self.rest)?,
        };
        Ok(self.advance(len))
    }

    /// Steps over the next value, and returns its text.
    pub(crate) fn value(&mut self) -> Result<&'a str, Malformed> {
        self.skip()?.ok_or(Malformed::Invalid)
    }

    /// Steps through an object. `read` is given each field's name, and must step over its value.
    pub(crate) fn fields(
        &mut self,
        mut read: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.within(b'{', b'}', |cursor| {
            let name = cursor.name()?;
            cursor.expect(b':')?;
            read(cursor, name)
        })
    }

    /// Steps through a list. `read` must step over one item each time.
    pub(crate) fn items(
        &mut self,
        read: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.within(b'[', b']', read)
    }

    /// Checks that nothing follows.
    pub(crate) fn end(mut self) -> Result<(), Malformed> {
        if self.peek().is_ok() { Err(Malformed::Invalid) } else { Ok(()) }
    }

    /// Steps over `mark`, if that comes next.
    #[inline]
    pub(crate) fn take(&mut self, mark: u8) -> bool {
        let is_next = self.peek() == Ok(mark);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    #[inline]
    fn expect(&mut self, mark: u8) -> Result<(), Malformed> {
        self.peek()?;
        if self.take(mark) { Ok(()) } else { Err(Malformed::Invalid) }
    }

    fn within(
        &mut self,
        open: u8,
        close: u8,
        mut read: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.expect(open)?;
        if self.depth == MAX_DEPTH {
            return Err(Malformed::Invalid);
        }
        if self.take(close) {
            return Ok(());
        }
        self.depth += 1;
        read(self)?;
        while self.take(b',') {
            read(self)?;
        }
        self.depth -= 1;
        self.expect(close)
    }

    /// A field's name, which is copied only if it has escapes.
    fn name(&mut self) -> Result<Cow<'a, str>, Malformed> {
        if self.peek()? != b'"' {
            return Err(Malformed::Invalid);
        }
        // Names are short and plain, and a loop finds their end sooner than a vectorised search.
        let is_plain = |&byte: &u8| byte > b'"' && byte != b'\\';
        let len = self.rest[1..].iter().take_while(|byte| is_plain(byte)).count();
        let name = match self.rest.get(1 + len) {
            Some(b'"') => self.advance(len + 2).map(|quoted| Cow::Borrowed(&quoted[1..1 + len])),
            _ => unquoted(self.value()?),
        };
        name.ok_or(Malformed::Invalid)
    }

    /// Steps over `len` bytes, and returns them if they are Unicode.
    #[inline]
    fn advance(&mut self, len: usize) -> Option<&'a str> {
        let start = self.checked.len().checked_sub(self.rest.len());
        let bytes;
        (bytes, self.rest) = self.rest.split_at(len);
        match start {
            Some(start) => self.checked.get(start..start + len),
            None => str::from_utf8(bytes).ok(),
        }
    }
}

/// The text of a JSON string, unless it has half of a character. It is copied only if it has escapes.
pub(super) fn unquoted(string: &str) -> Option<Cow<'_, str>> {
    let text = string.strip_prefix('"')?.strip_suffix('"')?;
    match text.bytes().any(|byte| byte == b'\\') {
        false => Some(Cow::Borrowed(text)),
        true => serde_json::from_str(string).ok().map(Cow::Owned),
    }
}

/// jiter rejects half of an emoji and very deep nesting, which JSON allows and providers accept.
#[cold]
fn len_of_odd_value(json: &[u8]) -> Result<usize, Malformed> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => Ok(values.byte_offset()),
        Some(Err(error)) if !error.is_eof() => Err(Malformed::Invalid),
        _ => Err(Malformed::Cut),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#" {"a" : [1, -2.5e3, "x\ny", {}], "\u0062":{"c":[[], null]},"é":true} "#;

    /// Steps into every object and list.
    fn walk(cursor: &mut Cursor<'_>) -> Result<(), Malformed> {
        match cursor.peek()? {
            b'{' => cursor.fields(|cursor, _| walk(cursor)),
            b'[' => cursor.items(walk),
            _ => cursor.value().map(drop),
        }
    }

    fn check(json: &[u8]) -> Result<(), Malformed> {
        let mut cursor = Cursor::new(json);
        walk(&mut cursor).and_then(|()| cursor.end())
    }

    #[test]
    fn each_field_is_given_as_it_was_written() {
        let mut seen = Vec::new();
        let read = Cursor::new(SAMPLE.as_bytes()).fields(|cursor, name| {
            seen.push(format!("{name}={}", cursor.value()?));
            Ok(())
        });
        assert_eq!(read, Ok(()));
        assert_eq!(seen, [r#"a=[1, -2.5e3, "x\ny", {}]"#, r#"b={"c":[[], null]}"#, "é=true"]);
    }

    #[test]
    fn it_accepts_what_serde_json_accepts() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut json = SAMPLE.as_bytes().to_vec();
            let marks = b"{}[]\",:\\ 0-.x\n\x0c";
            for _ in 0..rng.usize(1..3) {
                let (at, mark) = (rng.usize(..json.len()), marks[rng.usize(..marks.len())]);
                match rng.u8(..3) {
                    0 => json[at] = mark,
                    1 => json.insert(at, mark),
                    _ => _ = json.remove(at),
                }
            }
            let is_json = str::from_utf8(&json)
                .is_ok_and(|json| serde_json::from_str::<IgnoredAny>(json).is_ok());
            assert_eq!(check(&json).is_ok(), is_json, "{}", String::from_utf8_lossy(&json));
        }
    }

    #[test]
    fn a_text_that_ends_early_is_cut() {
        let json = br#"{"a": ["x\ny", {"b": true}], "c": null}"#;
        for len in 0..json.len() {
            assert_eq!(check(&json[..len]), Err(Malformed::Cut), "{len}");
        }
    }

    #[test]
    fn half_of_an_emoji_and_any_depth_can_be_skipped() {
        for value in [r#"["\ud83d"]"#.to_owned(), "[".repeat(1000) + &"]".repeat(1000)] {
            assert_eq!(Cursor::new(format!("{value}, 1").as_bytes()).value(), Ok(&*value));
        }
    }

    #[test]
    fn a_reader_cannot_go_deeper_than_the_bound() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(check(nested(127).as_bytes()), Ok(()));
        assert_eq!(check(nested(128).as_bytes()), Err(Malformed::Invalid));
    }
}
