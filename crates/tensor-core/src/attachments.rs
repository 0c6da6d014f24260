//! State that sibling crates keep for each device.

use std::any::Any;

use crate::fork::OnceBox;

/// At most one value of each type. The list only grows, so reading it takes no lock.
#[derive(Default)]
pub struct Attachments(OnceBox<(Box<dyn Any + Send + Sync>, Attachments)>);

impl Attachments {
    /// The value of this type, if there is one.
    #[inline]
    pub fn get<T: Any>(&self) -> Option<&T> {
        let mut nodes = std::iter::successors(self.0.get(), |node| node.1.0.get());
        nodes.find_map(|node| node.0.downcast_ref())
    }

    /// The value of this type, which `make` supplies if there is none. It must hold no handle to
    /// the device, which could then never be dropped.
    pub fn get_or_init<T: Any + Send + Sync>(&self, make: impl Fn() -> T) -> &T {
        let (value, rest) = self.0.get_or_init(|| (Box::new(make()), Attachments::default()));
        value.downcast_ref().unwrap_or_else(|| rest.get_or_init(make))
    }
}

impl std::fmt::Debug for Attachments {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Attachments")
    }
}
