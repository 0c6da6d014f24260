//! Constants, and storing equal ones once.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use tensor_blas::PackedWeights;
use tensor_core::__private::Lock;
use tensor_core::backend::RawView;
use tensor_core::{AnyTensor, Device, Result};
use twox_hash::XxHash3_128;

use super::geometry::Located;

/// Immutable elements, in one form and one memory space.
pub(crate) struct Constant {
    /// The same for the same elements in the same form, in whatever memory.
    key: u128,
    data: Data,
}

enum Data {
    Plain(AnyTensor),
    Packed(PackedWeights),
}

impl Constant {
    pub fn key(&self) -> u128 {
        self.key
    }

    /// Where its elements are.
    #[inline]
    pub fn raw(&self) -> RawView<'_> {
        match &self.data {
            Data::Plain(tensor) => tensor.as_raw(),
            Data::Packed(weights) => weights.as_raw().0,
        }
    }

    /// The arrangement of its elements, if it is packed weights.
    #[inline]
    pub fn packing(&self) -> Option<usize> {
        if let Data::Packed(weights) = &self.data { weights.as_raw().1 } else { None }
    }

    pub fn device(&self) -> &Device {
        self.raw().device()
    }

    pub fn bytes(&self) -> usize {
        match &self.data {
            Data::Plain(tensor) => tensor.as_raw().layout().len() * tensor.dtype().size(),
            Data::Packed(weights) => weights.bytes(),
        }
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Constant) -> bool {
        self.key == other.key
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.key)
    }
}

/// Finds the constants that a module, its clones and their programs hold. It keeps none alive.
///
/// Keys are 128-bit hashes under a seed that is drawn for each store.
pub(crate) struct Store {
    seed: u64,
    index: Lock<Index>,
}

#[derive(Default)]
struct Index {
    by_key: HashMap<u128, Vec<Weak<Constant>>>,
    /// The size at which the entries of dropped constants are next removed.
    sweep_at: usize,
}

impl Default for Store {
    fn default() -> Store {
        Store { seed: RandomState::new().hash_one(0), index: Lock::default() }
    }
}

impl Store {
    /// Takes the tensor, or drops it for an equal one. Only the host's memory is compared.
    pub fn adopt(&self, tensor: AnyTensor) -> Arc<Constant> {
        static UNSEEN: AtomicU64 = AtomicU64::new(0);
        self.adopt_as(tensor, || format!("unseen {}", UNSEEN.fetch_add(1, Relaxed)))
    }

    /// As [`Store::adopt`]. Off the host, tensors with the same `recipe` count as equal.
    pub fn adopt_as(&self, tensor: AnyTensor, recipe: impl FnOnce() -> String) -> Arc<Constant> {
        let (raw, dtype) = (tensor.as_raw(), tensor.dtype());
        let contents = if raw.device().as_cpu().is_some() {
            // SAFETY: a tensor is packed and written, and no element type has padding.
            self.hash(unsafe {
                std::slice::from_raw_parts(raw.ptr(), raw.layout().len() * dtype.size())
            })
        } else {
            self.hash(recipe().as_bytes())
        };
        let key = self.hash(format!("{contents} {dtype} {:?}", tensor.shape()).as_bytes());
        self.keep(key, Data::Plain(tensor))
    }

    /// The constant in the memory of `device`.
    pub fn on(&self, constant: &Arc<Constant>, device: &Device) -> Result<Arc<Constant>> {
        if let Some(found) = self.index.lock().find(constant.key, device) {
            return Ok(found);
        }
        let data = match &constant.data {
            Data::Plain(tensor) => Data::Plain(tensor.to_device(device)?),
            Data::Packed(weights) => Data::Packed(weights.to_device(device)?),
        };
        Ok(self.keep(constant.key, data))
    }

    /// A matrix within a plain constant, `offset` elements from its start, packed for `device`.
    ///
    /// # Safety
    /// The layout reaches only the constant's elements.
    pub unsafe fn packed(
        &self,
        source: &Arc<Constant>,
        Located { layout, offset }: Located,
        device: &Device,
    ) -> Result<Arc<Constant>> {
        let key = self.hash(format!("packed {source:?} {layout:?} {offset}").as_bytes());
        if let Some(found) = self.index.lock().find(key, device) {
            return Ok(found);
        }
        let here = self.on(source, device)?;
        let all = here.raw();
        let first = all.ptr().wrapping_offset(offset * all.dtype().size() as isize);
        // SAFETY: the layout reaches only the elements of `here`, and `device` shares its memory.
        let weights =
            unsafe { PackedWeights::from_raw(RawView::new(first, all.dtype(), &layout, device)) }?;
        Ok(self.keep(key, Data::Packed(weights)))
    }

    fn hash(&self, bytes: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_seed(self.seed, bytes)
    }

    fn keep(&self, key: u128, mut data: Data) -> Arc<Constant> {
        if let Data::Plain(tensor) = &mut data {
            tensor.return_pages_on_drop();
        }
        let (new, mut index) = (Arc::new(Constant { key, data }), self.index.lock());
        if let Some(found) = index.find(key, new.device()) {
            return found;
        }
        if index.by_key.len() >= index.sweep_at {
            index.by_key.retain(|_, copies| copies.iter().any(|copy| copy.strong_count() > 0));
            index.sweep_at = 2 * index.by_key.len() + 16;
        }
        let copies = index.by_key.entry(key).or_default();
        copies.retain(|copy| copy.strong_count() > 0);
        copies.push(Arc::downgrade(&new));
        new
    }
}

impl Index {
    fn find(&self, key: u128, device: &Device) -> Option<Arc<Constant>> {
        let mut copies = self.by_key.get(&key)?.iter().filter_map(Weak::upgrade);
        copies.find(|copy| copy.device().shares_memory_with(device))
    }
}
