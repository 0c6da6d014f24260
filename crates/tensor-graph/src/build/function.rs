//! The builder of a function, and how it adds a node.

use std::cell::{Cell, Ref, RefCell};
use std::fmt;

use tensor_core::__private::axis_of;
use tensor_core::op::Results;
use tensor_core::{DType, Element, Result, bail};

use crate::ir::{
    AnyOp, ConstantData, Definition, Dim, IntoShape, Kind, MAX_INPUTS, Module, Type, Value,
    with_distinct_names, without_name,
};

/// Adds nodes to one function of a [`Module`]. Its methods take `&self`, so that calls can nest.
///
/// Each op computes what the eager op of its name does, and is checked as it is added. Besides the
/// errors of that op, it fails for a value from an unrelated module. An error names the node and its
/// operands' types, and leaves the function usable.
pub struct Function<'m> {
    pub(crate) module: RefCell<&'m mut Module>,
    pub(crate) index: usize,
    /// Whether a method that the user called is adding its nodes, through other methods.
    in_call: Cell<bool>,
}

/// The ways to get a builder.
impl Module {
    /// Adds an empty function, and returns its builder.
    ///
    /// # Errors
    /// Fails if the name is taken.
    pub fn function(&mut self, name: &str) -> Result<Function<'_>> {
        let index = self.add_function(Definition::default().named(name))?;
        Ok(Function::new(self, index))
    }

    /// The builder of a function that exists.
    ///
    /// # Errors
    /// Fails if none has the name.
    pub fn edit_function(&mut self, name: &str) -> Result<Function<'_>> {
        let index = self.place_of(name)?;
        Ok(Function::new(self, index))
    }

    /// Adds a copy of the function `name`, and returns its builder. Changing either leaves the
    /// other alone.
    ///
    /// # Errors
    /// Fails if there is no such function, or if `new_name` is taken.
    pub fn clone_function(&mut self, name: &str, new_name: &str) -> Result<Function<'_>> {
        let copy = self.functions[self.place_of(name)?].clone().named(new_name);
        let index = self.add_function(copy)?;
        Ok(Function::new(self, index))
    }
}

impl<'m> Function<'m> {
    fn new(module: &'m mut Module, index: usize) -> Self {
        Function { module: RefCell::new(module), index, in_call: Cell::new(false) }
    }

    /// From now on, the builder adds a model as it is evaluated: `dropout` does nothing, `batch_norm_training` uses its running
    /// statistics and leaves them alone, and [`state`](Function::state) gives the state that an earlier function has made
    /// under that name. So one definition of a model builds both functions.
    #[must_use]
    pub fn evaluating(self) -> Self {
        self.module.borrow_mut().functions[self.index].evaluates = true;
        self
    }

    /// Whether the builder is [evaluating](Function::evaluating).
    pub fn is_evaluating(&self) -> bool {
        self.module.borrow().functions[self.index].evaluates
    }

    /// [`Module::placeholder`].
    ///
    /// # Errors
    /// Fails as [`Module::placeholder`] does.
    pub fn placeholder<T: Element>(&self, name: &str, shape: impl IntoShape) -> Result<Value> {
        let shape = shape.into_shape();
        self.module.borrow_mut().placeholder::<T>(name, shape)
    }

    /// [`Module::constant`].
    ///
    /// # Errors
    /// Fails as [`Module::constant`] does.
    pub fn constant(&self, name: &str, tensor: impl Into<ConstantData>) -> Result<Value> {
        let tensor = tensor.into();
        self.module.borrow_mut().constant(name, tensor)
    }

    /// [`Module::state`].
    ///
    /// # Errors
    /// Fails as [`Module::state`] does.
    pub fn state<T: Element>(&self, name: &str, shape: impl AsRef<[usize]>) -> Result<Value> {
        let (shape, evaluates, mut module) =
            (shape.as_ref(), self.is_evaluating(), self.module.borrow_mut());
        match module.leaves.get(name).map(|&index| &module.nodes[index]) {
            Some(node) if evaluates && node.kind == Kind::State => {
                node.check_type("state", 0, &Type::new(T::DTYPE, shape)).map(|()| node.origin)
            }
            _ => module.state::<T>(name, shape),
        }
    }

    /// The size of each axis of `x`.
    ///
    /// # Errors
    /// Fails if `x` is from an unrelated module.
    pub fn shape(&self, x: Value) -> Result<Vec<Dim>> {
        Ok(self.ty("shape", x)?.shape.clone())
    }

    /// The element type of `x`.
    ///
    /// # Errors
    /// Fails if `x` is from an unrelated module.
    pub fn dtype(&self, x: Value) -> Result<DType> {
        Ok(self.ty("dtype", x)?.dtype)
    }

    /// Gives the result of an op a name for errors, listings and profiles, and returns it.
    ///
    /// # Errors
    /// Fails for a value that is not an op's result in this module.
    pub fn name(&self, x: Value, name: &str) -> Result<Value> {
        let mut module = self.module.borrow_mut();
        if let node = module.node("name", x)?
            && node.is_leaf()
        {
            bail!(InvalidArgument, "name: {} keeps the name that it was made with", node.title());
        }
        module.nodes[x.edge.node].name = Some(name.into());
        Ok(x)
    }

    /// Makes `x` a result of the function, in place of any that has this name.
    ///
    /// # Errors
    /// Fails if `x` is from an unrelated module.
    pub fn output(&self, name: &str, x: impl Into<Value>) -> Result<()> {
        let x = x.into();
        self.ty("output", x)?;
        self.module.borrow_mut().functions[self.index].output(name, x.edge);
        Ok(())
    }

    /// Makes `x` the value of `state` once the function has run, in place of any earlier
    /// assignment. Within the run, `state` is still its old value.
    ///
    /// # Errors
    /// Fails unless `x` has the state's type and shape.
    pub fn assign(&self, state: impl Into<Value>, x: impl Into<Value>) -> Result<()> {
        let (state, x) = (state.into(), x.into());
        if let node = self.module.borrow().node("assign", state)?
            && !matches!(node.kind, Kind::State)
        {
            bail!(InvalidArgument, "assign: {} is not a state", node.title());
        }
        self.check_alike("assign", state, x)?;
        self.module.borrow_mut().functions[self.index].assign(state.edge.node, x.edge);
        Ok(())
    }

    /// The type of `x`. The error for another module's value names `op`.
    pub(crate) fn ty(&self, op: &str, x: Value) -> Result<Ref<'_, Type>> {
        let module = self.module.borrow();
        module.node(op, x)?;
        Ok(Ref::map(module, |module| &module.nodes[x.edge.node].results[x.edge.result]))
    }

    /// Fails, naming `op`, unless `given` has the type and shape of `expected`.
    pub(crate) fn check_alike(&self, op: &str, expected: Value, given: Value) -> Result<()> {
        let module = self.module.borrow();
        module.node(op, expected)?.check_type(op, expected.edge.result, &*self.ty(op, given)?)
    }

    /// The place of `axis` in the first of `inputs`, counted from the front. The error for a missing axis is
    /// that of a node `op` on those inputs.
    pub(super) fn axis(&self, op: &str, inputs: &[Value], axis: i128) -> Result<usize> {
        self.explained(op, inputs, &|| axis_of(op, axis, &self.ty(op, inputs[0])?.shape))
    }

    /// Adds a node that runs `op`, and returns its results.
    pub(crate) fn add_op(&self, op: AnyOp, inputs: &[Value]) -> Result<Vec<Value>> {
        self.add_node(Kind::Op(op.clone()), inputs, &|inputs, results| op.results(inputs, results))
    }

    /// Adds a node whose results `rule` works out from the types of its inputs.
    pub(crate) fn add_node(
        &self,
        kind: Kind,
        inputs: &[Value],
        rule: Rule<'_>,
    ) -> Result<Vec<Value>> {
        self.explained(kind.name(), inputs, &|| {
            if inputs.len() > MAX_INPUTS {
                bail!(Unsupported, "it has {} inputs, and the most is {MAX_INPUTS}", inputs.len());
            }
            let (mut module, mut results) = (self.module.borrow_mut(), Results::default());
            let ty = |x: &Value| &module.nodes[x.edge.node].results[x.edge.result];
            rule(&Vec::from_iter(inputs.iter().map(ty)), &mut results)?;
            let types =
                Vec::from_iter(results.iter().map(|(dtype, shape)| Type::new(dtype, shape)));
            if types.is_empty() {
                bail!(InvalidArgument, "it has no result");
            }
            types.iter().try_for_each(Type::check)?;
            let (count, edges) = (types.len(), inputs.iter().map(|input| input.edge).collect());
            let node = module.draft(kind.clone(), edges, types);
            let first = module.push(node);
            module.functions[self.index].nodes.push(first.edge.node);
            Ok((0..count).map(|result| first.result(result)).collect())
        })
    }

    /// Adds the method `name`, which `steps` builds from other ops. Errors, whether they come now or in a
    /// run, name that method and not its steps.
    pub(crate) fn composite(
        &self,
        name: &'static str,
        inputs: &[Value],
        steps: &dyn Fn() -> Result<Value>,
    ) -> Result<Value> {
        let first = self.module.borrow().nodes.len();
        let result = self.explained(name, inputs, steps)?;
        let added = &mut self.module.borrow_mut().nodes[first..];
        added.iter_mut().for_each(|node| node.written_as = Some(name));
        Ok(result)
    }

    /// Calls `add`, and takes back any nodes that it added if it fails. Unless another method is in the
    /// middle of its call, the error then names the node, the function and the types of `inputs`.
    fn explained<R>(&self, name: &str, inputs: &[Value], add: &dyn Fn() -> Result<R>) -> Result<R> {
        inputs.iter().try_for_each(|&input| self.ty(name, input).map(drop))?;
        if self.in_call.get() {
            return add().map_err(|error| without_name(&error, name));
        }
        let first = self.module.borrow().nodes.len();
        let attempt = || {
            self.in_call.set(true);
            let outcome = add();
            self.in_call.set(false);
            outcome.map_err(|error| {
                let module = &mut **self.module.borrow_mut();
                module.nodes.truncate(first);
                let function = &mut module.functions[self.index];
                while function.nodes.pop_if(|node| *node >= first).is_some() {}
                let ty = |x: &Value| module.nodes[x.edge.node].results[x.edge.result].to_string();
                let operands = Vec::from_iter(inputs.iter().map(ty)).join(" and ");
                let on = if inputs.is_empty() { "" } else { ", on " };
                let place =
                    format_args!("node %{first} ({name}) of {:?}{on}{operands}", function.name);
                without_name(&error, name).within(place)
            })
        };
        attempt().or_else(|_| with_distinct_names([], attempt))
    }
}

/// A shape rule.
type Rule<'a> = &'a dyn Fn(&[&Type], &mut Results<Dim>) -> Result<()>;

impl fmt::Debug for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({:?})", self.module.borrow().functions[self.index].name)
    }
}
