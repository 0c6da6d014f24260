//! The state of the simulated devices, behind one lock, and each thread's current context.

use crate::kernel::{Function, Module};
use crate::memory::Memory;
use crate::queue::{Mark, Stream};
use crate::settings::SETTINGS;
use crate::status::*;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

/// What a caller holds in place of a pointer. None is used twice, so a stale one is recognised.
pub type Handle = usize;

pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

/// The objects of one kind, by handle.
pub struct Table<T>(pub BTreeMap<Handle, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub fn add(&mut self, object: T) -> Handle {
        let handle = new_handle();
        self.0.insert(handle, object);
        handle
    }

    /// Fails with `code` if there is no such object.
    pub fn get(&mut self, handle: Handle, code: u32) -> Outcome<&mut T> {
        let Some(object) = self.0.get_mut(&handle) else {
            refuse!(code, "{handle:#x} is not a live {}", std::any::type_name::<T>())
        };
        Ok(object)
    }

    pub fn remove(&mut self, handle: Handle, code: u32) -> Outcome {
        self.get(handle, code)?;
        self.0.remove(&handle);
        Ok(())
    }
}

/// A device's primary context, the only kind that is simulated.
pub struct Context {
    pub handle: Handle,
    pub retained: usize,
    pub default_stream: Handle,
    /// The sticky error, which outlives a reset.
    pub fault: Option<u32>,
}

pub struct Event {
    pub device: usize,
    pub captured: Option<Mark>,
}

#[derive(Default)]
pub struct Machine {
    /// By ordinal; empty until `cuInit` succeeds.
    pub contexts: Vec<Context>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub modules: Table<Module>,
    pub functions: Table<Function>,
    pub memory: Memory,
    pub blas: crate::blas::Objects,
    /// The number of pieces of work queued so far, on all streams.
    pub clock: u64,
}

/// The devices whose contexts a thread has pushed. It has no destructor, so it serves a thread's last calls too.
#[derive(Clone, Copy)]
pub struct ContextStack {
    devices: [usize; 16],
    depth: usize,
}

thread_local! {
    static STACK: Cell<ContextStack> = const { Cell::new(ContextStack { devices: [0; 16], depth: 0 }) };
}

impl ContextStack {
    /// The device of this thread's current context.
    pub fn top() -> Option<usize> {
        let ContextStack { devices, depth } = STACK.get();
        devices[..depth].last().copied()
    }

    pub fn push(device: usize) -> Outcome {
        let ContextStack { mut devices, depth } = STACK.get();
        require!(
            depth < devices.len(),
            INVALID_VALUE,
            "{depth} contexts are pushed and not popped"
        );
        devices[depth] = device;
        STACK.set(ContextStack { devices, depth: depth + 1 });
        Ok(())
    }

    pub fn pop() -> Option<usize> {
        let (top, stack) = (ContextStack::top()?, STACK.get());
        STACK.set(ContextStack { depth: stack.depth - 1, ..stack });
        Some(top)
    }
}

/// Work runs under this lock too, so one kernel runs at a time.
pub fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
    MACHINE.lock().unwrap()
}

impl Machine {
    pub fn initialise(&mut self) -> Outcome {
        if SETTINGS.devices == 0 {
            return Err(Refusal::quiet(NO_DEVICE));
        }
        for device in self.contexts.len()..SETTINGS.devices {
            let default_stream = self.streams.add(Stream::new(device, true));
            let handle = new_handle();
            self.contexts.push(Context { handle, retained: 0, default_stream, fault: None });
        }
        Ok(())
    }

    pub fn device(&self, ordinal: i32) -> Outcome<usize> {
        let device = usize::try_from(ordinal).ok().filter(|&device| device < self.contexts.len());
        device.ok_or(Refusal::quiet(INVALID_DEVICE))
    }

    pub fn device_of(&self, context: Handle) -> Outcome<usize> {
        let found = self.contexts.iter().position(|c| c.handle == context && c.retained > 0);
        let Some(device) = found else {
            refuse!(INVALID_CONTEXT, "{context:#x} is not a retained context")
        };
        Ok(device)
    }

    /// Fails with the device's sticky error, if it has one.
    pub fn healthy(&self, device: usize) -> Outcome {
        self.contexts[device].fault.map_or(Ok(()), |code| Err(Refusal::quiet(code)))
    }

    /// The device of this thread's context, which must be alive and healthy.
    pub fn current(&self) -> Outcome<usize> {
        let Some(device) = ContextStack::top() else {
            refuse!(INVALID_CONTEXT, "this thread has no current context")
        };
        let alive = self.contexts[device].retained > 0;
        require!(alive, CONTEXT_IS_DESTROYED, "the current context has been released");
        self.healthy(device).map(|()| device)
    }

    /// Checks that `what`, which was made on `device`, belongs to the current context.
    pub fn owns(&self, device: usize, what: &str) -> Outcome {
        let current = self.current()?;
        require!(
            device == current,
            INVALID_HANDLE,
            "the {what} belongs to device {device}, and the current context to device {current}"
        );
        Ok(())
    }

    /// Destroys all that belongs to the device's context. Pools and their memory do not.
    pub fn reset(&mut self, device: usize) {
        self.finish_streams(|stream| stream.device == device);
        let default_stream = self.contexts[device].default_stream;
        self.streams.0.retain(|&handle, s| s.device != device || handle == default_stream);
        self.events.0.retain(|_, event| event.device != device);
        self.modules.0.retain(|_, module| module.device != device);
        self.functions.0.retain(|_, function| self.modules.0.contains_key(&function.module));
        self.blas.handles.0.retain(|_, handle| handle.device != device);
        self.memory.reset(device);
    }
}
