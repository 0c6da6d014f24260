//! Streams, whose work runs as late as it may.

use crate::machine::{Handle, Machine};
use crate::memory::Memory;
use crate::status::*;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

/// The work of a stream that was queued up to a time.
#[derive(Clone, Copy)]
pub struct Mark {
    pub stream: Handle,
    pub clock: u64,
}

/// Running work's way to memory.
pub struct Access<'a> {
    memory: &'a mut Memory,
    device: usize,
    clock: u64,
}

impl Access<'_> {
    /// Makes a range of the stream's device accessible until the work ends. Gives its allocation.
    pub fn open(&mut self, address: usize, bytes: usize) -> Outcome<Range<usize>> {
        self.open_on(self.device, address, bytes)
    }

    pub fn open_on(&mut self, device: usize, at: usize, bytes: usize) -> Outcome<Range<usize>> {
        self.memory.open(device, at, bytes, self.clock)
    }
}

type Job = Box<dyn FnOnce(&mut Access) -> Outcome + Send>;

pub enum Work {
    Wait(Mark),
    Allocate(usize),
    Free(usize),
    /// A job and its name. Its failure is the context's sticky error.
    Run(String, Job),
}

impl Work {
    pub fn run(name: &str, job: impl FnOnce(&mut Access) -> Outcome + Send + 'static) -> Self {
        Self::Run(name.to_owned(), Box::new(job))
    }
}

pub struct Stream {
    pub device: usize,
    /// Whether it takes turns with the default stream.
    blocking: bool,
    pub destroyed: bool,
    queue: VecDeque<(u64, Work)>,
}

impl Stream {
    pub fn new(device: usize, blocking: bool) -> Self {
        Self { device, blocking, destroyed: false, queue: VecDeque::new() }
    }
}

impl Machine {
    /// Resolves a caller's stream, which must belong to the current context.
    pub fn stream(&mut self, handle: Handle) -> Outcome<Handle> {
        let current = self.current()?;
        // Null and CU_STREAM_LEGACY.
        if handle <= 1 {
            return Ok(self.contexts[current].default_stream);
        }
        let &mut Stream { device, destroyed, .. } = self.streams.get(handle, INVALID_HANDLE)?;
        require!(!destroyed, INVALID_HANDLE, "the stream has been destroyed");
        self.owns(device, "stream").map(|()| handle)
    }

    /// Checks a range for work that is about to be queued.
    pub fn check(&self, device: usize, address: usize, bytes: usize) -> Outcome {
        require!(bytes > 0, INVALID_VALUE, "the size is 0");
        self.memory.check(device, address, bytes, self.clock + 1).map(drop)
    }

    /// Marks all that a resolved stream's next work must follow.
    pub fn mark(&mut self, stream: Handle) -> Mark {
        let &Stream { device, blocking, .. } = &self.streams.0[&stream];
        let default = self.contexts[device].default_stream;
        let others = self.streams.0.iter().filter(|&(&handle, other)| {
            let take_turns =
                blocking && other.blocking && (handle == default) != (stream == default);
            take_turns && other.device == device && !other.queue.is_empty()
        });
        for other in others.map(|(&handle, _)| handle).collect::<Vec<_>>() {
            self.push(stream, Work::Wait(Mark { stream: other, clock: self.clock }));
        }
        Mark { stream, clock: self.clock }
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) {
        self.mark(stream);
        self.push(stream, work);
    }

    fn push(&mut self, stream: Handle, work: Work) {
        self.clock += 1;
        let stream = self.streams.0.get_mut(&stream).expect("the stream has been resolved");
        stream.queue.push_back((self.clock, work));
    }

    /// Whether some of the marked work has yet to run.
    pub fn is_pending(&self, mark: Mark) -> bool {
        let next = self.streams.0.get(&mark.stream).and_then(|stream| stream.queue.front());
        next.is_some_and(|&(clock, _)| clock <= mark.clock)
    }

    /// Runs the marked work and what it waits for, and nothing else.
    pub fn finish(&mut self, mark: Mark) {
        // A wait refers only to earlier work, so the marks' clocks fall towards the top.
        let mut marks = vec![mark];
        while let Some(&mark) = marks.last() {
            let next = self.streams.0.get_mut(&mark.stream).and_then(|stream| {
                Some((stream.device, stream.queue.pop_front_if(|work| work.0 <= mark.clock)?))
            });
            match next {
                None => drop(marks.pop()),
                Some((_, (_, Work::Wait(earlier)))) => marks.push(earlier),
                Some((_, (_, Work::Allocate(start)))) => {
                    self.memory.allocations.entry(start).and_modify(|new| new.ready = true);
                }
                Some((_, (_, Work::Free(start)))) => self.memory.finish_free(start),
                Some((device, (clock, Work::Run(name, job)))) => {
                    let fault = &mut self.contexts[device].fault;
                    if fault.is_none() {
                        let outcome = job(&mut Access { memory: &mut self.memory, device, clock });
                        *fault = outcome.err().map(|refusal| refusal.report(&name));
                        self.memory.close();
                    }
                }
            }
        }
        self.streams.0.retain(|_, stream| !stream.destroyed || !stream.queue.is_empty());
    }

    /// Runs the chosen streams, the newest work first: a consumer that forgot to wait overtakes.
    pub fn finish_streams(&mut self, chosen: impl Fn(&Stream) -> bool) {
        let streams = self.streams.0.iter().filter(|(_, stream)| chosen(stream));
        let mut marks: Vec<_> = streams
            .filter_map(|(&stream, s)| Some(Mark { stream, clock: s.queue.back()?.0 }))
            .collect();
        marks.sort_by_key(|mark| Reverse(mark.clock));
        for mark in marks {
            self.finish(mark);
        }
    }

    /// The end of each of the host's waits: pools shrink to their thresholds, and a fault is seen.
    pub fn waited(&mut self, device: usize) -> Outcome {
        for pool in self.memory.pools.0.values_mut().filter(|pool| pool.device == device) {
            pool.trim(pool.threshold);
        }
        self.healthy(device)
    }
}
