//! Text to token ids and back. The ids are those that llama.cpp gives for the same file.

mod decoder;
mod folder;
mod gguf;
mod merges;
mod vocabulary;
mod words;

use std::cmp::Reverse;

use anyhow::{Context, Result, ensure};

pub use decoder::Decoder;
use merges::Merges;
use vocabulary::{Kind, Vocabulary};
use words::Words;

/// How SentencePiece writes a space.
const SPACE: &str = "▁";

/// A token with one of these texts is a control token and ends generation, whatever the file says of it.
const ENDINGS: &str = "<|endoftext|> <|end_of_text|> </s> <eos> [EOS] <｜end▁of▁sentence｜> \
    <|im_end|> <|eot_id|> <|eom_id|> <|end|> <end_of_turn> <end_of_utterance> <EOT> _<EOT> [EOT] \
    <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD] <|file_sep|> \
    <|fim_repo|> <fim-repo> <|repo_name|> <reponame> <REPO>";
/// The markers of filling in the middle are control tokens too, and generation goes on after them.
const INFILL_MARKERS: &str = "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> \
    <fim-prefix> <fim-suffix> <fim-middle> <fim_prefix> <fim_suffix> <fim_middle> \
    <PRE> <SUF> <MID> ▁<PRE> ▁<SUF> ▁<MID> <｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜>";

/// A model's vocabulary, and its rules for cutting text into tokens.
#[derive(Debug)]
pub struct Tokenizer {
    vocabulary: Vocabulary,
    merges: Merges,
    spelling: Spelling,
    markers: Markers,
    /// The tokens that are matched whole before any merging, longest first.
    special: Vec<u32>,
}

/// How text is written in the vocabulary.
#[derive(Debug)]
enum Spelling {
    /// Text is cut into words, and each byte is one character.
    ByteLevel(Words),
    /// Text stays as it is, but for its spaces. A character that is no token falls back to its bytes.
    SentencePiece {
        /// Whether a space is put before the text, and after each special token.
        space_prefix: bool,
    },
}

/// The tokens that start and end a text. Each id is in the vocabulary.
#[derive(Debug, Default)]
struct Markers {
    bos: Option<u32>,
    eos: Option<u32>,
    add_bos: bool,
    add_eos: bool,
    /// The tokens that end generation.
    endings: Vec<u32>,
    /// The special tokens that swallow any whitespace after them.
    trimming: Vec<u32>,
}

/// A stretch of a text, once its special tokens have been found.
enum Fragment<'a> {
    Plain(&'a str),
    Special(u32),
}

impl Tokenizer {
    fn new(
        mut vocabulary: Vocabulary,
        merges: Merges,
        spelling: Spelling,
        mut markers: Markers,
    ) -> Result<Tokenizer> {
        ensure!(vocabulary.len() > 0, "the vocabulary is empty");
        ensure!(!markers.add_bos || markers.bos.is_some(), "it asks to add BOS, and names none");
        ensure!(!markers.add_eos || markers.eos.is_some(), "it asks to add EOS, and names none");
        let [endings, infill] = [ENDINGS, INFILL_MARKERS]
            .map(|texts| Vec::from_iter(texts.split(' ').filter_map(|text| vocabulary.id(text))));
        for &id in endings.iter().chain(&infill) {
            vocabulary.kinds[id as usize] = Kind::Control;
        }
        markers.endings.extend(endings.into_iter().chain(markers.eos));
        let mut special = Vec::from_iter((0..vocabulary.len() as u32).filter(|&id| {
            matches!(vocabulary.kinds[id as usize], Kind::Control | Kind::UserDefined)
                && !vocabulary.text(id).is_empty()
        }));
        special.sort_by_key(|&id| Reverse(vocabulary.text(id).len()));
        Ok(Tokenizer { vocabulary, merges, spelling, markers, special })
    }

    /// The number of tokens. Every id that [`encode`](Self::encode) gives is below it.
    #[allow(clippy::len_without_is_empty, reason = "a vocabulary is never empty")]
    pub fn len(&self) -> usize {
        self.vocabulary.len()
    }

    /// The text of the token that starts a sequence, if the model has one.
    pub fn bos_token(&self) -> Option<&str> {
        self.markers.bos.map(|id| self.vocabulary.text(id))
    }

    /// The text of the token that ends a sequence, if the model has one.
    pub fn eos_token(&self) -> Option<&str> {
        self.markers.eos.map(|id| self.vocabulary.text(id))
    }

    /// Whether the model has finished its text or its turn when it gives this token.
    pub fn ends_generation(&self, id: u32) -> bool {
        self.markers.endings.contains(&id)
    }

    /// The ids of `text`, in which a special token's text stands for that token. With `add_special`, BOS and
    /// EOS are added if the model asks for them, though BOS is not if the text starts with it.
    ///
    /// Fails if a SentencePiece vocabulary lacks a byte of the text, or if a byte-level one is given over
    /// 256 KiB with no break between words. A byte-level vocabulary drops a byte that it lacks.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for fragment in self.fragments(text) {
            match (fragment, &self.spelling) {
                (Fragment::Special(id), _) => ids.push(id),
                (Fragment::Plain(text), Spelling::ByteLevel(words)) => {
                    words.for_each(text, |word| self.push_word(word, words, &mut ids))?;
                }
                (Fragment::Plain(text), &Spelling::SentencePiece { space_prefix }) => {
                    let prefix = if space_prefix { SPACE } else { "" };
                    self.push_sentence(&format!("{prefix}{}", text.replace(' ', SPACE)), &mut ids)?;
                }
            }
        }
        let Markers { bos, eos, add_bos, add_eos, .. } = self.markers;
        if let Some(bos) = bos.filter(|bos| add_special && add_bos && ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
        ids.extend(eos.filter(|_| add_special && add_eos));
        Ok(ids)
    }

    /// Cuts `text` at its special tokens. Where two overlap, the longer is taken. No fragment is empty.
    fn fragments<'a>(&self, text: &'a str) -> Vec<Fragment<'a>> {
        let plain = |text: &'a str| (!text.is_empty()).then_some(Fragment::Plain(text));
        let mut fragments = Vec::from_iter(plain(text));
        for &id in self.special.iter().filter(|&&id| text.contains(self.vocabulary.text(id))) {
            let trims = self.markers.trimming.contains(&id);
            for fragment in std::mem::take(&mut fragments) {
                let Fragment::Plain(mut rest) = fragment else {
                    fragments.push(fragment);
                    continue;
                };
                while let Some((before, after)) = rest.split_once(self.vocabulary.text(id)) {
                    fragments.extend(plain(before).into_iter().chain([Fragment::Special(id)]));
                    rest = after.trim_start_matches(|c| trims && matches!(c, ' ' | '\t'..='\r'));
                }
                fragments.extend(plain(rest));
            }
        }
        fragments
    }

    fn push_word(&self, word: &str, words: &Words, ids: &mut Vec<u32>) {
        match self.vocabulary.id(word).filter(|_| words.like_llama3) {
            Some(whole) => ids.push(whole),
            None => {
                let pieces = self.merges.apply(word, &self.vocabulary);
                ids.extend(pieces.into_iter().filter_map(|piece| self.vocabulary.id(piece)));
            }
        }
    }

    fn push_sentence(&self, sentence: &str, ids: &mut Vec<u32>) -> Result<()> {
        for piece in self.merges.apply(sentence, &self.vocabulary) {
            if let Some(id) = self.vocabulary.id(piece) {
                ids.push(id);
                continue;
            }
            for byte in piece.bytes() {
                let name = format!("<0x{byte:02X}>");
                let lacking = || format!("the vocabulary has neither {piece:?} nor {name}");
                ids.push(self.vocabulary.id(&name).with_context(lacking)?);
            }
        }
        Ok(())
    }
}
