//! One random product, and its result in f64.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tensor_core::{Cpu, DType, Device, Float, Isa, Scratch};

use super::IMITATE_AVX512;
use super::strided::{Strided, offsets};
use crate::{Activation, Matmul, PackedWeights, Weights};

pub struct Case<A, B> {
    sizes: [usize; 3],
    batch: Vec<usize>,
    result: Vec<usize>,
    a: Strided<A>,
    b: Strided<B>,
    packed: bool,
    /// The instruction set to pack for, if not the running one; `None` is the imitated AVX-512.
    packer: Option<Option<Isa>>,
    scale: f64,
    bias: Option<Strided<A>>,
    activation: Option<Activation>,
    residual: Option<Strided<A>>,
    accumulate: bool,
    /// The reference covers one row in this many.
    row_step: usize,
}

/// The spacing of the type's numbers just above 1.
pub fn epsilon(dtype: DType) -> f64 {
    2f64.powi(match dtype {
        DType::F64 => -52,
        DType::F32 => -23,
        DType::F16 => -10,
        _ => -7,
    })
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        _ if x == f64::NEG_INFINITY => 0.0,
        Activation::Relu if x < 0.0 => 0.0,
        Activation::Relu => x,
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt())),
        Activation::GeluTanh => {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            0.5 * x * (1.0 + inner.tanh())
        }
        Activation::Silu => x / (1.0 + (-x).exp()),
    }
}

/// For each element of `to`, the row-major index of the element of `from` that is broadcast there.
fn broadcast(from: &[usize], to: &[usize]) -> Vec<isize> {
    let (mut strides, mut span) = (vec![0; to.len()], 1);
    for (stride, &size) in strides.iter_mut().rev().zip(from.iter().rev()) {
        *stride = if size == 1 { 0 } else { span };
        span *= size as isize;
    }
    offsets(to, &strides)
}

impl<A: Float, B: Float> Case<A, B> {
    pub fn plain([m, k, n]: [usize; 3], rng: &mut StdRng) -> Self {
        Case::with_shapes([m, k, n], [&[], &[]], [true, true], rng)
    }

    fn with_shapes(
        sizes: [usize; 3],
        batches: [&[usize]; 2],
        has: [bool; 2],
        rng: &mut StdRng,
    ) -> Self {
        let [m, k, n] = sizes;
        let (rows, columns) = (&[m][..has[0].into()], &[n][..has[1].into()]);
        let rank = batches[0].len().max(batches[1].len());
        let size = |shape: &[usize], axis: usize| {
            (axis + shape.len()).checked_sub(rank).map_or(1, |i| shape[i])
        };
        let merged = |axis| {
            if size(batches[0], axis) == 1 {
                size(batches[1], axis)
            } else {
                size(batches[0], axis)
            }
        };
        let batch: Vec<usize> = (0..rank).map(merged).collect();
        Case {
            sizes,
            result: [&batch, rows, columns].concat(),
            batch,
            a: Strided::operand(&[batches[0], rows, &[k]].concat(), rng),
            b: Strided::operand(&[batches[1], &[k], columns].concat(), rng),
            packed: false,
            packer: None,
            scale: 1.0,
            bias: None,
            activation: None,
            residual: None,
            accumulate: false,
            row_step: 1,
        }
    }

    pub fn random(sizes: [usize; 3], rng: &mut StdRng) -> Self {
        let [m, k, n] = sizes;
        let has = [m != 1 || rng.random(), n != 1 || rng.random()];
        let rank = if m * k * n < 100_000 { *[0, 0, 0, 1, 2].choose(rng).unwrap() } else { 0 };
        let batch: Vec<usize> =
            (0..rank).map(|_| *[0, 1, 2, 2, 2, 3, 3, 3].choose(rng).unwrap()).collect();
        let [left, right] = has.map(|has| {
            let kept =
                &batch[if has { *[0, 0, rank / 2, rank].choose(rng).unwrap() } else { rank }..];
            Vec::from_iter(kept.iter().map(|&size| if rng.random_ratio(1, 4) { 1 } else { size }))
        });
        let mut case = Case::with_shapes(sizes, [&left, &right], has, rng);
        case.packed = case.b.shape.len() == 2 && rng.random_ratio(1, 3);
        case.scale = *[1.0, 1.0, 1.0, -0.375, 0.0, 2.0].choose(rng).unwrap();
        case.accumulate = rng.random_ratio(1, 4);
        if rng.random() {
            use Activation::{Gelu, GeluTanh, Relu, Silu};
            let last_axis = &case.result[case.result.len().saturating_sub(1)..];
            case.bias = rng.random::<bool>().then(|| Strided::operand(last_axis, rng));
            case.residual = rng.random::<bool>().then(|| Strided::operand(&case.result, rng));
            case.activation = [Relu, Gelu, GeluTanh, Silu].get(rng.random_range(0..6)).copied();
        }
        case
    }

    pub fn sample_rows(&mut self, step: usize) {
        self.row_step = step;
    }

    pub fn packed_for(self, isa: Option<Isa>) -> Self {
        Case { packed: self.b.shape.len() == 2, packer: Some(isa), ..self }
    }

    /// Multiplies the operands by these powers of two, and divides the scale by both.
    pub fn shifted(mut self, powers: [i32; 2]) -> Self {
        let [left, right] = powers.map(|power| 2f64.powi(power));
        self.a.write(self.a.values.iter().map(|x| x * left).collect());
        self.b.write(self.b.values.iter().map(|x| x * right).collect());
        // Sums that go straight into the destination are not done again.
        let accumulate = self.accumulate && A::DTYPE.size() == 2;
        Case { scale: self.scale / left / right, accumulate, ..self }
    }

    pub fn poisoned(mut self, rng: &mut StdRng) -> Self {
        let mut poison = |values: &[f64]| {
            let mut values = values.to_vec();
            for odd in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0] {
                if !values.is_empty() && rng.random() {
                    let at = rng.random_range(0..values.len());
                    values[at] = odd;
                }
            }
            values
        };
        self.a.write(poison(&self.a.values));
        self.b.write(poison(&self.b.values));
        self
    }

    /// Checks the product against f64, and that its bits are the same on every device, with a plan
    /// and without.
    pub fn check(&self, devices: &[Device; 3], rng: &mut StdRng) {
        let mut before = Strided::<A>::destination(&self.result, rng);
        if !self.accumulate {
            before.write(vec![f64::NAN; before.values.len()]);
        }
        let described = format!(
            "{:?} imitating {}: {} {:?} {:?} x {} {:?} {:?} packed {} into {:?}, scale {}, bias {}, {:?}, \
             residual {}, accumulate {}",
            devices[0].as_cpu(),
            IMITATE_AVX512.get(),
            A::DTYPE,
            self.a.shape,
            self.a.strides,
            B::DTYPE,
            self.b.shape,
            self.b.strides,
            self.packed,
            before.strides,
            self.scale,
            self.bias.is_some(),
            self.activation,
            self.residual.is_some(),
            self.accumulate,
        );
        let planned = rng.random::<bool>();
        let runs = [(&devices[0], planned), (devices[1..].choose(rng).unwrap(), !planned)];
        let [first, second] = runs.map(|(device, planned)| {
            let mut c = before.clone();
            match self.packed {
                true => self.run(&self.pack(device), &mut c, device, planned),
                false => self.run(self.b.view(device), &mut c, device, planned),
            }
            let values = c.read();
            assert!(c.guards_are_intact(), "wrote outside the destination: {described}");
            values
        });
        let same = |(x, y): (&f64, &f64)| x.to_bits() == y.to_bits() || x.is_nan() && y.is_nan();
        assert!(first.iter().zip(&second).all(same), "the bits differ between runs: {described}");
        for (index, wanted, allowed) in self.reference(&before.values) {
            let got = first[index];
            let right = if wanted.is_finite() {
                (got - wanted).abs() <= allowed
            } else {
                same((&got, &wanted))
            };
            assert!(right, "element {index} is {got}, not {wanted} +- {allowed}: {described}");
        }
    }

    fn pack(&self, device: &Device) -> PackedWeights {
        let Some(isa) = self.packer else {
            return PackedWeights::new(self.b.view(device)).unwrap();
        };
        let other =
            Cpu::builder().threads(1).max_isa(isa.unwrap_or(Isa::Portable)).build().unwrap();
        let imitating = IMITATE_AVX512.replace(isa.is_none());
        let packed = PackedWeights::new(self.b.view(&other)).unwrap();
        IMITATE_AVX512.set(imitating);
        packed
    }

    fn run(&self, b: impl Weights + Copy, c: &mut Strided<A>, device: &Device, planned: bool) {
        let a = self.a.view(device);
        let fresh = || {
            let product = Matmul::new(a, b).scale(self.scale);
            self.with_addends(self.activation.into_iter().fold(product, Matmul::activation), device)
        };
        let plan = fresh().plan().unwrap();
        assert_eq!(plan.shape(), self.result);
        let mut scratch = Scratch::new(device, plan.scratch_bytes()).unwrap();
        let product = match planned {
            true => self.with_addends(plan.bind(a, b), device).scratch(&mut scratch),
            false => fresh(),
        };
        let c = c.view_mut(device);
        if self.accumulate { product.accumulate_into(c) } else { product.run_into(c) }.unwrap();
        // The next product then gets scratch of exactly its size, full of NaN.
        device.trim();
    }

    fn with_addends<'a, L: tensor_core::AsView<Elem = A>, R: Weights>(
        &'a self,
        product: Matmul<'a, L, R>,
        device: &'a Device,
    ) -> Matmul<'a, L, R> {
        let product = self.bias.iter().map(|x| x.view(device)).fold(product, Matmul::bias);
        self.residual.iter().map(|x| x.view(device)).fold(product, Matmul::residual)
    }

    /// The row-major index, the value and the allowed error of each element.
    fn reference(&self, before: &[f64]) -> Vec<(usize, f64, f64)> {
        let [m, k, n] = self.sizes;
        let matrices =
            |shape: &[usize]| broadcast(&shape[..shape.len().saturating_sub(2)], &self.batch);
        let spread = |addend: &Option<Strided<A>>| match addend {
            Some(x) => {
                broadcast(&x.shape, &self.result).iter().map(|&i| x.values[i as usize]).collect()
            }
            None => vec![0.0; before.len()],
        };
        let (bias, residual) = (spread(&self.bias), spread(&self.residual));
        let summing = epsilon(A::DTYPE).min(epsilon(DType::F32)) * (4.0 + (k as f64).sqrt() / 4.0);
        let mut elements = Vec::new();
        for (item, (a, b)) in
            matrices(&self.a.shape).into_iter().zip(matrices(&self.b.shape)).enumerate()
        {
            let (a, b) =
                (&self.a.values[a as usize * m * k..], &self.b.values[b as usize * k * n..]);
            for row in (0..m).step_by(self.row_step) {
                let mut sums = vec![(0.0, 0.0); n];
                for (inner, x) in a[row * k..][..k].iter().enumerate() {
                    for ((sum, magnitude), y) in sums.iter_mut().zip(&b[inner * n..]) {
                        (*sum, *magnitude) = (*sum + x * y, *magnitude + (x * y).abs());
                    }
                }
                for (index, (sum, magnitude)) in ((item * m + row) * n..).zip(sums) {
                    let x = self.scale * sum + bias[index];
                    let y = self.activation.map_or(x, |activation| activate(activation, x));
                    let y = y + residual[index] + if self.accumulate { before[index] } else { 0.0 };
                    let magnitude = if magnitude.is_finite() { magnitude } else { 0.0 };
                    let error = summing * (self.scale.abs() * magnitude + 1.0);
                    elements.push((index, y, error + 0.5 * epsilon(A::DTYPE) * (y.abs() + error)));
                }
            }
        }
        elements
    }
}
