//! The text and the kind of each token, in a few flat arrays.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, bail};
use hashbrown::HashTable;

/// What a token stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A piece of text in the model's own spelling, which merging can reach.
    Normal,
    /// A marker such as `<|im_end|>`. It is matched whole before any merging, and is not shown.
    Control,
    /// Plain text such as `<think>`. It is matched whole before any merging, and is shown.
    UserDefined,
    /// One byte, written as `<0x0A>`.
    Byte(u8),
    /// Padding, which is not shown.
    Unused,
}

#[derive(Debug)]
pub(super) struct Vocabulary {
    texts: Texts,
    pub kinds: Vec<Kind>,
    /// Every id whose text is not empty, found by the hash of that text.
    ids: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Debug)]
struct Texts {
    all: String,
    /// Where each token starts in `all`, and then where the last one ends.
    bounds: Vec<u32>,
}

impl Texts {
    fn get(&self, id: u32) -> &str {
        &self.all[self.bounds[id as usize] as usize..self.bounds[id as usize + 1] as usize]
    }
}

impl Vocabulary {
    /// `tokens` and `kinds` are in the order of the ids, and have one length. Fails if a text is repeated.
    pub fn new<'a>(
        tokens: impl Iterator<Item = &'a str> + Clone,
        kinds: Vec<Kind>,
    ) -> Result<Self> {
        let all = String::with_capacity(tokens.clone().map(str::len).sum());
        let mut texts = Texts { all, bounds: Vec::with_capacity(kinds.len() + 1) };
        texts.bounds.push(0);
        let (mut ids, hasher) = (HashTable::with_capacity(kinds.len()), RandomState::new());
        for (id, text) in (0..).zip(tokens) {
            texts.all.push_str(text);
            texts.bounds.push(texts.all.len().try_into()?);
            let hash = hasher.hash_one(text);
            if let Some(first) = ids.find(hash, |&id| texts.get(id) == text) {
                bail!("tokens {first} and {id} are both {text:?}");
            }
            if !text.is_empty() {
                ids.insert_unique(hash, id, |&id| hasher.hash_one(texts.get(id)));
            }
        }
        Ok(Vocabulary { texts, kinds, ids, hasher })
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// The text of a token, whose id is below [`len`](Self::len).
    pub fn text(&self, id: u32) -> &str {
        self.texts.get(id)
    }

    pub fn id(&self, text: &str) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(text), |&id| self.text(id) == text).copied()
    }
}
