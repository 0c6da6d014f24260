//! Reverse-mode gradients. They are ordinary nodes, so they are optimised, planned and differentiated
//! like any others.

mod attention;
mod layers;
mod pointwise;

use std::collections::{HashMap, HashSet};

use tensor_core::{DType, Result, bail};
use tensor_ops::__private::Op;
use tensor_ops::backend::Reduction;

use super::blend::is_half;
use crate::graph::reachable;
use crate::node::{Kind, Node, Slice, View, inverse};
use crate::{Dim, Function, Value};

/// One node of the forward pass, while its rule runs.
struct Rule<'a, 'm> {
    f: &'a Function<'m>,
    inputs: Vec<Value>,
    output: Value,
    /// The gradient with respect to the output.
    gradient: Value,
}

/// The way back from `y` to `xs`.
pub(super) struct Backward<'a, 'm> {
    f: &'a Function<'m>,
    y: Value,
    xs: &'a [Value],
    /// For each node, whether it is on the way.
    wanted: Vec<bool>,
}

impl<'a, 'm> Backward<'a, 'm> {
    pub fn new(f: &'a Function<'m>, y: Value, xs: &'a [Value]) -> Result<Self> {
        Ok(Backward { f, y, xs, wanted: f.between(y, xs)? })
    }

    /// The float type of least range on the way.
    pub fn narrowest(&self) -> DType {
        let nodes = &self.f.module.borrow().nodes;
        let met = nodes.iter().zip(&self.wanted).filter(|x| *x.1).map(|x| x.0.ty.dtype);
        met.min_by_key(|&dtype| (dtype != DType::F16, dtype.size())).unwrap_or(DType::F32)
    }

    /// The gradient for each of `xs` that one reaches, given that `y` has the gradient `seed`. `whole` is
    /// called with each such value and its gradient, as soon as that has been added.
    pub fn run(
        &self,
        seed: Value,
        whole: &mut dyn FnMut(Value, Value) -> Result<()>,
    ) -> Result<Vec<Option<Value>>> {
        let Backward { f, y, xs, wanted } = self;
        // A sum of several shares is f32 for a half type, until the last has joined it.
        let (mut sums, asked) = (HashMap::from([(y.index, seed)]), HashSet::<_>::from_iter(*xs));
        for index in (0..=y.index).rev().filter(|&index| wanted[index]) {
            let Some(sum) = sums.get_mut(&index) else { continue };
            let (node, inputs) = {
                let nodes = &f.module.borrow().nodes;
                (
                    nodes[index].clone(),
                    Vec::from_iter(nodes[index].inputs.iter().map(|&input| nodes[input].origin)),
                )
            };
            *sum = f.cast(*sum, node.ty.dtype)?;
            let gradient = *sum;
            if asked.contains(&node.origin) {
                whole(node.origin, gradient)?;
            }
            let wanted = Vec::from_iter(node.inputs.iter().map(|&input| wanted[input]));
            if wanted.contains(&true) {
                let rule = Rule { f, inputs, output: node.origin, gradient };
                rule.apply(&node, &wanted, &mut sums)
                    .map_err(|error| error.within(format_args!("gradients: {}", node.title())))?;
            }
        }
        Ok(xs.iter().map(|x| sums.get(&x.index).copied()).collect())
    }
}

/// Gradients, with the feature `train`.
impl Function<'_> {
    /// The same elements, through which no gradient flows. Fails if `x` is from an unrelated module.
    pub fn detach(&self, x: Value) -> Result<Value> {
        self.view(View::Detached, x, |ty| Ok(ty.shape.clone()))
    }

    /// The gradient of `y` with respect to each of `xs`, which may be any float values. It is zeros for
    /// one that `y` does not depend on. A gradient can be differentiated again.
    ///
    /// A [copy](Function::copy) passes the gradient on, and [`detach`](Function::detach) stops it:
    ///
    /// ```
    /// # use tensor_core::{Device, View};
    /// # let mut module = tensor_graph::Module::new();
    /// # let f = module.function("f")?;
    /// let x = f.placeholder::<f64>("x", ())?;
    /// let y = f.mul(x, 2.0)?;
    /// let (z, stopped) = (f.copy(y)?, f.detach(y)?);
    /// let gradients = [f.gradients(z, &[x, y])?, f.gradients(stopped, &[x])?].concat();
    /// let each = gradients.iter().map(|&g| f.reshape(g, [1])).collect::<Result<Vec<_>, _>>()?;
    /// f.output("gradients", f.concat(&each, 0)?)?;
    ///
    /// let mut context = module.compile(&Device::cpu())?.context()?;
    /// context.bind(x, View::from_slice([], &[5.0])?)?;
    /// assert_eq!(context.run("f")?.get::<f64>("gradients")?.as_slice()?, [2.0, 1.0, 0.0]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    ///
    /// Fails, naming the node, if `y` is not a float scalar, if one of `xs` is not a float, or if the way
    /// between them leads through a [`CustomOp`](crate::CustomOp) with no rule.
    pub fn gradients(&self, y: Value, xs: &[Value]) -> Result<Vec<Value>> {
        let or_zeros =
            |(sum, &x): (Option<Value>, _)| sum.map_or_else(|| self.filled_like(x, 0.0), Ok);
        let reached =
            Backward::new(self, y, xs)?.run(self.filled_like(y, 1.0)?, &mut |_, _| Ok(()))?;
        reached.into_iter().zip(xs).map(or_zeros).collect()
    }

    /// For each node, whether a gradient flows through it from `y` to one of `xs`.
    fn between(&self, y: Value, xs: &[Value]) -> Result<Vec<bool>> {
        let module = self.module.borrow();
        let node = module.node("gradients", y)?;
        if node.ty.shape.iter().any(|&size| size != Dim::ONE) {
            bail!(
                Shape,
                "gradients: {} is {}, and must be a scalar: take its sum or its mean",
                node.title(),
                node.ty
            );
        }
        let mut depends = vec![false; module.nodes.len()];
        for &value in xs.iter().chain([&y]) {
            let node = module.node("gradients", value)?;
            if !node.ty.dtype.is_float() {
                bail!(
                    DType,
                    "gradients: {} is {}, and only floats have gradients",
                    node.title(),
                    node.ty
                );
            }
        }
        xs.iter().for_each(|x| depends[x.index] = true);
        for (index, node) in module.nodes.iter().enumerate() {
            let passes =
                node.ty.dtype.is_float() && !matches!(node.kind, Kind::View(View::Detached));
            depends[index] |= passes && node.inputs.iter().any(|&input| depends[input]);
        }
        Ok(reachable(&module.nodes, [y.index])
            .into_iter()
            .zip(depends)
            .map(|(a, b)| a && b)
            .collect())
    }

    fn filled_like(&self, x: Value, value: f64) -> Result<Value> {
        self.full(self.shape(x)?, self.dtype(x)?, value)
    }

    /// `x`, as f32 if it is of a half type.
    pub(super) fn widened(&self, x: Value) -> Result<Value> {
        if is_half(self.dtype(x)?) { self.cast(x, DType::F32) } else { Ok(x) }
    }

    /// Undoes a broadcast to the shape of `x`.
    fn sum_to(&self, x: Value, shape: &[Dim]) -> Result<Value> {
        let wide = self.shape(x)?;
        if wide == shape {
            return Ok(x);
        }
        let added = wide.len() - shape.len();
        let spread =
            (0..wide.len()).filter(|&axis| axis < added || shape[axis - added] != wide[axis]);
        self.reshape(self.sum(x, &Vec::from_iter(spread)[..])?, shape)
    }

    /// A reduction that leaves its axes, with size 1.
    fn reduce_keeping(&self, reduction: Reduction, x: Value, axes: u8) -> Result<Value> {
        self.reshape(self.reduce(reduction, x, axes)?, kept_shape(&self.shape(x)?, axes))
    }

    fn reduce_last(&self, reduction: Reduction, x: Value) -> Result<Value> {
        self.reduce_keeping(reduction, x, 1 << (self.shape(x)?.len() - 1))
    }
}

fn kept_shape(shape: &[Dim], axes: u8) -> Vec<Dim> {
    shape
        .iter()
        .enumerate()
        .map(|(axis, &size)| if axes >> axis & 1 == 1 { Dim::ONE } else { size })
        .collect()
}

impl Rule<'_, '_> {
    /// Adds the node's share to the gradient of each input that is `wanted`.
    fn apply(&self, node: &Node, wanted: &[bool], sums: &mut HashMap<usize, Value>) -> Result<()> {
        let (f, x, g) = (self.f, self.inputs[0], self.gradient);
        let so_far = sums.get(&x.index).copied();
        let base = || so_far.map_or_else(|| f.filled_like(x, 0.0), Ok);
        // These two touch only a part of the sum, which a program then updates in place. It is wide,
        // since a half type would stop growing after a few hundred shares.
        let updated = match node.kind {
            Kind::View(View::Slice(slice)) => Some(match so_far {
                None => f.put_slice(base()?, slice, g)?,
                Some(sum) => {
                    let sum = f.widened(sum)?;
                    let before = f.take_slice(sum, slice, node.ty.shape[slice.axis])?;
                    f.put_slice(sum, slice, f.add(before, f.widened(g)?)?)?
                }
            }),
            Kind::Op(Op::Gather { axis, .. }) => {
                Some(f.scatter_add(f.widened(base()?)?, axis, self.inputs[1], f.widened(g)?)?)
            }
            _ => None,
        };
        if let Some(sum) = updated {
            sums.insert(x.index, sum);
            return Ok(());
        }
        for ((&input, share), _) in
            self.inputs.iter().zip(self.shares(node)?).zip(wanted).filter(|x| *x.1)
        {
            let Some(share) = share else { continue };
            let (share, dtype) = (f.sum_to(share, &f.shape(input)?)?, f.dtype(input)?);
            let sum = match sums.get(&input.index) {
                None => f.cast(share, dtype)?,
                Some(&sum) => {
                    let sum = f.widened(sum)?;
                    f.add(sum, f.cast(share, f.dtype(sum)?)?)?
                }
            };
            sums.insert(input.index, sum);
        }
        Ok(())
    }

    /// The gradient for each input, perhaps broadcast or wider than the input's type.
    fn shares(&self, node: &Node) -> Result<Vec<Option<Value>>> {
        let (f, x, g) = (self.f, self.inputs[0], self.gradient);
        let all = |shares: Vec<Value>| shares.into_iter().map(Some).collect();
        Ok(match &node.kind {
            Kind::View(View::Detached) => Vec::new(),
            Kind::View(View::Reshape) => vec![Some(f.reshape(g, f.shape(x)?)?)],
            Kind::View(View::Permute(axes)) => vec![Some(f.permute(g, inverse(axes))?)],
            Kind::View(View::Same | View::Broadcast) => vec![Some(g)],
            Kind::WriteSlice(slice) => {
                let part = self.inputs[1];
                let rest = f.put_slice(g, *slice, f.filled_like(part, 0.0)?)?;
                all(vec![rest, f.take_slice(g, *slice, f.shape(part)?[slice.axis])?])
            }
            &Kind::Op(Op::Concat { axis }) => {
                let mut first = Dim::ZERO;
                let part = |&input: &Value| {
                    let (slice, count) = (Slice { axis, first, step: 1 }, f.shape(input)?[axis]);
                    first = first + count;
                    f.take_slice(g, slice, count)
                };
                all(self.inputs.iter().map(part).collect::<Result<_>>()?)
            }
            &Kind::Op(Op::ScatterAdd { axis }) => {
                vec![Some(g), None, Some(f.gather(g, axis, self.inputs[1])?)]
            }
            Kind::Matmul(_) => all(self.matmul()?),
            Kind::Pointwise(function) => self.widened()?.pointwise(*function)?,
            &Kind::Op(Op::Reduce { reduction, axes }) => {
                all(vec![self.widened()?.reduction(reduction, axes)?])
            }
            &Kind::Op(Op::Softmax { axis, log }) => all(vec![self.widened()?.softmax(axis, log)?]),
            &Kind::Op(Op::Norm { epsilon }) => all(self.widened()?.norm(epsilon)?),
            &Kind::Op(Op::Rotary { interleaved }) => all(self.widened()?.rotary(interleaved)?),
            &Kind::Op(Op::Attention { causal, scale }) => {
                all(self.widened()?.attention(causal, scale, is_half(node.ty.dtype))?)
            }
            Kind::Custom(custom) => {
                let shares = custom.0.gradients(f, &self.inputs, self.output, g)?;
                if shares.len() != self.inputs.len() {
                    bail!(
                        InvalidArgument,
                        "its rule gave {} gradients for {} inputs",
                        shares.len(),
                        self.inputs.len()
                    );
                }
                for (&input, share) in self.inputs.iter().zip(&shares) {
                    let given = share.map(|share| f.ty("its rule", share)).transpose()?;
                    given.map_or(Ok(()), |given| {
                        f.module.borrow().nodes[input.index].check_type("its rule", &given)
                    })?;
                }
                shares
            }
            _ => bail!(Unsupported, "it has no rule"),
        })
    }

    /// The same, with half types as f32, so that a rule of many steps rounds once.
    fn widened(&self) -> Result<Self> {
        let inputs =
            self.inputs.iter().map(|&input| self.f.widened(input)).collect::<Result<_>>()?;
        Ok(Rule {
            f: self.f,
            inputs,
            output: self.f.widened(self.output)?,
            gradient: self.f.widened(self.gradient)?,
        })
    }
}
