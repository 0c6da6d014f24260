//! Giving each value its geometry, and copying only what cannot be a view.

use std::collections::HashSet;

use super::liveness::Liveness;
use crate::ir::{Edge, Geometry, Graph, Kind, Node, PerEdge, Type, View, inverse};

/// The geometry of each edge. Unless `enabled`, every view is copied. With `channels_last`, images may have that layout.
///
/// Afterwards each output is packed and is no state's old value, and each assignment has a packed
/// result of its own.
pub(crate) fn run(graph: &mut Graph, enabled: bool, channels_last: bool) -> PerEdge<Geometry> {
    let (uses, mut layouts) = (graph.uses(), Layouts::default());
    let kept = HashSet::<_>::from_iter(graph.kept().map(|root| graph.unreshaped(root)));
    graph.rebuild(|graph, index, node| {
        let (is_view, old) = (node.is_view(), node.edges(index));
        let may_turn = channels_last && !node.edges(index).any(|edge| kept.contains(&edge));
        let edges = layouts.push(graph, node, may_turn);
        let once = old.zip(&edges).filter(|&(old, _)| uses[old] == 1);
        layouts.used_once.extend(once.map(|(_, &new)| new));
        if is_view && !enabled { vec![layouts.copy(graph, edges[0])] } else { edges }
    });
    layouts.pack_outputs(graph);
    layouts.separate_assignments(graph);
    layouts.geometries
}

/// The geometries of the nodes so far.
#[derive(Default)]
struct Layouts {
    geometries: PerEdge<Geometry>,
    used_once: HashSet<Edge>,
}

impl Layouts {
    /// Adds a node. A view that its source's geometry does not allow gets a packed source.
    fn push(&mut self, graph: &mut Graph, mut node: Node, may_turn: bool) -> Vec<Edge> {
        let Kind::View(view) = &node.kind else {
            let geometries =
                Vec::from_iter(node.results.iter().map(|ty| self.of_result(&node, ty, may_turn)));
            self.geometries.push(geometries);
            return graph.push(node);
        };
        let (mut source, shape) = (node.inputs[0], &node.ty().shape);
        if !self.geometries[source].view(view, shape).is_some_and(|view| view.is_valid())
            && !self.write_permuted(graph, source)
        {
            source = self.copy(graph, source);
        }
        // The builder has checked that the view of a packed source is valid.
        let geometry = self.geometries[source].view(view, shape);
        self.geometries.push([geometry.unwrap_or_else(|| Geometry::packed(shape))]);
        node.inputs[0] = source;
        graph.push(node)
    }

    fn copy(&mut self, graph: &mut Graph, source: Edge) -> Edge {
        let copy = graph.source(source).copy_of(source);
        self.push(graph, copy, false)[0]
    }

    /// A result is packed, unless it may be turned channels-last and is better so.
    #[cfg_attr(not(feature = "conv"), expect(unused_variables, reason = "only images are turned"))]
    fn of_result(&self, node: &Node, ty: &Type, may_turn: bool) -> Geometry {
        #[cfg(feature = "conv")]
        if may_turn
            && super::convolutions::is_channels_last(node, ty, &self.geometries)
            && let turned = Geometry::channels_last(&ty.shape)
            && turned.is_valid()
        {
            return turned;
        }
        Geometry::packed(&ty.shape)
    }

    /// If `permuted` permutes a result that nothing else reads, has that result written so that `permuted`
    /// is packed. Attention's heads are merged this way. The last axis stays last, as kernels prefer.
    fn write_permuted(&mut self, graph: &Graph, permuted: Edge) -> bool {
        let Node { kind: Kind::View(View::Permute(axes)), inputs, .. } = graph.source(permuted)
        else {
            return false;
        };
        let result = inputs[0];
        if !graph.source(result).op().is_some_and(|op| op.writes_any_strides())
            || !self.used_once.contains(&result)
            || !self.used_once.contains(&permuted)
            || axes.last() != Some(&(axes.len() - 1))
        {
            return false;
        }
        let packed = Geometry::packed(&graph.ty(permuted).shape);
        let back = packed.view(&View::Permute(inverse(axes)), &graph.ty(result).shape);
        self.geometries[result] = back.expect("a permutation is always a view");
        self.geometries[permuted] = packed;
        true
    }

    /// Copies each output that is not packed, or that lies in a state which the run assigns.
    fn pack_outputs(&mut self, graph: &mut Graph) {
        let assigned = HashSet::<_>::from_iter(graph.assignments.iter().map(|&(state, _)| state));
        let (liveness, mut outputs) = (Liveness::of(graph), std::mem::take(&mut graph.outputs));
        for (_, root) in &mut outputs {
            let origin = graph.source(liveness.base(*root)).origin;
            if !self.geometries[*root].is_packed() || assigned.contains(&origin) {
                *root = self.copy(graph, *root);
            }
        }
        graph.outputs = outputs;
    }

    /// Copies each assigned value that is not an op's result or a reshape of one, or that another state is assigned too.
    fn separate_assignments(&mut self, graph: &mut Graph) {
        let (mut claimed, mut assignments) =
            (HashSet::new(), std::mem::take(&mut graph.assignments));
        for (_, root) in &mut assignments {
            let result = graph.unreshaped(*root);
            if graph.source(result).op().is_none() || !claimed.insert(result) {
                *root = self.copy(graph, *root);
            }
        }
        graph.assignments = assignments;
    }
}
