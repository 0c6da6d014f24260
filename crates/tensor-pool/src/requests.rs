//! What a pool is asked for: tensors, and the steps that use them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensor_core::backend::Layout;
use tensor_core::{DType, Element, Result, bail};

use crate::handle::{Handle, Window};

/// For how long a tensor keeps its value, and who owns its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lifespan {
    /// From its first use to its last. Then its memory may be reused.
    Transient,
    /// Through every step, and from one iteration to the next.
    Persistent,
    /// Through every step, in memory that the caller binds for each iteration.
    External,
}

/// A list of tensors, and of the steps that read and write each. Steps are any numbers, and run in
/// increasing order.
#[derive(Debug)]
pub struct Requests {
    owner: u64,
    pub(crate) tensors: Vec<Request>,
    names: HashMap<String, usize>,
    steps: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub name: String,
    pub dtype: DType,
    pub layout: Layout,
    pub bytes: usize,
    pub lifespan: Lifespan,
    pub uses: BTreeMap<usize, Use>,
}

/// What one step does with a tensor.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Use {
    /// Whether it needs the value from before the step.
    pub reads: bool,
    pub writes: bool,
}

impl Default for Requests {
    fn default() -> Requests {
        Requests::new()
    }
}

impl Requests {
    /// An empty list.
    pub fn new() -> Requests {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        Requests {
            owner: OWNERS.fetch_add(1, Relaxed),
            tensors: Vec::new(),
            names: HashMap::new(),
            steps: 0,
        }
    }

    /// Adds a tensor.
    ///
    /// # Errors
    /// Fails if the name is taken or the size overflows.
    pub fn tensor<T: Element>(
        &mut self,
        name: impl Into<String>,
        shape: impl AsRef<[usize]>,
        lifespan: Lifespan,
    ) -> Result<Handle<T>> {
        let (name, index) = (name.into(), self.tensors.len());
        if self.names.contains_key(&name) {
            bail!(InvalidArgument, "pool: there is already a tensor named {name:?}");
        }
        let sized = Layout::contiguous(shape.as_ref()).and_then(|x| Ok((x, x.bytes(T::DTYPE)?)));
        let (layout, bytes) =
            sized.map_err(|error| error.within(format_args!("pool: {name:?}")))?;
        self.names.insert(name.clone(), index);
        self.tensors.push(Request {
            name,
            dtype: T::DTYPE,
            layout,
            bytes,
            lifespan,
            uses: BTreeMap::new(),
        });
        Ok(Handle::new(self.owner, index, layout))
    }

    /// The tensor of this name.
    ///
    /// # Errors
    /// Fails if there is none, or if its elements are not `T`.
    pub fn find<T: Element>(&self, name: &str) -> Result<Handle<T>> {
        let Some(&index) = self.names.get(name) else {
            bail!(InvalidArgument, "pool: there is no tensor named {name:?}");
        };
        let Request { dtype, layout, .. } = self.tensors[index];
        if dtype != T::DTYPE {
            bail!(DType, "pool: {name:?} holds {dtype}, not {}", T::DTYPE);
        }
        Ok(Handle::new(self.owner, index, layout))
    }

    /// Says that `step` reads the tensor.
    ///
    /// # Errors
    /// Fails for a handle from other requests, or for the step `usize::MAX`.
    pub fn read<T: Element>(&mut self, tensor: Handle<T>, step: usize) -> Result<()> {
        self.add_use("read", &tensor.window, step, Use { reads: true, writes: false })
    }

    /// Says that `step` writes the tensor. A step that also needs the old value must
    /// [`read`](Self::read) it, unless the handle is a view of only a part.
    ///
    /// # Errors
    /// Fails as `read` does, or for a broadcast.
    pub fn write<T: Element>(&mut self, tensor: Handle<T>, step: usize) -> Result<()> {
        let request = self.get("write", &tensor.window)?;
        tensor.window.check_writable("write", &request.name)?;
        let reads = tensor.window.layout.len() < request.layout.len();
        self.add_use("write", &tensor.window, step, Use { reads, writes: true })
    }

    fn add_use(&mut self, op: &str, window: &Window, step: usize, new: Use) -> Result<()> {
        self.get(op, window)?;
        let Some(end) = step.checked_add(1) else {
            bail!(Overflow, "{op}: step {step} is past the last that there can be");
        };
        let known = self.tensors[window.tensor].uses.entry(step).or_default();
        (known.reads, known.writes) = (known.reads | new.reads, known.writes | new.writes);
        self.steps = self.steps.max(end);
        Ok(())
    }

    /// The number of steps in an iteration: one more than the last that uses anything.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The lifespan of the tensor, or of the view's source.
    ///
    /// # Errors
    /// Fails for a handle from other requests.
    pub fn lifespan<T: Element>(&self, tensor: Handle<T>) -> Result<Lifespan> {
        Ok(self.get("lifespan", &tensor.window)?.lifespan)
    }

    /// The steps at which the tensor, or the view's source, can be lent.
    ///
    /// # Errors
    /// Fails for a handle from other requests.
    pub fn validity<T: Element>(&self, tensor: Handle<T>) -> Result<Range<usize>> {
        Ok(self.validity_of(self.get("validity", &tensor.window)?))
    }

    /// The steps at which a tensor can be lent. The planner and the pool both take them from here.
    pub(crate) fn validity_of(&self, request: &Request) -> Range<usize> {
        match (request.lifespan, request.uses.first_key_value(), request.uses.last_key_value()) {
            (Lifespan::Transient, Some((&first, _)), Some((&last, _))) => first..last + 1,
            (Lifespan::Transient, ..) => 0..0,
            _ => 0..self.steps.max(1),
        }
    }

    pub(crate) fn get(&self, op: &str, window: &Window) -> Result<&Request> {
        match self.tensors.get(window.tensor) {
            Some(request) if window.owner == self.owner => Ok(request),
            _ => bail!(
                InvalidArgument,
                "{op}: the handle, of shape {:?}, is from another pool, or is newer than the plan",
                window.layout.shape()
            ),
        }
    }

    /// A copy for a plan to keep. The type is not `Clone`, since two copies that both grew could give
    /// one index to different tensors.
    pub(crate) fn snapshot(&self) -> Requests {
        Requests { tensors: self.tensors.clone(), names: self.names.clone(), ..*self }
    }
}
