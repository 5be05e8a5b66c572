//! The simulator's own idea of a token, and text of a known size.

const PARAGRAPH: &str = "The river rose slowly through the night , and by morning the water stood \
    level with the top of the old stone wall . Nobody in the village could remember a wetter spring \
    . The miller opened both gates , walked along the bank with his daughter , and marked the \
    height on a wooden post every hour . Please explain what they should measure next , describe \
    the likely causes in plain language , and suggest three simple changes that would protect the \
    houses further down the valley before another winter arrives .";

/// Counts one token for each punctuation mark, and one for each word, or each 8 bytes of a long one.
pub fn count_tokens(text: &str) -> u64 {
    let words = text.split(|c: char| !c.is_alphanumeric()).map(|word| word.len().div_ceil(8));
    let marks = text.chars().filter(|c| !c.is_alphanumeric() && !c.is_whitespace());
    (words.sum::<usize>() + marks.count()) as u64
}

/// Cuts text into the pieces that a stream sends: a word or a mark, with the space before it.
///
/// There are as many as [`count_tokens`] counts, unless the text is blank or a long word's bytes
/// do not divide at a character.
pub(crate) fn split_tokens(text: &str) -> Vec<String> {
    let mut tokens = Vec::<String>::new();
    let mut space = String::new();
    // The bytes of the word in the last token, or zero if no word is going on.
    let mut word = 0;
    for c in text.chars() {
        if c.is_whitespace() {
            space.push(c);
            word = 0;
            continue;
        }
        let continues = c.is_alphanumeric() && word > 0 && word + c.len_utf8() <= 8;
        match tokens.last_mut() {
            Some(last) if continues => last.push(c),
            _ => {
                tokens.push(format!("{}{c}", std::mem::take(&mut space)));
                word = 0;
            }
        }
        if c.is_alphanumeric() {
            word += c.len_utf8();
        }
    }
    match tokens.last_mut() {
        Some(last) => last.push_str(&space),
        None => tokens.push(space),
    }
    tokens
}

/// English text that [`count_tokens`] counts as exactly `tokens`.
pub fn prose(tokens: u64) -> String {
    let mut text = String::new();
    for piece in PARAGRAPH.split(' ').cycle().take(tokens as usize) {
        if !text.is_empty() && !matches!(piece, "," | ".") {
            text.push(' ');
        }
        text.push_str(piece);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_marks_are_counted() {
        assert_eq!(count_tokens("Hello,  world!"), 4);
        assert_eq!(count_tokens("incomprehensibility"), 3);
        assert_eq!(count_tokens(" \n"), 0);
    }

    #[test]
    fn split_text_joins_to_what_it_was() {
        for text in [" Hello,  world!\n", "incomprehensibility", r#"{"city":"Tromsø"}"#] {
            let tokens = split_tokens(text);
            assert_eq!(tokens.concat(), text);
            assert_eq!(tokens.len() as u64, count_tokens(text), "{tokens:?}");
        }
    }

    #[test]
    fn prose_has_the_size_asked_for() {
        for tokens in 0..300 {
            assert_eq!(count_tokens(&prose(tokens)), tokens);
        }
    }
}
