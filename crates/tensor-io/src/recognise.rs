//! Says what a file is, when it is not what was asked for.

use std::io::Read;

use tensor_core::{Error, ErrorKind};

use crate::span::read_up_to;

pub(crate) const NPY_MAGIC: &[u8] = b"\x93NUMPY";
pub(crate) const GGUF_MAGIC: &[u8] = b"GGUF";
pub(crate) const PYTORCH: &str =
    "a PyTorch checkpoint, which only Python can unpickle: convert it to safetensors";
const PICKLE: &str =
    "a Python pickle or an old PyTorch checkpoint: save it from Python as safetensors or .npy";
const OLD_GGML: &str = "a GGML, GGMF or GGJT file, which GGUF has replaced: convert it to GGUF";

const SIGNATURES: &[(&[u8], &str)] = &[
    (NPY_MAGIC, "an .npy file: open it with `Npy`"),
    (GGUF_MAGIC, "a GGUF file: open it with `Gguf`"),
    (b"lmgg", OLD_GGML),
    (b"fmgg", OLD_GGML),
    (b"tjgg", OLD_GGML),
    (b"\x89HDF", "an HDF5 file"),
    (b"\x1f\x8b", "compressed with gzip: unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it first"),
    (b"\xfd7zXZ", "compressed with xz: unpack it first"),
    (b"\xff\xfe", "UTF-16 text"),
    (b"\xfe\xff", "UTF-16 text"),
];

/// The error for a file that should be `wanted`, if its first bytes show what it is instead.
pub(crate) fn other_format(wanted: &str, mut file: impl Read) -> Option<Error> {
    let start = match read_up_to(&mut file, 512) {
        Ok(start) => start,
        Err(error) => return Some(error),
    };
    let what = describe(&start).filter(|what| !what.starts_with(wanted))?;
    Some(Error::new(ErrorKind::Format, format!("not {wanted}: it is {what}")))
}

/// `text` without the byte-order mark that Windows editors put before UTF-8.
pub(crate) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

fn describe(start: &[u8]) -> Option<&'static str> {
    let text = without_bom(start).trim_ascii_start().to_ascii_lowercase();
    let holds = |part: &[u8]| text.windows(part.len()).any(|window| window == part);
    Some(match start {
        [] => "empty",
        // This test comes first, since a header's length can spell any other format's signature.
        [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r', ..] => {
            "a safetensors file: open it with `Safetensors`"
        }
        [b'P', b'K', 3, 4, ..] if holds(b"data.pkl") => PYTORCH,
        [b'P', b'K', 3, 4, ..] if holds(b".npy") => "an .npz archive: open it with `Npz`",
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => "a zip archive",
        [0x80, 2..=5, ..] => PICKLE,
        _ if text.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer, not the data: run `git lfs pull`"
        }
        _ if text.starts_with(b"<") && (holds(b"<html") || holds(b"<!doctype html")) => {
            "an HTML page: download the file itself, not the page that shows it"
        }
        _ => match SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
            Some((_, what)) => what,
            None if !is_text(start) => return None,
            None if text.starts_with(b"{") => "JSON text",
            None => "plain text",
        },
    })
}

/// Whether it is enough to tell, and is UTF-8 but for a character that has been cut off.
fn is_text(start: &[u8]) -> bool {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let is_utf8 = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    start.len() >= 8 && is_utf8 && !start.iter().any(is_binary)
}
