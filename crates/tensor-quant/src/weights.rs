//! Making quantised weights, and reading them back.

use tensor_blas::PackedWeights;
use tensor_core::__private::{SendPtr, populate_pages};
use tensor_core::backend::RawView;
use tensor_core::{
    AsView, Destination, Device, Encoding, Float, LazyTensor, Result, Tensor, Uninit, bail,
};

use crate::blocks::repack;
use crate::dispatch::{Quantised, kernels};
use crate::format::Format;
use crate::panels::{PANEL, Panels};

/// Quantises a `[k, n]` matrix of any strides to Q8_0 or Q4_0, on its device. Each column is cut into blocks, so
/// for the `[out, in]` weights of a linear layer, pass `w.t()`.
///
/// # Errors
/// Fails for another format, unless the matrix has two axes and `k` is a multiple of 32, or if memory runs out.
/// Fails with `NotFinite` if an element is NaN or infinite, or so large that its block's scale does not fit in f16.
pub fn quantize(matrix: impl AsView<Elem: Float>, format: Format) -> Result<PackedWeights> {
    // SAFETY: a view's elements are written, and stay unchanged while it is borrowed.
    unsafe { quantize_raw(matrix.as_raw(), format) }
}

/// # Safety
/// The elements are written floats, and stay unchanged for the call.
unsafe fn quantize_raw(matrix: RawView<'_>, format: Format) -> Result<PackedWeights> {
    let &[k, n] = matrix.shape() else {
        bail!(Shape, "quantize: weights have two axes, and these are {:?}", matrix.shape());
    };
    if !matches!(format, Format::Q8_0 | Format::Q4_0) {
        bail!(Unsupported, "quantize: it makes Q8_0 and Q4_0, and {format} can only be loaded");
    }
    let panels = Panels::new(format, [k, n]).map_err(|error| error.within("quantize"))?;
    let kernels = kernels("quantize", matrix.device())?;
    // SAFETY: the matrix is written, and the kernel is given the panels' bytes, and writes them all.
    unsafe {
        packed(panels, matrix.device(), &|to| match kernels.quantize(panels, matrix, to.get())? {
            Some(column) => bail!(
                NotFinite,
                "quantize: column {column} of [{k}, {n}] has an element that is not finite, or is too large for \
                 {format}"
            ),
            None => Ok(()),
        })
    }
}

/// The `[k, n]` matrix that quantised weights stand for, on their device. Its elements have the bits that ggml
/// gives them. Weights that were packed as f32 come back as they were.
///
/// # Errors
/// Fails if the weights are of another element type, or if memory runs out.
pub fn dequantize(weights: &PackedWeights) -> Result<Tensor<f32>> {
    match weights.unpack(false)?.downcast() {
        Ok(matrix) => Ok(matrix),
        Err(_) => bail!(DType, "dequantize: the weights are {weights:?}, which are not f32"),
    }
}

/// The `[k, n]` weights whose `n` columns are these GGUF blocks, one column after another. For a device that is
/// not a CPU, they are packed on [`Device::cpu`] and transferred.
///
/// # Errors
/// Fails unless `k` is a whole number of blocks and there are that many bytes, or if memory runs out.
pub fn from_blocks(
    device: &Device,
    format: Format,
    [k, n]: [usize; 2],
    blocks: &[u8],
) -> Result<PackedWeights> {
    let panels =
        checked(format, [k, n], blocks.len()).map_err(|error| error.within("from_blocks"))?;
    // SAFETY: the blocks are those of every column, so each panel is written.
    via_host(device, |host| unsafe {
        packed(panels, host, &|to| {
            write_panels(panels, 0, blocks, to);
            Ok(())
        })
    })
}

/// Reads a file's quantised `[out, in]` matrix, piece by piece, as the `[in, out]` weights of a linear layer. For
/// a device that is not a CPU, they are packed on [`Device::cpu`] and transferred.
///
/// # Errors
/// Fails, naming the file and the tensor, unless it is a matrix in one of the [formats](Format), or if the file
/// cannot be read. Fails if memory runs out.
pub fn load(matrix: &LazyTensor, device: &Device) -> Result<PackedWeights> {
    let panels = panels_of(matrix)?;
    // SAFETY: the pieces are whole panels that cover the columns, and no two have the same.
    via_host(device, |host| unsafe {
        packed(panels, host, &|to| {
            matrix.for_each_piece(host, PANEL, &|columns, blocks| {
                write_panels(panels, columns.start, blocks, to);
            })
        })
    })
}

impl Format {
    /// The format of a file's tensor.
    ///
    /// # Errors
    /// Fails, naming the file and the tensor, unless [`load`] takes it.
    pub fn of(matrix: &LazyTensor) -> Result<Format> {
        panels_of(matrix).map(|panels| panels.format)
    }
}

fn panels_of(matrix: &LazyTensor) -> Result<Panels> {
    let (Encoding::Blocks(name), &[n, k]) = (matrix.encoding(), matrix.shape()) else {
        bail!(DType, "{matrix}: it is {matrix:?}, and not a quantised matrix");
    };
    let panels = name.parse().and_then(|format| checked(format, [k, n], matrix.bytes()));
    panels.map_err(|error| error.within(matrix))
}

/// The panels of a matrix whose blocks take `bytes`.
fn checked(format: Format, [k, n]: [usize; 2], bytes: usize) -> Result<Panels> {
    let panels = Panels::new(format, [k, n])?;
    let needed = n * panels.column_bytes(k);
    if bytes != needed {
        bail!(Shape, "{format} [{k}, {n}] takes {needed} bytes, and there are {bytes}");
    }
    Ok(panels)
}

fn via_host(
    device: &Device,
    make: impl FnOnce(&Device) -> Result<PackedWeights>,
) -> Result<PackedWeights> {
    if device.as_cpu().is_some() { make(device) } else { make(&Device::cpu())?.to_device(device) }
}

/// New weights, whose bytes `write` is given unless there are none.
///
/// # Safety
/// If `write` succeeds, it has written all the panels' bytes.
unsafe fn packed(
    panels: Panels,
    device: &Device,
    write: &dyn Fn(SendPtr<u8>) -> Result<()>,
) -> Result<PackedWeights> {
    let size = panels.bytes();
    let write = |to: RawView<'_>| if size == 0 { Ok(()) } else { write(SendPtr::new(to.ptr())) };
    // SAFETY: every byte is written, and any bytes are panels of some values.
    unsafe {
        let bytes = Uninit::new(device, [size])?.write_with(write)?;
        PackedWeights::in_format(Quantised::of(panels.format), [panels.k, panels.n], bytes)
    }
}

/// Writes the panels that start at column `first` from the blocks of their columns.
///
/// # Safety
/// `all` has the bytes of every panel, on the host, and nothing else uses these ones.
unsafe fn write_panels(panels: Panels, first: usize, blocks: &[u8], all: SendPtr<u8>) {
    let (column_bytes, panel_bytes) = (panels.column_bytes(panels.k), panels.panel_bytes(panels.k));
    populate_pages(all.get().wrapping_add(first * column_bytes), blocks.len());
    for (index, columns) in (first / PANEL..).zip(blocks.chunks(panel_bytes)) {
        // SAFETY: the panel is one of those that this call has to itself.
        let panel = unsafe { crate::cpu::zeroed_panel(panels, all, index) };
        for (column, blocks) in columns.chunks(column_bytes).enumerate() {
            repack(panels, blocks, column, panel);
        }
    }
}
