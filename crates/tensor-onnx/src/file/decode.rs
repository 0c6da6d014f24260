//! Decoding a model straight from its file, through a small window.

use prost::Message;
use prost::bytes::Buf;
use tensor_core::{Error, ErrorKind, Result, bail};
use tensor_io::RawFile;

use super::proto::Model;

const WINDOW: usize = 16 << 10;
/// Protobuf's own limit. A larger model keeps its weights in other files.
const MOST_BYTES: u64 = 1 << 31;

pub(crate) fn model(file: &RawFile) -> Result<Model> {
    let other_format = || file.other_format("an ONNX file");
    if file.bytes() >= MOST_BYTES {
        let message =
            format!("it has {} bytes, and an ONNX file has fewer than {MOST_BYTES}", file.bytes());
        return Err(other_format().unwrap_or(Error::new(ErrorKind::Format, message)));
    }
    let mut cursor = Cursor { file, place: 0, start: 0, window: Vec::new(), error: None };
    cursor.advance(0);
    match (Model::decode(&mut cursor), cursor.error) {
        (_, Some(error)) => Err(error),
        (Ok(model @ Model { graph: Some(_), .. }), None) => Ok(model),
        (outcome, None) => {
            other_format().map_or(Ok(()), Err)?;
            let Err(error) = outcome.map_err(|error| error.to_string()) else {
                bail!(Format, "it holds no graph, so it is truncated or is not an ONNX model");
            };
            match error.rsplit(": ").next().unwrap_or_default() {
                "recursion limit reached" => {
                    bail!(Unsupported, "its graphs nest more than 32 deep")
                }
                reason => bail!(
                    Format,
                    "it is truncated or damaged, or is not an ONNX file: {reason} at byte {} of {}",
                    cursor.place,
                    file.bytes()
                ),
            }
        }
    }
}

/// The rest of a file. What is skipped is never read.
struct Cursor<'a> {
    file: &'a RawFile,
    place: usize,
    /// The place of the window's first byte.
    start: usize,
    window: Vec<u8>,
    /// The first read that failed. The window then holds zeros, which are no valid field.
    error: Option<Error>,
}

impl Buf for Cursor<'_> {
    fn remaining(&self) -> usize {
        self.file.bytes() as usize - self.place
    }

    fn chunk(&self) -> &[u8] {
        &self.window[self.place - self.start..]
    }

    fn advance(&mut self, count: usize) {
        self.place += count;
        if self.place >= self.start + self.window.len() {
            self.start = self.place;
            self.window.resize(self.remaining().min(WINDOW), 0);
            if let Err(error) = self.file.read_at(self.start as u64, &mut self.window) {
                self.window.fill(0);
                self.error.get_or_insert(error);
            }
        }
    }
}
