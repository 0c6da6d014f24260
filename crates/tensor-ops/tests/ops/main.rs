//! The API of the ops: errors, operators and devices. The conformance suite checks their results.

mod devices;
mod erased;
mod errors;
mod operators;
mod rotary;
