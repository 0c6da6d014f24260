//! The module's states that the trained function assigns, such as batch norm's running statistics.
//!
//! They move with each micro-batch, in order. On several ranks, a micro-batch therefore only keeps what their next values are
//! made from, and the ranks then take turns to move them.

use std::collections::HashMap;

use tensor_core::{Result, bail};

use crate::ir::{Edge, Kind, Module, Node, Value, reachable};

/// The functions that copy the states aside, that put those copies back, and that move the states for one micro-batch.
pub(super) const KEEP: &str = "optimizer.keep";
pub(super) const RESTORE: &str = "optimizer.restore";
pub(super) const TRACK: &str = "optimizer.track";

impl Module {
    /// Adds [`KEEP`] and [`RESTORE`] for the states that `function` assigns, if there are any, and returns those states.
    pub(super) fn add_backups(&mut self, function: &str) -> Result<Vec<Value>> {
        let assignments = &self.functions[self.place_of(function)?].assignments;
        let states = Vec::from_iter(assignments.iter().map(|&(state, _)| self.nodes[state].origin));
        if !states.is_empty() {
            self.function(KEEP)?;
            self.function(RESTORE)?;
        }
        for (number, &state) in states.iter().enumerate() {
            let ty = self.nodes[state.edge.node].ty().clone();
            let copy = self.leaf(&format!("optimizer.before.{number}"), Kind::State, ty)?;
            self.edit_function(KEEP)?.assign(copy, state)?;
            self.edit_function(RESTORE)?.assign(state, copy)?;
        }
        Ok(states)
    }

    /// Moves the assignments of `function` to [`TRACK`]. The function instead keeps the values of its micro-batch that they read.
    pub(super) fn defer_assignments(&mut self, function: &str, loss: Value) -> Result<()> {
        let place = self.place_of(function)?;
        let assignments = self.functions[place].assignments.clone();
        if assignments.is_empty() {
            return Ok(());
        }
        let read = reachable(&self.nodes, [loss.edge]);
        if let Some(&(state, _)) = assignments.iter().find(|&&(state, _)| read[state]) {
            bail!(
                Unsupported,
                "training: the loss depends on {}, which each micro-batch changes, so micro-batches cannot run on several ranks at once",
                self.nodes[state].title()
            );
        }
        let follows =
            self.depending_on(|index, _| assignments.iter().any(|&(state, _)| state == index));
        let varies = self.depending_on(|_, node| {
            node.kind == Kind::Placeholder
                || node.op().is_some_and(|op| op.draws())
                || node.symbols().next().is_some()
        });
        let needed = reachable(&self.nodes, assignments.iter().map(|&(_, root)| root));

        // Each value as `TRACK` has it, where that is another node.
        let mut moved = HashMap::new();
        let later = |module: &mut Module, moved: &mut HashMap<Edge, Edge>, edge: Edge| {
            if !moved.contains_key(&edge) && varies[edge.node] && !module.nodes[edge.node].is_leaf()
            {
                moved.insert(edge, module.keep_for_later(place, edge)?);
            }
            Result::<_>::Ok(*moved.get(&edge).unwrap_or(&edge))
        };
        for index in (0..needed.len()).filter(|&index| needed[index] && follows[index]) {
            let node = self.nodes[index].clone();
            if !node.is_leaf() {
                let inputs = node.inputs.iter().map(|&input| later(self, &mut moved, input));
                let inputs = inputs.collect::<Result<_>>()?;
                moved.extend(node.edges(index).zip(node.edges(self.nodes.len())));
                let draft = self.draft(node.kind, inputs, node.results);
                self.push(Node { name: node.name, written_as: node.written_as, ..draft });
            }
        }
        let track = self.function(TRACK)?.index;
        // They are still bound, and give the symbolic sizes.
        let roots = self.functions[place].clone().roots_mut().map(|root| *root).collect::<Vec<_>>();
        let used = reachable(&self.nodes, roots);
        let placeholders =
            (0..used.len()).filter(|&x| used[x] && self.nodes[x].kind == Kind::Placeholder);
        self.functions[track].nodes = placeholders.collect();
        for (state, root) in assignments {
            let root = later(self, &mut moved, root)?;
            self.functions[track].assign(state, root);
            self.functions[place].assign(state, Edge::first(state));
        }
        Ok(())
    }

    /// For each node, whether it is a source or reads one, through any number of others.
    fn depending_on(&self, is_source: impl Fn(usize, &Node) -> bool) -> Vec<bool> {
        let mut all = Vec::<bool>::new();
        for (index, node) in self.nodes.iter().enumerate() {
            all.push(node.inputs.iter().any(|x| all[x.node]) || is_source(index, node));
        }
        all
    }

    /// A new state, which the function in this place assigns `edge` to.
    fn keep_for_later(&mut self, function: usize, edge: Edge) -> Result<Edge> {
        let node = &self.nodes[edge.node];
        let ty = node.results[edge.result].clone();
        if ty.shape.iter().any(|size| size.fixed().is_none()) {
            bail!(
                Unsupported,
                "training: a state's next value reads the state together with {}, which is {ty}; on several ranks, first reduce that to a fixed shape",
                node.title()
            );
        }
        let name = format!("optimizer.statistic.{}.{}", edge.node, edge.result);
        let state = self.leaf(&name, Kind::State, ty)?;
        self.functions[function].assign(state.edge.node, edge);
        Ok(state.edge)
    }
}
