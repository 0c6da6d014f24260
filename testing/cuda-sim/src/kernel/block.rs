//! One block's threads, as fibers. Each runs until it must wait, and so does each warp.

use super::WARP;
use super::abi::{Ask, Kernel, Request, State, WINDOWS, Window};
use super::launch::{coordinates, volume};
use crate::queue::Access;
use crate::status::*;
use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

const STACK_BYTES: usize = 256 << 10;

/// A thread that ends without waiting hands its stack to the next, so most kernels use one.
static IDLE_STACKS: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

struct Fiber {
    coroutine: Coroutine<u64, Request, (), DefaultStack>,
    stack: Window,
}

#[derive(Clone, Copy)]
enum Status {
    /// With the answer to its last request.
    Ready(u64),
    Waiting(Request),
    Exited,
}

/// # Safety
/// `fiber` is the running fiber's yielder.
pub unsafe extern "C" fn ask(fiber: usize, request: &Request) -> u64 {
    // SAFETY: `fiber` is the address of the yielder, which lives as long as its fiber runs.
    unsafe { &*(fiber as *const Yielder<u64, Request>) }.suspend(*request)
}

pub struct Runner<'a, 'b> {
    state: *mut State,
    kernel: &'static Kernel,
    parameters: &'a [usize],
    access: &'a mut Access<'b>,
    idle_stacks: MutexGuard<'static, Vec<DefaultStack>>,
    block: [u32; 3],
    threads: Vec<[u32; 3]>,
    statuses: Vec<Status>,
    fibers: Vec<Option<Fiber>>,
    windows_opened: usize,
    cooperated: bool,
}

fn in_order(range: Range<usize>, backwards: bool) -> impl Iterator<Item = usize> {
    range.clone().map(move |i| if backwards { range.start + range.end - 1 - i } else { i })
}

impl<'a, 'b> Runner<'a, 'b> {
    /// # Safety
    /// `state` is that of the kernel's module, set up for this launch and used by no other, and
    /// `parameters` holds the address of each of the kernel's parameters.
    pub unsafe fn new(
        state: *mut State,
        kernel: &'static Kernel,
        parameters: &'a [usize],
        size: [u32; 3],
        access: &'a mut Access<'b>,
    ) -> Self {
        let threads: Vec<_> = (0..volume(size)).map(|index| coordinates(index, size)).collect();
        Self {
            state,
            kernel,
            parameters,
            access,
            idle_stacks: IDLE_STACKS.lock().unwrap(),
            block: [0; 3],
            statuses: vec![Status::Exited; threads.len()],
            fibers: threads.iter().map(|_| None).collect(),
            threads,
            windows_opened: 0,
            cooperated: false,
        }
    }

    /// Runs a block to its end, and tells whether any thread waited for another.
    pub fn run(&mut self, block: [u32; 3], backwards: bool) -> Outcome<bool> {
        (self.block, self.cooperated) = (block, false);
        self.statuses.fill(Status::Ready(0));
        let count = self.threads.len();
        loop {
            for warp in in_order(0..count.div_ceil(WARP), backwards) {
                let lanes = warp * WARP..count.min((warp + 1) * WARP);
                loop {
                    for thread in in_order(lanes.clone(), backwards) {
                        self.advance(thread).map_err(|refusal| self.blame(thread, refusal))?;
                    }
                    if !(self.cooperated && exchange(&mut self.statuses[lanes.clone()])) {
                        break;
                    }
                }
            }
            if !(self.cooperated && self.pass_barrier()?) {
                return Ok(self.cooperated);
            }
        }
    }

    fn blame(&self, thread: usize, Refusal { code, why }: Refusal) -> Refusal {
        let why = format!("block {:?}, thread {:?}: {why}", self.block, self.threads[thread]);
        Refusal { code, why }
    }

    fn start(&mut self) -> Outcome<Fiber> {
        let stack = self.idle_stacks.pop().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
        let Ok(stack) = stack else { refuse!(LAUNCH_FAILED, "the host has no room for a stack") };
        let window = (stack.limit().get()..stack.base().get()).into();
        let (state, call, parameters) = (self.state, self.kernel.call, self.parameters.as_ptr());
        // SAFETY: the promises of `new`, and no fiber outlives the runner.
        let body = move |yielder: &Yielder<u64, Request>, _| unsafe {
            (*state).fiber = std::ptr::from_ref(yielder) as usize;
            call(parameters);
        };
        Ok(Fiber { coroutine: Coroutine::with_stack(stack, body), stack: window })
    }

    /// Runs a thread, if it is ready, until it ends or waits for others.
    fn advance(&mut self, thread: usize) -> Outcome {
        let Status::Ready(answer) = self.statuses[thread] else { return Ok(()) };
        if self.fibers[thread].is_none() {
            self.fibers[thread] = Some(self.start()?);
        }
        while let Some(fiber) = &mut self.fibers[thread] {
            // SAFETY: the state is ours, and no fiber is running.
            unsafe {
                (*self.state).block = self.block;
                (*self.state).thread = self.threads[thread];
                (*self.state).stack = fiber.stack;
            }
            let CoroutineResult::Yield(request) = fiber.coroutine.resume(answer) else { break };
            if !self.serve(thread, request)? {
                (self.statuses[thread], self.cooperated) = (Status::Waiting(request), true);
                return Ok(());
            }
        }
        self.statuses[thread] = Status::Exited;
        if let Some(fiber) = self.fibers[thread].take() {
            self.idle_stacks.push(fiber.coroutine.into_stack());
        }
        Ok(())
    }

    /// Deals with a request that needs no other thread, and tells whether it was one.
    fn serve(&mut self, thread: usize, request: Request) -> Outcome<bool> {
        let Request { ask, mask, value, detail, .. } = request;
        match ask {
            Ask::Read | Ask::Write => {
                let allocation = match self.access.open(value as usize, detail as usize) {
                    Ok(allocation) => allocation,
                    Err(Refusal { code, why }) if ask == Ask::Read => refuse!(code, "read: {why}"),
                    Err(Refusal { code, why }) => refuse!(code, "write: {why}"),
                };
                let slot = self.windows_opened % WINDOWS;
                self.windows_opened += 1;
                // SAFETY: the state is ours, and no fiber is running.
                unsafe { (*self.state).allocations[slot] = allocation.into() };
                return Ok(true);
            }
            Ask::Fault => {
                // SAFETY: `runtime.h` passes a string literal.
                let reason = unsafe { CStr::from_ptr(request.reason()) };
                refuse!(detail as u32, "{}", reason.to_string_lossy())
            }
            Ask::Shuffle | Ask::Vote => {
                let named = mask >> (thread % WARP) & 1 == 1;
                require!(named, LAUNCH_FAILED, "its lane is not in its own mask {mask:#x}");
            }
            Ask::Barrier => {}
        }
        Ok(false)
    }

    /// With no thread ready, releases all that have not exited, and tells whether there were any.
    fn pass_barrier(&mut self) -> Outcome<bool> {
        let (mut line, mut votes) = (None, 0);
        for (thread, status) in self.statuses.iter().enumerate() {
            let &Status::Waiting(Request { ask, site, mask, value, .. }) = status else { continue };
            let first = *line.get_or_insert(site);
            let why = if ask != Ask::Barrier {
                format!("a live lane of the mask {mask:#x} never reaches this warp operation")
            } else if site != first {
                format!("it waits at the barrier on line {site}, and others on line {first}")
            } else {
                votes += u64::from(value != 0);
                continue;
            };
            return Err(self.blame(thread, Refusal { code: LAUNCH_FAILED, why }));
        }
        for status in &mut self.statuses {
            if let Status::Waiting(_) = status {
                *status = Status::Ready(votes);
            }
        }
        Ok(line.is_some())
    }
}

/// Completes one operation that all the live lanes in its mask have reached, if there is one.
fn exchange(lanes: &mut [Status]) -> bool {
    let complete = lanes.iter().find_map(|status| {
        let &Status::Waiting(first) = status else { return None };
        if first.ask == Ask::Barrier {
            return None;
        }
        let mut requests = [None; WARP];
        for lane in (0..lanes.len()).filter(|lane| first.mask >> lane & 1 == 1) {
            requests[lane] = match lanes[lane] {
                Status::Exited => None,
                Status::Waiting(r)
                    if (r.ask, r.site, r.mask) == (first.ask, first.site, first.mask) =>
                {
                    Some(r)
                }
                _ => return None,
            };
        }
        Some(requests)
    });
    let Some(requests) = complete else { return false };
    let votes = requests.iter().map(|request| request.is_some_and(|request| request.value != 0));
    let ballot = votes.rev().fold(0, |ballot, vote| ballot << 1 | u64::from(vote));
    for (status, request) in lanes.iter_mut().zip(&requests) {
        let Some(request) = request else { continue };
        // What a lane that takes no part gives is undefined.
        let shuffled = requests[request.detail as usize % WARP].map_or(u64::MAX, |r| r.value);
        *status = Status::Ready(if request.ask == Ask::Vote { ballot } else { shuffled });
    }
    true
}

impl Drop for Runner<'_, '_> {
    fn drop(&mut self) {
        for mut fiber in self.fibers.drain(..).flatten() {
            // SAFETY: a kernel's frames, left by a fault, own nothing.
            unsafe { fiber.coroutine.force_reset() };
            self.idle_stacks.push(fiber.coroutine.into_stack());
        }
    }
}
