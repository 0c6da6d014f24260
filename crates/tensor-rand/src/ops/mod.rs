//! The ops, one to a file. Each is a method of [`Generator`](crate::Generator).

mod fill;
mod fill_with;
