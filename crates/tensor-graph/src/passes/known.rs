//! Finding the elements of a small value that depends only on constants and on sizes, while a function is built.

use std::collections::{BTreeSet, HashMap};

use tensor_core::__private::Scalar;
use tensor_core::{AnyTensor, DType, Device, Element, Result, Tensor, with_element};
use tensor_ops::__private::concat::Concat;
use tensor_ops::__private::gather::Gather;
use tensor_ops::__private::reduce::Reduce;
use tensor_ops::backend::{Pointwise, Reduction};

use super::fold;
use super::symbolic::{Arithmetic, Number};
use crate::build::Function;
use crate::ir::{
    AnyOp, Dim, Edge, Geometry, Kind, Module, Node, Positions, SizeValue, Sizes, Type, Value, View,
};

/// The most elements of a value that is followed.
const MOST: usize = 1024;
/// The most nodes that are followed, so that asking about each value of a long chain stays quick.
const MOST_NODES: usize = 256;

/// A value's elements in row-major order, each unless it cannot be known.
type Elements = Vec<Option<Number>>;

impl Function<'_> {
    /// The integers or bools of `x` in row-major order, if they follow from constants on the host and from sizes alone.
    /// Importers use it to turn a tensor that holds a shape into [`Dim`]s. It follows up to 256 nodes, of 1,024 elements each.
    ///
    /// # Errors
    /// Fails if an op on the way does, or if a constant's file cannot be read.
    pub fn known_sizes(&self, x: Value) -> Result<Option<Vec<Dim>>> {
        let is_float = self.dtype(x)?.is_float();
        self.known(x, |number| number.size().filter(|_| !is_float))
    }

    /// As [`Function::known_sizes`], for elements of any type that depend on no symbol.
    ///
    /// # Errors
    /// Fails as that does.
    pub fn known_numbers(&self, x: Value) -> Result<Option<Vec<f64>>> {
        self.known(x, |number| number.plain().map(f64::from_scalar))
    }

    fn known<T>(&self, x: Value, read: impl Fn(Number) -> Option<T>) -> Result<Option<Vec<T>>> {
        self.ty("known", x)?;
        let elements = elements(&self.module.borrow(), x.edge)?;
        Ok(elements.and_then(|all| all.into_iter().map(|number| read(number?)).collect()))
    }
}

fn elements(module: &Module, edge: Edge) -> Result<Option<Elements>> {
    let (mut needed, mut waiting) = (BTreeSet::new(), vec![edge]);
    while let Some(Edge { node, .. }) = waiting.pop() {
        if needed.len() > MOST_NODES || !can_follow(&module.nodes[node]) {
            return Ok(None);
        }
        if needed.insert(node) {
            waiting.extend(&module.nodes[node].inputs);
        }
    }
    let mut known = HashMap::<Edge, Elements>::new();
    for index in needed {
        let node = &module.nodes[index];
        let operand = |x: &Edge| (&module.nodes[x.node].results[x.result], &known[x][..]);
        let operands = Vec::from_iter(node.inputs.iter().map(operand));
        let results = evaluate(module, node, &operands);
        let Some(results) = results.map_err(|error| node.explain(&error, node.title()))? else {
            return Ok(None);
        };
        known.extend(node.edges(index).zip(results));
    }
    Ok(known.remove(&edge))
}

fn can_follow(node: &Node) -> bool {
    let is_small = |ty: &Type| Dim::product(&ty.shape).fixed().is_some_and(|len| len <= MOST);
    node.results.iter().all(|ty| ty.fixed_shape().is_some() && is_small(ty))
        && match &node.kind {
            Kind::Constant(constant) => constant.is_on_host(),
            Kind::View(_) => node.symbols().next().is_none(),
            Kind::Op(op) => !op.draws(),
            _ => false,
        }
}

type Operand<'a> = (&'a Type, &'a [Option<Number>]);

/// The elements of each of the node's results.
fn evaluate(
    module: &Module,
    node: &Node,
    operands: &[Operand<'_>],
) -> Result<Option<Vec<Elements>>> {
    let (ty, arithmetic) = (node.ty(), Arithmetic { nodes: &module.nodes });
    let is_plain = |(_, all): &Operand<'_>| all.iter().all(|x| x.and_then(Number::plain).is_some());
    let only = if let Kind::Constant(constant) = &node.kind {
        plain(constant.scalars()?)
    } else if let Kind::View(view) = &node.kind {
        viewed(operands[0], view, ty)?
    } else if let Some(literal) = node.literal() {
        plain(vec![literal])
    } else if let Some(&SizeValue { size, dtype }) = node.op_as() {
        vec![Number::ratio(size, 1, dtype)]
    } else if let Some(&Positions { first, count }) = node.op_as() {
        (0..count.bound()).map(|i| Number::ratio(first + i, 1, DType::I64)).collect()
    } else if node.symbols().next().is_some() {
        return Ok(None);
    } else if operands.iter().all(is_plain) {
        return Ok(Some(run(node, &node.results, operands)?.into_iter().map(plain).collect()));
    } else if let Some(function) = node.pointwise() {
        mapped(&arithmetic, function, node, operands)?
    } else if node.op_as::<Concat>().is_some() {
        moved(node, operands, operands.len())?
    } else if node.op_as::<Gather>().is_some() && is_plain(&operands[1]) {
        moved(node, operands, 1)?
    } else if let Some(function) = total(node) {
        let all = operands[0].1.iter().copied();
        vec![all.reduce(|a, b| arithmetic.apply(function, &[a, b], ty.dtype)).flatten()]
    } else {
        return Ok(None);
    };
    Ok(Some(vec![only]))
}

fn plain(all: Vec<Scalar>) -> Elements {
    all.into_iter().map(|x| Some(Number::Plain(x))).collect()
}

/// The function that joins two elements, if the node reduces all of them to one.
fn total(node: &Node) -> Option<Pointwise> {
    (Dim::product(&node.ty().shape) == Dim::ONE).then_some(())?;
    match node.op_as::<Reduce<'static>>()?.reduction {
        Reduction::Sum => Some(Pointwise::Add),
        Reduction::Product => Some(Pointwise::Mul),
        Reduction::Min => Some(Pointwise::Minimum),
        Reduction::Max => Some(Pointwise::Maximum),
        _ => None,
    }
}

/// The result of an elementwise op. Its kernel gives the elements that have no symbol.
fn mapped(
    arithmetic: &Arithmetic<'_>,
    function: Pointwise,
    node: &Node,
    operands: &[Operand<'_>],
) -> Result<Elements> {
    let mut all = plain(run(node, &node.results, operands)?.remove(0));
    let wide = operands.iter().map(|&x| viewed(x, &View::Broadcast, node.ty()));
    let wide = wide.collect::<Result<Vec<_>>>()?;
    for (i, result) in all.iter_mut().enumerate() {
        let own = Vec::from_iter(wide.iter().map(|operand| operand[i]));
        if own.iter().any(|x| x.and_then(Number::plain).is_none()) {
            *result = arithmetic.apply(function, &own, node.ty().dtype);
        }
    }
    Ok(all)
}

/// The elements of a view that has the type `to`.
fn viewed((ty, all): Operand<'_>, view: &View, to: &Type) -> Result<Elements> {
    let Some(geometry) = Geometry::packed(&ty.shape).view(view, &to.shape) else {
        return Ok(all.into());
    };
    let located = geometry.locate(&Sizes::default(), all.len())?;
    let mut places = vec![located.offset];
    for (&size, &stride) in located.layout.shape().iter().zip(located.layout.strides()) {
        let along = |first: isize| (0..size as isize).map(move |i| first + i * stride);
        places = places.into_iter().flat_map(along).collect();
    }
    Ok(places.into_iter().map(|place| all[place as usize]).collect())
}

/// The result of an op that only moves the elements of its first `count` operands. The op is run on their places.
fn moved(node: &Node, operands: &[Operand<'_>], count: usize) -> Result<Elements> {
    let (mut all, mut places) = (Vec::new(), Vec::new());
    for &(ty, own) in &operands[..count] {
        let place = |i: usize| Some(Number::Plain(Scalar::Int((all.len() + i) as i64)));
        places.push((
            Type::new(DType::I64, &ty.shape[..]),
            Vec::from_iter((0..own.len()).map(place)),
        ));
        all.extend(own);
    }
    let places = places.iter().map(|(ty, places)| (ty, &places[..]));
    let operands = Vec::from_iter(places.chain(operands[count..].iter().copied()));
    let taken = run(node, &[Type::new(DType::I64, &node.ty().shape[..])], &operands)?.remove(0);
    Ok(taken.into_iter().map(|place| all[i64::from_scalar(place) as usize]).collect())
}

/// Runs the node's op on the host, with 1 for each element that is not a plain number.
fn run(node: &Node, results: &[Type], operands: &[Operand<'_>]) -> Result<Vec<Vec<Scalar>>> {
    let (cpu, op): (_, &AnyOp) = (Device::cpu(), node.op().expect("leaves and views are not run"));
    let tensor = |&(ty, all): &Operand<'_>| {
        let scalars = all.iter().map(|x| x.and_then(Number::plain).unwrap_or(Scalar::Int(1)));
        with_element!(ty.dtype, T => {
            let elements = Vec::from_iter(scalars.map(T::from_scalar));
            Ok(Tensor::from_slice(&cpu, ty.largest()?.shape(), &elements)?.into())
        })
    };
    let tensors = operands.iter().map(tensor).collect::<Result<Vec<AnyTensor>>>()?;
    let inputs = Vec::from_iter(tensors.iter().map(AnyTensor::as_raw));
    // SAFETY: the tensors have the node's types, but that an op which only moves elements may be given i64s for both its
    // operands and its result. An op that succeeds has written its outputs.
    let outputs = unsafe {
        fold::write_new(results, &cpu, &[], &mut |outputs| fold::run(op, &inputs, outputs))
    }?;
    outputs.iter().map(crate::ir::scalars).collect()
}
