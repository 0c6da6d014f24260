//! Builds a tokenizer from a Hugging Face folder. Only the pipelines of SmolLM and GPT-2 are understood.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use support::text;
use tokenizers::AddedToken;
use tokenizers::pre_tokenizers::PreTokenizerWrapper as Step;

use super::{Kind, Markers, Merges, Spelling, Tokenizer, Vocabulary, Words};

/// A string that borrows from the file, unless it has an escape.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// `tokenizer.json`.
#[derive(Deserialize)]
struct Pipeline<'a> {
    added_tokens: Vec<Added>,
    normalizer: Option<Value>,
    pre_tokenizer: Step,
    post_processor: Option<Value>,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Added {
    id: u32,
    #[serde(flatten)]
    token: AddedToken,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(borrow)]
    vocab: HashMap<Text<'a>, u32>,
    #[serde(borrow)]
    merges: Vec<Merge<'a>>,
    dropout: Option<f32>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
}

/// A merge, in the older form or the newer.
#[derive(Deserialize)]
#[serde(untagged)]
enum Merge<'a> {
    Line(#[serde(borrow)] Text<'a>),
    Pair(#[serde(borrow)] Box<[Text<'a>; 2]>),
}

/// `tokenizer_config.json`.
#[derive(Deserialize)]
struct Settings {
    bos_token: Option<String>,
    eos_token: Option<String>,
    #[serde(default)]
    add_bos_token: bool,
    #[serde(default)]
    add_eos_token: bool,
}

impl Tokenizer {
    /// The tokenizer of a folder's `tokenizer.json` and `tokenizer_config.json`.
    ///
    /// Fails, naming the path, if either is missing or malformed, or asks for a step that SmolLM does not have.
    pub fn from_folder(folder: &Path) -> Result<Tokenizer> {
        let (vocabulary, merges, words) = text::read(&folder.join("tokenizer.json"), |json| {
            let pipeline: Pipeline = serde_json::from_str(json)?;
            let (words, vocabulary) = (pipeline.words()?, pipeline.vocabulary()?);
            let lines = pipeline.model.merges.iter().map(|merge| match merge {
                Merge::Line(line) => Cow::from(&*line.0),
                Merge::Pair(pair) => format!("{} {}", pair[0].0, pair[1].0).into(),
            });
            let merges = Merges::listed(lines, &vocabulary)?;
            Ok((vocabulary, merges, words))
        })?;
        text::read(&folder.join("tokenizer_config.json"), |json| {
            let settings: Settings = serde_json::from_str(json)?;
            let id = |text: String| {
                vocabulary.id(&text).with_context(|| format!("{text:?} is not in the vocabulary"))
            };
            let markers = Markers {
                bos: settings.bos_token.map(id).transpose()?,
                eos: settings.eos_token.map(id).transpose()?,
                add_bos: settings.add_bos_token,
                add_eos: settings.add_eos_token,
                ..Markers::default()
            };
            Tokenizer::new(vocabulary, merges, Spelling::ByteLevel(words), markers)
        })
    }
}

impl Pipeline<'_> {
    /// The pre-tokenizer. Fails if that, or any other step, is not one that is supported.
    fn words(&self) -> Result<Words> {
        let model = &self.model;
        let is_set = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
        let strips =
            |Added { token, .. }: &Added| token.lstrip || token.rstrip || token.single_word;
        for (setting, is_used) in [
            ("normalizer", self.normalizer.is_some()),
            ("post_processor", self.post_processor.iter().any(|step| step["type"] != "ByteLevel")),
            ("lstrip, rstrip or single_word", self.added_tokens.iter().any(strips)),
            ("dropout", model.dropout.is_some()),
            ("unk_token", is_set(&model.unk_token)),
            ("continuing_subword_prefix", is_set(&model.continuing_subword_prefix)),
            ("end_of_word_suffix", is_set(&model.end_of_word_suffix)),
            ("byte_fallback", model.byte_fallback),
            ("ignore_merges", model.ignore_merges),
        ] {
            ensure!(!is_used, "its {setting} is not supported: use the model's GGUF file");
        }
        let steps = match &self.pre_tokenizer {
            Step::Sequence(steps) => steps.as_ref(),
            step => std::slice::from_ref(step),
        };
        let is_gpt2 = |step: &Step| matches!(step, Step::ByteLevel(bytes) if bytes.use_regex && !bytes.add_prefix_space);
        Words::named(match steps {
            [only] if is_gpt2(only) => "gpt-2",
            [Step::Digits(digits), last] if digits.individual_digits && is_gpt2(last) => "smollm",
            _ => bail!("its pre_tokenizer is not supported: use the model's GGUF file"),
        })
    }

    /// The model's tokens and the added ones, whose ids must run from 0 with no gap.
    fn vocabulary(&self) -> Result<Vocabulary> {
        let merged = self.model.vocab.iter().map(|(text, &id)| (id, &*text.0));
        let added = self.added_tokens.iter().map(|added| (added.id, &*added.token.content));
        let mut tokens = Vec::from_iter(merged.chain(added));
        tokens.sort_unstable();
        tokens.dedup();
        if let Some((next, (id, text))) = (0..).zip(&tokens).find(|&(next, &(id, _))| id != next) {
            bail!("the token {text:?} has the id {id}, where {next} comes next");
        }
        let mut kinds = vec![Kind::Normal; tokens.len()];
        for Added { id, token } in &self.added_tokens {
            kinds[*id as usize] = if token.special { Kind::Control } else { Kind::UserDefined };
        }
        Vocabulary::new(tokens.iter().map(|&(_, text)| text), kinds)
    }
}
