//! What products allocate, by the device's count and by the global allocator's.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use tensor_blas::{Activation, Matmul, PackedWeights, Plan, PlanCache, matmul, matmul_into};
use tensor_core::{Cpu, Device, Element, Float, Scratch, Tensor, View, bf16, f16};
use tensor_testkit::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

fn cpu(threads: usize) -> Device {
    Cpu::builder().threads(threads).build().unwrap()
}

fn pattern<T: Element>(device: &Device, shape: [usize; 2]) -> Tensor<T> {
    Tensor::from_fn(device, shape, |i| ((i[0] * 3 + i[1]) as i64 % 5 - 2).cast()).unwrap()
}

/// The count covers every thread of the process, so this file has no harness, and runs in order.
fn main() {
    let tests: [(&str, fn()); _] = [
        ("a_planned_run_allocates_nothing_even_the_first_time", planned_runs),
        ("scratch_is_under_4_mib_a_thread_for_any_shape", scratch_is_bounded),
        ("many_callers_keep_a_block_a_core_and_trim_frees_it", many_callers),
        ("callers_inside_rayon_finish_with_the_same_bits", inside_rayon),
    ];
    for (name, test) in tests {
        test();
        println!("test {name} ... ok");
    }
}

fn planned_runs() {
    fn check<T: Float>(threads: usize, [m, k, n]: [usize; 3]) {
        let device = cpu(threads);
        let (a, w) = (pattern::<T>(&device, [m, k]), pattern::<T>(&device, [n, k]));
        let (bias, mut c) = (pattern::<T>(&device, [1, n]), pattern::<T>(&device, [m, n]));
        let (packed, mut turned) =
            (PackedWeights::new(w.t()).unwrap(), pattern::<T>(&device, [n, m]));
        let plain: Plan = Matmul::new(&a, w.t()).plan().unwrap();
        let layer =
            Matmul::new(&a, &packed).bias(&bias).activation(Activation::Gelu).plan().unwrap();
        let mut scratch =
            Scratch::new(&device, plain.scratch_bytes().max(layer.scratch_bytes())).unwrap();

        let before = (CountingHeap::allocations(), device.stats().allocations);
        for pause in [0, 0, 2, 0] {
            // Long enough for the helpers to fall asleep.
            std::thread::sleep(std::time::Duration::from_millis(pause));
            layer
                .bind(&a, &packed)
                .bias(&bias)
                .scratch(&mut scratch)
                .accumulate_into(&mut c)
                .unwrap();
            plain.run(&a, w.t(), &mut c, &mut scratch).unwrap();
            plain.run(&a, w.t(), turned.view_mut().t(), &mut scratch).unwrap();
        }
        let after = (CountingHeap::allocations(), device.stats().allocations);
        assert_eq!(after, before, "{} {m} x {k} x {n} on {threads} threads", T::DTYPE);
        assert_eq!(c, matmul(&a, w.t()).unwrap());
        assert!(CountingHeap::allocations() > after.0, "the allocator does not count");
        assert_eq!(PlanCache::of(&device).stats().misses, 0);
    }
    for threads in [1, 2] {
        for sizes in [[16, 16, 16], [1, 700, 900], [5, 300, 1], [130, 400, 270]] {
            check::<f32>(threads, sizes);
            check::<bf16>(threads, sizes);
        }
    }
}

fn scratch_is_bounded() {
    const MEMORY: usize = 1 << 21;
    fn check<T: Float>(device: &Device, memory: &[f64], rng: &mut StdRng) -> usize {
        let [m, k, n] = [(); 3].map(|()| 2f64.powf(rng.random_range(0.0..19.0)) as usize);
        let mut operand = |shape: [usize; 2]| {
            // Rows or columns that overlap give any size from little memory.
            let apart = [1, 3, 512][rng.random_range(0..3)].min(MEMORY / 2 / shape[0].max(shape[1]))
                as isize;
            let strides = if rng.random() { [apart, 1] } else { [1, apart] };
            // SAFETY: each axis spans at most half of the memory, which is valid as any float type.
            unsafe { View::<T>::from_raw_parts(device, memory.as_ptr().cast(), &shape, &strides) }
                .unwrap()
        };
        Matmul::new(operand([m, k]), operand([k, n])).plan().unwrap().scratch_bytes()
    }
    let (memory, rng) = (vec![0.0; MEMORY], &mut StdRng::seed_from_u64(0));
    for isa in tensor_core::Isa::available() {
        for threads in [1, 3] {
            let device = Cpu::builder().threads(threads).max_isa(isa).build().unwrap();
            let checks = [check::<f32>, check::<f64>, check::<f16>, check::<bf16>];
            let most = (0..8000).map(|i| checks[i % 4](&device, &memory, rng)).max().unwrap();
            assert!((1 << 19..=threads << 22).contains(&most), "{most} bytes on {threads} threads");
        }
    }
}

fn many_callers() {
    const CALLERS: usize = 12;
    let (device, home) = (cpu(2), cpu(1));
    let (a, b) = (pattern::<f16>(&home, [150, 300]), pattern::<f16>(&home, [300, 150]));
    let run = |caller: usize| {
        let (mut c, mut largest) = (pattern::<f16>(&home, [150, 150]), 0);
        for i in 0..40 {
            let [m, k, n] = [150 - caller - i, 300 - 3 * i, 20 + 10 * caller];
            let a = a.slice(0, ..m)?.slice(1, ..k)?.on(&device)?;
            let b = b.slice(0, ..k)?.slice(1, ..n)?;
            matmul_into(a, b, c.view_mut().slice(0, ..m)?.slice(1, ..n)?.on(&device)?)?;
            largest = largest.max(Matmul::new(a, b).plan()?.scratch_bytes());
        }
        tensor_core::Result::<_>::Ok(largest)
    };
    let largest = std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..CALLERS).map(|caller| scope.spawn(move || run(caller))));
        callers.into_iter().map(|caller| caller.join().unwrap().unwrap()).max().unwrap()
    });
    let (stats, cores) = (device.stats(), std::thread::available_parallelism().unwrap().get());
    assert!((1..=CALLERS * largest).contains(&stats.peak_bytes), "{stats:?} beside {largest}");
    assert!((1..=cores * largest).contains(&stats.live_bytes), "{stats:?} beside {largest}");
    device.trim();
    assert_eq!(device.stats().live_bytes, 0);
}

fn inside_rayon() {
    let device = cpu(4);
    let a = Tensor::from_fn(&device, [120, 300], |i| ((i[0] * 300 + i[1]) as f32).sin()).unwrap();
    let want = matmul(a.view().on(&cpu(1)).unwrap(), a.t()).unwrap();
    let same = |_| (0..8).into_par_iter().all(|_| matmul(&a, a.t()).unwrap() == want);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(6).build().unwrap();
    assert!(pool.install(|| (0..16).into_par_iter().all(same)));
}
