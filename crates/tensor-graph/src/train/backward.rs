//! Reverse-mode gradients. They are ordinary nodes, so they are optimised, planned and differentiated
//! like any others. Each op's own rule is beside the method that adds it.

use std::collections::{HashMap, HashSet};

use tensor_core::op::Shape;
use tensor_core::{DType, Result, bail};

use crate::build::{Backprop, Function, rule_of};
use crate::ir::{Dim, Edge, Kind, Node, PerEdge, Value, View, inverse, reachable};

impl Function<'_> {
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
    /// # Errors
    /// Fails, naming the node, if `y` is not a float scalar, if one of `xs` is not a float, or if
    /// the way between them leads through a [`CustomOp`](crate::CustomOp) with no rule.
    pub fn gradients(&self, y: Value, xs: &[Value]) -> Result<Vec<Value>> {
        let or_zeros =
            |(sum, &x): (Option<Value>, _)| sum.map_or_else(|| self.filled_like(x, 0.0), Ok);
        let reached =
            Backward::new(self, y, xs)?.run(self.filled_like(y, 1.0)?, &mut |_, _| Ok(()))?;
        reached.into_iter().zip(xs).map(or_zeros).collect()
    }
}

/// The backward pass from `y` to `xs`.
pub(super) struct Backward<'a, 'm> {
    f: &'a Function<'m>,
    y: Value,
    xs: &'a [Value],
    /// For each edge, whether a gradient flows through it from `y` to one of `xs`.
    wanted: PerEdge<bool>,
    /// The gradient that each edge has been given so far. For a half type, a sum of several terms is f32
    /// until the last has joined it.
    sums: HashMap<Edge, Value>,
}

impl<'a, 'm> Backward<'a, 'm> {
    /// Fails unless `y` is a float scalar, and each of `xs` holds floats.
    pub fn new(f: &'a Function<'m>, y: Value, xs: &'a [Value]) -> Result<Self> {
        let module = f.module.borrow();
        if let ty = f.ty("gradients", y)?
            && ty.shape.iter().any(|&size| size != Dim::ONE)
        {
            let title = module.nodes[y.edge.node].title();
            bail!(
                Shape,
                "gradients: {title} is {ty}, and must be a scalar: take its sum or its mean"
            );
        }
        for &value in xs.iter().chain([&y]) {
            if let ty = f.ty("gradients", value)?
                && !ty.dtype.is_float()
            {
                let title = module.nodes[value.edge.node].title();
                bail!(DType, "gradients: {title} is {ty}, and only floats have gradients");
            }
        }
        Ok(Backward { f, y, xs, wanted: between(&module.nodes, y, xs), sums: HashMap::new() })
    }

    /// The float type of least range on the way.
    pub fn narrowest(&self) -> DType {
        let nodes = &self.f.module.borrow().nodes;
        let edges =
            nodes.iter().enumerate().flat_map(|(index, node)| node.edges(index).zip(&node.results));
        let met = edges.filter(|&(edge, _)| self.wanted[edge]).map(|(_, ty)| ty.dtype);
        met.min_by_key(|&dtype| (dtype != DType::F16, dtype.size())).unwrap_or(DType::F32)
    }

    /// The gradient for each of `xs` that one reaches, given that `y` has the gradient `seed`. `whole` is
    /// called with each such value and its gradient, as soon as that has been added.
    pub fn run(
        mut self,
        seed: Value,
        whole: &mut dyn FnMut(Value, Value) -> Result<()>,
    ) -> Result<Vec<Option<Value>>> {
        let (f, asked) = (self.f, HashSet::<_>::from_iter(self.xs));
        self.sums.insert(self.y.edge, seed);
        for index in (0..=self.y.edge.node).rev() {
            let is_reached = |edge| self.wanted[edge] && self.sums.contains_key(&edge);
            if !f.module.borrow().nodes[index].edges(index).any(is_reached) {
                continue;
            }
            let node = f.module.borrow().nodes[index].clone();
            for (edge, ty) in node.edges(index).zip(&node.results) {
                let Some(sum) = self.sums.get_mut(&edge) else { continue };
                *sum = f.cast(*sum, ty.dtype)?;
                if let value = node.origin.result(edge.result)
                    && asked.contains(&value)
                {
                    whole(value, *sum)?;
                }
            }
            if node.inputs.iter().any(|&input| self.wanted[input]) {
                self.pass_back(index, &node)
                    .map_err(|error| error.within(format_args!("gradients: {}", node.title())))?;
            }
        }
        Ok(self.xs.iter().map(|x| self.sums.get(&x.edge).copied()).collect())
    }

    /// Runs the node's rule, and adds what that gives to the gradient of each input that is wanted.
    fn pass_back(&mut self, index: usize, node: &Node) -> Result<()> {
        let (f, value) = (self.f, |edge| self.f.module.borrow().value(edge));
        let gradient = |edge| {
            self.sums.get(&edge).copied().map_or_else(|| f.filled_like(value(edge), 0.0), Ok)
        };
        let backprop = Backprop {
            f,
            inputs: node.inputs.iter().copied().map(value).collect(),
            outputs: node.edges(index).map(value).collect(),
            gradients: node.edges(index).map(gradient).collect::<Result<_>>()?,
            so_far: self.sums.get(&node.inputs[0]).copied(),
        };
        let (gradients, accumulates) = match (&node.kind, node.op().and_then(rule_of)) {
            (Kind::View(view), _) => {
                (vec![through_view(view, &backprop)?], matches!(view, View::Slice(_)))
            }
            (_, Some(rule)) => (rule.gradients(&backprop)?, rule.accumulates()),
            _ => bail!(Unsupported, "it has no rule"),
        };
        for (number, (&input, gradient)) in backprop.inputs.iter().zip(gradients).enumerate() {
            let Some(gradient) = gradient.filter(|_| self.wanted[input.edge]) else { continue };
            let is_sum = accumulates && number == 0;
            let (shape, given) = (f.shape(input)?, f.shape(gradient)?);
            if given != shape && (is_sum || !Shape::broadcasts_to(&shape, &given)) {
                bail!(Shape, "its rule gave {given:?} for operand {number}, which is {shape:?}");
            }
            if is_sum {
                self.sums.insert(input.edge, gradient);
            } else {
                self.add_term(input, gradient)?;
            }
        }
        Ok(())
    }

    /// Adds a term to the gradient of `x`. It may be broadcast, or wider than the type of `x`.
    fn add_term(&mut self, x: Value, term: Value) -> Result<()> {
        let (f, term) = (self.f, self.f.sum_to(term, &self.f.shape(x)?)?);
        let sum = match self.sums.get(&x.edge) {
            None => f.cast(term, f.dtype(x)?)?,
            Some(&sum) => {
                let sum = f.widened(sum)?;
                f.add(sum, f.cast(term, f.dtype(sum)?)?)?
            }
        };
        self.sums.insert(x.edge, sum);
        Ok(())
    }
}

/// For each edge, whether `y` needs its node and it depends on one of `xs` through floats alone.
fn between(nodes: &[Node], y: Value, xs: &[Value]) -> PerEdge<bool> {
    let (needed, sources) =
        (reachable(nodes, [y.edge]), HashSet::<_>::from_iter(xs.iter().map(|x| x.edge)));
    let mut wanted = PerEdge::default();
    for (index, node) in nodes.iter().enumerate() {
        let passes =
            node.kind != Kind::View(View::Detached) && node.inputs.iter().any(|&x| wanted[x]);
        wanted.push(node.edges(index).zip(&node.results).map(|(edge, ty)| {
            needed[index] && (sources.contains(&edge) || passes && ty.dtype.is_float())
        }));
    }
    wanted
}

/// The gradient of a view's input. That of a slice includes the gradient so far, of which it changes only
/// a part, so that a program can update it in place.
fn through_view(view: &View, node: &Backprop<'_, '_>) -> Result<Option<Value>> {
    let (f, x, g) = (node.f, node.inputs[0], node.gradient());
    Ok(Some(match (view, node.so_far) {
        (View::Detached, _) => return Ok(None),
        (View::Same | View::Broadcast, _) => g,
        (View::Reshape, _) => f.reshape(g, f.shape(x)?)?,
        (View::Permute(axes), _) => f.permute(g, inverse(axes))?,
        (&View::Slice(slice), None) => f.put_slice(f.filled_like(x, 0.0)?, slice, g)?,
        (&View::Slice(slice), Some(sum)) => {
            // The sum is wide, since a half type would stop growing after a few hundred terms.
            let sum = f.widened(sum)?;
            let before = f.take_slice(sum, slice, f.shape(g)?[slice.axis])?;
            f.put_slice(sum, slice, f.add(before, f.widened(g)?)?)?
        }
    }))
}
