//! A parameter's value outside an arena, and how it is read a piece at a time.

use std::ops::Range;

use tensor_core::{
    AnyTensor, Device, Element, Encoding, LazyTensor, Result, Tensor, Uninit, View, with_element,
};
use twox_hash::XxHash3_128;

use crate::ir::{Data, Dim, Type, read_rows};

/// The most elements in a tile, unless one row has more.
pub(super) const TILE: usize = 1 << 19;

/// The same for a piece, which is what passes through the host beside the arena.
const PIECE: usize = 1 << 17;

/// The number of elements in each index of the first axis.
pub(super) fn width(ty: &Type) -> usize {
    Dim::product(ty.shape.get(1..).unwrap_or_default()).bound()
}

pub(super) fn all_rows(ty: &Type) -> Range<usize> {
    0..ty.shape.first().map_or(1, |rows| rows.bound())
}

/// These rows of a tensor, a tile at a time. An empty tensor has none.
pub(super) fn ranges(ty: &Type, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    runs(ty, rows, TILE)
}

/// The same, a piece at a time.
pub(super) fn pieces(ty: &Type, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    runs(ty, rows, PIECE)
}

/// Marks a tensor that is soon dropped. The allocator would keep the pages of one piece after another.
pub(super) fn passing(piece: impl Into<AnyTensor>) -> AnyTensor {
    let mut piece = piece.into();
    piece.return_pages_on_drop();
    piece
}

fn runs(ty: &Type, rows: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let (step, end) = (most.checked_div(width(ty)), rows.end);
    step.into_iter().flat_map(move |step| {
        rows.clone().step_by(step.max(1)).map(move |first| first..end.min(first + step.max(1)))
    })
}

/// What gives the pieces of a tensor, one after another, to a function.
pub(super) type Parts<'a> = &'a mut dyn FnMut(&AnyTensor) -> Result<()>;

/// The methods take the parameter's type, to which a file's elements are converted.
#[derive(Clone, Debug)]
pub(super) enum Held {
    Memory(AnyTensor),
    File(LazyTensor),
}

impl Held {
    /// A copy on the host of some rows, as a matrix.
    pub fn rows(&self, ty: &Type, rows: Range<usize>) -> Result<AnyTensor> {
        match self {
            Held::Memory(tensor) => copy_rows(tensor, ty, rows),
            Held::File(tensor) => match passing(read_rows(tensor, width(ty), rows)?) {
                own if own.dtype() == ty.dtype => Ok(own),
                other => with_element!(ty.dtype, T => other.convert::<T>().map(passing)),
            },
        }
    }

    /// The tensor, unless it is still in its file.
    pub fn in_memory(&self) -> Option<&AnyTensor> {
        if let Held::Memory(tensor) = self { Some(tensor) } else { None }
    }

    pub fn read(&self, ty: &Type, visit: Parts<'_>) -> Result<()> {
        pieces(ty, all_rows(ty)).try_for_each(|rows| visit(&self.rows(ty, rows)?))
    }

    /// A copy of all of it.
    pub fn load(&self, ty: &Type, device: &Device) -> Result<AnyTensor> {
        match self {
            Held::Memory(tensor) => tensor.to_device(device),
            Held::File(_) => joined(ty, device, |visit| self.read(ty, visit)),
        }
    }

    /// A copy on `device` of what is in memory. What is in a file stays there.
    pub fn map(&self, copy: impl Fn(&AnyTensor) -> Result<AnyTensor>) -> Result<Held> {
        if let Held::Memory(tensor) = self {
            copy(tensor).map(Held::Memory)
        } else {
            Ok(self.clone())
        }
    }

    pub fn is_quantised(&self) -> bool {
        matches!(self, Held::File(tensor) if !matches!(tensor.encoding(), Encoding::Elements(_)))
    }

    /// What a constant is made from.
    pub fn to_data(&self, ty: &Type) -> Result<Data> {
        match self {
            Held::Memory(tensor) => tensor.try_clone().map(Data::Plain),
            Held::File(tensor) if tensor.dtype() == ty.dtype => Ok(Data::Lazy(tensor.clone())),
            Held::File(_) => self.load(ty, &Device::cpu()).map(Data::Plain),
        }
    }

    pub fn digest(&self, ty: &Type) -> Result<String> {
        digest(ty, |visit| self.read(ty, visit))
    }
}

fn copy_rows(tensor: &AnyTensor, ty: &Type, rows: Range<usize>) -> Result<AnyTensor> {
    with_element!(ty.dtype, T => {
        let matrix = tensor.view::<T>()?.reshape([all_rows(ty).len(), width(ty)])?;
        matrix.slice(0, rows)?.to_device(&Device::cpu()).map(passing)
    })
}

/// [`Held::read`] for a tensor that is borrowed.
pub(super) fn read_tensor(tensor: &AnyTensor, ty: &Type, visit: Parts<'_>) -> Result<()> {
    pieces(ty, all_rows(ty)).try_for_each(|rows| visit(&copy_rows(tensor, ty, rows)?))
}

/// The tensor whose pieces `read` gives.
pub(super) fn joined(
    ty: &Type,
    device: &Device,
    read: impl FnOnce(Parts<'_>) -> Result<()>,
) -> Result<AnyTensor> {
    with_element!(ty.dtype, T => {
        let mut all: Tensor<T> = tensor_fill::fill(Uninit::new(device, ty.largest()?.shape())?, T::default())?;
        let (mut matrix, mut first) = (all.view_mut().reshape([all_rows(ty).len(), width(ty)])?, 0);
        read(&mut |part| {
            let rows = first..first + part.shape()[0];
            first = rows.end;
            part.view::<T>()?.transfer_into(matrix.view_mut().slice(0, rows)?)
        })?;
        Ok(all.into())
    })
}

/// What identifies the tensor whose pieces `read` gives: its type, and XXH3-128 of its elements.
pub(super) fn digest(ty: &Type, read: impl FnOnce(Parts<'_>) -> Result<()>) -> Result<String> {
    let mut hasher = XxHash3_128::new();
    read(&mut |part| hash(&mut hasher, part))?;
    Ok(format!("{ty} {:032x}", hasher.finish_128()))
}

/// The piece is on the host.
pub(super) fn hash(hasher: &mut XxHash3_128, piece: &AnyTensor) -> Result<()> {
    fn bytes<'a, T: Element>(all: View<'a, T>) -> Result<&'a [u8]> {
        let elements = all.as_slice()?;
        // SAFETY: no element type has padding.
        Ok(unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) })
    }
    with_element!(piece.dtype(), T => bytes(piece.view::<T>()?)).map(|bytes| hasher.write(bytes))
}
