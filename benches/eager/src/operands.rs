//! The operands of every case, which NumPy draws.

use std::fmt;
use std::path::Path;

use tensor_core::{Device, Element, Result, Tensor, View};
use tensor_io::Npy;

/// The size of an operand, and how it lies in memory.
#[derive(Clone, Copy)]
pub struct Form {
    pub size: Size,
    pub layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Size {
    /// 64 KiB
    L2,
    /// 2 MiB
    L3,
    /// 48 MiB, or 16 Mi elements if that is less
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Layout {
    /// Rows of 500 elements
    Wide,
    /// Rows of 3 elements
    Narrow,
    /// As wide, with the first operand stored by columns
    Transposed,
}

impl Form {
    pub fn shape<T>(self) -> [usize; 2] {
        let bytes = [64 << 10, 2 << 20, 48 << 20][self.size as usize];
        let columns = if self.layout == Layout::Narrow { 3 } else { 500 };
        [(bytes / size_of::<T>()).min(16 << 20) / columns, columns]
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} | {}", self.size, format!("{:?}", self.layout).to_lowercase())
    }
}

/// What a case may name, on either side. A transposed form transposes `a`, `p`, `u` and `z`.
#[derive(Clone, Copy)]
pub struct Operands<'a, T: Element> {
    /// Normal numbers, integers of up to 20 bits, or fair coins. So are `b`, the row `r` and the column `c`.
    pub a: View<'a, T>,
    pub b: View<'a, T>,
    pub r: View<'a, T>,
    pub c: View<'a, T>,
    /// Small positive numbers.
    pub p: View<'a, T>,
    /// Factors whose product stays in range.
    pub u: View<'a, T>,
    /// Zeros, where no search can stop early.
    pub z: View<'a, T>,
    /// Fair coins.
    pub m: View<'a, bool>,
    pub axis: usize,
    /// An index for each slice along the axis, and one for each element.
    pub i: View<'a, i64>,
    pub e: View<'a, i64>,
}

/// The tensors behind [`Operands`].
pub struct Stored<T: Element> {
    typed: Vec<Tensor<T>>,
    mask: Tensor<bool>,
    indices: Vec<Tensor<i64>>,
    transposed: bool,
}

impl<T: Element> Stored<T> {
    pub fn load(folder: &Path, device: &Device, form: Form) -> Result<Self> {
        let open = |name| Npy::open(folder.join(format!("{name}.npy")));
        let typed =
            ["a", "b", "r", "c", "p", "u", "z"].into_iter().map(|name| open(name)?.convert(device));
        let indices = ["i0", "i1", "e0", "e1"].into_iter().map(|name| open(name)?.load(device));
        Ok(Stored {
            typed: typed.collect::<Result<_>>()?,
            mask: open("m")?.load(device)?,
            indices: indices.collect::<Result<_>>()?,
            transposed: form.layout == Layout::Transposed,
        })
    }

    pub fn along(&self, axis: usize) -> Operands<'_, T> {
        let [a, b, r, c, p, u, z] = std::array::from_fn(|n| self.typed[n].view());
        let [a, p, u, z] = [a, p, u, z].map(|x| if self.transposed { x.t() } else { x });
        let [i, e] = [axis, 2 + axis].map(|n| self.indices[n].view());
        Operands { a, b, r, c, p, u, z, m: self.mask.view(), axis, i, e }
    }
}
