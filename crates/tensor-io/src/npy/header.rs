//! Reads and makes the header of an `.npy` file.

use std::io::Read;

use tensor_core::backend::Layout;
use tensor_core::{DType, Error, ErrorKind, Result, bail};

use super::literal::Literals;
use crate::entry::{Entry, MAX_AXES};
use crate::recognise::{NPY_MAGIC, other_format};
use crate::span::read_up_to;
use crate::stored::Stored;

/// A hundred times what NumPy reads by default.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Each type's code, after its byte order.
const TYPES: [(Stored, &str); 13] = [
    (Stored::Element(DType::F16), "f2"),
    (Stored::Element(DType::F32), "f4"),
    (Stored::Element(DType::F64), "f8"),
    (Stored::Element(DType::I8), "i1"),
    (Stored::Element(DType::I32), "i4"),
    (Stored::Element(DType::I64), "i8"),
    (Stored::Element(DType::U8), "u1"),
    (Stored::Element(DType::U32), "u4"),
    (Stored::Element(DType::Bool), "b1"),
    (Stored::I16, "i2"),
    (Stored::U16, "u2"),
    (Stored::U64, "u8"),
    (Stored::Void2, "V2"),
];

pub(crate) struct Header {
    pub(crate) entry: Entry,
    /// Where the elements start.
    pub(crate) bytes: u64,
}

impl Header {
    /// Reads a header of version 1, 2 or 3, and nothing after it.
    pub(crate) fn read(file: &mut dyn Read) -> Result<Header> {
        let start = read_up_to(file, NPY_MAGIC.len() as u64)?;
        if start.is_empty() || !NPY_MAGIC.starts_with(&start) {
            let unknown = "not an .npy file: it does not start with \\x93NUMPY";
            let known = other_format("an .npy file", start.chain(file));
            return Err(known.unwrap_or_else(|| Error::new(ErrorKind::Format, unknown)));
        }
        let mut bytes = start.len() as u64;
        let mut next = |count: u64| {
            let part = read_up_to(file, count)?;
            bytes += part.len() as u64;
            if (part.len() as u64) < count {
                bail!(Format, "the file is truncated: it ends in its header, after {bytes} bytes");
            }
            Ok(part)
        };
        let version = next(2)?;
        let length = match (version[0], version[1]) {
            (1, 0) => next(2)?,
            (2 | 3, 0) => next(4)?,
            (major, minor) => bail!(Format, "it has version {major}.{minor}, not 1.0, 2.0 or 3.0"),
        };
        let length = length.iter().rfold(0, |length, &byte| length << 8 | u64::from(byte));
        if length > MAX_HEADER_BYTES {
            bail!(Format, "its header claims {length} bytes, and the most is {MAX_HEADER_BYTES}");
        }
        let entry =
            parse(&next(length)?).map_err(|error| error.within("its header is malformed"))?;
        Ok(Header { entry, bytes })
    }

    /// The bytes that a file of `file_bytes` has after the elements. Fails if it is too short for them.
    pub(crate) fn spare_bytes(&self, file_bytes: u64) -> Result<u64> {
        let Some(stored) = self.entry.stored else { return Ok(0) };
        let needed = self.entry.bytes(8 * stored.size())?;
        let left = file_bytes.saturating_sub(self.bytes);
        if needed > left.into() {
            let claimed = self.entry.type_and_shape();
            bail!(
                Format,
                "the file is truncated: {claimed} needs {needed} bytes, and {left} follow the header"
            );
        }
        Ok(left - needed as u64)
    }
}

fn parse(text: &[u8]) -> Result<Entry> {
    let (mut descr, mut column_major, mut shape) = (None, None, None);
    let mut text = Literals { rest: text };
    text.expect("{")?;
    text.items("}", |text| {
        let key = text.string()?;
        text.expect(":")?;
        match key {
            b"descr" => descr = Some(parse_descr(text)?),
            b"fortran_order" => column_major = Some(text.boolean()?),
            b"shape" => shape = Some(parse_shape(text)?),
            _ => bail!(Format, "it has the unknown key '{}'", printable(key)),
        }
        Ok(())
    })?;
    text.end()?;
    let (Some(descr), Some(column_major), Some(shape)) = (descr, column_major, shape) else {
        bail!(Format, "it must have all of 'descr', 'fortran_order' and 'shape'");
    };
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(&descr);
    Ok(Entry {
        name: String::new(),
        stored: TYPES.iter().find(|&&(_, known)| known == code).map(|&(stored, _)| stored),
        quantised: None,
        dtype_name: numpy_name(code).unwrap_or_else(|| descr.clone()),
        shape,
        big_endian: descr.starts_with('>'),
        column_major,
    })
}

fn parse_descr(text: &mut Literals<'_>) -> Result<String> {
    if text.eat("[") || text.eat("(") {
        text.skip_nested().map(|()| "structured".into())
    } else {
        text.string().map(printable)
    }
}

fn parse_shape(text: &mut Literals<'_>) -> Result<Vec<usize>> {
    let mut shape = Vec::new();
    text.expect("(")?;
    text.items(")", |text| {
        if shape.len() == MAX_AXES {
            bail!(Format, "its shape has more than {MAX_AXES} axes");
        }
        text.size().map(|size| shape.push(size))
    })?;
    Ok(shape)
}

/// As much of a string as an error can show.
fn printable(text: &[u8]) -> String {
    text[..text.len().min(40)].escape_ascii().to_string()
}

/// What NumPy calls the type with this code.
fn numpy_name(code: &str) -> Option<String> {
    let (kind, size) = code.split_at_checked(1)?;
    let sized = |family| Some(format!("{family}{}", 8 * u32::from(size.parse::<u8>().ok()?)));
    match kind {
        "f" => sized("float"),
        "i" => sized("int"),
        "u" => sized("uint"),
        "c" => sized("complex"),
        "V" => sized("void"),
        "b" if size == "1" => Some("bool".into()),
        "O" => Some("object".into()),
        "U" => Some("str".into()),
        "S" => Some("bytes".into()),
        "M" => Some("datetime64".into()),
        "m" => Some("timedelta64".into()),
        _ => None,
    }
}

/// The version 1.0 header of little-endian elements in row-major order.
pub(crate) fn make(dtype: DType, layout: &Layout) -> Result<Vec<u8>> {
    let Some((_, code)) = TYPES.iter().find(|(stored, _)| *stored == Stored::Element(dtype)) else {
        bail!(DType, "NumPy has no {dtype} type: convert the tensor to f32 first");
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    // A broadcast view can have more bytes than any file could.
    layout.bytes(dtype)?;
    let shape = match layout.shape() {
        [size] => format!("{size},"),
        sizes => sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
    };
    let fields =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // Spaces and a newline make the data start at a multiple of 64. Eight axes are far from
    // overflowing the 16-bit length.
    let before = NPY_MAGIC.len() + 4;
    let length = (before + fields.len() + 1).next_multiple_of(64) - before;
    let text = format!("{fields:width$}\n", width = length - 1);
    Ok([NPY_MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
}
