//! A store's parameters as a module's nodes.

use tensor_core::Result;

use super::parameters::{Catalog, Entry, Parameters};
use crate::build::Function;
use crate::ir::{Data, Kind, Module, Node, Type, Value};

impl Function<'_> {
    /// The parameter of this name. The module takes only its type and shape: the values come from the
    /// store that is given to [`TrainingProgram::start`](crate::TrainingProgram::start) or to
    /// [`Module::with_parameters`]. Asking again, or for a name that is tied to it, gives the same value.
    ///
    /// # Errors
    /// Fails if the store has no such parameter, or if the module uses the name for something else.
    pub fn parameter(&self, store: &Parameters, name: &str) -> Result<Value> {
        let index = store.catalog.find("parameter", name)?;
        self.module.borrow_mut().parameter(&store.catalog.entries[index])
    }
}

impl Module {
    /// A clone in which each parameter is a constant: a copy of its value in `store`. A state starts
    /// from the store's [state](Parameters::states) of its name, if there is one. That compiles for inference
    /// as any module does.
    ///
    /// # Errors
    /// Fails if the store lacks a parameter, or has another type or shape for a parameter or a
    /// state.
    pub fn with_parameters(&self, store: &Parameters) -> Result<Module> {
        let mut module = self.clone();
        for (node, index) in self.parameters_in(&store.catalog, "with_parameters")? {
            module.nodes[node].kind = Kind::Constant(
                self.store.adopt(store.values[index].to_data(&store.catalog.entries[index].ty)?),
            );
        }
        for (name, tensor) in store.states() {
            let node = self.leaves.get(name).map(|&index| &self.nodes[index]);
            if let Some(node) = node.filter(|node| matches!(node.kind, Kind::State)) {
                node.check_type("with_parameters", 0, &Type::of(tensor))?;
                module.first_values.insert(
                    node.origin.edge.node,
                    self.store.adopt(Data::Plain(tensor.try_clone()?)),
                );
            }
        }
        Ok(module)
    }

    /// Each parameter's node, and its place in the catalog.
    pub(super) fn parameters_in(&self, catalog: &Catalog, op: &str) -> Result<Vec<(usize, usize)>> {
        let parameters = self.nodes.iter().filter(|node| matches!(node.kind, Kind::Parameter));
        let place = |node: &Node| {
            let index = catalog.find(op, node.name.as_deref().unwrap_or_default())?;
            node.check_type(op, 0, &catalog.entries[index].ty)
                .map(|()| (node.origin.edge.node, index))
        };
        parameters.map(place).collect()
    }

    /// The node of a store's parameter, which is added if there is none.
    pub(super) fn parameter(&mut self, entry: &Entry) -> Result<Value> {
        match self.find(&entry.name).map(|value| &self.nodes[value.edge.node]) {
            Ok(node) if matches!(node.kind, Kind::Parameter) => {
                node.check_type("parameter", 0, &entry.ty).map(|()| node.origin)
            }
            _ => self.leaf(&entry.name, Kind::Parameter, entry.ty.clone()),
        }
    }
}
