//! Byte-pair encoding: a word starts as characters, and its best pair of neighbours is joined until none can be.
//!
//! The `tokenizers` crate has this too, but its tables take several times the memory of these, and it cannot
//! order merges by SentencePiece's scores.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, Result, bail};

use super::vocabulary::Vocabulary;

/// Which pairs may be joined, and in which order. The lowest rank goes first, and then the leftmost pair.
#[derive(Debug)]
pub(super) enum Merges {
    /// Only these pairs may be joined. They are sorted.
    Listed(Vec<Merge>),
    /// Any pair that makes a token may be joined. This is the rank of each token.
    Scored(Vec<u32>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merge {
    /// The token that the pair makes.
    token: u32,
    /// The bytes of the pair's left half.
    left_len: u32,
    rank: u32,
}

impl Merges {
    /// From lines such as `th e`, best first. Fails unless both halves and the whole of each are tokens.
    pub fn listed(
        lines: impl ExactSizeIterator<Item = impl AsRef<str>>,
        vocabulary: &Vocabulary,
    ) -> Result<Merges> {
        let (mut merges, mut whole) = (Vec::with_capacity(lines.len()), String::new());
        for (rank, line) in (0..).zip(lines) {
            let line = line.as_ref();
            let Some((left, right)) = line.split_once(' ') else {
                bail!("merge {rank}, {line:?}, is not two tokens with a space between them");
            };
            whole.clear();
            whole.extend([left, right]);
            let id = |text: &str| {
                let lacking =
                    || format!("merge {rank}, {line:?}, needs the missing token {text:?}");
                vocabulary.id(text).with_context(lacking)
            };
            let token = id(left).and(id(right)).and(id(&whole))?;
            merges.push(Merge { token, left_len: left.len() as u32, rank });
        }
        merges.sort_unstable();
        merges.dedup_by_key(|merge| (merge.token, merge.left_len));
        Ok(Merges::Listed(merges))
    }

    /// From a score for each token, where the highest is best. Fails if one is NaN.
    pub fn scored(scores: &[f32]) -> Result<Merges> {
        if let Some(id) = scores.iter().position(|score| score.is_nan()) {
            bail!("the score of token {id} is NaN");
        }
        let mut sorted = scores.to_vec();
        sorted.sort_unstable_by(|a, b| b.total_cmp(a));
        let rank = |score| sorted.partition_point(|better| better > score) as u32;
        Ok(Merges::Scored(scores.iter().map(rank).collect()))
    }

    fn rank(&self, token: u32, left_len: usize) -> Option<u32> {
        match self {
            Merges::Listed(merges) => {
                let key = |merge: &Merge| (merge.token, merge.left_len as usize);
                merges.binary_search_by_key(&(token, left_len), key).ok().map(|at| merges[at].rank)
            }
            Merges::Scored(ranks) => Some(ranks[token as usize]),
        }
    }

    /// The pieces that `word` ends up in. Each is a token, or else one character.
    pub fn apply<'a>(&self, word: &'a str, vocabulary: &Vocabulary) -> Vec<&'a str> {
        // A piece is named by the byte that it starts at. One that has been joined to its left has no end.
        let (mut ends, mut before) = (vec![None; word.len() + 1], vec![None; word.len() + 1]);
        for (start, character) in word.char_indices() {
            let end = start + character.len_utf8();
            (ends[start], before[end]) = (Some(end), Some(start));
        }
        let pair_at = |start: usize, ends: &[Option<usize>]| {
            let middle = ends[start]?;
            let end = ends[middle]?;
            let rank = self.rank(vocabulary.id(&word[start..end])?, middle - start)?;
            Some(Reverse((rank, start, middle, end)))
        };
        let mut queue = BinaryHeap::from_iter((0..word.len()).filter_map(|at| pair_at(at, &ends)));
        while let Some(Reverse((_, start, middle, end))) = queue.pop() {
            // Either half may have been joined to another piece since the pair was queued.
            if ends[start] == Some(middle) && ends[middle] == Some(end) {
                (ends[start], ends[middle], before[end]) = (Some(end), None, Some(start));
                let changed = before[start].into_iter().chain([start]);
                queue.extend(changed.filter_map(|at| pair_at(at, &ends)));
            }
        }
        (0..word.len()).filter_map(|start| Some(&word[start..ends[start]?])).collect()
    }
}
