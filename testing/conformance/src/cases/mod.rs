//! The cases that every backend runs.

mod arrange;
pub mod attention;
pub mod cache;
mod conv;
mod copies;
mod einsum;
mod extremes;
pub mod faults;
mod files;
mod fills;
mod formulas;
pub mod functions;
mod graphs;
mod indexing;
mod lengths;
pub mod matmul;
mod memory;
mod ops;
mod pointwise;
mod pool;
pub mod programs;
pub mod quantised;
mod random;
mod reductions;
mod rows;
mod scalars;
mod shared;
mod shared_model;
mod sorting;
mod statistics;
mod threads;
pub mod training;
pub mod transfers;
mod vectors;

use crate::case::Case;
use crate::spec::Entry;

/// Every op of `tensor-ops`.
fn entries() -> Vec<Entry> {
    [
        pointwise::ENTRIES,
        reductions::ENTRIES,
        rows::ENTRIES,
        indexing::ENTRIES,
        statistics::ENTRIES,
        sorting::ENTRIES,
        arrange::ENTRIES,
        attention::ENTRIES,
    ]
    .concat()
}

pub fn common() -> Vec<Case> {
    let files = [
        transfers::cases,
        copies::cases,
        fills::cases,
        random::cases,
        vectors::cases,
        pointwise::cases,
        formulas::cases,
        reductions::cases,
        rows::cases,
        indexing::cases,
        statistics::cases,
        sorting::cases,
        einsum::cases,
        lengths::cases,
        attention::cases,
        cache::cases,
        extremes::cases,
        scalars::cases,
        matmul::cases,
        quantised::cases,
        conv::cases,
        ops::cases,
        memory::cases,
        threads::cases,
        shared::cases,
        shared_model::cases,
        files::cases,
        pool::cases,
        graphs::cases,
        programs::cases,
        training::cases,
    ];
    files.into_iter().flat_map(|cases| cases()).collect()
}
