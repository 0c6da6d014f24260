//! Turns the bytes of a text file into lines, whichever system saved it.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};

const ADVICE: &str = "save the text as UTF-8, or as UTF-16 with a byte-order mark";
const MARK: char = '\u{feff}';

/// Calls `parse` with the text of a file. Fails, naming the path, if reading, [`decode`] or `parse` does.
pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let read = || parse(&decode(fs::read(path)?)?);
    read().with_context(|| path.display().to_string())
}

/// Fails if `json` has more than about `most` values, each of which may cost a parser hundreds of
/// bytes. The count is never too low: it takes in the commas and brackets within strings too.
pub fn check_json_values(json: &str, most: usize) -> Result<()> {
    let values = json.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    ensure!(values <= most, "it has about {values} values, and the limit is {most}");
    Ok(())
}

/// Decodes UTF-8, or UTF-16 that starts with a byte-order mark, and drops the mark. Anything else
/// is an error that gives the line: a guess at a legacy encoding would silently embed other words.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    let mut text = match bytes.as_slice() {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => bail!("line 1 is UTF-32: {ADVICE}"),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    // Latin text in UTF-16 or UTF-32 without a mark is valid UTF-8, but full of NULs.
    if let Some(at) = text.find('\0') {
        let line = line_at(text.as_bytes(), at);
        bail!("line {line} holds a NUL byte, as binary data and unmarked UTF-16 do: {ADVICE}");
    }
    // These two are valid UTF-8 as well. Colour codes also start with ESC, but never with ESC $.
    if let Some(at) = text.find("\x1b$") {
        bail!("line {} is ISO-2022: {ADVICE}", line_at(text.as_bytes(), at));
    }
    if looks_like_utf16(text.as_bytes()) {
        bail!("line 1 looks like UTF-16 with no mark: {ADVICE}");
    }
    text.drain(..text.len() - text.trim_start_matches(MARK).len());
    Ok(text)
}

/// Cyrillic, Arabic and their neighbours in UTF-16 have one control code in every other byte.
fn looks_like_utf16(bytes: &[u8]) -> bool {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let control = |side: usize| pairs.iter().all(|pair| pair[side] < b'\t');
    !pairs.is_empty() && odd.is_empty() && (control(0) || control(1))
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

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        let (bytes, at) = (error.as_bytes(), error.utf8_error().valid_up_to());
        anyhow!("line {} is not UTF-8 (byte {:#04x}): {ADVICE}", line_at(bytes, at), bytes[at])
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    let last_line = |text: &str| line_at(text.as_bytes(), text.len());
    for decoded in char::decode_utf16(pairs.iter().map(|&pair| unit(pair))) {
        match decoded {
            Ok(character) => text.push(character),
            Err(error) => bail!("line {} is not valid UTF-16 ({error})", last_line(&text)),
        }
    }
    if !odd.is_empty() {
        bail!("line {} ends in the middle of a UTF-16 character", last_line(&text));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl Into<Vec<u8>>) -> Vec<String> {
        lines(&decode(bytes.into()).unwrap()).into_iter().map(String::from).collect()
    }

    fn error(bytes: impl Into<Vec<u8>>) -> String {
        decode(bytes.into()).unwrap_err().to_string()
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
    }

    #[test]
    fn other_encodings_are_errors_with_the_line() {
        assert!(error(b"a\r\n\r\ncaf\xe9\r\n").starts_with("line 3 is not UTF-8 (byte 0xe9)"));
        assert!(error(b"a\rcaf\xc3").starts_with("line 2 is not UTF-8"));
        assert!(error(wide("a\nb", u16::to_le_bytes)).starts_with("line 1 holds a NUL"));
        assert!(error(b"a\nb\0").starts_with("line 2 holds a NUL"));
        assert!(error(b"\xff\xfe\0\0a\0\0\0").starts_with("line 1 is UTF-32"));
        assert!(error(b"\0\0\xfe\xff\0\0\0a").starts_with("line 1 is UTF-32"));
        assert!(error(b"\xff\xfea\0\n\0\0\xd8a\0").starts_with("line 2 is not valid UTF-16"));
        assert!(error(b"\xff\xfea\0\n\0b").starts_with("line 2 ends in the middle"));
    }
}
