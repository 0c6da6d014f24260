//! Building a function. The methods that add ops are in this module's files, by family.

mod layers;
mod pointwise;
mod views;

use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use tensor_core::{AnyTensor, DType, Element, Result, bail};

pub use layers::Attention;
pub use pointwise::Operand;

use crate::dim::with_distinct_names;
use crate::graph::reachable;
use crate::node::{Custom, Kind, MAX_INPUTS};
use crate::{CustomOp, Dim, IntoShape, Module, Type, Value, infer};

/// Adds nodes to one function of a [`Module`]. Its methods take `&self`, so that calls can nest.
///
/// Each op computes what the eager op of its name does, and is checked as it is added. Besides the
/// errors of that op, it fails for a value from an unrelated module. An error names the node and its
/// operands' types, and leaves the function usable.
pub struct Function<'m> {
    pub(crate) module: RefCell<&'m mut Module>,
    pub(crate) index: usize,
}

impl<'m> Function<'m> {
    pub(crate) fn new(module: &'m mut Module, index: usize) -> Self {
        Function { module: RefCell::new(module), index }
    }

    /// [`Module::placeholder`]. Fails as that does.
    pub fn placeholder<T: Element>(&self, name: &str, shape: impl IntoShape) -> Result<Value> {
        let shape = shape.into_shape();
        self.module.borrow_mut().placeholder::<T>(name, shape)
    }

    /// [`Module::constant`]. Fails as that does.
    pub fn constant(&self, name: &str, tensor: impl Into<AnyTensor>) -> Result<Value> {
        let tensor = tensor.into();
        self.module.borrow_mut().constant(name, tensor)
    }

    /// [`Module::state`]. Fails as that does.
    pub fn state<T: Element>(&self, name: &str, shape: impl AsRef<[usize]>) -> Result<Value> {
        let shape = shape.as_ref();
        self.module.borrow_mut().state::<T>(name, shape)
    }

    /// The size of each axis of `x`. Fails if `x` is from an unrelated module.
    pub fn shape(&self, x: Value) -> Result<Vec<Dim>> {
        Ok(self.ty("shape", x)?.shape.clone())
    }

    /// The element type of `x`. Fails if `x` is from an unrelated module.
    pub fn dtype(&self, x: Value) -> Result<DType> {
        Ok(self.ty("dtype", x)?.dtype)
    }

    /// Gives the result of an op a name for errors, listings and profiles, and returns it. Fails for a
    /// value that is not an op's result in this module.
    pub fn name(&self, x: Value, name: &str) -> Result<Value> {
        let mut module = self.module.borrow_mut();
        if let node = module.node("name", x)?
            && node.is_leaf()
        {
            bail!(InvalidArgument, "name: {} keeps the name that it was made with", node.title());
        }
        module.nodes[x.index].name = Some(name.into());
        Ok(x)
    }

    /// Makes `x` a result of the function, in place of any that has this name. Fails if `x` is from an
    /// unrelated module.
    pub fn output(&self, name: &str, x: Value) -> Result<()> {
        self.ty("output", x)?;
        self.module.borrow_mut().functions[self.index].output(name, x.index);
        Ok(())
    }

    /// Makes `x` the value of `state` once the function has run, in place of any earlier assignment.
    /// Within the run, `state` is still its old value. Fails unless `x` has the state's type and shape.
    pub fn assign(&self, state: Value, x: Value) -> Result<()> {
        let mut module = self.module.borrow_mut();
        let node = module.node("assign", state)?;
        if !matches!(node.kind, Kind::State) {
            bail!(InvalidArgument, "assign: {} is not a state", node.title());
        }
        node.check_type("assign", &module.node("assign", x)?.ty)?;
        module.functions[self.index].assign(state.index, x.index);
        Ok(())
    }

    /// Makes the function's outputs and assignments use `new` wherever they used `old`. `new` may itself
    /// come from `old`: the nodes between the two stay as they are, for any other use too. Other functions
    /// are not changed. Fails unless the two have one type and shape.
    pub fn replace(&self, old: Value, new: Value) -> Result<()> {
        let module = &mut **self.module.borrow_mut();
        module.node("replace", old)?.check_type("replace", &module.node("replace", new)?.ty)?;
        let mut function = module.functions[self.index].clone();
        let outputs = function.outputs.iter_mut().map(|(_, root)| root);
        let roots =
            Vec::from_iter(outputs.chain(function.assignments.iter_mut().map(|(_, root)| root)));
        let used = reachable(&module.nodes, roots.iter().map(|root| **root));
        let kept = reachable(&module.nodes, [new.index]);
        let mut moved = HashMap::from([(old.index, new.index)]);
        for index in (old.index + 1..used.len()).filter(|&index| used[index] && !kept[index]) {
            let node = module.nodes[index].clone();
            if node.inputs.iter().any(|input| moved.contains_key(input)) {
                let inputs =
                    node.inputs.iter().map(|input| *moved.get(input).unwrap_or(input)).collect();
                let mut copy = module.draft(node.kind, inputs, node.ty);
                copy.name = node.name;
                moved.insert(index, module.push(copy).index);
            }
        }
        roots.into_iter().for_each(|root| *root = *moved.get(root).unwrap_or(root));
        function.nodes.retain(|node| !moved.contains_key(node));
        module.functions[self.index] = function;
        Ok(())
    }

    /// Adds an op of your own, with up to 16 inputs. Fails for more, or where its [`CustomOp::output`]
    /// does.
    pub fn custom(&self, op: impl CustomOp, inputs: &[Value]) -> Result<Value> {
        let op = Arc::new(op);
        self.add_node(Kind::Custom(Custom(op.clone())), inputs, |inputs| {
            op.output(&Vec::from_iter(inputs.iter().map(|&ty| ty.clone())))
        })
    }

    pub(crate) fn ty(&self, op: &str, x: Value) -> Result<Ref<'_, Type>> {
        let module = self.module.borrow();
        module.node(op, x)?;
        Ok(Ref::map(module, |module| &module.nodes[x.index].ty))
    }

    /// Adds a node that the eager op of its kind can check.
    pub(crate) fn add_op(&self, kind: Kind, inputs: &[Value]) -> Result<Value> {
        self.add_node(kind.clone(), inputs, |inputs| infer::result(&kind, inputs))
    }

    /// Adds a node, whose type `result` works out from those of its inputs.
    pub(crate) fn add_node(
        &self,
        kind: Kind,
        inputs: &[Value],
        result: impl Fn(&[&Type]) -> Result<Type>,
    ) -> Result<Value> {
        let mut module = self.module.borrow_mut();
        let indices = inputs.iter().map(|input| input.index).collect();
        let mut node = module.draft(kind, indices, Type::new(DType::Bool, ()));
        let types = inputs.iter().map(|&input| Ok(&module.node(node.op(), input)?.ty));
        let types = types.collect::<Result<Vec<_>>>()?;
        let checked = || {
            if inputs.len() > MAX_INPUTS {
                bail!(Unsupported, "it has {} inputs, and the most is {MAX_INPUTS}", inputs.len());
            }
            result(&types).and_then(|ty| ty.check().map(|()| ty))
        };
        let explain = |error| {
            let operands = Vec::from_iter(types.iter().map(|ty| ty.to_string())).join(" and ");
            let (title, function) = (node.title(), &module.functions[self.index].name);
            let on = if inputs.is_empty() { "" } else { ", on " };
            node.explain(&error, format_args!("{title} of {function:?}{on}{operands}"))
        };
        node.ty = with_distinct_names([], || checked().map_err(explain))?;
        module.functions[self.index].nodes.push(node.origin.index);
        Ok(module.push(node))
    }
}

impl fmt::Debug for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({:?})", self.module.borrow().functions[self.index].name)
    }
}
