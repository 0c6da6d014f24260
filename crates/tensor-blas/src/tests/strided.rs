//! Operands with random strides.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tensor_core::{Device, Element, Float, View, ViewMut};

/// What lies around and between a destination's elements. Around an operand's there is NaN.
const GUARD: f64 = -7168.0;

#[derive(Clone)]
pub struct Strided<T> {
    storage: Vec<T>,
    origin: isize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    /// The elements in row-major order.
    pub values: Vec<f64>,
}

/// Where each element lies, in row-major order.
pub fn offsets(shape: &[usize], strides: &[isize]) -> Vec<isize> {
    shape.iter().zip(strides).fold(vec![0], |outer, (&size, &stride)| {
        outer.iter().flat_map(|at| (0..size as isize).map(move |i| at + i * stride)).collect()
    })
}

impl<T: Float> Strided<T> {
    pub fn operand(shape: &[usize], rng: &mut StdRng) -> Self {
        // With no margin, a sanitizer sees a read past the end.
        Strided::new(shape, f64::NAN, rng.random_range(0..2), rng)
    }

    pub fn destination(shape: &[usize], rng: &mut StdRng) -> Self {
        Strided::new(shape, GUARD, rng.random_range(64..80), rng)
    }

    fn new(shape: &[usize], filler: f64, margin: usize, rng: &mut StdRng) -> Self {
        let (rank, style) = (shape.len(), rng.random_range(0..8));
        let mut order: Vec<usize> = (0..rank).rev().collect();
        match style {
            4 | 5 if rank > 1 => order.swap(0, 1),
            7 => order.shuffle(rng),
            _ => {}
        }
        let (mut strides, mut span, mut origin) = (vec![0; rank], 1, margin as isize);
        for (place, axis) in order.into_iter().enumerate() {
            let step = match style {
                6 | 7 => *[1, 1, -1, 2, -2].choose(rng).unwrap(),
                3 if place > 0 => *[1, -1].choose(rng).unwrap(),
                _ => 1,
            };
            let gap = if matches!(style, 3 | 5) && place > 0 {
                rng.random_range(0..9i8).into()
            } else {
                0
            };
            strides[axis] = step * (span + gap);
            let reach = strides[axis] * (shape[axis].max(1) as isize - 1);
            origin -= reach.min(0);
            span += reach.abs();
        }
        let storage = vec![filler.cast(); span as usize + 2 * margin];
        let mut new = Strided { storage, origin, shape: shape.to_vec(), strides, values: vec![] };
        let len = shape.iter().product();
        new.write((0..len).map(|_| rng.random_range(-1.0..1.0)).collect());
        new
    }

    /// Stores these values, rounded.
    pub fn write(&mut self, values: Vec<f64>) {
        for (at, value) in offsets(&self.shape, &self.strides).into_iter().zip(values) {
            self.storage[(self.origin + at) as usize] = value.cast();
        }
        self.values = self.read();
    }

    pub fn read(&self) -> Vec<f64> {
        let at = offsets(&self.shape, &self.strides).into_iter();
        at.map(|at| self.storage[(self.origin + at) as usize].cast()).collect()
    }

    pub fn guards_are_intact(mut self) -> bool {
        self.write(vec![GUARD; self.values.len()]);
        self.storage.iter().all(|x| x.cast::<f64>() == GUARD)
    }

    pub fn view<'a>(&'a self, device: &'a Device) -> View<'a, T> {
        let origin = self.storage.as_ptr().wrapping_offset(self.origin);
        // SAFETY: `new` sized the storage for these strides.
        unsafe { View::from_raw_parts(device, origin, &self.shape, &self.strides) }.unwrap()
    }

    pub fn view_mut<'a>(&'a mut self, device: &'a Device) -> ViewMut<'a, T> {
        let origin = self.storage.as_mut_ptr().wrapping_offset(self.origin);
        // SAFETY: `new` sized the storage, and each stride spans all the faster axes.
        unsafe { ViewMut::from_raw_parts(device, origin, &self.shape, &self.strides) }.unwrap()
    }
}
