//! Random products, for the cases that try many on a CPU.

use rand::RngExt;
use tensor_core::{Device, Result};

use super::product::{ACTIVATIONS, Addend, Pair, Product};
use crate::placed::{Form, Placer, Rng, pick};
use crate::target::Target;

/// A size up to `most`, often at or next to a multiple of a vector's lanes.
pub fn size(rng: &mut Rng, most: usize) -> usize {
    let any = rng.random_range(1..=most);
    let round = any.next_multiple_of(pick(rng, &[4, 16, 64])).min(most);
    pick(rng, &[any, any, round, round, round - 1])
}

/// A product of these sizes with any forms, batch axes and epilogue. A side of size 1 may be a vector.
pub fn any_product(rng: &mut Rng, [m, k, n]: [usize; 3]) -> Product {
    let rank = if m * k * n < 100_000 { pick(rng, &[0, 0, 0, 1, 2]) } else { 0 };
    let batch = Vec::from_iter((0..rank).map(|_| pick(rng, &[0, 1, 2, 2, 2, 3, 3, 3])));
    let [a, b] = [(m, [m, k]), (n, [k, n])].map(|(side, matrix)| {
        if side == 1 && rng.random() {
            return vec![k];
        }
        let kept = &batch[pick(rng, &[0, 0, rank / 2, rank])..];
        let broadcast = kept.iter().map(|&size| if rng.random_ratio(1, 4) { 1 } else { size });
        broadcast.chain(matrix).collect()
    });
    let mut forms = [(); 4].map(|()| if rng.random() { Form::any(rng) } else { usual_form(rng) });
    // The tolerance is for rounding errors that partly cancel, which those of equal terms do not.
    if forms[..2] == [Form::Repeated; 2] {
        forms[1] = usual_form(rng);
    }
    let has_epilogue: bool = rng.random();
    Product {
        forms,
        scale: pick(rng, &[1.0, 1.0, 1.0, -0.375, 0.0, 2.0]),
        bias: (has_epilogue && rng.random()).then_some(Addend::Row),
        activation: pick(rng, &ACTIVATIONS).filter(|_| has_epilogue),
        residual: (has_epilogue && rng.random()).then_some(Addend::Whole),
        accumulate: rng.random_ratio(1, 4),
        packed: b.len() == 2 && rng.random_ratio(1, 3),
        planned: rng.random(),
        ..Product::new(&a, &b)
    }
}

/// The forms that the kernels read in place.
fn usual_form(rng: &mut Rng) -> Form {
    pick(rng, &[Form::Rows, Form::Rows, Form::Columns])
}

/// Checks `count` products against f64, or fewer under a slow tool. Each is run again on other threads,
/// with a plan if it had none and the reverse, and must give the same bits.
#[track_caller]
pub fn check_many(
    target: Target,
    pair: Pair,
    count: usize,
    product: &dyn Fn(&mut Rng) -> Product,
) -> Result<()> {
    let [one, two, five] = on_1_2_and_5_threads(target)?;
    let mut placer = Placer::new(one, pair.0);
    for _ in 0..tensor_testkit::cases(count) {
        let other = pick(&mut placer.rng, &[&two, &five]);
        product(&mut placer.rng).check(&mut placer, pair.1, Some(other))?;
    }
    Ok(())
}

pub fn on_1_2_and_5_threads(target: Target) -> Result<[Device; 3]> {
    Ok([target.host_with(1)?, target.host_with(2)?, target.host_with(5)?])
}
