//! The tests that only the test device can run, in one binary so that it links once. Those for
//! every backend are in `tensor-conformance`.

mod failures;
mod plan_cache;
mod strictness;
