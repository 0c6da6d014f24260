//! The listed cases, and those that a seed or the command line gives.

use std::fmt;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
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

const EVERY_FORM: [Form; 3] = [Form::Stored, Form::Transposed, Form::Packed];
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
    for sizes in F32_SIZES {
        add([F32, F32], 1, sizes, &EVERY_FORM);
    }
    // Packed weights are one matrix.
    add([F32, F32], 12, [128, 32, 128], &[Form::Stored, Form::Transposed]);
    add([F64, F64], 1, LARGE, &EVERY_FORM);
    for half in [F16, Bf16] {
        for sizes in [LARGE, ONE_ROW] {
            add([half, half], 1, sizes, &EVERY_FORM);
            add([F32, half], 1, sizes, &[Form::Packed]);
        }
    }
    cases
}

/// The largest size in a random shape.
const LARGEST_RANDOM: f64 = 2048.0;

/// A hundred f32 products whose sizes are uniform on a log scale. B is stored and transposed in turn.
pub fn random(seed: u64) -> Vec<Case> {
    let mut rng = StdRng::seed_from_u64(seed);
    let forms = [Form::Stored, Form::Transposed].into_iter().cycle().take(100);
    let mut size = || (LARGEST_RANDOM + 1.0).powf(rng.random()) as usize;
    forms.map(|form| Case::of_f32([size(), size(), size()], form)).collect()
}

/// The f32 product of each shape, with B in every form.
pub fn of_shapes(shapes: &[[usize; 3]]) -> Vec<Case> {
    let forms = |&sizes| EVERY_FORM.map(|form| Case::of_f32(sizes, form));
    shapes.iter().flat_map(forms).collect()
}

/// Reads a shape such as `7x768x3072`.
pub fn parse_shape(text: &str) -> Result<[usize; 3], &'static str> {
    let sizes = text.split('x').map(|size| size.parse().ok().filter(|&size| size > 0));
    let sizes = sizes.collect::<Option<Vec<usize>>>().and_then(|all| all.try_into().ok());
    sizes.ok_or("a shape is three sizes above zero, such as 7x768x3072")
}

impl Case {
    fn of_f32(sizes: [usize; 3], form: Form) -> Case {
        Case { activations: F32, weights: F32, batch: 1, sizes, form, against_sgemv: false }
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_a_hundred_shapes_on_a_log_scale() {
        assert_eq!((random(1).len(), random(1)), (100, random(1)));
        assert_ne!(random(1), random(2));
        let mut sizes = Vec::from_iter((0..50).flat_map(random).flat_map(|case| case.sizes));
        sizes.sort_unstable();
        let [least, median, most] = [0, sizes.len() / 2, sizes.len() - 1].map(|i| sizes[i]);
        assert_eq!(least, 1);
        assert!((40..51).contains(&median) && (2000..=2048).contains(&most), "{median}, {most}");
    }

    #[test]
    fn a_shape_has_three_sizes_above_zero() {
        assert_eq!(parse_shape("7x768x3072"), Ok([7, 768, 3072]));
        for text in ["", "7x768", "7x0x3", "1x2x3x4", "7xAx3"] {
            assert!(parse_shape(text).is_err(), "{text}");
        }
    }
}
