//! Packing the weights of products.

use std::collections::HashSet;
use std::sync::Arc;

use tensor_core::{Device, Result};
use tensor_ops::__private::gather::Gather;

use crate::ir::{
    Constant, Geometry, Graph, Kind, Located, Matmul, Node, PerEdge, Sizes, Store, Value, View,
};

/// A constant that a program needs, and the matrix within it if that is to be packed.
pub(crate) struct ConstantForm {
    source: Arc<Constant>,
    matrix: Option<Located>,
}

impl ConstantForm {
    /// A view of `source` as packed weights, or else the plain constant if that view cannot be packed.
    fn packed(source: &Arc<Constant>, view: &Geometry) -> ConstantForm {
        let packs = view.shape.len() == 2 && view.dims().all(|dim| dim.signed().is_some());
        let room = source.len();
        // A view that is out of bounds is left for the run to refuse.
        let matrix = packs.then(|| view.locate(&Sizes::default(), room).ok()).flatten();
        // Packing would spell a broadcast out.
        ConstantForm {
            source: source.clone(),
            matrix: matrix.filter(|matrix| matrix.layout.len() <= room),
        }
    }

    pub fn plain(source: &Arc<Constant>) -> ConstantForm {
        ConstantForm { source: source.clone(), matrix: None }
    }

    fn is_packed(&self) -> bool {
        self.matrix.is_some()
    }

    /// Whether it is packed weights that keep their source's encoding, so that any other form would be larger.
    fn keeps_encoding(&self) -> bool {
        self.matrix.is_some_and(|matrix| self.source.is_encoded_as(&matrix))
    }

    pub fn key(&self) -> (u128, Option<Located>) {
        (self.source.key(), self.matrix)
    }

    /// The form, on `device`. It lets the source go, which frees it if nothing else holds it.
    pub fn make(self, store: &Store, device: &Device) -> Result<Arc<Constant>> {
        match self.matrix {
            // SAFETY: `locate` found the matrix to be within the constant.
            Some(matrix) => unsafe { store.packed(&self.source, matrix, device) },
            None => store.plain(&self.source, device),
        }
    }
}

/// Has each product whose right operand is a view of one of the `frozen` values pack that in every run.
pub(crate) fn in_each_run(graph: &mut Graph, frozen: &HashSet<Value>) {
    for index in 0..graph.nodes.len() {
        let Some(&product) = graph.nodes[index].op_as::<Matmul>() else { continue };
        let b = graph.nodes[index].inputs[1];
        if graph.ty(b).fixed_shape().is_some()
            && frozen.contains(&graph.source(graph.base(b)).origin)
        {
            graph.nodes[index].kind = Kind::of(Matmul { packs_first: true, ..product });
        }
    }
}

/// Decides which operands a module's steps take as packed weights.
pub(crate) struct Packer {
    /// Whether plain constants are packed. Those that come packed or quantised stay so regardless.
    enabled: bool,
    /// The forms that products take.
    of_products: HashSet<(u128, Option<Located>)>,
}

impl Packer {
    pub fn new(enabled: bool) -> Packer {
        Packer { enabled, of_products: HashSet::new() }
    }

    /// Notes what a function's products take. Every function is noted before any is asked about.
    pub fn note(&mut self, graph: &Graph, geometries: &PerEdge<Geometry>) {
        let products = graph.nodes.iter().filter(|node| node.op_as::<Gather>().is_none());
        let keys = Vec::from_iter(
            products.filter_map(|node| Some(self.weights(graph, geometries, node)?.form.key())),
        );
        self.of_products.extend(keys);
    }

    /// The operand that a node takes as packed weights, if there is one. A gather of rows takes their transpose, if
    /// that saves a plain copy.
    pub fn weights(
        &self,
        graph: &Graph,
        geometries: &PerEdge<Geometry>,
        node: &Node,
    ) -> Option<PackedOperand> {
        let gathers_rows = node.op_as() == Some(&Gather::along(0));
        let input = if gathers_rows { 0 } else { node.op()?.packs()? };
        let (base, mut view) =
            (graph.base(node.inputs[input]), geometries[node.inputs[input]].clone());
        let (Kind::Constant(constant), &[rows, columns]) =
            (&graph.source(base).kind, &view.shape[..])
        else {
            return None;
        };
        if gathers_rows {
            view = view.view(&View::Permute(vec![1, 0]), &[columns, rows])?;
        }
        let form = ConstantForm::packed(constant, &view);
        let is_wanted =
            if gathers_rows { self.of_products.contains(&form.key()) } else { self.enabled };
        let region = (Geometry::packed(&view.shape), constant.len());
        (form.keeps_encoding() || form.is_packed() && is_wanted).then_some(PackedOperand {
            input,
            form,
            region,
        })
    }
}

/// One of a node's inputs as packed weights.
pub(crate) struct PackedOperand {
    pub input: usize,
    pub form: ConstantForm,
    /// The geometry of the packed `[k, n]`, and the elements of its source.
    pub region: (Geometry, usize),
}
