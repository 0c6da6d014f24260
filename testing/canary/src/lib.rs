//! Deliberate faults. `cargo xtask sanitize` and `cargo xtask cross` build and start each as they do
//! any test, and fail unless their tool reports it.

#![cfg(test)]
#![expect(clippy::undocumented_unsafe_blocks, reason = "no block here holds, on purpose")]

use std::hint::black_box;

#[test]
#[ignore = "a deliberate fault, for AddressSanitizer to report"]
fn reads_past_the_end() {
    let block = black_box(vec![1u8; 10]);
    black_box(unsafe { block.as_ptr().add(block.len()).read() });
}

#[test]
#[ignore = "a deliberate fault, for valgrind to report"]
fn reads_unwritten_memory() {
    let block = black_box(Vec::<f32>::with_capacity(10));
    // As in a kernel's test, the value goes through arithmetic before anything depends on it.
    if unsafe { block.as_ptr().read() } * 3.0 + 1.0 > 2.0 {
        println!("it is large");
    }
}

#[test]
#[ignore = "a deliberate fault, for ThreadSanitizer to report"]
fn races() {
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
    static mut SHARED: u64 = 0;
    // It keeps the two writes apart in time, and orders nothing.
    let writes = AtomicU8::new(0);
    let wait_for = |count| {
        while writes.load(Relaxed) < count {
            std::thread::yield_now();
        }
    };
    let write = |turn| {
        wait_for(turn);
        unsafe { black_box(&raw mut SHARED).write(1) };
        writes.store(turn + 1, Relaxed);
        // The end of a thread would order its write before what the other does next.
        wait_for(2);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| write(0));
        write(1);
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "a deliberate fault, for a processor with no AVX to refuse"]
fn uses_avx_unasked() {
    unsafe { std::arch::asm!("vzeroupper", clobber_abi("C")) };
}

#[test]
#[ignore = "a deliberate fault, for an emulator to pass on"]
fn fails_and_names_the_processor() {
    panic!("this is {}", std::env::consts::ARCH);
}
