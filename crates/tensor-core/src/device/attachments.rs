//! State that sibling crates keep for each device.

use std::any::Any;

use crate::fork::OnceBox;

/// At most one value of each type. The list only grows, so reading it takes no lock.
#[derive(Default)]
pub struct Attachments {
    first: OnceBox<Link>,
}

struct Link {
    value: Box<dyn Any + Send + Sync>,
    rest: Attachments,
}

impl Attachments {
    /// The value of this type, if there is one.
    #[inline]
    pub fn get<T: Any>(&self) -> Option<&T> {
        let mut links = std::iter::successors(self.first.get(), |link| link.rest.first.get());
        links.find_map(|link| link.value.downcast_ref())
    }

    /// The value of this type, which `make` supplies if there is none. It must hold no handle to
    /// the device, which could then never be dropped.
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl Fn() -> T) -> &T {
        let last = || Link { value: Box::new(make()), rest: Attachments::default() };
        let Link { value, rest } = self.first.get_or_init(last);
        value.downcast_ref().unwrap_or_else(|| rest.get_or_init(make))
    }
}

impl std::fmt::Debug for Attachments {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Attachments")
    }
}
