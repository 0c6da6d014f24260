//! The table of cases.

use std::fmt;

use tensor_core::DType::{self, Bf16, F16, F32, F64};

/// How B is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Row-major `[k, n]`.
    Stored,
    /// Row-major `[n, k]`, as a linear layer keeps its weights.
    Transposed,
    /// Stored, then packed by each library before the clock starts.
    Packed,
}

/// `batch` products of `[m, k] x [k, n]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Case {
    /// The type of A and of the result.
    pub activations: DType,
    /// The type of B.
    pub weights: DType,
    pub batch: usize,
    pub sizes: [usize; 3],
    pub form: Form,
    /// Whether the only peer is OpenBLAS's f32 `sgemv`, which shows what smaller weights gain.
    pub against_sgemv: bool,
}

const LARGE: [usize; 3] = [1024, 1024, 1024];
const ONE_ROW: [usize; 3] = [1, 4096, 4096];
const F32_SIZES: [[usize; 3]; 11] = [
    [16, 16, 16],
    [64, 64, 64],
    [256, 256, 256],
    LARGE,
    [128, 384, 1536],
    [128, 1536, 384],
    [16, 384, 1536],
    [4, 768, 3072],
    [1, 768, 3072],
    ONE_ROW,
    [127, 509, 1021],
];

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |[activations, weights]: [DType; 2], batch, sizes, forms: &[Form]| {
        for &form in forms {
            let case = Case { activations, weights, batch, sizes, form, against_sgemv: false };
            cases.push(case);
            if matches!(weights, F16 | Bf16) && sizes == ONE_ROW && form == Form::Packed {
                cases.push(Case { against_sgemv: true, ..case });
            }
        }
    };
    let every_form = &[Form::Stored, Form::Transposed, Form::Packed];
    for sizes in F32_SIZES {
        add([F32, F32], 1, sizes, every_form);
    }
    // Packed weights are one matrix.
    add([F32, F32], 12, [128, 32, 128], &[Form::Stored, Form::Transposed]);
    add([F64, F64], 1, LARGE, every_form);
    for half in [F16, Bf16] {
        for sizes in [LARGE, ONE_ROW] {
            add([half, half], 1, sizes, every_form);
            add([F32, half], 1, sizes, &[Form::Packed]);
        }
    }
    cases
}

impl Case {
    pub fn operations(&self) -> f64 {
        2.0 * (self.batch * self.sizes.iter().product::<usize>()) as f64
    }

    /// Whether the two multiply the same matrices.
    pub fn has_operands_of(&self, other: &Case) -> bool {
        Case { form: other.form, against_sgemv: other.against_sgemv, ..*self } == *other
    }

    /// The nearest case that any BLAS can run: the yardstick where no peer runs this one.
    pub fn plain(self) -> Case {
        let dtype = if self.weights == F64 { F64 } else { F32 };
        let form = if self.form == Form::Packed { Form::Stored } else { self.form };
        Case { activations: dtype, weights: dtype, form, against_sgemv: false, ..self }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Form::Stored => "stored",
            Form::Transposed => "transposed",
            Form::Packed => "packed",
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Case { activations, weights, batch, sizes: [m, k, n], form, against_sgemv } = self;
        write!(f, "matmul {weights} {m}x{k}x{n} {form}")?;
        if *batch > 1 {
            write!(f, ", batch {batch}")?;
        }
        if activations != weights {
            write!(f, ", {activations} input")?;
        }
        if *against_sgemv {
            write!(f, ", against sgemv")?;
        }
        Ok(())
    }
}
