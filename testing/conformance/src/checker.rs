//! Checking an op against its reference: eagerly, in a graph, and its gradient.

use std::ops::{Deref, DerefMut};

use rand::RngExt;
use tensor_core::{DType, Device, Result, with_element};
use tensor_graph::{Context, Dim, Function, Module, Value};

use crate::Target;
use crate::compare::{assert_same, doubles, rounded, total, traffic, wrapped};
use crate::placed::{Form, Placed, Placer, UNWRITTEN};
use crate::spec::{Example, Expected, Kernels, Spec, Want};

/// The step of a central difference.
const STEP: f64 = 1e-6;

/// A [`Placer`] on a new device of a target, which checks ops there.
pub struct Checker {
    placer: Placer,
    target: Target,
    /// CPU devices of one thread and of two, which take turns to repeat each op.
    twins: [Device; 2],
}

impl Deref for Checker {
    type Target = Placer;

    fn deref(&self) -> &Placer {
        &self.placer
    }
}

impl DerefMut for Checker {
    fn deref_mut(&mut self) -> &mut Placer {
        &mut self.placer
    }
}

impl Checker {
    pub fn new(target: Target, dtype: DType) -> Result<Checker> {
        let twins = [target.host_with(1)?, target.host_with(2)?];
        Ok(Checker { placer: Placer::new(target.open()?, dtype), target, twins })
    }

    fn kernels(&self) -> Kernels {
        if self.target.has_the_cpus_kernels() { Kernels::Cpu } else { Kernels::Other }
    }

    fn destinations(&mut self, expected: &[Expected]) -> Result<Vec<Placed>> {
        let one = |result: &Expected| {
            let form = Form::any(&mut self.rng);
            self.destination_of(result.dtype, &result.shape, form, &UNWRITTEN)
        };
        expected.iter().map(one).collect()
    }

    /// Checks that the eager op gives the reference's results in destinations of any strides, writes
    /// nothing around them and transfers nothing. Where the op must have the CPU's bits, it must
    /// also agree with a CPU of fewer threads that writes at another alignment.
    pub fn check(&mut self, op: &dyn Spec, x: &[&Placed]) -> Result<()> {
        let expected = op.reference(x, self.kernels())?;
        let mut to = self.destinations(&expected)?;
        let case = &format!("{op:?} of {x:?} to {to:?}");
        let before = traffic(&self.device);
        op.eager(x, &mut to).map_err(|error| error.within(case))?;
        assert_eq!(traffic(&self.device), before, "{case}: transfers");
        let bits = assert_results(&to, &expected, case)?;
        let takes_the_same_steps = self.target.is_cpu() || !op.has_a_way_for_the_cpu();
        if !(self.target.has_the_cpus_kernels() && takes_the_same_steps || op.has_the_cpus_bits()) {
            return Ok(());
        }
        self.twins.reverse();
        let (twin, shift) = (&self.twins[0], self.placer.rng.random_range(1..4));
        let x = x.iter().map(|x| x.moved_to(twin)).collect::<Result<Vec<_>>>()?;
        let mut to = to.iter().map(|to| to.blank_on(twin, shift)).collect::<Result<Vec<_>>>()?;
        op.eager(&Vec::from_iter(&x), &mut to)?;
        for (bits, to) in bits.iter().zip(&to) {
            assert_same(bits, &to.result_bits(case)?, &format!("{case}, against another CPU"));
        }
        Ok(())
    }

    /// Checks the eager op with packed operands and destinations, both aligned and not, and that the address
    /// changes no bit.
    pub fn check_at_two_addresses(&mut self, op: &dyn Spec, x: &[&Placed]) -> Result<()> {
        let expected = op.reference(x, self.kernels())?;
        let case = &format!("{op:?} of {x:?}");
        let mut bits_in = |form: Form| {
            let copy = |x: &&Placed| self.operand(x.dtype(), &x.shape, form, &|_, i| x.values[i]);
            let x = x.iter().map(copy).collect::<Result<Vec<_>>>()?;
            let blank = |to: &Expected| self.destination_of(to.dtype, &to.shape, form, &UNWRITTEN);
            let mut to = expected.iter().map(blank).collect::<Result<Vec<_>>>()?;
            op.eager(&Vec::from_iter(&x), &mut to).map_err(|error| error.within(case))?;
            assert_results(&to, &expected, &format!("{case}, as {form:?}"))
                .map(|bits| bits.concat())
        };
        assert_same(&bits_in(Form::Misaligned)?, &bits_in(Form::Rows)?, case);
        Ok(())
    }

    /// [`Checker::check`] for an example.
    pub fn check_example(&mut self, example: Example) -> Result<()> {
        self.check(&*example.op, &example.operands())
    }

    /// Checks that a graph gives the reference's results, where every axis of the operands that has
    /// the size `symbolic` is a symbol. The op runs in the work memory that was planned for it.
    pub fn check_in_graph(&mut self, op: &dyn Spec, x: &[&Placed], symbolic: usize) -> Result<()> {
        let mut context = self.bound(x, symbolic, &|f, inputs| op.graph(f, inputs))?;
        let outputs = context.run("f")?;
        let expected = op.reference(x, self.kernels())?;
        let mut to = self.destinations(&expected)?;
        let case = &format!("{op:?} of {x:?} in a graph");
        for (index, to) in to.iter_mut().enumerate() {
            with_element!(to.dtype(), T => {
                let output = outputs.get::<T>(&index.to_string())?;
                assert_eq!(output.shape(), to.shape, "{case}: the shape of result {index}");
                output.copy_into(to.view_mut())?;
            });
        }
        assert_results(&to, &expected, case).map(drop)
    }

    /// Checks the gradient by each f64 operand against central differences of the reference, along
    /// random directions. What is differentiated is a weighted sum of the op's f64 results.
    pub fn check_gradients(&mut self, mut example: Example, symbolic: usize) -> Result<()> {
        let is_f64 = |&index: &usize| example.operands[index].dtype() == DType::F64;
        let floats = Vec::from_iter((0..example.operands.len()).filter(is_f64));
        // Random values from 0.25 to 2 in size are off every kink. Only `log` and its like need
        // them to be positive.
        for signed in [true, false] {
            for &index in &floats {
                let shape = example.operands[index].shape.clone();
                example.operands[index] =
                    self.operand(DType::F64, &shape, Form::Rows, &|rng, _| {
                        rng.random_range(0.25..2.0)
                            * if signed && rng.random() { -1.0 } else { 1.0 }
                    })?;
            }
            if reference_score(&example)?.is_finite() {
                break;
            }
        }
        let mut context = self.bound(&example.operands(), symbolic, &|f, inputs| {
            let by = Vec::from_iter(floats.iter().map(|&index| inputs[index]));
            f.gradients(graph_score(f, &example.op.graph(f, inputs)?)?, &by)
        })?;
        let outputs = context.run("f")?;
        for (output, &index) in floats.iter().enumerate() {
            let gradient = doubles(outputs.get::<f64>(&output.to_string())?)?;
            let start = example.operands[index].values.clone();
            assert_eq!(gradient.len(), start.len(), "{example:?}: the gradient by operand {index}");
            for _ in 0..3 {
                let way = Vec::from_iter(start.iter().map(|_| self.rng.random_range(-1.0..1.0f64)));
                let mut score_at = |step: f64| {
                    let moved = start.iter().zip(&way).map(|(x, way)| x + step * way);
                    example.operands[index].values = moved.collect();
                    reference_score(&example)
                };
                let want = (score_at(STEP)? - score_at(-STEP)?) / (2.0 * STEP);
                let terms = || gradient.iter().zip(&way).map(|(slope, way)| slope * way);
                let (got, slack) = (total(terms()), 1e-6 * (1.0 + total(terms().map(f64::abs))));
                let is_near = (got - want).abs() <= slack;
                assert!(is_near, "{example:?}: a slope by operand {index} is {got}, not {want}");
            }
            example.operands[index].values = start;
        }
        Ok(())
    }

    /// A context with `x` bound, for a function `f` whose outputs are named by their numbers.
    fn bound(&self, x: &[&Placed], symbolic: usize, outputs: Outputs<'_>) -> Result<Context> {
        let (mut module, n) = (Module::new(), Dim::symbol("n", symbolic + 3)?);
        let f = module.function("f")?;
        let placeholder = |(index, x): (usize, &&Placed)| {
            let dim = |&size: &usize| if size == symbolic { n } else { size.into() };
            let (name, shape) = (format!("x{index}"), Vec::from_iter(x.shape.iter().map(dim)));
            with_element!(x.dtype(), T => f.placeholder::<T>(&name, &shape[..]))
        };
        let inputs = x.iter().enumerate().map(placeholder).collect::<Result<Vec<_>>>()?;
        for (index, output) in outputs(&f, &inputs)?.into_iter().enumerate() {
            f.output(&index.to_string(), output)?;
        }
        let mut context = module.compile(&self.device)?.context()?;
        for (input, x) in inputs.into_iter().zip(x) {
            with_element!(x.dtype(), T => context.bind(input, x.view::<T>()))?;
        }
        Ok(context)
    }
}

/// Builds a function's outputs from its inputs.
type Outputs<'a> = &'a dyn Fn(&Function<'_>, &[Value]) -> Result<Vec<Value>>;

/// The sum of the f64 results' elements, where the one at position `i` has the weight `sin(i + 1)`.
fn graph_score(f: &Function<'_>, results: &[Value]) -> Result<Value> {
    let mut score = f.full((), DType::F64, 0.0)?;
    for &result in results {
        if f.dtype(result)? == DType::F64 {
            let count = f.shape(result)?.into_iter().fold(Dim::from(1), |count, size| count * size);
            let weights = f.sin(f.cast(f.positions(1, count)?, DType::F64)?)?;
            score = f.add(score, f.sum(f.mul(f.reshape(result, [count])?, weights)?, ..)?)?;
        }
    }
    Ok(score)
}

/// The same sum as [`graph_score`], of the reference's results.
fn reference_score(example: &Example) -> Result<f64> {
    let results = example.op.reference(&example.operands(), Kernels::Other)?;
    let floats = results.iter().filter(|result| result.dtype == DType::F64);
    let elements = floats.flat_map(|result| result.elements.iter().enumerate());
    Ok(total(elements.map(|(i, want)| want.value() * (i as f64 + 1.0).sin())))
}

/// Checks each destination and its surroundings, and returns the bits of each.
fn assert_results(to: &[Placed], expected: &[Expected], case: &str) -> Result<Vec<Vec<u64>>> {
    let one = |(to, Expected { dtype, elements, .. }): (&Placed, &Expected)| {
        let (values, bits) = (to.result(case)?, to.spread_bits(&to.shape)?);
        assert_eq!(values.len(), elements.len(), "{case}: the length of the reference");
        for (i, (&got, &want)) in values.iter().zip(elements).enumerate() {
            let fits = match want {
                Want::Near(near) => near.admits(*dtype, got),
                Want::Exact(value) if value.is_nan() && dtype.is_float() => got.is_nan(),
                Want::Exact(value) => got.to_bits() == rounded(*dtype, value).to_bits(),
                Want::Integer(value) => bits[i] == wrapped(*dtype, value),
            };
            assert!(fits, "{case}: {dtype} element {i} is {got:e}, not {want:?}");
        }
        Ok(bits)
    };
    to.iter().zip(expected).map(one).collect()
}
