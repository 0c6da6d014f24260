//! The cases that every backend runs.

mod attention;
mod copies;
mod elementwise;
mod extremes;
pub mod faults;
mod files;
mod fills;
mod formulas;
mod functions;
mod graphs;
pub mod matmul;
mod memory;
mod ops;
mod pool;
pub mod programs;
mod random;
mod reductions;
mod rows;
mod scalars;
mod scatter;
mod shared;
mod shared_model;
mod threads;
mod training;
pub mod transfers;

use crate::case::Case;

pub fn common() -> Vec<Case> {
    let files = [
        transfers::cases,
        copies::cases,
        fills::cases,
        random::cases,
        elementwise::cases,
        functions::cases,
        formulas::cases,
        reductions::cases,
        rows::cases,
        scatter::cases,
        attention::cases,
        extremes::cases,
        scalars::cases,
        matmul::cases,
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
