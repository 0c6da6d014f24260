//! What is timed. `bundle/torch_peer.py` reads the same descriptions as JSON.

use std::fmt;

use serde::Serialize;

use crate::ops::{self, Description};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    F32,
    /// f32 elements, whose products may be rounded to TF32.
    Tf32,
    F16,
    Bf16,
}

impl Type {
    /// How far a result of about 1 may be from the reference.
    pub fn tolerance(self) -> f64 {
        match self {
            Type::F32 => 1e-4,
            Type::Tf32 | Type::F16 => 5e-3,
            Type::Bf16 => 2e-2,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Work {
    Fill {
        len: usize,
        value: f64,
    },
    Uniform {
        len: usize,
    },
    Normal {
        len: usize,
    },
    /// From ordinary host memory, which is not pinned.
    Up {
        len: usize,
    },
    Down {
        len: usize,
    },
    /// Within one device.
    Copy {
        len: usize,
    },
    /// Between two devices on one card, which for PyTorch is a copy.
    Across {
        len: usize,
    },
    /// With `layer`, a bias and the exact GELU follow the product.
    Matmul {
        m: usize,
        k: usize,
        n: usize,
        layer: bool,
    },
    /// f32 rows times Q4_0 weights. PyTorch has no such product, so it multiplies in f16.
    Quantised {
        m: usize,
        k: usize,
        n: usize,
    },
    /// A line of the [table of ops](ops).
    Table(Description),
}

#[derive(Clone, Debug, Serialize)]
pub struct Case {
    pub dtype: Type,
    #[serde(flatten)]
    pub work: Work,
}

pub fn all(small: bool) -> Vec<Case> {
    use Type::{Bf16, F16, F32, Tf32};
    // The long tensors are larger than any card's cache. The short ones show the cost of a call.
    let (len, short) = if small { (1 << 14, 1 << 4) } else { (1 << 26, 1 << 10) };
    let mut cases = vec![
        (F32, Work::Fill { len, value: 0.0 }),
        (F32, Work::Fill { len, value: 1.5 }),
        (F16, Work::Fill { len, value: 1.5 }),
        (F32, Work::Fill { len: short, value: 1.5 }),
        (F32, Work::Uniform { len }),
        (F32, Work::Normal { len }),
        (Bf16, Work::Normal { len }),
        (F32, Work::Up { len }),
        (F32, Work::Up { len: short }),
        (F32, Work::Down { len }),
        (F32, Work::Down { len: short }),
        (F32, Work::Copy { len }),
        (F32, Work::Across { len }),
    ];
    let products = [
        ([4096, 4096, 4096], false),
        ([1024, 1024, 1024], false),
        ([1, 4096, 4096], false),
        ([16, 4096, 4096], false),
        ([256, 384, 1536], true),
        ([4096, 1024, 4096], true),
    ];
    for dtype in [F32, Tf32, F16, Bf16] {
        for (sizes, layer) in products {
            let [m, k, n] = sizes.map(|size| if small && size > 16 { size / 32 } else { size });
            cases.push((dtype, Work::Matmul { m, k, n, layer }));
        }
    }
    let (k, n) = if small { (128, 128) } else { (4096, 4096) };
    cases.extend([1, 16, if small { 20 } else { 512 }].map(|m| (F32, Work::Quantised { m, k, n })));
    for (op, _) in ops::all::<f32>(small) {
        cases.extend([F32, F16, Bf16].map(|dtype| (dtype, Work::Table(op.clone()))));
    }
    cases.into_iter().map(|(dtype, work)| Case { dtype, work }).collect()
}

impl Case {
    /// The operations or bytes of one call, which for an op are those of its first operand, and the unit of 10^9 of them a second.
    pub fn amount(&self) -> (f64, &'static str) {
        let size = if matches!(self.dtype, Type::F16 | Type::Bf16) { 2 } else { 4 };
        match self.work {
            Work::Matmul { m, k, n, .. } | Work::Quantised { m, k, n } => {
                (2.0 * (m * k * n) as f64, "GFLOP/s")
            }
            Work::Table(ref op) => ((op.shapes[0].iter().product::<usize>() * size) as f64, "GB/s"),
            Work::Fill { len, .. }
            | Work::Uniform { len }
            | Work::Normal { len }
            | Work::Up { len }
            | Work::Down { len }
            | Work::Copy { len }
            | Work::Across { len } => ((len * size) as f64, "GB/s"),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = format!("{:?}", self.dtype).to_lowercase();
        let (what, len) = match self.work {
            Work::Matmul { m, k, n, layer } => {
                let epilogue = if layer { " bias+GELU" } else { "" };
                return write!(f, "matmul {dtype} {m}x{k}x{n}{epilogue}");
            }
            Work::Quantised { m, k, n } => {
                return write!(f, "matmul Q4_0 {m}x{k}x{n}, against f16");
            }
            Work::Table(ref op) => return write!(f, "{}, {dtype}", op.name),
            Work::Fill { len, value } => (&*format!("fill with {value}"), len),
            Work::Uniform { len } => ("random uniform", len),
            Work::Normal { len } => ("random normal", len),
            Work::Up { len } => ("transfer up", len),
            Work::Down { len } => ("transfer down", len),
            Work::Copy { len } => ("copy on the device", len),
            Work::Across { len } => ("transfer device to device", len),
        };
        write!(f, "{what}, {dtype} [{len}]")
    }
}
