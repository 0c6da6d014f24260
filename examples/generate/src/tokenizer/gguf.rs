//! Builds a tokenizer from the `tokenizer.ggml` keys of a GGUF file.

use anyhow::{Context, Result, bail, ensure};
use tensor_io::{FromGguf, Gguf, GgufStrings};

use super::{Kind, Markers, Merges, Spelling, Tokenizer, Vocabulary, Words};

impl Tokenizer {
    /// The tokenizer that a file describes. It keeps nothing of `file`, whose vocabulary can then be freed.
    ///
    /// Fails, naming the path, if the model or the pre-tokenizer is missing or unknown, if the file asks for a
    /// setting that is not supported, or if its tokens, merges and ids do not fit each other.
    pub fn from_gguf(file: &Gguf) -> Result<Tokenizer> {
        Keys(file).tokenizer().map_err(|error| match error.is::<tensor_core::Error>() {
            // The library's errors have the path already.
            true => error,
            false => error.context(format!("{}: tokenizer", file.path().display())),
        })
    }
}

/// A file's keys that start with `tokenizer.ggml.`, named without that.
struct Keys<'a>(&'a Gguf);

impl<'a> Keys<'a> {
    fn get<T: FromGguf<'a>>(&self, key: &str) -> Result<T> {
        Ok(self.0.get(&format!("tokenizer.ggml.{key}"))?)
    }

    fn optional<T: FromGguf<'a>>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.0.get_optional(&format!("tokenizer.ggml.{key}"))?)
    }

    fn tokenizer(&self) -> Result<Tokenizer> {
        let spelling = match self.get("model")? {
            "gpt2" => Spelling::ByteLevel(Words::named(self.get("pre")?)?),
            "llama" => {
                let space_prefix = self.optional("add_space_prefix")?.unwrap_or(true);
                Spelling::SentencePiece { space_prefix }
            }
            model => bail!(r#"the model {model:?} is not supported: "gpt2" and "llama" are"#),
        };
        let collapses = self.optional("remove_extra_whitespaces")? == Some(true);
        ensure!(!collapses, "remove_extra_whitespaces is not supported");
        let suppressed: &[i32] = self.optional("suppress_tokens")?.unwrap_or_default();
        ensure!(suppressed.is_empty(), "suppress_tokens is not supported");

        let vocabulary = self.vocabulary()?;
        let merges = match spelling {
            Spelling::ByteLevel(_) => {
                Merges::listed(self.get::<&GgufStrings>("merges")?.iter(), &vocabulary)?
            }
            Spelling::SentencePiece { .. } => {
                Merges::scored(one_each("scores", self.get("scores")?, vocabulary.len())?)?
            }
        };
        let markers = self.markers(&spelling, &vocabulary)?;
        Tokenizer::new(vocabulary, merges, spelling, markers)
    }

    fn vocabulary(&self) -> Result<Vocabulary> {
        let tokens: &GgufStrings = self.get("tokens")?;
        let Some(types) = self.optional("token_type")? else {
            return Vocabulary::new(tokens.iter(), vec![Kind::Normal; tokens.len()]);
        };
        let typed = tokens.iter().zip(one_each("token_type", types, tokens.len())?);
        let kinds = typed.enumerate().map(|(id, (text, &number))| {
            kind(text, number)
                .with_context(|| format!("token {id}, {text:?}, cannot have type {number}"))
        });
        Vocabulary::new(tokens.iter(), kinds.collect::<Result<_>>()?)
    }

    fn markers(&self, spelling: &Spelling, vocabulary: &Vocabulary) -> Result<Markers> {
        let len = vocabulary.len();
        let id = |name: &str, default: Option<u32>| match self
            .optional(&format!("{name}_token_id"))?
            .or(default)
        {
            Some(id) if id as usize >= len => {
                bail!("{name}_token_id is {id}, and there are {len} tokens")
            }
            id => Ok(id),
        };
        let (bos, eos, add_bos) = match spelling {
            Spelling::ByteLevel(words) => (None, None, words.like_llama3),
            Spelling::SentencePiece { .. } => (Some(1), Some(2), true),
        };
        let endings = ["eot", "eom", "fim_pad", "fim_rep", "fim_sep"].into_iter();
        Ok(Markers {
            bos: id("bos", bos)?,
            eos: id("eos", eos)?,
            add_bos: self.optional("add_bos_token")?.unwrap_or(add_bos),
            add_eos: self.optional("add_eos_token")?.unwrap_or(false),
            endings: endings
                .filter_map(|name| id(name, None).transpose())
                .collect::<Result<_>>()?,
            trimming: self.trimming(vocabulary)?,
        })
    }

    /// Phi-3's markers swallow the whitespace after them. No key says so, and llama.cpp goes by the model's name.
    fn trimming(&self, vocabulary: &Vocabulary) -> Result<Vec<u32>> {
        let name = self.0.get_optional::<&str>("general.name")?.unwrap_or("").to_lowercase();
        let is_phi3 = name.contains("phi-3") || name.contains("phi3");
        let trims = |&id: &u32| {
            is_phi3
                && matches!(vocabulary.kinds[id as usize], Kind::Control | Kind::UserDefined)
                && !matches!(vocabulary.text(id), "<unk>" | "<s>" | "<|endoftext|>")
        };
        Ok((0..vocabulary.len() as u32).filter(trims).collect())
    }
}

/// Fails unless the array under `key` has one value for each token.
fn one_each<'a, T>(key: &str, values: &'a [T], tokens: usize) -> Result<&'a [T]> {
    ensure!(values.len() == tokens, "{key} has {} values for {tokens} tokens", values.len());
    Ok(values)
}

/// The kind of a token that has this number in `token_type`.
fn kind(text: &str, number: i32) -> Option<Kind> {
    Some(match number {
        1 => Kind::Normal,
        // The unknown token is treated as any other marker.
        2 | 3 => Kind::Control,
        4 => Kind::UserDefined,
        0 | 5 => Kind::Unused,
        6 => Kind::Byte(u8::from_str_radix(text.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()?),
        _ => return None,
    })
}
