//! The ops against f64 references, on every instruction set and on several thread counts.

mod attention;
mod devices;
mod elementwise;
mod errors;
mod gather;
mod harness;
mod rows;

/// Calls a generic function for each float type.
macro_rules! each_float {
    ($test:ident) => {
        $test::<f32>();
        $test::<f64>();
        $test::<tensor_core::f16>();
        $test::<tensor_core::bf16>();
    };
}
use each_float;
