//! The pre-tokenizers of byte-level vocabularies, which cut text into words and spell each byte as a character.

use anyhow::{Error, Result, bail, ensure};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

/// Cutting takes over 100 bytes of memory for each byte of text, so it is done in parts of about this size.
const PART_BYTES: usize = 2 << 10;
/// The longest part. Beyond a million steps a regular expression gives up, and `tokenizers` would not say so.
const MAX_PART_BYTES: usize = 256 << 10;

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const CONTRACTION: &str = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])";
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SYMBOLS: &str = r" ?[^\s\p{L}\p{N}]+";
const BLANKS: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
// As in llama.cpp, only ASCII letters have a case for `tekken`, and a combining mark is no letter.
const UPPER: &str = r"[\p{L}&&[^a-z]]";
const LOWER: &str = r"[\p{L}&&[^A-Z]]";

#[derive(Debug)]
pub(super) struct Words {
    /// Each cuts the pieces that the one before it left.
    splits: Vec<Split>,
    /// Whether this is of Llama 3's family. There a word that is a token is taken whole, whatever the merges
    /// would make of it, and a text starts with BOS unless the file says otherwise.
    pub like_llama3: bool,
}

impl Words {
    /// The pre-tokenizer that GGUF files call `name`.
    pub fn named(name: &str) -> Result<Words> {
        let with_digits = |most: u32| {
            let number = format!(r"\p{{N}}{{1,{most}}}");
            vec![format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{number}|{SYMBOLS}[\r\n]*|{BLANKS}")]
        };
        let (patterns, like_llama3) = match name {
            "gpt-2" | "phi-2" | "gigachat" | "a.x-4.0" | "mellum" | "exaone4" | "mpt" | "olmo"
            | "jais" | "trillion" | "granite-docling" => (vec![GPT2.into()], false),
            "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone"
            | "minerva-7b" | "mellum2" => (vec![r"\p{N}".into(), GPT2.into()], false),
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" | "falcon-h1" | "pixtral"
            | "midm-2.0" | "lfm2" => (with_digits(3), true),
            "dbrx" | "smaug-bpe" => (with_digits(3), false),
            "qwen2" | "deepseek-r1-qwen" | "kormo" | "f2llmv2" | "megrez" | "stablelm2"
            | "hunyuan" => (with_digits(1), false),
            "tekken" => {
                let word = format!("{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*");
                (vec![format!(r"{word}|\p{{N}}|{SYMBOLS}[\r\n/]*|{BLANKS}")], true)
            }
            _ => bail!(
                "the pre-tokenizer {name:?} is not supported: those of GPT-2, SmolLM, Llama 3, Qwen2 and Tekken are"
            ),
        };
        let isolated = tokenizers::SplitDelimiterBehavior::Isolated;
        let split = |pattern| Split::new(SplitPattern::Regex(pattern), isolated, false);
        let splits = patterns.into_iter().map(split).collect::<Result<_, _>>();
        Ok(Words { splits: splits.map_err(Error::from_boxed)?, like_llama3 })
    }

    /// Calls `visit` with each word of `text`, in the vocabulary's spelling.
    pub fn for_each(&self, mut text: &str, mut visit: impl FnMut(&str)) -> Result<()> {
        while !text.is_empty() {
            let part;
            (part, text) = text.split_at(first_part_len(text));
            let len = part.len();
            ensure!(len <= MAX_PART_BYTES, "the text runs for about {len} bytes with no break");
            let mut words = PreTokenizedString::from(part);
            for split in &self.splits {
                split.pre_tokenize(&mut words).map_err(Error::from_boxed)?;
            }
            let spelling = ByteLevel::new(false, false, false);
            spelling.pre_tokenize(&mut words).map_err(Error::from_boxed)?;
            let words = words.get_splits(OffsetReferential::Normalized, OffsetType::None);
            words.into_iter().for_each(|(word, ..)| visit(word));
        }
        Ok(())
    }
}

/// Where to end a part. Every pattern ends a word before a space that follows anything but whitespace.
fn first_part_len(text: &str) -> usize {
    let from = text.ceil_char_boundary(PART_BYTES);
    let mut spaces = text[from..].match_indices(' ').map(|(at, _)| from + at);
    spaces.find(|&at| !text[..at].ends_with(char::is_whitespace)).unwrap_or(text.len())
}

/// The byte that a character of a token stands for. The bytes that print as Latin-1 stand for themselves, and
/// the other 68 are numbered in order from U+0100.
pub(super) fn byte_of(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code => (0..=0x20).chain(0x7f..=0xa0).chain([0xad]).nth(code.checked_sub(0x100)? as usize),
    }
}
