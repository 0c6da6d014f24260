//! The table in which a device finds the kernels of each op crate.

use std::any::{Any, TypeId};
use std::fmt;

/// A backend's implementations of the op crates' kernel traits, looked up by type.
#[derive(Default)]
pub struct Kernels(Vec<(TypeId, Box<dyn Any + Send + Sync>)>);

impl Kernels {
    /// Adds the implementation of `K`, as in `insert::<dyn FillKernels>(Box::new(mine))`.
    pub fn insert<K: ?Sized + Send + Sync + 'static>(&mut self, kernels: Box<K>) {
        self.0.retain(|(id, _)| *id != TypeId::of::<K>());
        self.0.push((TypeId::of::<K>(), Box::new(kernels)));
    }

    pub(super) fn get<K: ?Sized + 'static>(&self) -> Option<&K> {
        self.0.iter().find_map(|(_, kernels)| kernels.downcast_ref::<Box<K>>()).map(|k| &**k)
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernels").field("traits", &self.0.len()).finish()
    }
}
