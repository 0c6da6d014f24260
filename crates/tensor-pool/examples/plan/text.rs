//! The text of a file that a spreadsheet saved.

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// The text, whose lines end in `\n`, and the encoding to write it back in.
pub fn decode(bytes: &[u8]) -> Result<(String, &'static Encoding)> {
    let workbook = bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0");
    ensure!(!workbook, "this is a workbook or an archive: save the sheet as CSV");
    let guess = match bytes {
        [_, 0, ..] => UTF_16LE,
        [0, _, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    // A byte-order mark overrules the guess.
    let (text, encoding, damaged) = guess.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if damaged {
        let line = 1 + text.chars().take_while(|&c| c != '\u{fffd}').filter(|&c| c == '\n').count();
        bail!("line {line}: the text is not valid {}", encoding.name());
    }
    Ok((text, encoding.output_encoding()))
}
