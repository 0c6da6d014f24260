//! Dropout, and the random mask behind it.

use std::hash::Hasher;

use tensor_core::op::{Results, floats, operands};
use tensor_core::{DType, Result, bail};
use tensor_rand::{Bernoulli, Generator};

use crate::build::Function;
use crate::ir::{Dim, Launch, Operands, Operation, Type, Value, writable};

impl Function<'_> {
    /// Zeroes each element with this `probability`, and scales up the rest to keep the mean. Each run
    /// draws anew from the context's generator, with the same bits on every device. In a function that is
    /// [evaluating](Function::evaluating), it does nothing.
    ///
    /// # Errors
    /// Fails unless the probability is at least 0 and below 1.
    pub fn dropout(&self, x: Value, probability: f64) -> Result<Value> {
        if !(0.0..1.0).contains(&probability) {
            bail!(
                InvalidArgument,
                "dropout: the probability for {x:?} is {probability}, and must be at least 0 and below 1"
            );
        }
        if probability == 0.0 || self.is_evaluating() {
            return self.copy(x);
        }
        let (keeps, number) = (Bernoulli::new(1.0 - probability)?, self.module.borrow().draws);
        let dropped = self.composite("dropout", &[x], &|| {
            let dtype = floats(self.dtype(x)?)?;
            let kept = self.add_source(RandomMask { keeps, number, shape: self.shape(x)? })?;
            let scaled = self.mul(self.widened(x)?, 1.0 / (1.0 - probability))?;
            self.cast(self.if_else(kept, scaled, 0.0)?, dtype)
        });
        dropped.inspect(|_| self.module.borrow_mut().draws += 1)
    }
}

/// A Bernoulli mask, which each run draws anew.
#[derive(Debug, PartialEq)]
struct RandomMask {
    keeps: Bernoulli,
    /// What tells it from the module's other masks. It draws from the stream with this number.
    number: u64,
    shape: Vec<Dim>,
}

// SAFETY: the fill writes the whole of the destination.
unsafe impl Operation for RandomMask {
    fn name(&self) -> &str {
        "random"
    }

    fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        results.push(DType::Bool, &[&self.shape])
    }

    fn draws(&self) -> bool {
        true
    }

    fn work_bytes(&self, operands: &Operands<'_>) -> Result<usize> {
        tensor_rand::prepare(operands.outputs[0].device()).map(|()| 0)
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let ([out], stream) = (operands(launch.outputs)?, launch.stream);
        let mut generator =
            Generator::with_stream(stream.seed, stream.first.wrapping_add(self.number));
        // SAFETY: the rule gave the destination the type bool, and a launch's destinations are exclusive.
        generator.fill(unsafe { writable::<bool>(out) }, self.keeps).map(drop)
    }

    fn hash_settings(&self, state: &mut dyn Hasher) {
        state.write_u64(self.number);
    }
}
