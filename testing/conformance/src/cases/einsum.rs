//! `einsum`, against a loop over every value of every letter.

use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_core::{DType, Result, with_float};
use tensor_graph::{Function, Value};

use crate::Target;
use crate::checker::Checker;
use crate::compare::{FLOATS, working_epsilon};
use crate::placed::{Placed, Placer, UNIT, indices_of, pick};
use crate::spec::{Example, Expected, Kernels, Spec, Want};

cases! {
    Nothing => [any_equation_matches_the_loop_eagerly_and_in_a_graph for FLOATS];
}

/// The letters of each operand and of the result, as places in `sizes`.
#[derive(Debug)]
struct Einsum {
    operands: Vec<Vec<usize>>,
    result: Vec<usize>,
    sizes: [usize; 5],
}

fn pick_of(all: &[usize], letters: &[usize]) -> Vec<usize> {
    letters.iter().map(|&letter| all[letter]).collect()
}

impl Einsum {
    fn example(placer: &mut Placer) -> Result<Example> {
        let rng = &mut placer.rng;
        let sizes = [(); 5].map(|()| pick(rng, &[1, 2, 2, 3, 3, 4, 5]));
        let count = pick(rng, &[1, 2, 2, 2]);
        let letters =
            |_| Vec::from_iter((0..rng.random_range(0..5)).map(|_| rng.random_range(0..5)));
        let operands = Vec::from_iter((0..count).map(letters));
        let mut result = Vec::from_iter(
            (0..5).filter(|i| operands.concat().contains(i) && rng.random_bool(0.6)),
        );
        result.shuffle(rng);
        let placed = operands.iter().map(|letters| placer.any(&pick_of(&sizes, letters), UNIT));
        let placed = placed.collect::<Result<Vec<_>>>()?;
        Ok(Example::new(Einsum { operands, result, sizes }, placed))
    }

    fn equation(&self) -> String {
        let word = |letters: &Vec<usize>| {
            String::from_iter(letters.iter().map(|&i| char::from(b"ijkAb"[i])))
        };
        format!(
            "{}->{}",
            Vec::from_iter(self.operands.iter().map(word)).join(","),
            word(&self.result)
        )
    }
}

impl Spec for Einsum {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_float!(x[0].dtype(), T => {
            let operands = Vec::from_iter(x.iter().map(|x| x.view::<T>()));
            let result = tensor_ops::einsum(&self.equation(), &operands)?;
            assert_eq!(result.shape(), to[0].shape, "{}", self.equation());
            result.copy_into(to[0].view_mut())
        })
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (dtype, shape, used) =
            (x[0].dtype(), pick_of(&self.sizes, &self.result), self.operands.concat());
        let ranges =
            Vec::from_iter((0..5).map(|i| if used.contains(&i) { self.sizes[i] } else { 1 }));
        let mut sums = vec![(0.0, 0.0); shape.iter().product()];
        for values in indices_of(&ranges) {
            let term: f64 = x
                .iter()
                .zip(&self.operands)
                .map(|(x, letters)| x.at(&pick_of(&values, letters)))
                .product();
            let place = self.result.iter().fold(0, |before, &i| before * self.sizes[i] + values[i]);
            sums[place] = (sums[place].0 + term, sums[place].1 + term.abs());
        }
        let want =
            sums.iter().map(|&(sum, size)| Want::near(sum, 4.0 * working_epsilon(dtype) * size));
        Ok(vec![Expected::new(dtype, &shape, want)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.einsum(&self.equation(), x)?])
    }

    fn has_a_way_for_the_cpu(&self) -> bool {
        true
    }
}

fn any_equation_matches_the_loop_eagerly_and_in_a_graph(
    target: Target,
    dtype: DType,
) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for _ in 0..tensor_testkit::cases(60) {
        let example = Einsum::example(&mut checker)?;
        checker.check(&*example.op, &example.operands())?;
        checker.check_in_graph(&*example.op, &example.operands(), 3)?;
        if dtype == DType::F64 {
            checker.check_gradients(example, 3)?;
        }
    }
    Ok(())
}
