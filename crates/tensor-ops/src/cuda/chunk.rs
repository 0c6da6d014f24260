//! Cutting a run of elements into chunks, which are what a thread loads and stores.
//!
//! The cut decides the order of a sum, so it depends on sizes and strides, and never on an address.

use tensor_core::DType;
use tensor_core::backend::RawView;

/// The most elements in a chunk.
pub(super) fn lanes(dtype: DType) -> usize {
    (16 / dtype.size()).min(8)
}

/// Whether a run with this step is made of vectors, if its tensor starts at an aligned address. `others` are the
/// sizes and strides of the tensor's other axes.
pub(super) fn has_vectors(
    dtype: DType,
    step: isize,
    mut others: impl Iterator<Item = (usize, isize)>,
) -> bool {
    step == 1 && others.all(|(size, stride)| size == 1 || stride % lanes(dtype) as isize == 0)
}

/// Mirrors the struct of this name in `chunk.cuh`. The first `longer` chunks have `long_lanes` elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Cut {
    pub chunks: usize,
    longer: usize,
    long_lanes: u32,
    short_lanes: u32,
}

/// Which elements of a run make up each chunk: lane `l` of chunk `c` is element `c * pitch + l * gap`.
#[derive(Clone, Copy)]
pub(super) struct Chunks {
    pub cut: Cut,
    pub pitch: isize,
    pub gap: isize,
    vectors: bool,
}

/// Mirrors the struct of this name in `chunk.cuh`: the chunks of one operand.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Strip {
    ptr: *mut u8,
    chunk_step: isize,
    pub lane_step: isize,
    aligned: u32,
}

impl Chunks {
    /// With `vectors`, a chunk's elements follow one another. Otherwise neighbouring chunks have neighbouring
    /// elements, so that a warp that loads one lane at a time still reads whole lines.
    pub(super) fn new(dtype: DType, len: usize, vectors: bool) -> Chunks {
        let lanes = lanes(dtype);
        let chunks = len.div_ceil(lanes);
        let cut = |longer, long: usize, short: usize| Cut {
            chunks,
            longer,
            long_lanes: long as u32,
            short_lanes: short as u32,
        };
        if vectors {
            let cut = cut(len / lanes, lanes, len % lanes);
            return Chunks { cut, pitch: lanes as isize, gap: 1, vectors };
        }
        let (short, longer) = (len / chunks.max(1), len % chunks.max(1));
        Chunks { cut: cut(longer, short + 1, short), pitch: 1, gap: chunks as isize, vectors }
    }

    /// The chunks of `view`, whose runs have this step. If they were cut as vectors, the strides of its other
    /// axes suit [`has_vectors`].
    pub(super) fn strip(&self, view: RawView<'_>, step: isize) -> Strip {
        let bytes = lanes(view.dtype()) * view.dtype().size();
        let aligned = self.vectors && step == 1 && view.ptr().addr().is_multiple_of(bytes);
        Strip {
            ptr: view.ptr(),
            chunk_step: step.wrapping_mul(self.pitch),
            lane_step: step.wrapping_mul(self.gap),
            aligned: aligned.into(),
        }
    }
}

impl Strip {
    /// The same strip, whose chunks move as vectors only if `condition` holds too.
    pub(super) fn aligned_if(self, condition: bool) -> Strip {
        Strip { aligned: self.aligned & u32::from(condition), ..self }
    }

    /// Whether each full chunk moves as one vector.
    pub(super) fn is_aligned(&self) -> bool {
        self.aligned != 0
    }
}
