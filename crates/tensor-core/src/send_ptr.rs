//! A raw pointer that crosses threads.

/// A pointer that a parallel task can capture.
#[derive(Debug)]
pub struct SendPtr<T>(*mut T);

// SAFETY: the wrapper never dereferences the address, and whoever does must rule out a data race.
unsafe impl<T> Send for SendPtr<T> {}
// SAFETY: a shared wrapper hands out only a copy of the address.
unsafe impl<T> Sync for SendPtr<T> {}

impl<T> Copy for SendPtr<T> {}
impl<T> Clone for SendPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> SendPtr<T> {
    /// Wraps `ptr`.
    #[inline(always)]
    pub fn new(ptr: *mut T) -> Self {
        SendPtr(ptr)
    }

    /// The pointer.
    #[inline(always)]
    pub fn get(self) -> *mut T {
        self.0
    }
}
