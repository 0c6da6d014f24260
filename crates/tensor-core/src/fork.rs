//! State that a forked child can use.
//!
//! A child has only the thread that forked. It would wait for ever for a lock that another thread held
//! at that moment, or for a `OnceLock` that one was filling. [`Lock`] and [`OnceBox`] take their places.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::{fmt, ptr};

/// Zero until forks are watched for, then [`FIRST`], and more in each child than in its parent.
static GENERATION: AtomicU64 = AtomicU64::new(0);
const FIRST: u64 = 1;

/// Tells a process from those that it was forked from. Unlike a process id, it costs no system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// The process that is running.
    #[inline]
    pub fn current() -> Process {
        match GENERATION.load(Acquire) {
            0 => Process(watch_for_forks()),
            generation => Process(generation),
        }
    }

    /// Whether the running process is a descendant of this one, and so lacks its threads.
    #[inline]
    pub fn is_ancestor(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }

    /// Whether this process was forked from one that had used the library.
    pub(crate) fn is_child(self) -> bool {
        self.0 > FIRST
    }
}

/// Threads that race here each add a handler, which only makes the generation grow in larger steps.
#[cold]
fn watch_for_forks() -> u64 {
    #[cfg(all(unix, not(miri)))]
    {
        type Handler = Option<extern "C" fn()>;
        unsafe extern "C" {
            fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler)
            -> std::ffi::c_int;
        }
        extern "C" fn count_fork() {
            GENERATION.fetch_add(1, Relaxed);
        }
        // SAFETY: this is POSIX's signature, and the handler only changes an atomic.
        unsafe { pthread_atfork(None, None, Some(count_fork)) };
    }
    GENERATION.fetch_max(FIRST, AcqRel).max(FIRST)
}

/// A mutex that a forked child can always take.
///
/// If another thread held it at the fork, the value may be half changed, so the child leaks it and
/// starts from the default. Poison is ignored: keep the value whole wherever code can panic.
#[derive(Default)]
pub struct Lock<T: Default> {
    /// The generation that may use the mutex, with [`ADOPTING`] set while one thread looks it over.
    user: AtomicU64,
    mutex: UnsafeCell<Mutex<T>>,
}

const ADOPTING: u64 = 1 << 63;

// SAFETY: the mutex is replaced only by `adopt`, before any thread of this process has reached it.
unsafe impl<T: Default + Send> Sync for Lock<T> {}
impl<T: Default> UnwindSafe for Lock<T> {}
impl<T: Default> RefUnwindSafe for Lock<T> {}

impl<T: Default> Lock<T> {
    /// A lock that is not held.
    pub const fn new(value: T) -> Lock<T> {
        Lock { user: AtomicU64::new(0), mutex: UnsafeCell::new(Mutex::new(value)) }
    }

    /// Waits for the value.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.adopt();
        // SAFETY: once this process has adopted the mutex, nothing replaces it.
        unsafe { &*self.mutex.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value, which nothing else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        self.adopt();
        self.mutex.get_mut().get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// At its first use in a process, replaces the mutex if a thread of an ancestor holds it.
    #[inline]
    fn adopt(&self) {
        let Process(this) = Process::current();
        loop {
            let user = self.user.load(Acquire);
            if user == this {
                return;
            }
            if user == this | ADOPTING
                || self.user.compare_exchange(user, this | ADOPTING, Acquire, Relaxed).is_err()
            {
                std::thread::yield_now();
                continue;
            }
            // SAFETY: the other threads of this process wait above, so this one has the cell alone.
            unsafe {
                if matches!((*self.mutex.get()).try_lock(), Err(TryLockError::WouldBlock)) {
                    self.mutex.get().write(Mutex::default());
                }
            }
            self.user.store(this, Release);
        }
    }
}

impl<T: Default> Drop for Lock<T> {
    fn drop(&mut self) {
        // A value that is half changed must not be dropped either.
        self.adopt();
    }
}

impl<T: Default> fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lock")
    }
}

/// A value that is set once, and that no thread ever waits for. Threads that race each make one, and
/// all but the first drop theirs.
#[derive(Debug)]
pub struct OnceBox<T>(AtomicPtr<T>, PhantomData<Box<T>>);

// SAFETY: one thread may make the value, and others then share it and drop it.
unsafe impl<T: Send + Sync> Sync for OnceBox<T> {}

impl<T> OnceBox<T> {
    /// A cell with no value.
    pub const fn new() -> OnceBox<T> {
        OnceBox(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// The value, if it has been set.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: a pointer that is not null is of a box that lives as long as the cell.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The value, which `make` supplies if there is none.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.set(Box::new(make())))
    }

    #[cold]
    fn set(&self, value: Box<T>) -> &T {
        let ours = Box::into_raw(value);
        // SAFETY: the cell takes over the box that it stores, and one that lost the race is still ours.
        unsafe {
            match self.0.compare_exchange(ptr::null_mut(), ours, AcqRel, Acquire) {
                Ok(_) => &*ours,
                Err(first) => {
                    drop(Box::from_raw(ours));
                    &*first
                }
            }
        }
    }
}

impl<T> Default for OnceBox<T> {
    fn default() -> OnceBox<T> {
        OnceBox::new()
    }
}

impl<T> Drop for OnceBox<T> {
    fn drop(&mut self) {
        let value = *self.0.get_mut();
        if !value.is_null() {
            // SAFETY: the cell owns the box, and is not used again.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}
