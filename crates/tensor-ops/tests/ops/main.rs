//! The API of the ops: errors, operators and devices. The conformance suite checks their results.

mod axes;
mod devices;
mod erased;
mod errors;
mod methods;
mod operators;
mod rotary;
