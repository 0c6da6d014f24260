//! Formulas of many terms and outputs, against their functions one at a time.

use rand::RngExt;
use tensor_core::op::Shape;
use tensor_core::{DType, Result};
use tensor_ops::__private::map::Map;
use tensor_ops::backend::{Formula, Pointwise};

use super::functions::{edge, taking};
use crate::Target;
use crate::compare::{FLOATS, TYPES, assert_same};
use crate::placed::{
    Form, Placed, Placer, Rng, UNIT, UNWRITTEN, any_shape, large, narrowed, pick, run,
};

cases! {
    EachIsa => [
        random_ones_give_the_bits_of_one_function_at_a_time for TYPES,
        the_most_values_can_be_alive_at_once for FLOATS,
    ];
}

/// A formula, and each of its terms as an operand or as the result of an op of its own.
struct Twin<'a> {
    placer: &'a mut Placer,
    shape: Vec<usize>,
    formula: Formula,
    terms: Vec<Placed>,
    /// The places of the inputs, and of those among them that can be written.
    inputs: Vec<u8>,
    writable: Vec<u8>,
}

impl<'a> Twin<'a> {
    fn new(placer: &'a mut Placer, shape: Vec<usize>) -> Self {
        let (terms, inputs, writable) = Default::default();
        Twin { placer, shape, formula: Formula::EMPTY, terms, inputs, writable }
    }

    /// The first has the whole shape.
    fn input(&mut self, dtype: DType, values: &dyn Fn(&mut Rng, usize) -> f64) -> Result<u8> {
        let (place, form) = (self.formula.input(dtype)?, Form::any(&mut self.placer.rng));
        self.terms.push(if self.inputs.is_empty() || self.placer.rng.random() {
            self.writable.push(place);
            self.placer.destination_of(dtype, &self.shape, form, values)?
        } else {
            let narrow = narrowed(&mut self.placer.rng, &self.shape);
            self.placer.operand(dtype, &narrow, form, values)?
        });
        self.inputs.push(place);
        Ok(place)
    }

    fn constant(&mut self, dtype: DType) -> Result<u8> {
        let value = edge(dtype, &mut self.placer.rng);
        self.terms.push(self.placer.operand(dtype, &self.shape, Form::Rows, &|_, _| value)?);
        self.formula.constant(value, dtype)
    }

    fn apply(&mut self, function: Pointwise, places: &[u8]) -> Result<u8> {
        let place = self.formula.apply(function, places)?;
        let operands = Vec::from_iter(places.iter().map(|&x| &self.terms[usize::from(x)]));
        let whole =
            operands.iter().map(|x| x.shape.as_slice()).try_fold(vec![], |all, shape| {
                Shape::<usize>::broadcast(&all, shape).map(|shape| shape.to_vec())
            })?;
        let to = self.placer.destination_of(
            self.formula.dtype(place),
            &whole,
            Form::Rows,
            &UNWRITTEN,
        )?;
        let types = Vec::from_iter(operands.iter().map(|x| x.dtype()));
        run(Map(&Formula::of(function, &types)?), &operands, &[&to])?;
        self.terms.push(to);
        Ok(place)
    }

    /// Runs the formula, with some of these outputs in the place of inputs.
    fn check(mut self, outputs: &[u8]) -> Result<()> {
        let (mut wanted, mut targets) = (Vec::new(), Vec::new());
        for &place in outputs {
            self.formula.output(place)?;
            let (term, dtype) = (&self.terms[usize::from(place)], self.formula.dtype(place));
            wanted.push(term.spread_bits(&self.shape)?);
            let fits = |&x: &u8| self.formula.dtype(x) == dtype && self.placer.rng.random();
            targets.push(match self.writable.iter().position(fits) {
                Some(index) => self.writable.remove(index).into(),
                None => {
                    let form = Form::any(&mut self.placer.rng);
                    self.terms.push(self.placer.destination_of(
                        dtype,
                        &self.shape,
                        form,
                        &UNWRITTEN,
                    )?);
                    self.terms.len() - 1
                }
            });
        }
        let inputs = Vec::from_iter(self.inputs.iter().map(|&x| &self.terms[usize::from(x)]));
        let outputs = Vec::from_iter(targets.iter().map(|&x| &self.terms[x]));
        run(Map(&self.formula), &inputs, &outputs)?;
        let (terms, places) = (self.formula.terms(), self.formula.outputs());
        let case = &format!("{places:?} of {terms:?}, from {inputs:?} to {targets:?}: {outputs:?}");
        for (output, want) in outputs.iter().zip(wanted) {
            assert_same(&output.result_bits(case)?, &want, case);
        }
        Ok(())
    }
}

/// No type is wider than `widest`.
fn random_ones_give_the_bits_of_one_function_at_a_time(
    target: Target,
    widest: DType,
) -> Result<()> {
    let mut placer = Placer::new(target.open()?, widest);
    let mut types = vec![widest; 4];
    types.extend(TYPES.into_iter().filter(|dtype| dtype.size() <= widest.size()));
    let mut shapes = vec![vec![2, 3, 2, 2, 3, 2, 2, 9], vec![]];
    shapes.extend((0..tensor_testkit::cases(30)).map(|_| any_shape(&mut placer.rng)));
    shapes.extend(large((target.is_cpu() && widest == DType::F64).then(|| vec![101, 1031])));
    for (round, shape) in shapes.into_iter().enumerate() {
        let mut twin = Twin::new(&mut placer, shape);
        let len = twin.placer.rng.random_range(2..=Formula::MAX_TERMS);
        while twin.terms.len() < len {
            let (rng, count) = (&mut twin.placer.rng, twin.terms.len() as u8);
            let dtype = pick(rng, &types);
            let (function, operands) = pick(rng, &Vec::from_iter(taking(dtype)));
            let any_term = |&dtype: &DType| {
                let fitting =
                    Vec::from_iter((0..count).filter(|&x| twin.formula.dtype(x) == dtype));
                (!fitting.is_empty()).then(|| pick(rng, &fitting))
            };
            let places: Option<Vec<u8>> = operands.iter().map(any_term).collect();
            let allowed = types.contains(&function.result(&operands)?)
                && (!function.divides() || dtype.is_float());
            match (places, twin.placer.rng.random_range(0..8)) {
                (Some(places), 2..) if allowed => twin.apply(function, &places)?,
                (_, kind) if count > 0 && kind == 0 || twin.inputs.len() == Formula::MAX_INPUTS => {
                    twin.constant(dtype)?
                }
                _ => twin.input(dtype, &|rng, _| edge(dtype, rng))?,
            };
        }
        let rng = &mut twin.placer.rng;
        let mut outputs = vec![len as u8 - 1];
        outputs.extend((0..round % Formula::MAX_OUTPUTS).map(|_| rng.random_range(0..len as u8)));
        twin.check(&outputs)?;
    }
    Ok(())
}

/// Every input, and a product for each, is needed until the last few terms.
fn the_most_values_can_be_alive_at_once(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let mut twin = Twin::new(&mut placer, vec![5, 520]);
    let count = Formula::MAX_INPUTS as u8;
    for _ in 0..count {
        twin.input(dtype, &UNIT)?;
    }
    for input in 0..count {
        twin.apply(Pointwise::Mul, &[input, (input + 5) % count])?;
    }
    let last =
        (1..2 * count).try_fold(0, |rest, term| twin.apply(Pointwise::Sub, &[term, rest]))?;
    twin.check(&[last, 2 * count - 1, count - 1])
}
