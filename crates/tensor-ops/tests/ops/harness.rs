//! Operands with random layouts, and running an op in every way that must agree.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tensor_core::{Cpu, DType, Device, Element, Isa, Result, View, ViewMut};

pub type Rng = rand::rngs::Xoshiro256PlusPlus;

pub fn seeded(seed: u64) -> Rng {
    Rng::seed_from_u64(seed)
}

/// Sizes on both sides of the vectors' widths.
pub fn size(rng: &mut Rng) -> usize {
    [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 70][rng.random_range(0..17)]
}

pub fn shape(rng: &mut Rng, least_rank: usize) -> Vec<usize> {
    loop {
        let shape: Vec<_> = (0..rng.random_range(least_rank..=4)).map(|_| size(rng)).collect();
        if shape.iter().product::<usize>() < 5000 {
            return shape;
        }
    }
}

/// Cases that are large enough for threads, or none under a tool that sets `TENSOR_TEST_SMALL`.
pub fn large<T>(cases: Vec<T>) -> Vec<T> {
    if std::env::var_os("TENSOR_TEST_SMALL").is_some() { Vec::new() } else { cases }
}

/// Random shapes, and one that is large enough for threads.
pub fn shapes(rng: &mut Rng, count: usize) -> Vec<Vec<usize>> {
    (0..tensor_testkit::cases(count))
        .map(|_| shape(rng, 0))
        .chain(large(vec![vec![101, 1031]]))
        .collect()
}

/// A shape that broadcasts to `shape`.
pub fn narrowed(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    let kept = &shape[rng.random_range(0..=shape.len()) / 2..];
    kept.iter().map(|&size| if rng.random_bool(0.3) { 1 } else { size }).collect()
}

/// Mostly a small value, so that some are equal; else one from the whole range, or from its edges.
pub fn any<T: Element>(rng: &mut Rng) -> T {
    const FLOATS: [f64; 8] =
        [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 3e38, 1e-40, -6e4];
    const INTEGERS: [i64; 6] = [0, -1, i64::MIN, i64::MAX, i32::MIN as i64, i32::MAX as i64];
    match (T::DTYPE, rng.random_range(0..8)) {
        (DType::Bool, kind) => (kind % 2).cast(),
        (_, 0..3) => rng.random_range(-3..4).cast(),
        (dtype, 3) if dtype.is_float() => FLOATS[rng.random_range(0..FLOATS.len())].cast(),
        (dtype, _) if dtype.is_float() => rng.random_range(-9.0f64..9.0).cast(),
        (_, 3) => INTEGERS[rng.random_range(0..INTEGERS.len())].cast(),
        _ => (rng.random::<i64>() >> rng.random_range(0..60)).cast(),
    }
}

/// Elements somewhere in a buffer whose other elements are NaN, or 77 for an integer.
#[derive(Clone)]
pub struct Placed<T> {
    buffer: Vec<T>,
    origin: usize,
    shape: Vec<usize>,
    strides: Vec<isize>,
}

fn poison<T: Element>() -> T {
    if T::DTYPE.is_float() { f64::NAN.cast() } else { 77.cast() }
}

pub fn bits<T: Element>(x: T) -> u64 {
    if T::DTYPE.is_float() { x.cast::<f64>().to_bits() } else { x.cast::<i64>() as u64 }
}

impl<T: Element> Placed<T> {
    /// Poison, packed half of the time and otherwise permuted, stepped, flipped and padded.
    pub fn blank(rng: &mut Rng, shape: &[usize]) -> Self {
        let wild = rng.random_bool(0.5);
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if wild && rng.random_bool(0.6) {
            order.shuffle(rng);
        }
        let (mut strides, mut span, mut origin) = (vec![0; shape.len()], 1, 0);
        for axis in order {
            let mut sometimes = || wild && rng.random_bool(0.25);
            let (stride, size) = (span * (1 + usize::from(sometimes())), shape[axis].max(1));
            strides[axis] = stride as isize;
            if sometimes() {
                (strides[axis], origin) = (-strides[axis], origin + stride * (size - 1));
            }
            span = stride * size + usize::from(sometimes());
        }
        // With no margin, a sanitizer sees a read past the end.
        let margin = if option_env!("TENSOR_TEST_UNGUARDED").is_some() { 0 } else { 20 };
        Placed {
            buffer: vec![poison(); span + 2 * margin],
            origin: origin + margin,
            shape: shape.into(),
            strides,
        }
    }

    pub fn new(rng: &mut Rng, shape: &[usize], values: &[T]) -> Self {
        let (mut placed, cpu) = (Self::blank(rng, shape), Device::cpu());
        View::from_slice(shape, values).unwrap().copy_into(placed.view_mut(&cpu)).unwrap();
        placed
    }

    pub fn from_fn(rng: &mut Rng, shape: &[usize], mut value: impl FnMut(&mut Rng) -> T) -> Self {
        let values: Vec<T> = (0..shape.iter().product()).map(|_| value(rng)).collect();
        Self::new(rng, shape, &values)
    }

    /// Values in `-limit..limit`.
    pub fn random(rng: &mut Rng, shape: &[usize], limit: f64) -> Self {
        Self::from_fn(rng, shape, |rng| rng.random_range(-limit..limit).cast())
    }

    pub fn view(&self) -> View<'_, T> {
        static CPU: std::sync::LazyLock<Device> = std::sync::LazyLock::new(Device::cpu);
        // SAFETY: `blank` laid the elements out inside the buffer, which is borrowed.
        unsafe {
            let ptr = self.buffer.as_ptr().add(self.origin);
            View::from_raw_parts(&CPU, ptr, &self.shape, &self.strides).unwrap()
        }
    }

    pub fn view_mut<'a>(&'a mut self, device: &'a Device) -> ViewMut<'a, T> {
        // SAFETY: as in `view`; each stride spans all the smaller ones, so no two elements meet.
        unsafe {
            let ptr = self.buffer.as_mut_ptr().add(self.origin);
            ViewMut::from_raw_parts(device, ptr, &self.shape, &self.strides).unwrap()
        }
    }

    fn shifted(mut self, by: usize) -> Self {
        self.buffer.splice(0..0, vec![poison(); by]);
        Placed { origin: self.origin + by, ..self }
    }

    pub fn surroundings_are_intact(mut self) -> bool {
        self.view_mut(&Device::cpu()).iter_mut().unwrap().for_each(|x| *x = poison());
        self.buffer.iter().all(|&x| bits(x) == bits(poison::<T>()))
    }
}

/// The elements of `x`, broadcast to `shape`.
pub fn spread<T: Element>(x: View<'_, T>, shape: &[usize]) -> Vec<T> {
    x.broadcast_to(shape).unwrap().to_vec().unwrap()
}

pub fn doubles<T: Element>(view: View<'_, T>) -> Vec<f64> {
    view.iter().unwrap().map(|x| x.cast()).collect()
}

/// The result of `op` on each instruction set. Checks that 1, 2 and 3 threads, each writing at
/// another alignment, give the same bits, and write nothing but the destination.
#[track_caller]
pub fn results<T: Element>(
    rng: &mut Rng,
    shape: &[usize],
    op: &dyn Fn(ViewMut<'_, T>) -> Result<()>,
) -> Vec<(Isa, Vec<T>)> {
    let blank = Placed::<T>::blank(rng, shape);
    let mut all = Vec::new();
    for isa in Isa::available() {
        for threads in 1..=3 {
            let device = Cpu::builder().max_isa(isa).threads(threads).build().unwrap();
            let mut dest = blank.clone().shifted(threads);
            op(dest.view_mut(&device)).unwrap();
            let result = dest.view().to_vec().unwrap();
            assert!(dest.surroundings_are_intact(), "{isa} wrote outside {shape:?}");
            if threads == 1 {
                all.push((isa, result));
                continue;
            }
            let same = all[all.len() - 1].1.iter().zip(&result).all(|(&a, &b)| bits(a) == bits(b));
            assert!(same, "{isa}, {} {shape:?}: {threads} threads differ from 1", T::DTYPE);
        }
    }
    all
}

pub fn is_nan<T: Element>(x: T) -> bool {
    x.cast::<f64>().is_nan()
}

/// Checks that each of the [`results`] equals `expected`, where any NaN equals any other.
#[track_caller]
pub fn assert_equal<T: Element>(
    rng: &mut Rng,
    (name, shape): (&str, &[usize]),
    expected: &[T],
    op: &dyn Fn(ViewMut<'_, T>) -> Result<()>,
) {
    for (isa, result) in results(rng, shape, op) {
        assert_same(&format!("{name}, {isa}, {shape:?}"), &result, expected);
    }
}

#[track_caller]
pub fn assert_same<T: Element>(case: &str, result: &[T], expected: &[T]) {
    assert_eq!(result.len(), expected.len(), "{case}");
    for (i, (&got, &want)) in result.iter().zip(expected).enumerate() {
        let same = got == want || (is_nan(got) && is_nan(want));
        assert!(same, "{case}, {} at {i}: {got}, not {want}", T::DTYPE);
    }
}

/// An exact value, and the magnitude that the error of computing it is proportional to.
pub type Expected = (f64, f64);

/// Checks that each of the [`results`] is within `ulps` of that magnitude in the type that is
/// computed in, and then rounded only once.
#[track_caller]
pub fn assert_close<T: Element>(
    rng: &mut Rng,
    shape: &[usize],
    (expected, ulps): (&[Expected], f64),
    op: &dyn Fn(ViewMut<'_, T>) -> Result<()>,
) {
    let epsilon = if T::DTYPE == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    for (isa, result) in results(rng, shape, op) {
        assert_eq!(result.len(), expected.len());
        for (i, (&got, &(want, magnitude))) in result.iter().zip(expected).enumerate() {
            let slack = if want.is_finite() { ulps * epsilon * magnitude } else { 0.0 };
            let fits = (want - slack).cast::<T>() <= got && got <= (want + slack).cast();
            let both_nan = want.is_nan() && got.cast::<f64>().is_nan();
            assert!(fits || both_nan, "{isa}, {} {shape:?} at {i}: {got}, not {want}", T::DTYPE);
        }
    }
}

/// A sum that is added as a tree, so that it is a reference for f64 too.
pub fn sum(terms: &[f64]) -> f64 {
    match terms {
        [] => 0.0,
        [term] => *term,
        _ => terms.chunks(terms.len().div_ceil(2)).map(sum).sum(),
    }
}
