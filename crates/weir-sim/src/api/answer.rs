//! What an answer says, apart from the format that it is written in.
//!
//! An answer is a list of blocks, each either text or one tool call, and a block is a list of
//! tokens. With no script there is one block of text, whose tokens are made as they are needed.

use std::borrow::Cow;
use std::sync::Arc;

use crate::Tokens;
use crate::reply::ScriptedBlock;

/// The words of an answer that has no script, after the number of its call.
const WORDS: [&str; 8] = [" and", " the", " water", " runs", " over", " a", " little", " weir"];

pub(crate) struct Answer {
    /// The number of the call.
    pub(crate) number: u64,
    /// The model's name as a JSON string, quotes and all.
    pub(crate) quoted_model: String,
    pub(crate) model: Arc<str>,
    /// Its output may be shorter than the script, which is then cut.
    pub(crate) size: Tokens,
    /// How much of the input was cached, if the provider has a prompt cache.
    pub(crate) cached: Option<u64>,
    pub(crate) reached_cap: bool,
    pub(crate) script: Option<Arc<[ScriptedBlock]>>,
}

/// Why an answer ended.
pub(super) enum Stop {
    Finished,
    Cap,
    ToolCall,
}

/// Text, or one tool call.
pub(super) struct Block<'a> {
    /// Its place among the answer's blocks.
    pub(super) index: usize,
    /// The tool's name, if the block's text is the arguments of a call to it.
    pub(super) tool: Option<&'a str>,
    /// The place of its first token in the answer.
    pub(super) start: u64,
    pub(super) len: u64,
}

/// One token, and where it stands.
pub(super) struct Token<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) block: Block<'a>,
    pub(super) opens_block: bool,
    pub(super) closes_block: bool,
}

impl Answer {
    pub(super) fn blocks(&self) -> Vec<Block<'_>> {
        (0..).map_while(|index| self.block(index)).collect()
    }

    fn block(&self, index: usize) -> Option<Block<'_>> {
        let mut block = Block { index, tool: None, start: 0, len: self.size.output };
        match &self.script {
            None if index > 0 => return None,
            None => {}
            Some(script) => {
                let scripted = script.get(index)?;
                block.tool = scripted.tool.as_deref();
                block.start = script[..index].iter().map(ScriptedBlock::len).sum();
                block.len = scripted.len().min(self.size.output.saturating_sub(block.start));
            }
        }
        (block.len > 0).then_some(block)
    }

    /// The token at `index`, which is less than the size of the output.
    pub(super) fn token(&self, index: u64) -> Token<'_> {
        let mut blocks = (0..).map_while(|index| self.block(index));
        let block = blocks.find(|block| index < block.start + block.len).expect("a token's block");
        let offset = index - block.start;
        Token {
            text: self.text_at(&block, offset),
            opens_block: offset == 0,
            closes_block: offset + 1 == block.len,
            block,
        }
    }

    pub(super) fn text_of(&self, block: &Block<'_>) -> String {
        (0..block.len).map(|offset| self.text_at(block, offset)).collect()
    }

    fn text_at(&self, block: &Block<'_>, offset: u64) -> Cow<'_, str> {
        match &self.script {
            Some(script) => script[block.index].tokens[offset as usize].as_str().into(),
            None if offset == 0 => self.number.to_string().into(),
            None => WORDS[(offset as usize - 1) % WORDS.len()].into(),
        }
    }

    /// An id for a block, which no block of another call has.
    pub(super) fn id_of(&self, prefix: &str, block: &Block<'_>) -> String {
        format!("{prefix}_{}_{}", self.number, block.index)
    }

    pub(super) fn stop(&self) -> Stop {
        if self.reached_cap {
            Stop::Cap
        } else if self.blocks().iter().any(|block| block.tool.is_some()) {
            Stop::ToolCall
        } else {
            Stop::Finished
        }
    }
}
