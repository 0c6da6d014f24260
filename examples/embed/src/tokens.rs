//! Text to token ids, with the model's `tokenizer.json`.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use crate::{Config, check_json_values};
use anyhow::{Context, Error, Result, anyhow, ensure};
use support::text;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{Encoding, PostProcessor, TruncationDirection};

/// How much of a long text is tokenised at first, in bytes.
const FIRST_PREFIX: usize = 16 << 10;
/// A text is cut here even if it has few tokens, as one of blanks or of one endless word has.
const LAST_PREFIX: usize = 1 << 20;
/// The JSON values that a file may have for each token, and besides. An added token takes about 9.
const VALUES_PER_TOKEN: usize = 16;
const OTHER_VALUES: usize = 4096;

/// The ids of one text, special tokens included. There is at least one.
pub struct Tokens {
    pub ids: Vec<u32>,
    /// Whether the end of the text was left out.
    pub cut: bool,
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The tokens left for the text beside the special ones.
    room: usize,
}

/// `tokenizers` panics on some files that are valid JSON. Call this before any other thread starts
/// work, since it silences the process's panic message meanwhile.
fn without_panic<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    panic::set_hook(report);
    result.unwrap_or_else(|cause| {
        let text = cause.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!(
            "this is not a valid tokenizer: {}",
            text.or(cause.downcast_ref().copied()).unwrap_or("no reason given")
        ))
    })
}

impl Tokenizer {
    /// Fails, naming the path, if the file is no tokenizer or does not fit the model.
    pub fn read(path: &Path, config: &Config) -> Result<Self> {
        text::read(path, |json| without_panic(|| Self::parse(json, config)))
    }

    fn parse(json: &str, config: &Config) -> Result<Self> {
        // This gives the line and column of a syntax error, where `tokenizers` may panic.
        serde_json::from_str::<serde::de::IgnoredAny>(json)?;
        let rows = config.vocabulary;
        let most = rows.saturating_mul(VALUES_PER_TOKEN).saturating_add(OTHER_VALUES);
        check_json_values(json, most)
            .with_context(|| format!("it is too large for the vocab_size {rows} of config.json"))?;
        let mut inner: tokenizers::Tokenizer = json.parse().map_err(Error::from_boxed)?;
        // MiniLM's file asks for padding and truncation to 128 tokens.
        inner.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        if config.recipe.lowercase {
            let steps = [Lowercase.into()].into_iter().chain(inner.get_normalizer().cloned());
            let steps = Sequence::new(steps.collect());
            inner.with_normalizer(Some(steps)).map_err(Error::from_boxed)?;
        }

        let tokens = inner.get_vocab_size(false);
        ensure!(tokens <= rows, "it has {tokens} tokens, but config.json has vocab_size {rows}");
        let special = inner.get_post_processor().map_or(0, |post| post.added_tokens(false));
        ensure!(special > 0, "it does not add the [CLS] and [SEP] tokens that BERT expects");
        let limit = config.max_tokens();
        ensure!(
            special < limit,
            "its {special} special tokens fill the {limit} positions that a text may use"
        );
        let tokenizer = Self { inner, room: limit - special };
        // A character that no vocabulary has brings out the unknown token beside the special ones.
        let trial = tokenizer.encode("a \u{1f9ab}")?.ids;
        let largest = tokenizer.inner.get_vocab(true).into_values().chain(trial).max().unwrap_or(0);
        ensure!(
            (largest as usize) < rows,
            "it has the id {largest}, but config.json has vocab_size {rows}"
        );
        Ok(tokenizer)
    }

    pub fn encode(&self, text: &str) -> Result<Tokens> {
        let mut encoding = self.encode_enough(&text[..text.floor_char_boundary(LAST_PREFIX)])?;
        let cut = encoding.len() > self.room || text.len() > LAST_PREFIX;
        encoding.truncate(self.room, 0, TruncationDirection::Right);
        encoding.take_overflowing();
        let encoding = self.inner.post_process(encoding, None, true).map_err(Error::from_boxed)?;
        Ok(Tokens { ids: encoding.get_ids().to_vec(), cut })
    }

    /// Tokenising takes over 100 bytes of memory per byte of text, so it stops at a prefix whose
    /// first half already overflows the model. Only tokens near the prefix's end can be wrong.
    fn encode_enough(&self, text: &str) -> Result<Encoding> {
        let mut bytes = FIRST_PREFIX;
        loop {
            let prefix = &text[..text.floor_char_boundary(bytes)];
            let encoding = self.inner.encode(prefix, false).map_err(Error::from_boxed)?;
            let first_dropped = encoding.get_offsets().get(self.room);
            if bytes >= text.len() || first_dropped.is_some_and(|&(_, end)| end <= bytes / 2) {
                return Ok(encoding);
            }
            bytes *= 4;
        }
    }
}
