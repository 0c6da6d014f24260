//! Parameters as nodes, losses and dropout.

use tensor_core::{DType, Result, bail};
use tensor_ops::__private::Op;
use tensor_rand::Bernoulli;

use crate::node::Kind;
use crate::{Dim, Function, Module, Parameters, Type, Value};

/// The parts of training, with the feature `train`.
impl Function<'_> {
    /// The parameter of this name. The module takes only its type and shape: the values come from the
    /// store that is given to [`TrainingProgram::start`](crate::TrainingProgram::start) or to
    /// [`Module::with_parameters`]. Asking again, or for a name that is tied to it, gives the same value.
    ///
    /// Fails if the store has no such parameter, or if the module uses the name for something else.
    pub fn parameter(&self, store: &Parameters, name: &str) -> Result<Value> {
        let index = store.catalog.find("parameter", name)?;
        self.module.borrow_mut().parameter(store, index)
    }

    /// The mean of `-log_softmax(logits)[label]`, for logits of `[.., classes]` and integer labels of
    /// `[..]`. Fails for other shapes or types. A run fails for a label that is negative or past the last
    /// class.
    pub fn cross_entropy(&self, logits: Value, labels: Value) -> Result<Value> {
        let (shape, given) = (self.shape(logits)?, self.shape(labels)?);
        let Some((&count, _)) = shape.split_last().filter(|(_, rest)| **rest == given[..]) else {
            bail!(
                Shape,
                "cross_entropy: the logits {logits:?} are {shape:?} and the labels {labels:?} {given:?}, which must lack only the last axis"
            );
        };
        let classes = self.positions(0, count)?;
        // Looking each label up among the classes is what checks it.
        let labels =
            self.add_op(Kind::Op(Op::Gather { axis: 0, from_end: false }), &[classes, labels])?;
        let labels = self.unsqueeze(self.name(labels, "cross_entropy's labels")?, given.len())?;
        let logs = self.log_softmax(self.widened(logits)?, given.len())?;
        let chosen = self.sum(self.if_else(self.eq(labels, classes)?, logs, 0.0)?, given.len())?;
        self.cast(self.neg(self.mean(chosen, ..)?)?, self.dtype(logits)?)
    }

    /// The mean of `(a - b)^2`. Fails unless they have one shape, since a broadcast here is nearly always
    /// a mistake.
    pub fn mean_squared_error(&self, a: Value, b: Value) -> Result<Value> {
        let expected = self.ty("mean_squared_error", b)?.clone();
        self.module
            .borrow()
            .node("mean_squared_error", a)?
            .check_type("mean_squared_error", &expected)?;
        // A square may be up to `count` times the mean. Dividing by a power of two changes no digit.
        let count = Dim::product(&expected.shape).bound();
        let room = (count.isqrt() + 1).next_power_of_two() as f64;
        let error = self.mul(self.sub(self.widened(a)?, self.widened(b)?)?, 1.0 / room)?;
        self.cast(self.mul(self.mean(self.mul(error, error)?, ..)?, room * room)?, expected.dtype)
    }

    /// Zeroes each element with this `probability`, and scales up the rest to keep the mean. Each run
    /// draws anew from the context's generator, with the same bits on every device.
    ///
    /// Fails unless the probability is at least 0 and below 1.
    pub fn dropout(&self, x: Value, probability: f64) -> Result<Value> {
        if !(0.0..1.0).contains(&probability) {
            bail!(
                InvalidArgument,
                "dropout: the probability for {x:?} is {probability}, and must be at least 0 and below 1"
            );
        }
        if probability == 0.0 {
            return self.copy(x);
        }
        let (ty, keeps) =
            (Type::new(DType::Bool, self.shape(x)?), Bernoulli::new(1.0 - probability)?);
        let number = self.module.borrow().draws;
        let kept = self.add_node(Kind::Random { keeps, number }, &[], |_| Ok(ty.clone()))?;
        self.module.borrow_mut().draws += 1;
        let scaled = self.mul(self.widened(x)?, 1.0 / (1.0 - probability))?;
        self.cast(self.if_else(kept, scaled, 0.0)?, self.dtype(x)?)
    }
}

impl Module {
    /// A clone in which each parameter is a constant: a copy of its value in `store`. A state starts
    /// from the store's [state](Parameters::states) of its name, if there is one. That compiles for inference
    /// as any module does.
    ///
    /// Fails if the store lacks a parameter, or has another type or shape for a parameter or a state.
    pub fn with_parameters(&self, store: &Parameters) -> Result<Module> {
        let mut module = self.clone();
        for (node, index) in self.parameters_in(store, "with_parameters")? {
            module.nodes[node].kind =
                Kind::Constant(self.store.adopt(store.tensors[index].try_clone()?));
        }
        for (name, tensor) in store.states() {
            let node = self.leaves.get(name).map(|&index| &self.nodes[index]);
            if let Some(node) = node.filter(|node| matches!(node.kind, Kind::State)) {
                node.check_type("with_parameters", &Type::of(tensor))?;
                module
                    .first_values
                    .insert(node.origin.index, self.store.adopt(tensor.try_clone()?));
            }
        }
        Ok(module)
    }

    /// Each parameter's node, and its place in `store`.
    pub(super) fn parameters_in(
        &self,
        store: &Parameters,
        op: &str,
    ) -> Result<Vec<(usize, usize)>> {
        let parameters = self.nodes.iter().filter(|node| matches!(node.kind, Kind::Parameter));
        let place = |node: &crate::node::Node| {
            let index = store.catalog.find(op, node.name.as_deref().unwrap_or_default())?;
            node.check_type(op, &store.catalog.entries[index].ty)
                .map(|()| (node.origin.index, index))
        };
        parameters.map(place).collect()
    }

    /// The node of the store's parameter `index`, which is added if there is none.
    pub(super) fn parameter(&mut self, store: &Parameters, index: usize) -> Result<Value> {
        let entry = &store.catalog.entries[index];
        match self.find(&entry.name).map(|value| &self.nodes[value.index]) {
            Ok(node) if matches!(node.kind, Kind::Parameter) => {
                node.check_type("parameter", &entry.ty).map(|()| node.origin)
            }
            _ => self.leaf(&entry.name, Kind::Parameter, entry.ty.clone()),
        }
    }
}
