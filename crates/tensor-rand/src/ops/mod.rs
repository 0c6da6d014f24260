//! The ops, one to a file. Each is a method of [`Generator`](crate::Generator).

mod choose;
mod fill;
mod fill_with;
