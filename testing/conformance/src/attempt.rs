//! Every call of the catalogue and every entry, in one form for the cases that make them fail.

use tensor_core::{DType, Result};

use crate::catalogue::{Inputs, canvas, for_f32, window};
use crate::compare::bits;
use crate::placed::{Form, Placed, Placer};
use crate::spec::{Entry, Example, Kernels};
use crate::target::host;

/// The shape of the main operand in a small example of an op.
pub const SMALL: [usize; 3] = [5, 4, 6];

/// How an attempt ended.
pub struct Outcome {
    pub result: Result<()>,
    /// Whether the destinations still hold what they did before.
    pub is_untouched: bool,
}

type Run = Box<dyn Fn(&Inputs<'_>) -> Result<Outcome>>;

/// One call of an op, which makes its inputs and its destinations on the devices that it is given.
pub struct Attempt {
    /// What the op's errors call it.
    pub name: &'static str,
    pub run: Run,
}

/// The catalogue's calls for f32, and [`attempts_of`] the entries.
pub fn attempts(entries: &[Entry]) -> Result<Vec<Attempt>> {
    let mut all = attempts_of(entries)?;
    for (name, op) in for_f32() {
        let run = move |inputs: &Inputs<'_>| {
            let mut to = canvas(inputs.device);
            let before = bits(&to)?;
            let result = op(inputs, window(&mut to, 0)?);
            Ok(Outcome { result, is_untouched: bits(&to)? == before })
        };
        all.push(Attempt { name, run: Box::new(run) });
    }
    Ok(all)
}

/// A few small examples of each entry.
pub fn attempts_of(entries: &[Entry]) -> Result<Vec<Attempt>> {
    let mut all = Vec::new();
    for entry in entries {
        let dtype = if entry.types.contains(&DType::F32) { DType::F32 } else { entry.types[0] };
        let mut placer = Placer::new(host(), dtype);
        for _ in 0..3 {
            let example = small_example(entry, &mut placer)?;
            let mut to = Vec::new();
            for result in example.op.reference(&example.operands(), Kernels::Other)? {
                to.push(placer.destination_of(
                    result.dtype,
                    &result.shape,
                    Form::Rows,
                    &|_, _| 3.0,
                )?);
            }
            let run = move |inputs: &Inputs<'_>| attempt(&example, &to, inputs);
            all.push(Attempt { name: entry.name, run: Box::new(run) });
        }
    }
    Ok(all)
}

/// An example of the shape [`SMALL`] with no empty operand, so that its kernels run.
pub fn small_example(entry: &Entry, placer: &mut Placer) -> Result<Example> {
    loop {
        let example = (entry.example)(placer, &SMALL)?;
        if example.operands.iter().all(|x| !x.values.is_empty()) {
            return Ok(example);
        }
    }
}

fn attempt(example: &Example, to: &[Placed], inputs: &Inputs<'_>) -> Result<Outcome> {
    let x = example.operands.iter().map(|x| x.moved_to(inputs.next_device()));
    let x = x.collect::<Result<Vec<_>>>()?;
    let mut to = to.iter().map(|to| to.moved_to(inputs.device)).collect::<Result<Vec<_>>>()?;
    let (result, mut is_untouched) = (example.op.eager(&Vec::from_iter(&x), &mut to), true);
    for to in &to {
        is_untouched &= to.result("an attempt")? == to.values;
    }
    Ok(Outcome { result, is_untouched })
}
