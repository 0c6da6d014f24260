//! Storing equal constants once, and making the forms of them that programs need.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use tensor_blas::PackedWeights;
use tensor_core::__private::Lock;
use tensor_core::backend::RawView;
use tensor_core::{AnyTensor, Device, Result};
use twox_hash::XxHash3_128;

use super::constant::{Constant, Data, is_quantised, quantised, rows_in};
use super::geometry::Located;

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

/// A recipe that no other constant has.
fn unseen() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("unseen {}", COUNT.fetch_add(1, Relaxed))
}

impl Store {
    /// Takes the data, or drops it for what is equal. Only plain tensors in the host's memory are compared, and a
    /// file's by where they are.
    pub fn adopt(&self, data: Data) -> Arc<Constant> {
        match data {
            Data::Plain(tensor) => self.adopt_as(tensor, unseen),
            Data::Packed(_) => self.keep(self.hash(unseen().as_bytes()), data),
            Data::Lazy(ref tensor) => {
                Arc::new(Constant { key: self.hash(tensor.identity().as_bytes()), data })
            }
        }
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
        self.find_or_make(constant.key, device, || match &constant.data {
            Data::Plain(tensor) => tensor.to_device(device).map(Data::Plain),
            Data::Packed(weights) => weights.to_device(device).map(Data::Packed),
            Data::Lazy(tensor) => tensor.load(device).map(Data::Plain),
        })
    }

    /// The constant's plain elements, in the memory of `device`.
    pub fn plain(&self, source: &Arc<Constant>, device: &Device) -> Result<Arc<Constant>> {
        if !source.is_encoded() {
            return self.on(source, device);
        }
        self.find_or_make(self.hash(format!("plain {source:?}").as_bytes()), device, || {
            Ok(Data::Plain(match &source.data {
                Data::Lazy(matrix) => quantised::load(matrix, device)?.unpack(true)?,
                Data::Packed(weights) if weights.device().shares_memory_with(device) => {
                    weights.unpack(false)?
                }
                Data::Packed(weights) => weights.unpack(false)?.to_device(device)?,
                Data::Plain(_) => unreachable!("a plain tensor is not encoded"),
            }))
        })
    }

    /// A matrix within a constant, packed for `device`. Whole rows of a file's matrix, or their transpose, are read
    /// straight into that form.
    ///
    /// # Safety
    /// The matrix reaches only the constant's elements.
    pub unsafe fn packed(
        &self,
        source: &Arc<Constant>,
        matrix: Located,
        device: &Device,
    ) -> Result<Arc<Constant>> {
        if matches!(source.data, Data::Packed(_)) && source.is_encoded_as(&matrix) {
            return self.on(source, device);
        }
        self.find_or_make(
            self.hash(format!("packed {source:?} {matrix:?}").as_bytes()),
            device,
            || {
                if let Data::Lazy(whole) = &source.data {
                    for transposed in [true, false] {
                        let flat =
                            whole.with_width(matrix.layout.shape()[usize::from(!transposed)]);
                        match flat
                            .and_then(|flat| flat.rows(rows_in(flat.shape(), &matrix, transposed)?))
                        {
                            Some(rows) if !is_quantised(whole) => {
                                return PackedWeights::read(&rows, transposed, device)
                                    .map(Data::Packed);
                            }
                            Some(rows) if transposed => {
                                return quantised::load(&rows, device).map(Data::Packed);
                            }
                            _ => {}
                        }
                    }
                }
                let here = self.plain(source, device)?;
                let all = here.raw();
                let first = all.ptr().wrapping_offset(matrix.offset * all.dtype().size() as isize);
                // SAFETY: the layout reaches only the elements of `here`, and `device` shares its memory.
                unsafe {
                    PackedWeights::from_raw(RawView::new(
                        first,
                        all.dtype(),
                        &matrix.layout,
                        device,
                    ))
                }
                .map(Data::Packed)
            },
        )
    }

    fn find_or_make(
        &self,
        key: u128,
        device: &Device,
        make: impl FnOnce() -> Result<Data>,
    ) -> Result<Arc<Constant>> {
        let found = self.index.lock().find(key, device);
        found.map_or_else(|| Ok(self.keep(key, make()?)), Ok)
    }

    fn hash(&self, bytes: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_seed(self.seed, bytes)
    }

    /// The data is in a device's memory.
    fn keep(&self, key: u128, mut data: Data) -> Arc<Constant> {
        if let Data::Plain(tensor) = &mut data {
            tensor.return_pages_on_drop();
        }
        let (new, mut index) = (Arc::new(Constant { key, data }), self.index.lock());
        if let Some(found) = index.find(key, new.raw().device()) {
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
        copies.find(|copy| copy.raw().device().shares_memory_with(device))
    }
}
