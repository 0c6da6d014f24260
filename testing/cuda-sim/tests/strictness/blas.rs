//! cuBLASLt.

use crate::rig::*;
use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::{
    cublasComputeType_t::*, cublasLtMatmulDescAttributes_t::*,
    cublasLtMatmulPreferenceAttributes_t::*, cublasLtMatrixLayoutAttribute_t::*, cublasStatus_t::*,
    cudaDataType_t::*, *,
};
use half::{bf16, f16};

const INVALID: Result<(), CublasError> = Err(CublasError(CUBLAS_STATUS_INVALID_VALUE));
const UNSUPPORTED: Result<(), CublasError> = Err(CublasError(CUBLAS_STATUS_NOT_SUPPORTED));

struct Call {
    stream: Stream,
    handle: cublasLtHandle_t,
    operation: cublasLtMatmulDesc_t,
    preference: cublasLtMatmulPreference_t,
    layouts: [cublasLtMatrixLayout_t; 4],
    pointers: [u64; 4],
    workspace: (u64, usize),
}

impl Call {
    /// A product of packed matrices of zeros, each with room to spare.
    fn new(stream: Stream, types: [cudaDataType; 2], [m, n, k]: [u64; 3]) -> Self {
        let ([input, output], double) = (types, types[0] == CUDA_R_64F);
        let (compute, scale) = if double {
            (CUBLAS_COMPUTE_64F, CUDA_R_64F)
        } else {
            (CUBLAS_COMPUTE_32F, CUDA_R_32F)
        };
        let layouts = [(input, m, k), (input, k, n), (output, m, n), (output, m, n)];
        Self {
            stream,
            handle: result::create_handle().unwrap(),
            operation: result::create_matmul_desc(compute, scale).unwrap(),
            preference: result::create_matmul_pref().unwrap(),
            layouts: layouts.map(|(kind, rows, columns)| {
                result::create_matrix_layout(kind, rows, columns, rows as i64).unwrap()
            }),
            pointers: [(); 4].map(|()| stream.upload(&[0u8; 1024])),
            workspace: (0, 0),
        }
    }

    fn set<T>(&self, key: cublasLtMatmulDescAttributes_t, value: T) -> Result<(), CublasError> {
        let (value, size) = ((&raw const value).cast(), size_of::<T>());
        unsafe { result::set_matmul_desc_attribute(self.operation, key, value, size) }
    }

    fn shape<T>(&self, operand: usize, key: cublasLtMatrixLayoutAttribute_t, value: T) {
        let (value, size) = ((&raw const value).cast(), size_of::<T>());
        unsafe { result::set_matrix_layout_attribute(self.layouts[operand], key, value, size) }
            .unwrap()
    }

    fn prefer<T>(&self, key: cublasLtMatmulPreferenceAttributes_t, value: T) {
        let (value, size) = ((&raw const value).cast(), size_of::<T>());
        unsafe { result::set_matmul_pref_attribute(self.preference, key, value, size) }.unwrap()
    }

    fn run<T>(&self, alpha: T, beta: T) -> Result<(), CublasError> {
        let &Self { handle, operation, preference, layouts: [la, lb, lc, ld], .. } = self;
        let [a, b, c, d] = self.pointers.map(|at| at as *mut std::ffi::c_void);
        let (alpha, beta) = ((&raw const alpha).cast(), (&raw const beta).cast());
        let (work, bytes, stream) = (self.workspace.0 as _, self.workspace.1, self.stream.0.cast());
        unsafe {
            let found =
                result::get_matmul_algo_heuristic(handle, operation, la, lb, lc, ld, preference)?;
            let algo = &found.algo;
            result::matmul(
                handle, operation, alpha, beta, a, la, b, lb, c, lc, d, ld, algo, work, bytes,
                stream,
            )
        }
    }

    fn result<T: Clone + Default>(&self, count: usize) -> Vec<T> {
        self.stream.read(self.pointers[3], count)
    }
}

#[test]
fn a_padded_batched_product_with_a_bias_matches_its_definition() {
    simulate(&[], |stream| {
        let ([m, n, k], leading, stride) = ([3, 4, 5], 7, 40);
        let numbers = |seed| (0..80).map(|i| f64::from((i * seed) % 11 - 5)).collect::<Vec<_>>();
        let [a, b, c, bias] = [3, 5, 7, 9].map(numbers);
        for flips in [[false, false], [true, false], [false, true], [true, true]] {
            let mut call = Call::new(stream, [CUDA_R_64F; 2], [m, n, k].map(|size| size as u64));
            for (operand, key, rows, columns) in
                [(0, CUBLASLT_MATMUL_DESC_TRANSA, k, m), (1, CUBLASLT_MATMUL_DESC_TRANSB, n, k)]
            {
                if flips[operand] {
                    call.set(key, 1).unwrap();
                    call.shape(operand, CUBLASLT_MATRIX_LAYOUT_ROWS, rows);
                    call.shape(operand, CUBLASLT_MATRIX_LAYOUT_COLS, columns);
                }
            }
            let steps = [(leading, stride), (leading, 0), (0, stride), (leading, stride)];
            for (operand, (leading, stride)) in steps.into_iter().enumerate() {
                call.shape(operand, CUBLASLT_MATRIX_LAYOUT_LD, leading);
                call.shape(operand, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
                call.shape(operand, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2);
            }
            call.set(CUBLASLT_MATMUL_DESC_EPILOGUE, cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS)
                .unwrap();
            call.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, stream.upload(&bias)).unwrap();
            call.pointers[..3].copy_from_slice(&[&a, &b, &c].map(|values| stream.upload(values)));
            call.run(2.0, -3.0).unwrap();

            let at = |flip, i, j| if flip { j + i * leading } else { i + j * leading };
            let mut expected = [0.0; 80];
            for index in 0..2 * m * n {
                let (first, i, j) = (index / (m * n) * stride, index % m, index / m % n);
                let terms = (0..k).map(|p| a[first + at(flips[0], i, p)] * b[at(flips[1], p, j)]);
                expected[first + at(false, i, j)] =
                    2.0 * terms.sum::<f64>() - 3.0 * c[first + i] + bias[i];
            }
            assert_eq!(call.result::<f64>(80), expected, "{flips:?}");
        }
    });
}

#[test]
fn a_zero_factor_leaves_its_operands_unread() {
    simulate(&[], |stream| {
        let (three, nan) = (stream.upload(&[3f32]), allocate(4));
        let mut call = Call::new(stream, [CUDA_R_32F; 2], [1; 3]);
        call.pointers[..3].copy_from_slice(&[three, three, nan]);
        assert_eq!((call.run(1f32, 0.0), call.result::<f32>(1)), (Ok(()), vec![9.0]));
        call.pointers[..3].copy_from_slice(&[nan, nan, three]);
        assert_eq!((call.run(0f32, 2.0), call.result::<f32>(1)), (Ok(()), vec![6.0]));
    });
}

#[test]
fn tf32_rounds_the_inputs_and_halves_can_give_f32() {
    simulate(&[], |stream| {
        let mut call = Call::new(stream, [CUDA_R_32F; 2], [1; 3]);
        call.pointers[..2].copy_from_slice(&[2050.5f32, 1.0].map(|x| stream.upload(&[x])));
        assert_eq!((call.run(1f32, 0.0), call.result::<f32>(1)), (Ok(()), vec![2050.5]));
        call.set(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, CUBLAS_COMPUTE_32F_FAST_TF32).unwrap();
        assert_eq!((call.run(1f32, 0.0), call.result::<f32>(1)), (Ok(()), vec![2050.0]));

        let mut call = Call::new(stream, [CUDA_R_16F, CUDA_R_32F], [1; 3]);
        call.pointers[..2].fill(stream.upload(&[f16::from_f32(1001.0)]));
        assert_eq!((call.run(1f32, 0.0), call.result::<f32>(1)), (Ok(()), vec![1_002_001.0]));
    });
}

#[test]
fn partial_sums_are_rounded_unless_the_mask_forbids_it() {
    simulate(&[], |stream| {
        let mut call = Call::new(stream, [CUDA_R_16BF; 2], [1, 1, 3]);
        let inputs = [[256.0, 1.0, 1.0], [1.0; 3]].map(|x| stream.upload(&x.map(bf16::from_f32)));
        call.pointers[..2].copy_from_slice(&inputs);
        call.prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 256u64);
        call.workspace = (allocate(256), 256);
        for (mask, expected) in [(7, 256.0), (1, 256.0), (2, 258.0), (0, 258.0)] {
            call.prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, mask);
            call.run(1f32, 0.0).unwrap();
            assert_eq!(call.result::<bf16>(1)[0].to_f32(), expected, "{mask}");
        }
    });
}

#[test]
fn the_algorithm_needs_all_the_workspace_that_it_was_offered() {
    simulate(&[], |stream| {
        let mut call = Call::new(stream, [CUDA_R_32F; 2], [4; 3]);
        call.prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 512u64);
        let at = stream.upload(&[0u8; 600]);
        for workspace in [(0, 0), (at, 511), (at + 16, 512), (at + 256, 512)] {
            call.workspace = workspace;
            assert_eq!(call.run(1f32, 0.0), INVALID, "{workspace:?}");
        }
        call.workspace = (at, 599);
        call.run(1f32, 0.0).unwrap();
        assert_eq!(stream.read::<u8>(at, 600), [&[255; 599][..], &[0]].concat());
    });
}

#[test]
fn the_algorithm_needs_the_alignment_that_it_was_promised() {
    simulate(&[], |stream| {
        let keys = [
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ];
        for (operand, key) in keys.into_iter().enumerate() {
            let mut call = Call::new(stream, [CUDA_R_32F; 2], [4; 3]);
            call.pointers[operand] += 8;
            assert_eq!(call.run(1f32, 1.0), UNSUPPORTED);
            call.prefer(key, 8);
            assert_eq!(call.run(1f32, 1.0), Ok(()));
        }
    });
}

#[test]
fn an_inconsistent_product_is_refused() {
    simulate(&[], |stream| {
        let changes = [
            (0, CUBLASLT_MATRIX_LAYOUT_LD, 3),
            (3, CUBLASLT_MATRIX_LAYOUT_LD, 0),
            (1, CUBLASLT_MATRIX_LAYOUT_LD, 100),
            (1, CUBLASLT_MATRIX_LAYOUT_ROWS, 3),
            (2, CUBLASLT_MATRIX_LAYOUT_COLS, 0u64),
        ];
        for (operand, key, value) in changes {
            let call = Call::new(stream, [CUDA_R_32F; 2], [4; 3]);
            call.shape(operand, key, value);
            assert_eq!(call.run(1f32, 1.0), INVALID, "{operand} {key:?}");
        }
        let call = Call::new(stream, [CUDA_R_32F, CUDA_R_16F], [4; 3]);
        assert_eq!(call.run(1f32, 0.0), UNSUPPORTED);
        assert_eq!(call.set(CUBLASLT_MATMUL_DESC_TRANSA, 1u64), INVALID);
        let call = Call::new(stream, [CUDA_R_32F; 2], [4; 3]);
        bind(1);
        assert_eq!(call.run(1f32, 0.0), Err(CublasError(CUBLAS_STATUS_EXECUTION_FAILED)));
    });
}

#[test]
fn the_heuristic_can_be_told_to_find_nothing() {
    simulate(&[("CUDA_SIM_NO_ALGORITHM", "1")], |stream| {
        assert_eq!(Call::new(stream, [CUDA_R_32F; 2], [4; 3]).run(1f32, 0.0), UNSUPPORTED);
        assert_eq!(calls(c"cublasLtMatmul"), 0);
    });
}
