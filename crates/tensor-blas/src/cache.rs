//! The plans that a device keeps.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::{Arc, MutexGuard};

use lru::LruCache;
use tensor_core::__private::Lock;
use tensor_core::{DType, Device, Result};

use crate::Activation;
use crate::backend::{BATCH_RANK, Operand, Problem};

/// A device's store of the plans that are slow to make, shared by all threads. When it is full, the
/// one that has gone unused the longest makes way. Plans own no buffers.
///
/// The CPU's plans take nanoseconds, so it keeps none and its products never take this lock.
///
/// ```
/// # use tensor_blas::PlanCache;
/// let device = tensor_core::Cpu::builder().build()?;
/// PlanCache::of(&device).set_capacity(64);
/// assert_eq!(PlanCache::of(&device).stats().capacity, 64);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct PlanCache(Lock<State>);

struct State {
    plans: LruCache<Key, Entry>,
    stats: CacheStats,
}

type Entry = Arc<dyn Any + Send + Sync>;

/// What a [`PlanCache`] holds and has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// The plans that it holds now.
    pub plans: usize,
    /// The most that it will hold.
    pub capacity: usize,
    /// The look-ups that found their plan.
    pub hits: u64,
    /// The look-ups that did not.
    pub misses: u64,
    /// The plans that were dropped to stay within the capacity.
    pub evictions: u64,
}

/// All of a problem but its addresses and its scale.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    sizes: [usize; 3],
    batch: [usize; BATCH_RANK],
    operands: [Option<Form>; 5],
    packing: Option<usize>,
    activation: Option<Activation>,
    accumulate: bool,
    tf32: bool,
    variant: (TypeId, u64),
}

type Form = (DType, [isize; 2], [isize; BATCH_RANK]);

impl PlanCache {
    /// The cache of `device`. Its capacity starts at 1,024 plans.
    pub fn of(device: &Device) -> &PlanCache {
        device.attachments().get_or_init(|| PlanCache(Lock::default()))
    }

    /// Sets the most plans that it holds, and evicts any beyond that. With zero it keeps none.
    pub fn set_capacity(&self, capacity: usize) {
        let mut state = self.lock();
        state.stats.capacity = capacity;
        let evicted = Vec::from_iter(std::iter::from_fn(|| state.evict()));
        // A plan's destructor may be slow, so it runs outside the lock.
        drop(state);
        drop(evicted);
    }

    /// Drops every plan, and keeps the counts and the capacity. A plan in use lives until its call ends.
    pub fn clear(&self) {
        let plans = std::mem::replace(&mut self.lock().plans, LruCache::unbounded());
        drop(plans);
    }

    /// The counts.
    pub fn stats(&self) -> CacheStats {
        let state = self.lock();
        CacheStats { plans: state.plans.len(), ..state.stats }
    }

    /// For backends: the plan for problems that differ from this one only in addresses and scale.
    /// `variant` holds anything else that it depends on, such as alignment. A hit allocates nothing.
    ///
    /// On a miss, `make` runs with no lock held, so two threads may both make the same plan; one is
    /// kept. A plan must hold neither device memory nor the [`Device`].
    ///
    /// # Errors
    /// Fails if `make` does. An error is not kept.
    pub fn get_or_make<P: Any + Send + Sync>(
        &self,
        problem: &Problem<'_>,
        variant: u64,
        make: impl FnOnce() -> Result<P>,
    ) -> Result<Arc<P>> {
        let Problem {
            sizes,
            batch,
            a,
            b,
            packing,
            c,
            bias,
            activation,
            residual,
            accumulate,
            tf32,
            ..
        } = *problem;
        let form = |x: Operand| (x.dtype, x.strides, x.batch_strides);
        let operands = [Some(a), Some(b), Some(c), bias, residual].map(|x| x.map(form));
        let variant = (TypeId::of::<P>(), variant);
        let key = Key { sizes, batch, operands, packing, activation, accumulate, tf32, variant };
        if let Some(plan) = self.look_up(&key).and_then(|entry| entry.downcast().ok()) {
            return Ok(plan);
        }
        let plan = Arc::new(make()?);
        let mut state = self.lock();
        let displaced = (state.plans.put(key, plan.clone()), state.evict());
        drop(state);
        drop(displaced);
        Ok(plan)
    }

    fn look_up(&self, key: &Key) -> Option<Entry> {
        let mut state = self.lock();
        let found = state.plans.get(key).cloned();
        *if found.is_some() { &mut state.stats.hits } else { &mut state.stats.misses } += 1;
        found
    }

    /// No code of a backend's runs under the lock, so poison cannot mean a broken state.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl Default for State {
    fn default() -> State {
        let stats = CacheStats { capacity: 1024, ..CacheStats::default() };
        State { plans: LruCache::unbounded(), stats }
    }
}

impl State {
    /// Removes the oldest plan, if there are too many.
    fn evict(&mut self) -> Option<Entry> {
        if self.plans.len() <= self.stats.capacity {
            return None;
        }
        self.stats.evictions += 1;
        self.plans.pop_lru().map(|(_, plan)| plan)
    }
}

impl fmt::Debug for PlanCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PlanCache").field(&self.stats()).finish()
    }
}
