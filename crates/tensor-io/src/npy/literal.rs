//! Reads the few Python literals that an `.npy` header is made of.
//!
//! The general parser under `npyz` backtracks, so that a few dozen nested brackets stall it. This one
//! makes a single pass and does not recurse.

use tensor_core::{Result, bail};

/// The part of a header that has not been read yet.
pub(super) struct Literals<'a> {
    pub(super) rest: &'a [u8],
}

impl<'a> Literals<'a> {
    /// Skips white space, and then `token` if that is next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(token.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { self.unexpected(&format!("`{token}`")) }
    }

    fn unexpected<R>(&self, wanted: &str) -> Result<R> {
        match self.rest.trim_ascii() {
            [] => bail!(Format, "it ends where {wanted} should be"),
            rest => {
                let found = rest[..rest.len().min(20)].escape_ascii();
                bail!(Format, "expected {wanted} at `{found}`")
            }
        }
    }

    /// Calls `item` for each of a list that commas divide and `close` ends.
    pub(super) fn items(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// What is between a pair of quotes, with its escapes as they are.
    pub(super) fn string(&mut self) -> Result<&'a [u8]> {
        // Python 2 marked some.
        self.eat("u");
        let [quote @ (b'\'' | b'"'), text @ ..] = self.rest else {
            return self.unexpected("a string");
        };
        let mut end = 0;
        while let Some(byte) = text.get(end) {
            if byte == quote {
                self.rest = &text[end + 1..];
                return Ok(&text[..end]);
            }
            end += if *byte == b'\\' { 2 } else { 1 };
        }
        self.unexpected("a string that ends")
    }

    pub(super) fn boolean(&mut self) -> Result<bool> {
        let value = self.eat("True");
        if value || self.eat("False") { Ok(value) } else { self.unexpected("True or False") }
    }

    pub(super) fn size(&mut self) -> Result<usize> {
        self.rest = self.rest.trim_ascii_start();
        let count = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let Ok(size) = String::from_utf8_lossy(&self.rest[..count]).parse() else {
            return self.unexpected(&format!("a size from 0 to {}", usize::MAX));
        };
        self.rest = &self.rest[count..];
        // Python 2 marked long integers.
        self.eat("L");
        Ok(size)
    }

    /// Skips whatever is inside a bracket that has just been opened, and its end.
    pub(super) fn skip_nested(&mut self) -> Result<()> {
        let mut depth = 1usize;
        while depth > 0 {
            match self.rest.first() {
                None => return self.unexpected("a closing bracket"),
                Some(b'\'' | b'"') => {
                    self.string()?;
                    continue;
                }
                Some(b'(' | b'[' | b'{') => depth += 1,
                Some(b')' | b']' | b'}') => depth -= 1,
                Some(_) => {}
            }
            self.rest = &self.rest[1..];
        }
        Ok(())
    }

    /// Fails unless only padding is left.
    pub(super) fn end(&self) -> Result<()> {
        if self.rest.trim_ascii().is_empty() { Ok(()) } else { self.unexpected("only spaces") }
    }
}
