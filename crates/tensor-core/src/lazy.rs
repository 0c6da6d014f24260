//! Tensors that stay in their file until something needs them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Layout, RawView, Work};
use crate::cpu::populate_pages;
use crate::fork::Lock;
use crate::{AnyTensor, DType, Destination, Device, Error, Result, Uninit, bail, with_element};

/// About the most that one thread holds of a file at a time. It stays in a core's cache.
const PIECE_BYTES: usize = 256 << 10;

/// A tensor that is still in its file: a name for a range of bytes, with their shape and encoding.
///
/// `tensor-io` makes one. A graph takes it as a constant, and reads and packs it piece by piece when it
/// compiles, so that the file's form of it is never in memory whole. It keeps the file open, and a clone is
/// another handle to the same bytes.
#[derive(Clone)]
pub struct LazyTensor {
    encoding: Encoding,
    layout: Layout,
    /// Where its bytes are in the source.
    range: Range<usize>,
    source: Arc<dyn ByteSource>,
}

/// How a [`LazyTensor`]'s bytes hold its elements, which are in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// The elements are as they would lie in memory.
    Elements(DType),
    /// The last axis is quantised in blocks, in the format of this name, such as `Q4_0`.
    Blocks(&'static str),
}

/// Bytes that never change, which any number of threads can read at once. `Display` says where they are, as an
/// error would.
pub trait ByteSource: fmt::Display + Send + Sync {
    /// A text that two sources share only if they have the same bytes.
    fn identity(&self) -> String;

    /// Fills `bytes`, from `offset` on.
    ///
    /// # Errors
    /// Fails, saying where, if they cannot be read or have changed.
    fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;
}

impl LazyTensor {
    /// The tensor that the first `bytes` of `source` hold.
    ///
    /// # Errors
    /// Fails if it has more than 8 axes, or if its elements do not take that many bytes.
    #[doc(hidden)]
    pub fn new(
        encoding: Encoding,
        shape: &[usize],
        bytes: usize,
        source: Arc<dyn ByteSource>,
    ) -> Result<LazyTensor> {
        let layout = Layout::contiguous(shape).map_err(|error| error.within(&source))?;
        let fits = match encoding {
            Encoding::Elements(dtype) => layout.len().checked_mul(dtype.size()) == Some(bytes),
            Encoding::Blocks(_) => {
                shape.len() == 1 || shape.first().is_some_and(|&n| bytes.is_multiple_of(n))
            }
        };
        if !fits {
            bail!(Format, "{source}: {encoding} {shape:?} does not take {bytes} bytes");
        }
        Ok(LazyTensor { encoding, layout, range: 0..bytes, source })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// How the file holds the elements.
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The type of its elements, which is f32 if they are quantised.
    pub fn dtype(&self) -> DType {
        if let Encoding::Elements(dtype) = self.encoding { dtype } else { DType::F32 }
    }

    /// The bytes that it takes in the file.
    pub fn bytes(&self) -> usize {
        self.range.len()
    }

    /// A text that two of them share only if they are equal.
    #[doc(hidden)]
    pub fn identity(&self) -> String {
        format!("{} {:?} {self:?}", self.source.identity(), self.range)
    }

    /// The bytes of one row of a matrix.
    fn row_bytes(&self) -> usize {
        self.bytes() / self.shape()[0].max(1)
    }

    /// The same elements as a matrix of this width, if they make one. A quantised tensor keeps its shape.
    #[doc(hidden)]
    pub fn with_width(&self, width: usize) -> Option<LazyTensor> {
        let Encoding::Elements(_) = self.encoding else { return Some(self.clone()) };
        let layout = Layout::contiguous(&[self.layout.len().checked_div(width)?, width]).ok()?;
        (layout.len() == self.layout.len()).then(|| LazyTensor { layout, ..self.clone() })
    }

    /// These rows of a matrix, or `None` if it is no matrix or lacks some of them.
    #[doc(hidden)]
    pub fn rows(&self, rows: Range<usize>) -> Option<LazyTensor> {
        let &[all, columns] = self.shape() else { return None };
        (rows.start <= rows.end && rows.end <= all).then_some(())?;
        let at = |row: usize| self.range.start + row * self.row_bytes();
        let layout = Layout::contiguous(&[rows.len(), columns]).ok()?;
        Some(LazyTensor { layout, range: at(rows.start)..at(rows.end), ..self.clone() })
    }

    /// Calls `visit` with ranges of a matrix's rows and their bytes, which are aligned to 64. Each range starts at a
    /// multiple of `unit`. The threads of `host`, which counts the buffers, share the work.
    ///
    /// # Errors
    /// Fails if the file cannot be read or has changed, or if memory runs out.
    #[doc(hidden)]
    pub fn for_each_piece(
        &self,
        host: &Device,
        unit: usize,
        visit: &(dyn Fn(Range<usize>, &[u8]) + Sync),
    ) -> Result<()> {
        let cpu = host.as_cpu().expect("files are read by the host");
        let (rows, row_bytes) = (self.shape()[0], self.row_bytes());
        if self.bytes() == 0 {
            return Ok(());
        }
        let step = ((PIECE_BYTES / row_bytes / unit).max(1) * unit).min(rows);
        let (pieces, outcome) = (rows.div_ceil(step), Lock::<Option<Error>>::default());
        let room = (step * row_bytes).next_multiple_of(64);
        Work::of(host).take_team(cpu, pieces, room)?.run(pieces, |piece, memory| {
            let rows = piece * step..rows.min((piece + 1) * step);
            // SAFETY: the team lends this thread `room` bytes, which are zeroed before they are a slice.
            let bytes = unsafe { zeroed(memory, rows.len() * row_bytes) };
            let read = self.source.read_at(self.range.start + rows.start * row_bytes, bytes);
            match read {
                Ok(()) => visit(rows, bytes),
                Err(error) => _ = outcome.lock().get_or_insert(error),
            }
        });
        outcome.lock().take().map_or(Ok(()), Err)
    }

    /// Reads all of it. For a device that is not a CPU, it is read on [`Device::cpu`] and transferred.
    ///
    /// # Errors
    /// Fails if it is quantised, if the file cannot be read or has changed, or if memory runs out.
    pub fn load(&self, device: &Device) -> Result<AnyTensor> {
        let Encoding::Elements(dtype) = self.encoding else {
            bail!(DType, "{}: it holds {self:?}: load it with `tensor_quant::load`", self.source);
        };
        let read = |to: RawView<'_>| {
            populate_pages(to.ptr(), self.bytes());
            // SAFETY: the new tensor is on the host, and `new` found that it has this many bytes.
            let bytes = unsafe { zeroed(to.ptr(), self.bytes()) };
            let outcome = self.source.read_at(self.range.start, bytes);
            if dtype == DType::Bool {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            outcome
        };
        let host = if device.as_cpu().is_some() { device } else { &Device::cpu() };
        // SAFETY: `read` writes every byte, and any bytes are valid elements of each type but bool.
        let tensor: AnyTensor = with_element!(dtype, T => unsafe {
            Uninit::<T>::new(host, self.shape())?.write_with(read)?.into()
        });
        if host == device { Ok(tensor) } else { tensor.to_device(device) }
    }
}

/// # Safety
/// The bytes are on the host, and nothing else uses them for `'a`.
unsafe fn zeroed<'a>(start: *mut u8, len: usize) -> &'a mut [u8] {
    // SAFETY: the bytes are exclusive, and are written before the slice is made.
    unsafe {
        start.write_bytes(0, len);
        std::slice::from_raw_parts_mut(start, len)
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Encoding::Elements(dtype) => dtype.fmt(f),
            Encoding::Blocks(name) => f.write_str(name),
        }
    }
}

/// Where it is: its file and its name.
impl fmt::Display for LazyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl fmt::Debug for LazyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.encoding, self.shape())
    }
}
