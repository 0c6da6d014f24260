//! `docs/random.md`, one scalar at a time. It shares only the coefficients with the crate.

use tensor_core::{DType, Element};
use tensor_rand::coefficients::{CENTRE, COSINE, FAR_TAIL, LOG, SINE, TAIL};

pub fn philox(mut c: [u32; 4], seed: u64) -> [u32; 4] {
    let mut key = [seed as u32, (seed >> 32) as u32];
    for _ in 0..10 {
        let (a, b) = (0xd251_1f53 * u64::from(c[0]), 0xcd9e_8d57 * u64::from(c[2]));
        c = [
            (b >> 32) as u32 ^ c[1] ^ key[0],
            b as u32,
            (a >> 32) as u32 ^ c[3] ^ key[1],
            a as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    c
}

fn half_of(block: [u32; 4], half: usize) -> u64 {
    u64::from(block[2 * half]) | u64::from(block[2 * half + 1]) << 32
}

/// A distribution and its parameters.
#[derive(Clone, Copy, Debug)]
pub enum Law {
    Uniform { low: f64, high: f64 },
    Normal { mean: f64, deviation: f64 },
    Truncated { mean: f64, deviation: f64, low: f64, high: f64 },
    Integers { least: i64, most: i64 },
    Bernoulli(f64),
}

impl Law {
    pub fn initialiser(uniform: bool, gain: f64, fan: f64) -> Law {
        let deviation = gain / fan.sqrt();
        let high = 3f64.sqrt() * deviation;
        if uniform && deviation != 0.0 {
            Law::Uniform { low: -high, high }
        } else {
            Law::Normal { mean: 0.0, deviation }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Model {
    pub seed: u64,
    pub stream: u64,
    pub position: u64,
}

impl Model {
    fn block(&self) -> [u32; 4] {
        let j = self.position / 4;
        let counter = [j, j >> 32, self.stream, self.stream >> 32];
        philox(counter.map(|part| part as u32), self.seed)
    }

    pub fn word(&mut self) -> u32 {
        let word = self.block()[(self.position % 4) as usize];
        self.position = self.position.wrapping_add(1);
        word
    }

    pub fn pair(&mut self) -> u64 {
        u64::from(self.word()) | u64::from(self.word()) << 32
    }

    fn round_up(&mut self) {
        self.position = self.position.wrapping_add(3) / 4 * 4;
    }

    pub fn split(&mut self) -> Model {
        self.round_up();
        Model { seed: self.pair(), stream: self.pair(), position: 0 }
    }

    /// `None` if the type has no value within the bounds.
    pub fn fill<T: Element>(&mut self, law: Law, len: usize) -> Option<Vec<T>> {
        let element = element::<T>(law)?;
        if len == 0 {
            return Some(Vec::new());
        }
        self.round_up();
        let elements = (0..len).map(|_| element(self)).collect();
        self.round_up();
        Some(elements)
    }

    fn unit(&mut self) -> f64 {
        ((self.pair() >> 12) as f64 + 0.5) * 2f64.powi(-52)
    }

    fn below(&mut self, count: u128) -> u128 {
        let (mut block, half) = (self.block(), (self.position % 4 / 2) as usize);
        let mut product = u128::from(self.pair()) * count;
        while product % (1 << 64) < (1 << 64) % count {
            block = philox(block, self.seed);
            product = u128::from(half_of(block, half)) * count;
        }
        product >> 64
    }
}

type Draw<T> = Box<dyn Fn(&mut Model) -> T>;

fn element<T: Element>(law: Law) -> Option<Draw<T>> {
    let double = T::DTYPE == DType::F64;
    Some(match law {
        Law::Uniform { low, high } => {
            let nearest: f64 = high.cast::<T>().cast();
            let open = |high: f64| limits::<T>(low, high.next_down());
            let limits = open(high.min(nearest)).or(open(high))?;
            let (middle, radius) = (0.5 * low + 0.5 * high, 0.5 * high - 0.5 * low);
            Box::new(move |model| {
                let x = if double {
                    ((model.pair() >> 11) as f64 * 2f64.powi(-52) - 1.0) * radius + middle
                } else {
                    let signed = (model.word() >> 8) as f32 * 2f32.powi(-23) - 1.0;
                    signed.mul_add(radius as f32, middle as f32).into()
                };
                clamp(x, limits).cast()
            })
        }
        Law::Normal { mean, deviation } if double => {
            Box::new(move |model| (quantile(model.unit()) * deviation + mean).cast())
        }
        Law::Normal { mean, deviation } => Box::new(move |model| {
            let (block, place) = (model.block(), (model.position % 4) as usize);
            model.word();
            single_normals(block[place & 2], block[place | 1])[place % 2]
                .mul_add(deviation as f32, mean as f32)
                .cast()
        }),
        Law::Truncated { mean, mut deviation, low, high } => {
            let limits = limits::<T>(low, high)?;
            let (mut a, mut b) = ((low - mean) / deviation, (high - mean) / deviation);
            if a > -b {
                (a, b, deviation) = (-b, -a, -deviation);
            }
            let (below, mass) =
                if deviation == 0.0 { (0.5, 0.0) } else { (cdf(a), cdf(b) - cdf(a)) };
            Box::new(move |model| {
                let p = (model.unit() * mass + below).clamp(LEAST_P, MOST_P);
                clamp(quantile(p) * deviation + mean, limits).cast()
            })
        }
        Law::Integers { least, most } => {
            let count = (i128::from(most) - i128::from(least) + 1) as u128;
            Box::new(move |model| ((i128::from(least) + model.below(count) as i128) as i64).cast())
        }
        Law::Bernoulli(probability) => {
            let threshold = (probability * 2f64.powi(32)).round_ties_even() as u64;
            Box::new(move |model| (u64::from(model.word()) < threshold).cast())
        }
    })
}

/// The lowest and highest finite value of `T` in `[low, high]`, by a search of its bit patterns.
pub fn limits<T: Element>(low: f64, high: f64) -> Option<[f64; 2]> {
    let (largest, from_bits): (i128, fn(u64) -> f64) = match T::DTYPE {
        DType::F64 => (f64::MAX.to_bits().into(), f64::from_bits),
        DType::F32 => (f32::MAX.to_bits().into(), |bits| f32::from_bits(bits as u32).into()),
        DType::F16 => (0x7bff, |bits| tensor_core::f16::from_bits(bits as u16).into()),
        _ => (0x7f7f, |bits| tensor_core::bf16::from_bits(bits as u16).into()),
    };
    let value = |rank: i128| from_bits(rank.unsigned_abs() as u64).copysign(rank as f64);
    let first = |holds: &dyn Fn(f64) -> bool| {
        let (mut from, mut to) = (-largest, largest + 1);
        while from < to {
            let middle = (from + to).div_euclid(2);
            if holds(value(middle)) { to = middle } else { from = middle + 1 }
        }
        from
    };
    let (least, most) = (first(&|x| x >= low), first(&|x| x > high) - 1);
    (least <= most).then(|| [value(least), value(most)])
}

fn clamp(x: f64, [least, most]: [f64; 2]) -> f64 {
    let x = if x > least { x } else { least };
    if x < most { x } else { most }
}

/// `y` as `(e, f)`, with `y = 2^e f` and `root <= f < 2 root`. Every step is exact.
fn exponent_and_fraction(y: f64, root: f64) -> (f64, f64) {
    let (mut e, mut f) = (0.0, y);
    while f < root {
        (e, f) = (e - 1.0, f * 2.0);
    }
    (e, f)
}

fn single_normals(v: u32, w: u32) -> [f32; 2] {
    let horner = |c: &[f32], x: f32| {
        c.iter().rev().copied().reduce(|sum, c| sum.mul_add(x, c)).expect("a coefficient")
    };
    let u = ((v / 2) as f32).mul_add(2f32.powi(-31), 2f32.powi(-32));
    let (e, f) = exponent_and_fraction(u.into(), (0.5f64.sqrt() as f32).into());
    let m = f as f32 - 1.0;
    let r = m.mul_add(horner(&LOG, m), 0.0 - e as f32).sqrt();
    let (r, a) = (if v % 2 == 1 { -r } else { r }, w as i32 as f32 * 2f32.powi(-31));
    [horner(&COSINE, a * a) * r, horner(&SINE, a * a) * (a * r)]
}

const LEAST_P: f64 = f64::MIN_POSITIVE;
const MOST_P: f64 = 1.0 - f64::EPSILON / 2.0;

fn horner(c: &[f64], x: f64) -> f64 {
    c.iter().rev().copied().reduce(|sum, c| sum * x + c).expect("a coefficient")
}

fn ln(y: f64) -> f64 {
    let (e, f) = exponent_and_fraction(y, 0.5f64.sqrt());
    let s = (f - 1.0) / (f + 1.0);
    let p: [f64; 11] = std::array::from_fn(|k| 2.0 / (2 * k + 1) as f64);
    e * std::f64::consts::LN_2 + s * horner(&p, s * s)
}

fn quantile(p: f64) -> f64 {
    let ratio = |[above, below]: &[[f64; 8]; 2], x| horner(above, x) / horner(below, x);
    let q = p - 0.5;
    if q.abs() <= 0.425 {
        return q * ratio(&CENTRE, 0.180625 - q * q);
    }
    let r = (-ln(p.min(1.0 - p))).sqrt();
    if r <= 5.0 { ratio(&TAIL, r - 1.6) } else { ratio(&FAR_TAIL, r - 5.0) }.copysign(q)
}

fn cdf(z: f64) -> f64 {
    let (mut low, mut high) = (LEAST_P.to_bits(), MOST_P.to_bits());
    while low != high {
        let middle = (low + high) / 2;
        if quantile(f64::from_bits(middle)) < z { low = middle + 1 } else { high = middle }
    }
    f64::from_bits(low)
}
