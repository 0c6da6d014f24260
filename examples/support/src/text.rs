//! Turns the bytes of a text file into a string, and a string into lines.

use std::{borrow::Cow, fs, path::Path};

use anyhow::{Context, Result, bail};
use encoding_rs::{Encoding, UTF_8};

const ADVICE: &str = "save the file as UTF-8, or as UTF-16 with a byte-order mark";
const MARK: char = '\u{feff}';

/// Calls `parse` with the text of a file. Fails, naming the path, if reading, [`decode`] or `parse` does.
pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let read = || parse(&decode(fs::read(path)?)?);
    read().with_context(|| path.display().to_string())
}

/// Decodes UTF-8, or what a byte-order mark names, and drops the mark. Other bytes are an error that
/// gives the line, because a guess at their encoding could silently give other words.
pub fn decode(mut bytes: Vec<u8>) -> Result<String> {
    let (text, encoding, malformed) = UTF_8.decode(&bytes);
    if malformed {
        let line = match encoding == UTF_8 {
            true => line_at(&bytes, Encoding::utf8_valid_up_to(&bytes)),
            false => line_at(text.as_bytes(), text.find('\u{fffd}').unwrap_or(0)),
        };
        bail!("line {line} is not valid {}: {ADVICE}", encoding.name());
    }
    if let Some(at) = stray_code(&text) {
        let (line, code) = (line_at(text.as_bytes(), at), text.as_bytes()[at]);
        bail!("line {line} is not plain text (it holds the control code {code:#04x}): {ADVICE}");
    }
    match text {
        Cow::Owned(text) => Ok(text),
        // The bytes become the string, so that a large input is never in memory twice.
        Cow::Borrowed(text) => {
            bytes.drain(..bytes.len() - text.len());
            Ok(String::from_utf8(bytes)?)
        }
    }
}

/// Finds a control code that plain text does not have. Without this check, a workbook, UTF-16 with
/// no mark or ISO-2022 could pass as valid UTF-8. The codes are a NUL anywhere, one below the tab in
/// the first two bytes, and ESC before `$`. Others, such as a terminal's colours, are text.
fn stray_code(text: &str) -> Option<usize> {
    let at_start = text.bytes().take(2).position(|byte| byte < b'\t');
    at_start.or_else(|| text.find('\0')).or_else(|| text.find("\x1b$"))
}

/// The lines without their endings, empty ones included. The last one needs no ending.
pub fn lines(text: &str) -> Vec<&str> {
    text.split_terminator(char::from(line_ending(text.as_bytes())))
        // Files joined by `cat` have marks at the start of later lines too.
        .map(|line| line.trim_start_matches(MARK).trim_end_matches('\r'))
        .collect()
}

/// A lone CR ends a line only in text with no LF. Elsewhere it would shift the rows against the
/// line numbers that other tools give.
fn line_ending(text: &[u8]) -> u8 {
    if text.contains(&b'\n') { b'\n' } else { b'\r' }
}

fn line_at(text: &[u8], at: usize) -> usize {
    let ending = line_ending(text);
    1 + text[..at].iter().filter(|&&byte| byte == ending).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl Into<Vec<u8>>) -> Vec<String> {
        lines(&decode(bytes.into()).unwrap()).into_iter().map(String::from).collect()
    }

    fn wide(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_ending_and_marked_encoding_gives_the_same_lines() {
        let expected = ["café", "", "上 😀", " last "];
        for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
            for tail in ["", ending] {
                let plain = expected.join(ending) + tail;
                let marked = format!("{MARK}{plain}");
                assert_eq!(read(plain), expected);
                assert_eq!(read(wide(&marked, u16::to_le_bytes)), expected);
                assert_eq!(read(wide(&marked, u16::to_be_bytes)), expected);
                assert_eq!(read(marked), expected);
            }
        }
    }

    #[test]
    fn empty_lines_count_and_empty_text_has_none() {
        assert_eq!(read("\n\na\n\n"), ["", "", "a", ""]);
        assert!(read("").is_empty());
        assert!(read("\u{feff}").is_empty());
    }

    #[test]
    fn only_the_line_ending_splits() {
        assert_eq!(read("a\rb\u{2028}c\u{c}d\n\u{feff}e\n"), ["a\rb\u{2028}c\u{c}d", "e"]);
        assert_eq!(read("\x1b[1mbold\x1b[0m\x02\n"), ["\x1b[1mbold\x1b[0m\x02"]);
    }

    #[test]
    fn other_encodings_are_errors_with_the_line() {
        let cases: [(&[u8], _); 10] = [
            (b"a\r\n\r\ncaf\xe9\r\n", "line 3 is not valid UTF-8"),
            (b"a\rcaf\xc3", "line 2 is not valid UTF-8"),
            (b"\xef\xbf\xbd\n\xe9", "line 2 is not valid UTF-8"),
            (&wide("a\nb", u16::to_le_bytes), "line 1 is not plain text"),
            (&wide("при", u16::to_be_bytes), "line 1 is not plain text"),
            (b"a\nb\0", "line 2 is not plain text"),
            (b"\xff\xfe\0\0a\0\0\0", "line 1 is not plain text"),
            (b"\0\0\xfe\xff\0\0\0a", "line 1 is not valid UTF-8"),
            (b"\xff\xfea\0\n\0\0\xd8a\0", "line 2 is not valid UTF-16LE"),
            (b"\xff\xfea\0\n\0b", "line 2 is not valid UTF-16LE"),
        ];
        for (bytes, start) in cases {
            let message = decode(bytes.into()).unwrap_err().to_string();
            assert!(message.starts_with(start) && message.ends_with(ADVICE), "{message}");
        }
    }
}
