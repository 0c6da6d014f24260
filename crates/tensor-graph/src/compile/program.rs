//! A compiled module.

use std::fmt;
use std::sync::Arc;

use tensor_core::backend::HeldKernels;
use tensor_core::{Device, Result};
use tensor_pool::{Handle, Plan};

use super::arena::Arena;
use super::code::{Code, Leaf};
use crate::ir::{Constant, Kind, Node, Store, Value};

/// A module's functions, compiled for one device. It never changes and borrows nothing, so any number
/// of threads can run it, each in a [`Context`](crate::Context) of its own. A clone is another handle to it.
#[derive(Clone)]
pub struct Program(pub(crate) Arc<Compiled>);

/// What the handles to a program share.
pub(crate) struct Compiled {
    pub code: Arc<Code>,
    pub constants: Vec<Arc<Constant>>,
    pub arena: Arena,
    pub device: Device,
    store: Arc<Store>,
    budget: Option<usize>,
    /// While this lives, no run has to compile a kernel.
    _kernels: HeldKernels,
}

impl Program {
    pub(crate) fn new(
        code: Arc<Code>,
        constants: Vec<Arc<Constant>>,
        store: Arc<Store>,
        budget: Option<usize>,
        device: &Device,
    ) -> Result<Program> {
        let (arena, _kernels) =
            device.hold_kernels(|| Arena::new(&code, &constants, budget, device))?;
        Ok(Program(Arc::new(Compiled {
            code,
            constants,
            arena,
            device: device.clone(),
            store,
            budget,
            _kernels,
        })))
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The same program for another device. Nothing is optimised again: the arena is planned anew, and
    /// the constants are transferred and packed, unless the two share their memory, as all CPUs do.
    ///
    /// # Errors
    /// Fails if the device lacks a kernel, is out of memory, or needs more than the budget for a
    /// step.
    pub fn to_device(&self, device: &Device) -> Result<Program> {
        let Compiled { code, constants, store, budget, .. } = &*self.0;
        let constants =
            constants.iter().map(|constant| store.on(constant, device)).collect::<Result<_>>()?;
        Program::new(code.clone(), constants, store.clone(), *budget, device)
    }

    /// All that a context allocates on the device: its bindings, its states, and the results and work
    /// memory of a run at any size.
    pub fn context_bytes(&self) -> usize {
        self.0.arena.plan.bytes()
    }

    /// The size of its constants, which its contexts share, and which other programs may.
    pub fn constant_bytes(&self) -> usize {
        self.0.constants.iter().map(|constant| constant.bytes()).sum()
    }

    /// The plan of a context's arena, with its lower bound, the bytes that it offloads, and its picture.
    pub fn memory_plan(&self) -> &Plan {
        &self.0.arena.plan
    }

    /// Whether it has a function of this name that draws random numbers.
    #[cfg(feature = "train")]
    pub(crate) fn draws(&self, name: &str) -> bool {
        self.0.code.functions.iter().any(|function| function.name == name && function.draws)
    }

    /// Whether it has a function of this name that writes to a state.
    #[cfg(feature = "train")]
    pub(crate) fn assigns(&self, name: &str) -> bool {
        let mut all = self.0.code.functions.iter().zip(&self.0.arena.functions);
        all.find(|(function, _)| function.name == name).is_some_and(|(function, schedule)| {
            !function.undo.is_empty() || schedule.loans.iter().any(|loans| loans.tears)
        })
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = &Node> {
        let leaves = self.0.code.leaves.iter().map(|leaf| &leaf.node);
        leaves.filter(|node| matches!(node.kind, Kind::State))
    }

    /// The leaf and the memory of a value that is one of its states.
    pub(crate) fn state(&self, state: Value) -> (&Leaf, Handle<u8>) {
        let leaf = self.0.code.leaf(state).map(|leaf| &self.0.code.leaves[leaf]);
        let found = leaf.and_then(|leaf| Some((leaf, self.0.arena.buffers[leaf.buffer?])));
        found.expect("every state is a leaf with a buffer")
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.0.code.functions.iter().map(|function| &function.name));
        write!(f, "Program on {} with functions {names:?}", self.device())
    }
}
