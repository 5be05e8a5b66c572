//! Estimating the tokens in a text, without a tokenizer.
//!
//! Each character has a weight by its class, and a text weighs the sum of its characters. The
//! weights were fitted against a real tokenizer.

/// Weights are in hundredths of a token, so that they can be added as integers.
const PER_TOKEN: u64 = 100;

/// A common word of about five letters is one token.
const LETTER: u64 = 21;
/// Tokenizers split numbers into groups of three digits at most.
const DIGIT: u64 = 63;
/// White space mostly joins the token that follows it.
const SPACE: u64 = 15;
/// Marks often pair up into one token, above all in code and JSON.
const PUNCTUATION: u64 = 46;
/// Any character beyond ASCII, which is counted by its first byte.
const OTHER: u64 = 77;

/// A block's counts fit in a byte, which lets the compiler vectorise them widely.
const BLOCK: usize = 128;

/// The tokens that a text is likely to have.
///
/// The weight of each class of character was fitted against a real tokenizer, and is within
/// -8% to +5% on prose, code and JSON. Counting bytes is off by up to half.
pub(super) fn weight(text: &[u8]) -> u64 {
    let (blocks, rest) = text.as_chunks();
    blocks.iter().map(weigh_block).sum::<u64>() + rest.iter().map(|&byte| weigh(byte)).sum::<u64>()
}

/// The [`weight`] of the text that stands between the quotes of a JSON string, without a copy.
pub(super) fn weight_of_escaped(mut json: &[u8]) -> u64 {
    let mut sum = weight(json);
    while let Some(at) = memchr::memchr(b'\\', json) {
        // Each escape was weighed as it is written, and is now given the weight of what it means.
        let (len, meant) = match &json[at + 1..] {
            [b'u', hex @ ..] if let Some(unit) = code_unit(hex) => (6, weigh_unit(unit)),
            [b'n' | b't' | b'r' | b'b' | b'f', ..] => (2, SPACE),
            [_, ..] => (2, PUNCTUATION),
            [] => break,
        };
        let escape;
        (escape, json) = json[at..].split_at(len);
        sum = sum + meant - escape.iter().map(|&byte| weigh(byte)).sum::<u64>();
    }
    sum
}

/// The tokens that a weight stands for, rounded up.
pub(super) fn tokens(weight: u64) -> u64 {
    weight.div_ceil(PER_TOKEN)
}

/// The weight of a known number of tokens.
pub(super) fn weight_of_tokens(tokens: u64) -> u64 {
    tokens.min(super::usage::MAX_COUNT) * PER_TOKEN
}

fn weigh_block(block: &[u8; BLOCK]) -> u64 {
    fn count(block: &[u8; BLOCK], is_in_class: impl Fn(u8) -> bool) -> u64 {
        block.iter().fold(0u8, |count, &byte| count + u8::from(is_in_class(byte))).into()
    }
    let letters = count(block, |byte| (byte | 0x20).wrapping_sub(b'a') < 26);
    let digits = count(block, |byte| byte.wrapping_sub(b'0') < 10);
    let spaces = count(block, |byte| byte <= b' ');
    let punctuation = count(block, |byte| byte.is_ascii()) - letters - digits - spaces;
    let others = count(block, |byte| byte >= 0xC0);
    letters * LETTER + digits * DIGIT + spaces * SPACE + punctuation * PUNCTUATION + others * OTHER
}

fn weigh(byte: u8) -> u64 {
    // A table, since branches on the letters of a text cannot be predicted.
    static WEIGHTS: [u8; 256] = {
        let (mut weights, mut byte) = ([0; 256], 0);
        while byte < weights.len() {
            weights[byte] = match byte as u8 {
                b'a'..=b'z' | b'A'..=b'Z' => LETTER,
                b'0'..=b'9' => DIGIT,
                ..=b' ' => SPACE,
                0x80..0xC0 => 0,
                0xC0.. => OTHER,
                _ => PUNCTUATION,
            } as u8;
            byte += 1;
        }
        weights
    };
    WEIGHTS[usize::from(byte)].into()
}

fn code_unit(hex: &[u8]) -> Option<u32> {
    let mut digits = hex.get(..4)?.iter();
    digits.try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

fn weigh_unit(unit: u32) -> u64 {
    match unit {
        ..0x80 => weigh(unit as u8),
        // The second half of a surrogate pair.
        0xDC00..0xE000 => 0,
        _ => OTHER,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every ASCII character, and others of each length.
    fn text() -> String {
        (0..0x80).map(char::from).chain("é한😀\\u0041".chars()).cycle().take(1000).collect()
    }

    #[test]
    fn a_text_weighs_what_its_bytes_do() {
        for len in 0..1000 {
            let text = &text().into_bytes()[..len];
            assert_eq!(weight(text), text.iter().map(|&byte| weigh(byte)).sum::<u64>());
        }
    }

    #[test]
    fn escapes_do_not_change_a_weight() {
        let (text, json) = (text(), serde_json::to_string(&text()).unwrap());
        let all_escaped: String =
            text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        for json in [&json[1..json.len() - 1], &all_escaped] {
            assert_eq!(weight_of_escaped(json.as_bytes()), weight(text.as_bytes()));
        }
    }
}
