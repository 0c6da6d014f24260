//! An array of strings that takes little more memory than its text.

use std::fmt;

use tensor_core::Result;

use super::fields::Fields;

/// An array of strings from a GGUF file, such as a vocabulary. All of them share one buffer.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct GgufStrings {
    text: Box<str>,
    /// Where each string ends in `text`, which the header's limit keeps under 4 GiB.
    ends: Box<[u32]>,
}

impl GgufStrings {
    pub(super) fn read(fields: &mut Fields) -> Result<GgufStrings> {
        let (mut text, mut ends, mut buffer) = (String::new(), Vec::new(), Vec::new());
        for _ in 0..fields.count("strings", 8)? {
            text.push_str(fields.text(&mut buffer)?);
            ends.push(text.len() as u32);
        }
        Ok(GgufStrings { text: text.into(), ends: ends.into() })
    }

    /// The number of strings.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether it has no strings.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The string at `index`, or `None` if that is past the end.
    pub fn get(&self, index: usize) -> Option<&str> {
        (index < self.len()).then(|| self.at(index))
    }

    /// The strings, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|index| self.at(index))
    }

    fn at(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..self.ends[index] as usize]
    }
}

impl fmt::Debug for GgufStrings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
