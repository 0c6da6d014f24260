//! Operands near the ends of their type's range, and very deep products.

use rand::RngExt;
use rand::rngs::StdRng;
use tensor_core::{DType, Device, Element, Float, Tensor, View, bf16};

use super::case::Case;
use super::{cases, on_every_kernel, size};
use crate::serial::{self, Matrix};
use crate::{Matmul, axpy, dot, matmul};

/// Sizes that between them take every path.
fn sizes(rng: &mut StdRng) -> [usize; 3] {
    match rng.random_range(0..8) {
        0 => [rng.random_range(1..=6), size(rng, 30), 520 + size(rng, 40)],
        1 => [size(rng, 16), 500 + size(rng, 100), size(rng, 8)],
        _ => [size(rng, 30), size(rng, 70), size(rng, 70)],
    }
}

#[test]
fn sums_that_overflow_before_they_are_scaled_match_f64() {
    on_every_kernel(|devices, rng| {
        for powers in [[63, 63], [63, 63], [126, 0], [100, 100]].repeat(cases(16)) {
            Case::<f32, f32>::random(sizes(rng), rng).shifted(powers).check(devices, rng);
            Case::<bf16, bf16>::random(sizes(rng), rng).shifted(powers).check(devices, rng);
        }
    });
}

#[test]
fn denormal_bf16_inputs_and_sums_match_f64() {
    on_every_kernel(|devices, rng| {
        for powers in [[-127, 100], [100, -127], [-62, -62], [-70, -70]].repeat(cases(10)) {
            let sizes = [12 + size(rng, 30), size(rng, 70), size(rng, 70)];
            Case::<bf16, bf16>::random(sizes, rng).shifted(powers).check(devices, rng);
        }
    });
}

#[test]
fn one_denormal_bf16_counts_wherever_it_lies() {
    let (tiny, huge) = (2f64.powi(-130), 2f64.powi(120));
    on_every_kernel(|devices, rng| {
        for _ in 0..cases(40) {
            let [m, k, n] = [12 + size(rng, 20), size(rng, 600), 12 + size(rng, 70)];
            let at = [m, k].map(|len| rng.random_range(0..len));
            let one = |i: &[usize]| if i == at { tiny.cast() } else { bf16::ZERO };
            let sparse = Tensor::from_fn(&devices[1], [m, k], one).unwrap();
            let full = Tensor::from_fn(&devices[1], [k, n], |_| huge.cast::<bf16>()).unwrap();
            let left = matmul(&sparse, &full).unwrap().get([at[0], n - 1]).unwrap();
            let right = matmul(full.t(), sparse.t()).unwrap().get([n - 1, at[0]]).unwrap();
            assert_eq!([left, right].map(f64::from), [tiny * huge; 2], "{at:?} of {m} x {k} x {n}");
        }
    });
}

/// Threads cut a product into other blocks, which then choose their tiles differently.
#[test]
fn a_denormal_bf16_changes_no_bit_of_the_other_rows() {
    on_every_kernel(|devices, rng| {
        let (isa, sizes @ [m, k, n]) = (devices[0].as_cpu().unwrap().isa(), [16, 101, 50]);
        let mut draw =
            |len| Vec::from_iter((0..len).map(|_| rng.random_range(-9.0..9.0f32).cast()));
        let (mut a, mut b): (Vec<bf16>, Vec<bf16>) = (draw(m * k), draw(k * n));
        let bytes = serial::scratch_bytes(isa, sizes, DType::Bf16);
        let mut scratch = tensor_core::Scratch::new(&devices[0], bytes).unwrap();
        let [plain, with_denormal] = [bf16::ONE, bf16::from_bits(1)].map(|first| {
            let mut c = vec![0f32; m * n];
            let rows = |ptr, dtype, len: usize| Matrix { ptr, dtype, strides: [len as isize, 1] };
            a[0] = first;
            let a = rows(a.as_mut_ptr().cast(), DType::Bf16, k);
            let b = rows(b.as_mut_ptr().cast(), DType::Bf16, n);
            let sums = rows(c.as_mut_ptr().cast(), DType::F32, n);
            // SAFETY: the matrices have these sizes and types, and the scratch is as big as asked.
            unsafe { serial::multiply(isa, sizes, 1.0, a, b, sums, scratch.as_mut_ptr()) };
            c
        });
        assert_eq!(plain[n..], with_denormal[n..]);
    });
}

#[test]
fn large_terms_that_cancel_leave_the_exact_answer() {
    fn check<T: Float>(largest: f64, device: &Device) {
        let root = largest.powf(0.75).log2().floor().exp2();
        let sums = [
            ([largest, largest, -largest], [1.0; 3], largest),
            ([root, root, 3.0], [root, -root, 1.0], 3.0),
            ([largest, largest, 0.0], [-1.0; 3], f64::NEG_INFINITY),
        ];
        for (x, y, want) in sums {
            // The terms lie this far apart: in one vector, in one block, or each in a block.
            for (apart, m, n) in [(1, 1, 1), (1, 5, 16), (64, 2, 600), (300, 14, 9), (9000, 2, 2)] {
                let k = 2 * apart + 1;
                let term = |terms: [f64; 3], i: usize| {
                    if i.is_multiple_of(apart) { terms[i / apart] } else { 0.0 }.cast::<T>()
                };
                let a = Tensor::from_fn(device, [m, k], |i| term(x, i[1])).unwrap();
                let b = Tensor::from_fn(device, [k, n], |i| term(y, i[0])).unwrap();
                let by_columns = Tensor::from_fn(device, [n, k], |i| term(y, i[1])).unwrap();
                let mut got = matmul(&a, &b).unwrap().to_vec().unwrap();
                got.extend(matmul(&a, by_columns.t()).unwrap().to_vec().unwrap());
                let [a, b] =
                    [x, y].map(|x| Tensor::from_fn(device, [k], |i| term(x, i[0])).unwrap());
                got.push(dot(&a, &b).unwrap());
                let wrong = got.iter().map(|x| x.cast::<f64>()).find(|&x| x != want);
                assert_eq!(wrong, None, "{} {x:?} . {y:?} in {m} x {k} x {n}", T::DTYPE);
            }
        }
    }
    on_every_kernel(|devices, _| {
        check::<f32>(2f64.powi(127), &devices[1]);
        check::<bf16>(2f64.powi(127), &devices[1]);
        check::<f64>(2f64.powi(1023), &devices[1]);
    });
}

#[test]
fn a_scale_brings_back_a_sum_that_f64_cannot_hold() {
    for (power, scale, want) in [(1000, -1000, 1001), (520, -1022, 19), (1020, -1022, 1019)] {
        let x = [2f64.powi(power); 2];
        let x = View::from_slice([2], &x).unwrap();
        let got = Matmul::new(x, x).scale(2f64.powi(scale)).run().unwrap();
        assert_eq!(got.to_vec().unwrap(), [2f64.powi(want)]);
    }
}

#[test]
fn axpy_takes_a_scale_that_f32_cannot_hold() {
    for (scale, x, want) in [(140, -120, 20), (-160, 120, -40)] {
        let mut y = Tensor::from_slice(&Device::cpu(), [2], &[0.0f32, 1.0]).unwrap();
        let x = [2f32.powi(x), 0.0];
        axpy(2f64.powi(scale), View::from_slice([2], &x).unwrap(), &mut y).unwrap();
        assert_eq!(y.to_vec().unwrap(), [2f32.powi(want), 1.0]);
    }
}

#[test]
fn a_very_deep_product_keeps_its_small_terms() {
    // A sum in f32 that starts with this would stay there.
    const FIRST: f32 = (1u64 << 35) as f32;
    on_every_kernel(|devices, _| {
        for ([m, k, n], most_lost) in [([2, 70_000, 530], 0.5), ([7, 900_000, 5], 0.35)] {
            let first = |i: &[usize]| if i == [0, 0] { FIRST } else { 1.0 };
            let a = Tensor::from_fn(&devices[1], [m, k], first).unwrap();
            // Each row of `b` starts one element after the last, which takes little memory.
            let line = Vec::from_iter((0..k + n).map(|i| (1 + i % 3) as f32));
            // SAFETY: the line has every element of the view.
            let b = unsafe { View::from_raw_parts(&devices[1], line.as_ptr(), &[k, n], &[1, 1]) };
            let got = matmul(&a, b.unwrap()).unwrap();
            for column in [0, 1, n - 1] {
                let rest = line[column + 1..column + k].iter().map(|&x| f64::from(x)).sum::<f64>();
                let [large, plain] =
                    [0, m - 1].map(|row| f64::from(got.get([row, column]).unwrap()));
                assert_eq!(plain, f64::from(line[column]) + rest);
                let lost = f64::from(FIRST * line[column]) + rest - large;
                assert!(lost.abs() < most_lost * rest, "{lost} of {rest} in {m} x {k} x {n}");
            }
        }
    });
}
