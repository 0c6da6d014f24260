//! What one user of a program holds: its bindings, its states and its arena.

use std::fmt;

use tensor_core::__private::SendPtr;
use tensor_core::backend::Layout;
use tensor_core::{
    AnyTensor, AsView, Destination, Element, Result, UninitView, View, ViewMut, bail, with_element,
};
use tensor_pool::{Handle, Offload, Pool};

use super::frame::{self, Frame, SetSizes};
use crate::compile::{Leaf, Program};
use crate::ir::{Dim, Kind, Value};

/// Runs a [`Program`]'s functions in one arena, which is all that it ever allocates on the device.
/// Contexts of one program run in parallel. After an error, a context is still usable.
pub struct Context {
    pub(crate) program: Program,
    pub(crate) pool: Pool,
    /// For each leaf that is a bound placeholder, the layout of its elements.
    pub(super) bound: Vec<Option<Layout>>,
    /// For each symbol that a function needs, any size that the caller has set.
    pub(super) set: SetSizes,
    pub(super) frames: Vec<Frame>,
    /// Where each buffer was when a step last borrowed it.
    pub(super) addresses: Vec<SendPtr<u8>>,
    /// Whether a failure has left the states partly changed.
    pub(crate) torn: bool,
    #[cfg(feature = "train")]
    pub(crate) generator: tensor_rand::Generator,
}

impl Program {
    /// Allocates a context.
    ///
    /// # Errors
    /// Fails if the device is out of memory, or if the program offloads.
    pub fn context(&self) -> Result<Context> {
        Context::new(self, None)
    }

    /// Allocates a context that keeps in `offload` whatever does not fit the program's
    /// [budget](crate::Compiler::budget).
    ///
    /// # Errors
    /// Fails as [`Pool::with_offload`](tensor_pool::Pool::with_offload) does.
    pub fn context_with_offload(&self, offload: Offload) -> Result<Context> {
        Context::new(self, Some(offload))
    }
}

impl Context {
    pub(crate) fn new(program: &Program, offload: Option<Offload>) -> Result<Context> {
        let mut context = Context::unwritten(program, offload)?;
        context.reset().map(|()| context)
    }

    /// A context whose states have no value yet.
    pub(crate) fn unwritten(program: &Program, offload: Option<Offload>) -> Result<Context> {
        let (plan, device) = (program.memory_plan(), program.device());
        let pool = match offload {
            Some(offload) => Pool::with_offload(device, plan, offload)?,
            None if plan.offload_bytes() == 0 => Pool::new(device, plan)?,
            None => bail!(
                InvalidArgument,
                "the program offloads to fit its budget: say where to with `context_with_offload` or `start_with_offload`"
            ),
        };
        // Starting them allocates, and even a binding's copy may be the first to need them.
        device.as_cpu().inspect(|cpu| cpu.start_threads());
        let (code, arena) = (&program.0.code, &program.0.arena);
        Ok(Context {
            program: program.clone(),
            pool,
            bound: vec![None; code.leaves.len()],
            set: frame::no_sizes(code),
            frames: code.functions.iter().map(Frame::new).collect(),
            addresses: vec![SendPtr::new(std::ptr::null_mut()); arena.buffers.len()],
            torn: false,
            #[cfg(feature = "train")]
            generator: tensor_rand::Generator::new(0),
        })
    }

    /// The program that it runs.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Copies `elements` into the context as the value of a placeholder, until it is bound again. They
    /// may have any strides, and may be on another device, from which they are transferred.
    ///
    /// # Errors
    /// Fails, leaving the old value, if they do not have the placeholder's type and shape, or if a
    /// size is over its bound. If the copy itself fails, the placeholder is unbound.
    pub fn bind(&mut self, placeholder: Value, elements: impl AsView) -> Result<()> {
        let elements = elements.as_view();
        let (leaf, handle) = self.leaf("bind", placeholder, false, elements.as_raw().dtype())?;
        let (node, given) = (&self.program.0.code.leaves[leaf].node, elements.shape());
        let differs =
            |(size, &given): (&Dim, &usize)| size.fixed().is_some_and(|size| size != given);
        if node.ty().shape.len() != given.len() || node.ty().shape.iter().zip(given).any(differs) {
            bail!(Shape, "bind: {} is {}, and was given {given:?}", node.title(), node.ty());
        }
        if let Some((size, _)) =
            node.ty().shape.iter().zip(given).find(|(size, given)| **given > size.bound())
        {
            let (title, ty, bound) = (node.title(), node.ty(), size.bound());
            bail!(
                Shape,
                "bind: {title} is {ty} with {size} at most {bound}, and was given {given:?}"
            );
        }
        let layout = Layout::contiguous(given)?;
        if let Some(handle) = handle {
            let room = self.pool.write(handle)?;
            self.bound[leaf] = None;
            // SAFETY: the buffer holds the placeholder at its largest, and only what is written here
            // is ever read as elements.
            unsafe {
                room.write_with(|to| {
                    elements
                        .transfer_into(UninitView::new(to.ptr().cast(), layout, to.device()))
                        .map(drop)
                })?;
            }
        }
        self.bound[leaf] = Some(layout);
        Ok(())
    }

    /// As [`Context::bind`], for an element type that is known only at run time.
    ///
    /// # Errors
    /// Fails as that does.
    pub fn bind_any(&mut self, placeholder: Value, elements: &AnyTensor) -> Result<()> {
        with_element!(elements.dtype(), T => self.bind(placeholder, elements.view::<T>()?))
    }

    /// Gives a symbol its size, for the functions whose placeholders do not.
    ///
    /// # Errors
    /// Fails if `symbol` is any other kind of size, or if `size` is over its bound.
    pub fn set_size(&mut self, symbol: Dim, size: usize) -> Result<()> {
        let Some(symbol) = symbol.as_symbol() else {
            bail!(InvalidArgument, "set_size: {symbol} is not a symbol");
        };
        if size > symbol.bound {
            bail!(
                Shape,
                "set_size: {} is at most {}, and was given {size}",
                symbol.name,
                symbol.bound
            );
        }
        if let Some(set) = self.set.get_mut(&symbol) {
            *set = Some(size);
        }
        Ok(())
    }

    /// The current value of a state.
    ///
    /// # Errors
    /// Fails if its elements are not `T`, or if offloading fails.
    pub fn state<T: Element>(&mut self, state: Value) -> Result<View<'_, T>> {
        let (handle, layout) = self.state_of::<T>("state", state)?;
        let bytes = self.pool.read(handle)?;
        // SAFETY: a state's buffer is its packed elements, which are always valid.
        unsafe {
            View::from_raw_parts(
                bytes.device(),
                bytes.as_ptr().cast(),
                layout.shape(),
                layout.strides(),
            )
        }
    }

    /// As [`Context::state`], to change it.
    ///
    /// # Errors
    /// Fails as [`Context::state`] does.
    pub fn state_mut<T: Element>(&mut self, state: Value) -> Result<ViewMut<'_, T>> {
        let (handle, layout) = self.state_of::<T>("state_mut", state)?;
        let first = self.pool.update(handle)?.as_mut_ptr().cast();
        // SAFETY: as in `state`, and the pool stays borrowed exclusively.
        unsafe {
            ViewMut::from_raw_parts(self.program.device(), first, layout.shape(), layout.strides())
        }
    }

    /// Makes it as a new context is, for another request: every state has its first value, no
    /// placeholder is bound, no size is set, and dropout's generator starts again from the seed 0. It
    /// allocates nothing.
    ///
    /// # Errors
    /// Fails if the device or offloading does, and can then be called again.
    pub fn reset(&mut self) -> Result<()> {
        self.unbind();
        #[cfg(feature = "train")]
        self.generator.clone_from(&tensor_rand::Generator::new(0));
        self.program.clone().states().try_for_each(|node| self.restart_state(node.origin))
    }

    /// Leaves no placeholder bound and no size set.
    pub(crate) fn unbind(&mut self) {
        self.bound.fill(None);
        self.set.values_mut().for_each(|size| *size = None);
    }

    /// The generator that dropout draws from. It starts with the seed 0.
    #[cfg(feature = "train")]
    pub fn generator_mut(&mut self) -> &mut tensor_rand::Generator {
        &mut self.generator
    }

    /// Copies the bindings and the sizes of a context whose program was compiled from the same module. The placeholders that
    /// the two programs do not share stay unbound.
    #[cfg(feature = "train")]
    pub(crate) fn take_bindings(&mut self, other: &mut Context) -> Result<()> {
        let program = other.program.clone();
        for (leaf, layout) in program.0.code.leaves.iter().zip(&other.bound) {
            let (Some(layout), Some(_)) = (layout, self.program.0.code.leaf(leaf.node.origin))
            else {
                continue;
            };
            let Some(buffer) = leaf.buffer else { continue };
            let bytes = other.pool.read(program.0.arena.buffers[buffer])?;
            with_element!(leaf.node.ty().dtype, T => {
                // SAFETY: a bound placeholder's buffer starts with its packed elements.
                let elements = unsafe { View::<T>::from_raw_parts(bytes.device(), bytes.as_ptr().cast(), layout.shape(), layout.strides()) }?;
                self.bind(leaf.node.origin, elements)
            })?;
        }
        self.set
            .iter_mut()
            .for_each(|(symbol, size)| *size = other.set.get(symbol).copied().flatten());
        Ok(())
    }

    /// Gives a state a whole new value, without bringing in the old one. If that fails, it has none.
    #[cfg(feature = "train")]
    pub(crate) fn write_state<T: Element>(
        &mut self,
        state: Value,
        write: impl FnOnce(UninitView<'_, T>) -> Result<ViewMut<'_, T>>,
    ) -> Result<()> {
        let (handle, layout) = self.state_of::<T>("state", state)?;
        // SAFETY: a state's buffer is its packed elements, and only writing them all gives the view back.
        unsafe {
            self.pool
                .write(handle)?
                .write_with(|to| {
                    write(UninitView::new(to.ptr().cast(), layout, to.device())).map(drop)
                })
                .map(drop)
        }
    }

    /// Gives a state the value that it starts with.
    pub(crate) fn restart_state(&mut self, state: Value) -> Result<()> {
        let (leaf, handle) = self.program.state(state);
        let to = self.pool.write(handle)?;
        let Some(slot) = leaf.first else { return tensor_fill::fill(to, 0).map(drop) };
        let first = self.program.0.constants[slot].raw().ptr();
        // SAFETY: the constant has the state's type and shape, is packed, and never changes.
        unsafe { View::from_raw_parts(self.program.device(), first, handle.shape(), &[1]) }?
            .copy_into(to)
            .map(drop)
    }

    fn state_of<T: Element>(&self, op: &str, state: Value) -> Result<(Handle<u8>, Layout)> {
        let (leaf, handle) = self.leaf(op, state, true, T::DTYPE)?;
        let layout = self.program.0.code.leaves[leaf].node.ty().largest()?;
        Ok((handle.expect("every state has a buffer"), layout))
    }

    /// The number and the memory of a state or a placeholder of this element type.
    fn leaf(
        &self,
        op: &str,
        value: Value,
        is_state: bool,
        dtype: tensor_core::DType,
    ) -> Result<(usize, Option<Handle<u8>>)> {
        let (code, what) = (&self.program.0.code, if is_state { "state" } else { "placeholder" });
        let Some(leaf) = code.leaf(value) else {
            bail!(
                InvalidArgument,
                "{op}: {value:?} is not a {what} of this program: it is another kind of value, is newer, or is from another module"
            );
        };
        let Leaf { node, buffer, .. } = &code.leaves[leaf];
        let ty = node.ty();
        if matches!(node.kind, Kind::State) != is_state {
            bail!(InvalidArgument, "{op}: {} is not a {what}", node.title());
        }
        if ty.dtype != dtype {
            bail!(DType, "{op}: {} holds {}, not {dtype}", node.title(), ty.dtype);
        }
        Ok((leaf, buffer.map(|buffer| self.program.0.arena.buffers[buffer])))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context of {} bytes on {}", self.program.context_bytes(), self.program.device())
    }
}
