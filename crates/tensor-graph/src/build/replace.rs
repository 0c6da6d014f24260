//! Rewriting a function to use one value in place of another.

use std::collections::HashMap;

use tensor_core::Result;

use super::function::Function;
use crate::ir::{Edge, Node, Value, reachable};

impl Function<'_> {
    /// Makes the function's outputs and assignments use `new` wherever they used `old`. `new` may
    /// itself come from `old`: the nodes between the two stay as they are, for any other use too.
    /// Other functions are not changed.
    ///
    /// # Errors
    /// Fails unless the two have one type and shape.
    pub fn replace(&self, old: Value, new: Value) -> Result<()> {
        self.check_alike("replace", old, new)?;
        let module = &mut **self.module.borrow_mut();
        let mut function = module.functions[self.index].clone();
        let used = reachable(&module.nodes, function.roots_mut().map(|root| *root));
        let kept = reachable(&module.nodes, [new.edge]);
        let mut moved = HashMap::from([(old.edge, new.edge)]);
        for index in (old.edge.node + 1..used.len()).filter(|&index| used[index] && !kept[index]) {
            let node = module.nodes[index].clone();
            if node.inputs.iter().any(|input| moved.contains_key(input)) {
                let inputs = node.inputs.iter().map(|x| *moved.get(x).unwrap_or(x)).collect();
                moved.extend(node.edges(index).zip(node.edges(module.nodes.len())));
                let draft = module.draft(node.kind, inputs, node.results);
                module.push(Node { name: node.name, written_as: node.written_as, ..draft });
            }
        }
        function.roots_mut().for_each(|root| *root = *moved.get(root).unwrap_or(root));
        function.nodes.retain(|&node| !moved.contains_key(&Edge::first(node)));
        module.functions[self.index] = function;
        Ok(())
    }
}
