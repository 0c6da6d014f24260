//! How the suite describes an op: its eager call, its f64 reference and its graph form.

use std::fmt::{self, Debug};

use tensor_core::{DType, Result, View};
use tensor_graph::{Function, Value};

use crate::compare::Near;
use crate::placed::{Placed, Placer, indices_of};

/// An op with its settings, such as an axis.
pub trait Spec: Debug {
    /// Calls the op on the operands `x`, with a destination in `to` for each result.
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()>;

    /// Computes each result from the operands' `values`, with none of the library's kernels.
    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>>;

    /// Adds the op to a function, and returns its results.
    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>>;

    /// Whether every backend must give the CPU's bits, though the reference allows others.
    fn has_the_cpus_bits(&self) -> bool {
        false
    }

    /// Whether the op takes other steps on the CPU than on a device that has the CPU's kernels.
    fn has_a_way_for_the_cpu(&self) -> bool {
        false
    }
}

/// An op's line in its family's `ENTRIES`, which gives the op every case in `cases/ops.rs` and
/// `cases/faults.rs`.
#[derive(Clone, Copy)]
pub struct Entry {
    /// What the op's errors call it.
    pub name: &'static str,
    /// The element types that the op takes.
    pub types: &'static [DType],
    /// The fewest axes that `example` accepts.
    pub least_rank: usize,
    /// Draws settings and operands of the placer's type. The main operand has the given shape.
    pub example: fn(&mut Placer, &[usize]) -> Result<Example>,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// One use of an op.
#[derive(Debug)]
pub struct Example {
    pub op: Box<dyn Spec>,
    pub operands: Vec<Placed>,
}

impl Example {
    pub fn new(op: impl Spec + 'static, operands: impl Into<Vec<Placed>>) -> Example {
        Example { op: Box::new(op), operands: operands.into() }
    }

    pub fn operands(&self) -> Vec<&Placed> {
        self.operands.iter().collect()
    }
}

/// Whose kernels a reference sets its tolerances for.
#[derive(Clone, Copy, Debug)]
pub enum Kernels {
    Cpu,
    Other,
}

impl Kernels {
    /// The error that any backend may have, or a tighter bound that only the CPU is held to.
    pub fn allow(self, anywhere: f64, on_the_cpu: f64) -> f64 {
        match self {
            Kernels::Cpu => anywhere.min(on_the_cpu),
            Kernels::Other => anywhere,
        }
    }
}

/// What one element of a result must be.
#[derive(Clone, Copy, Debug)]
pub enum Want {
    /// Any number within the slack, rounded once to the result's type.
    Near(Near),
    /// This number rounded once to the result's type. A zero must have its sign.
    Exact(f64),
    /// This integer cast to the result's type, which keeps its low bits.
    Integer(i64),
}

impl Want {
    pub fn near(value: f64, slack: f64) -> Want {
        Want::Near(Near { value, slack })
    }

    pub fn value(self) -> f64 {
        match self {
            Want::Near(Near { value, .. }) | Want::Exact(value) => value,
            Want::Integer(value) => value as f64,
        }
    }
}

/// One result of an op, with its elements in row-major order.
pub struct Expected {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<Want>,
}

impl Expected {
    pub fn new(dtype: DType, shape: &[usize], elements: impl IntoIterator<Item = Want>) -> Self {
        Expected { dtype, shape: shape.into(), elements: elements.into_iter().collect() }
    }

    /// The result of an op that turns the elements over `axes` of `x`, in row-major order, into one of `dtype`.
    pub fn over(
        x: &Placed,
        axes: &[usize],
        dtype: DType,
        of_row: &dyn Fn(&[f64]) -> Want,
    ) -> Result<Expected> {
        let (reduced, kept): (Vec<_>, Vec<_>) =
            (0..x.shape.len()).partition(|axis| axes.contains(axis));
        let shape = Vec::from_iter(kept.iter().map(|&axis| x.shape[axis]));
        let len: usize = reduced.iter().map(|&axis| x.shape[axis]).product();
        let rows =
            View::from_slice(&x.shape, &x.values)?.permute([kept, reduced].concat())?.to_vec()?;
        let results =
            (0..shape.iter().product()).map(|row: usize| of_row(&rows[row * len..][..len]));
        Ok(Expected::new(dtype, &shape, results))
    }

    /// The result whose element at each index is `at(index)`, exactly.
    pub fn from_fn(dtype: DType, shape: &[usize], at: impl Fn(&[usize]) -> f64) -> Expected {
        Expected::new(dtype, shape, indices_of(shape).map(|index| Want::Exact(at(&index))))
    }

    /// The result of an op that turns each row of `x` along `axis` into `len` elements of `dtype`.
    pub fn along(
        x: &Placed,
        axis: usize,
        (dtype, len): (DType, usize),
        of_row: &dyn Fn(&[f64]) -> Vec<Want>,
    ) -> Expected {
        let mut shape = x.shape.clone();
        shape[axis] = len;
        let count = |sizes: &[usize]| sizes.iter().product::<usize>();
        let (size, inner) = (x.shape[axis], count(&shape[axis + 1..]));
        let mut elements = vec![Want::Exact(0.0); count(&shape)];
        for row in 0..count(&shape[..axis]) * inner {
            let at = |len: usize, i: usize| (row / inner * len + i) * inner + row % inner;
            let results = of_row(&Vec::from_iter((0..size).map(|i| x.values[at(size, i)])));
            assert_eq!(results.len(), len, "the length of a row of the reference");
            results.into_iter().enumerate().for_each(|(i, want)| elements[at(len, i)] = want);
        }
        Expected { dtype, shape, elements }
    }
}
