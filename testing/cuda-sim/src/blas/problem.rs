//! Which products are valid, and the most demanding algorithm for each.

use super::descriptors::{Compute, Layout, Operation, Preference, Type};
use super::{INVALID_VALUE, NOT_SUPPORTED};
use crate::calls;
use crate::settings::SETTINGS;
use crate::status::{Outcome, require};
use std::hash::{DefaultHasher, Hash, Hasher};

pub const NAMES: [&str; 5] = ["A", "B", "C", "D", "the bias"];

/// The widest access that a kernel makes.
const WIDEST: usize = 16;

/// The reduction schemes `INPLACE` and `OUTPUT_TYPE`.
const ROUNDING_REDUCTIONS: u32 = 1 | 4;

/// A product whose descriptors agree.
#[derive(Clone, Copy)]
pub struct Problem {
    pub operation: Operation,
    /// Of A, B, C, D and the bias.
    pub layouts: [Layout; 5],
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// What the simulator keeps in the 64 bytes of a `cublasLtMatmulAlgo_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Algorithm {
    /// A hash of the types, transposes and epilogue that it was chosen for.
    family: u64,
    pub workspace: u64,
    /// The number of partial sums, each of which is rounded to the output type if there are several.
    pub splits: u64,
    /// For each operand, the alignment of its pointer and that of its strides.
    alignments: [[u32; 2]; 5],
}

const _: () = assert!(size_of::<Algorithm>() == 64);

fn alignment(bytes: usize) -> u32 {
    1 << (bytes | WIDEST).trailing_zeros()
}

fn stride_alignment(layout: &Layout) -> u32 {
    let stride = if layout.batches > 1 { layout.stride } else { 0 };
    alignment((layout.leading | stride).wrapping_mul(layout.element.size()))
}

impl Problem {
    pub fn new(operation: Operation, [a, b, c, d]: [Layout; 4]) -> Outcome<Self> {
        let stride = if operation.adds_bias { operation.bias_stride } else { 0 };
        let layouts = [a, b, c, d, Layout { leading: 0, stride, ..d }];
        for (layout, name) in layouts.iter().zip(NAMES) {
            let &Layout { rows, columns, leading, batches, stride, .. } = layout;
            require!(rows.min(columns).min(batches) > 0, INVALID_VALUE, "{name} is empty");
            let largest = rows.max(columns).max(leading).max(batches);
            let fits = i32::try_from(largest).is_ok() && isize::try_from(stride).is_ok();
            require!(fits, NOT_SUPPORTED, "{name} has a negative or huge size: {layout:?}");
            require!(
                leading >= rows || leading == 0 && !matches!(name, "A" | "B" | "D"),
                INVALID_VALUE,
                "{name} has {rows} rows and a leading dimension of {leading}"
            );
            let expected = d.batches;
            require!(
                batches == expected,
                INVALID_VALUE,
                "{name} has {batches} batches, D {expected}"
            );
        }
        let shape = |x: Layout, flip| if flip { [x.columns, x.rows] } else { [x.rows, x.columns] };
        let [m, k] = shape(a, operation.transposed[0]);
        let [inner, n] = shape(b, operation.transposed[1]);
        let (of_c, of_d) = (shape(c, false), shape(d, false));
        require!(
            k == inner && of_c == [m, n] && of_d == [m, n],
            INVALID_VALUE,
            "op(A) is [{m}, {k}], op(B) [{inner}, {n}], C {of_c:?} and D {of_d:?}"
        );
        require!(d.batches == 1 || d.stride >= m, INVALID_VALUE, "D's batches overlap");

        let Operation { compute, scale, bias_type, .. } = operation;
        let types = [a, b, c, d].map(|layout| layout.element);
        let documented = match (compute, scale, a.element, d.element) {
            (Compute::F32, Type::F32, Type::F16 | Type::Bf16, output) => {
                output == a.element || output == Type::F32
            }
            (Compute::F32 | Compute::Tf32, Type::F32, Type::F32, Type::F32) => true,
            (Compute::F64, Type::F64, Type::F64, Type::F64) => true,
            _ => false,
        };
        let matched = a.element == b.element && c.element == d.element;
        require!(
            documented && matched && bias_type.is_none_or(|bias| bias == d.element),
            NOT_SUPPORTED,
            "no product has compute {compute:?}, scale {scale:?}, A to D {types:?}, bias {bias_type:?}"
        );
        Ok(Self { operation, layouts, m, n, k })
    }

    fn family(&self) -> u64 {
        let Operation { compute, transposed, adds_bias, .. } = self.operation;
        let mut hasher = DefaultHasher::new();
        (compute, transposed, adds_bias, self.layouts.map(|x| x.element)).hash(&mut hasher);
        hasher.finish()
    }

    /// The algorithm that relies on all that it has been promised, if there is any.
    pub fn choose(&self, preference: &Preference) -> Option<Algorithm> {
        let alignments = std::array::from_fn(|i| {
            let promise = preference.alignments.get(i).map_or(self.operation.bias, |&x| x as usize);
            [alignment(promise), stride_alignment(&self.layouts[i])]
        });
        let elements_aligned =
            |i: usize| alignments[i][0] as usize >= self.layouts[i].element.size();
        // The sizes that NVIDIA recommends.
        let workspace =
            preference.workspace.min(if SETTINGS.arch < 90 { 4 << 20 } else { 32 << 20 });
        let split = workspace > 0 && preference.reductions & ROUNDING_REDUCTIONS != 0;
        let splits = if split { self.k.min(16) as u64 } else { 1 };
        if splits > 1 {
            calls::count("split-K in the output type");
        }
        let algorithm = Algorithm { family: self.family(), workspace, splits, alignments };
        (!SETTINGS.no_algorithm && (0..4).all(elements_aligned)).then_some(algorithm)
    }

    /// Checks that an algorithm can serve this product with these operands.
    pub fn admit(&self, algorithm: &Algorithm, pointers: [usize; 5]) -> Outcome {
        require!(
            algorithm.family == self.family(),
            NOT_SUPPORTED,
            "the algorithm was not chosen for these types, transposes and epilogue"
        );
        for (i, name) in NAMES.iter().enumerate().take(4 + usize::from(self.operation.adds_bias)) {
            let [pointer, strides] = algorithm.alignments[i];
            let pointer = pointer.max(self.layouts[i].element.size() as u32);
            let found = [alignment(pointers[i]), stride_alignment(&self.layouts[i])];
            require!(
                found[0] >= pointer && found[1] >= strides,
                NOT_SUPPORTED,
                "{name}'s pointer and strides are aligned to {found:?} bytes, and the algorithm needs {:?}",
                [pointer, strides]
            );
        }
        Ok(())
    }
}
