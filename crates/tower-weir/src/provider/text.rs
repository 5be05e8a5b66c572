//! Estimating the tokens in a text, without a tokenizer.

/// Weights are in hundredths of a token.
const PER_TOKEN: u64 = 100;

/// The tokens that a text is likely to have.
///
/// The weight of each class of character was fitted against a real tokenizer, and is within
/// -8% to +5% on prose, code and JSON. Counting bytes is off by up to half.
pub(super) fn weight(text: &[u8]) -> u64 {
    // Sums of 512 weights fit in a `u16`, which lets the compiler vectorise this widely.
    let sum = |block: &[u8]| block.iter().fold(0u16, |sum, &b| sum.wrapping_add(weigh(b).into()));
    text.chunks(512).map(|block| u64::from(sum(block))).sum()
}

pub(super) fn tokens(weight: u64) -> u64 {
    weight.div_ceil(PER_TOKEN)
}

pub(super) fn weight_of_tokens(tokens: u64) -> u64 {
    tokens.min(super::usage::MAX_COUNT) * PER_TOKEN
}

/// Written as arithmetic, since a branch or a table would not vectorise.
#[inline]
fn weigh(byte: u8) -> u8 {
    let letter = (byte | 0x20).wrapping_sub(b'a') < 26;
    let digit = byte.wrapping_sub(b'0') < 10;
    let space = byte <= b' ';
    let first_of_many = byte >= 0xC0;
    let punctuation = (byte < 0x80) & !(letter | digit | space);
    u8::from(letter) * 21
        + u8::from(digit) * 63
        + u8::from(space) * 15
        + u8::from(punctuation) * 46
        + u8::from(first_of_many) * 77
}
