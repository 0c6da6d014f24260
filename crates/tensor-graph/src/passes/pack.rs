//! Packing the weights of products.

use std::sync::Arc;

use tensor_core::{Device, Result};

use crate::ir::{Constant, Geometry, Located, Sizes, Store};

/// A constant that a program needs, and the matrix within it if that is to be packed.
pub(crate) struct ConstantForm {
    source: Arc<Constant>,
    matrix: Option<Located>,
}

impl ConstantForm {
    /// A view of `source` as packed weights, or else the plain constant if that view cannot be packed.
    pub fn packed(source: &Arc<Constant>, view: &Geometry) -> ConstantForm {
        let packs = view.shape.len() == 2 && view.dims().all(|dim| dim.signed().is_some());
        let room = source.raw().layout().len();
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

    pub fn is_packed(&self) -> bool {
        self.matrix.is_some()
    }

    pub fn key(&self) -> (u128, Option<Located>) {
        (self.source.key(), self.matrix)
    }

    /// The form, on `device`. It lets the source go, which frees it if nothing else holds it.
    pub fn make(self, store: &Store, device: &Device) -> Result<Arc<Constant>> {
        match self.matrix {
            // SAFETY: `locate` found the matrix to be within the constant.
            Some(matrix) => unsafe { store.packed(&self.source, matrix, device) },
            None => store.on(&self.source, device),
        }
    }
}
