//! The random fills, against the stream's definition, recorded values and statistics.

mod bounds;
mod choices;
mod definition;
mod fit;
mod independence;
mod model;
mod recorded;
mod refusals;

use std::sync::LazyLock;

use model::Law;
use tensor_core::{Cpu, DType, Device, Element, Isa, Result, ViewMut, bf16, f16};
use tensor_rand::{
    Bernoulli, Distribution, Generator, Normal, TruncatedNormal, Uniform, UniformInt,
};

/// Every instruction set on one thread, and the best on 2 and 7.
static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let sets = Isa::available().map(|isa| Cpu::builder().threads(1).max_isa(isa));
    let threads = [2, 7].map(|threads| Cpu::builder().threads(threads));
    sets.chain(threads).map(|builder| builder.build().unwrap()).collect()
});

/// An element type, with the distributions that it has.
trait Drawn: Element {
    fn fill(generator: &mut Generator, to: ViewMut<'_, Self>, law: Law) -> Result<()>;
}

macro_rules! drawn {
    ($($t:ty),* => $arms:tt) => { $(drawn!(@one $t, $arms);)* };
    (@one $t:ty, { $($law:pat => $distribution:expr),* }) => {
        impl Drawn for $t {
            fn fill(generator: &mut Generator, to: ViewMut<'_, $t>, law: Law) -> Result<()> {
                match law {
                    $($law => generator.fill(to, $distribution?),)*
                    Law::Bernoulli(probability) => generator.fill(to, Bernoulli::new(probability)?),
                    _ => panic!("{law:?} is not for {}", Self::DTYPE),
                }
            }
        }
    };
}
drawn!(f32, f64, f16, bf16 => {
    Law::Uniform { low, high } => Uniform::new(low, high),
    Law::Normal { mean, deviation } => Normal::new(mean, deviation),
    Law::Truncated { mean, deviation, low, high } => TruncatedNormal::new(mean, deviation, low, high)
});
drawn!(i8, i32, i64, u8, u32 => { Law::Integers { least, most } => UniformInt::inclusive(least, most) });
drawn!(bool => {});

fn drawn<T: Drawn>(generator: &mut Generator, law: Law, len: usize) -> Result<Vec<T>> {
    let mut elements = vec![T::default(); len];
    T::fill(generator, ViewMut::from_slice([len], &mut elements)?, law)?;
    Ok(elements)
}

/// The elements of a tensor from seed 1, widened.
fn sample<T: Element>(shape: &[usize], distribution: impl Distribution<T>) -> Vec<f64> {
    let tensor = Generator::new(1).tensor::<T>(&Device::cpu(), shape, distribution).unwrap();
    widened(tensor.as_slice().unwrap())
}

fn widened<T: Element>(elements: &[T]) -> Vec<f64> {
    elements.iter().map(|x| x.cast()).collect()
}

/// Each element exactly: a float as the bits of the same f64.
fn bits<T: Element>(elements: &[T]) -> Vec<u64> {
    let float = DType::is_float(T::DTYPE);
    let bits = |x: &T| if float { x.cast::<f64>().to_bits() } else { x.cast::<i64>() as u64 };
    elements.iter().map(bits).collect()
}

#[track_caller]
fn assert_same<T: Element>(got: &[T], want: &[T], case: &str) {
    assert_eq!(got.len(), want.len(), "{case}");
    if let Some(i) = bits(got).iter().zip(bits(want)).position(|(got, want)| *got != want) {
        panic!("{} element {i} is {:?}, not {:?}: {case}", T::DTYPE, got[i], want[i]);
    }
}
