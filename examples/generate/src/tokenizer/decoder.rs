//! Turns tokens into text as they arrive.

use super::vocabulary::Kind;
use super::words::byte_of;
use super::{SPACE, Spelling, Tokenizer};

/// Gives the text of one sequence, token by token, in whole characters. It allocates only when it is made.
#[derive(Debug)]
pub struct Decoder<'a> {
    tokenizer: &'a Tokenizer,
    /// Between calls, the start of a character whose other bytes are in tokens still to come.
    pending: Vec<u8>,
    text: String,
    /// Whether a space at the start is still to be dropped.
    drop_space: bool,
}

impl Tokenizer {
    /// A decoder for tokens that continue a text, whose first space belongs between two words.
    pub fn decoder(&self) -> Decoder<'_> {
        let lengths = (0..self.len() as u32).map(|id| self.vocabulary.text(id).len());
        // Up to three bytes wait for a token, and an invalid byte becomes a character of three.
        let most = lengths.max().unwrap_or(0) + 3;
        let (pending, text) = (Vec::with_capacity(most), String::with_capacity(3 * most));
        Decoder { tokenizer: self, pending, text, drop_space: false }
    }

    /// A decoder for tokens that start a text, such as a reply in a chat. It drops the space that
    /// SentencePiece puts before a text.
    pub fn decoder_at_start(&self) -> Decoder<'_> {
        let drop_space = matches!(self.spelling, Spelling::SentencePiece { space_prefix: true });
        Decoder { drop_space, ..self.decoder() }
    }

    /// Appends the bytes that a token shows.
    fn push_bytes(&self, id: u32, bytes: &mut Vec<u8>) {
        let text = || self.vocabulary.text(id);
        match (self.vocabulary.kinds.get(id as usize), &self.spelling) {
            (None | Some(Kind::Control | Kind::Unused), _) => {}
            (Some(Kind::Byte(byte)), _) => bytes.push(*byte),
            (Some(Kind::UserDefined), _) => bytes.extend(text().bytes()),
            (Some(Kind::Normal), Spelling::ByteLevel(_)) => {
                for character in text().chars() {
                    match byte_of(character) {
                        Some(byte) => bytes.push(byte),
                        None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                    }
                }
            }
            (Some(Kind::Normal), Spelling::SentencePiece { .. }) => {
                bytes.extend(
                    text().split(SPACE).flat_map(|part| [" ", part]).skip(1).flat_map(str::bytes),
                );
            }
        }
    }
}

impl Decoder<'_> {
    /// The text that this token completes, which may be empty. A control token shows nothing, and nor does
    /// an id past the vocabulary. Bytes that can be no part of a character become U+FFFD.
    pub fn push(&mut self, id: u32) -> &str {
        self.tokenizer.push_bytes(id, &mut self.pending);
        self.text.clear();
        let (mut chunks, mut unfinished) = (self.pending.utf8_chunks().peekable(), 0);
        while let Some(chunk) = chunks.next() {
            self.text.push_str(chunk.valid());
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    unfinished = chunk.invalid().len();
                }
                Err(_) => self.text.push(char::REPLACEMENT_CHARACTER),
            }
        }
        self.pending.drain(..self.pending.len() - unfinished);
        let drop_space = !self.text.is_empty() && std::mem::take(&mut self.drop_space);
        self.text.strip_prefix(|c| drop_space && c == ' ').unwrap_or(&self.text)
    }

    /// Ends the text. This gives U+FFFD if the last token stopped inside a character, and otherwise nothing.
    pub fn finish(&mut self) -> &'static str {
        if self.pending.drain(..).len() == 0 { "" } else { "\u{fffd}" }
    }
}
