//! A search leaves none of its work memory resident beside the arena that it planned.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use tensor_pool::{Block, Planner, Search};

/// Pages that the process has in memory, and that no file backs.
fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != "RssAnon:");
    words.nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_deep_search_gives_its_pages_back() {
    // Freeing a large block makes glibc keep up to twice as much, as it does in any real program.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(30 << 20)));
    let block = |i: usize| Block::new(i..i + 2 + i * 7 % 5, 64 * (1 + i * i % 13));
    let mut blocks = Vec::from_iter((0..1200).map(block));
    blocks.push(Block::new(0..1300, 64));
    let before = resident_kib();
    Search::with_effort(100).place(&blocks, None);
    let grown = resident_kib().saturating_sub(before);
    assert!(grown < 4 << 10, "{grown} KiB stayed");
}
