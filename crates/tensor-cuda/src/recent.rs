//! A cache of the values that were used last.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

type AnyKey = Box<dyn Any + Send>;

/// It keeps each value that is in use elsewhere, and at most `LIMIT` others.
pub(crate) struct Recent<V, const LIMIT: usize> {
    /// The latest first, which keeps the search short. Keys of any type can be mixed.
    entries: Mutex<Vec<(AnyKey, Arc<V>)>>,
}

impl<V, const LIMIT: usize> Recent<V, LIMIT> {
    pub const fn new() -> Self {
        Recent { entries: Mutex::new(Vec::new()) }
    }

    /// The value of `key`, if there is one. It allocates nothing.
    pub fn get<K: Any + Eq>(&self, key: &K) -> Option<Arc<V>> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let place = entries.iter().position(|(known, _)| known.downcast_ref() == Some(key))?;
        entries[..=place].rotate_right(1);
        Some(entries[0].1.clone())
    }

    /// Adds `value`, unless another thread has added one for `key` first, and returns the one that is kept.
    pub fn insert<K: Any + Eq + Send>(&self, key: K, value: V) -> Arc<V> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, first)) =
            entries.iter().find(|(known, _)| known.downcast_ref() == Some(&key))
        {
            return first.clone();
        }
        let (value, mut idle) = (Arc::new(value), 1);
        let evicted = Vec::from_iter(entries.extract_if(.., |(_, value)| {
            let is_idle = Arc::strong_count(value) == 1;
            idle += usize::from(is_idle);
            is_idle && idle > LIMIT
        }));
        entries.insert(0, (Box::new(key), value.clone()));
        // Dropping a value may be slow, so the lock goes first.
        drop((entries, evicted));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recent_value_goes_unless_it_is_in_use() {
        let cache = Recent::<char, 2>::new();
        let held = cache.insert(0, 'a');
        cache.insert(1, 'b');
        cache.insert(2, 'c');
        cache.get(&1);
        cache.insert(3, 'd');
        let kept = [0, 1, 2, 3].map(|key| cache.get(&key).map(|value| *value));
        assert_eq!(kept, [Some(*held), Some('b'), None, Some('d')]);
        assert_eq!((*cache.insert(3, 'e'), cache.get(&3u8)), ('d', None));
    }
}
