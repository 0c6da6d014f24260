//! The plan cache, through a device that keeps a plan for each product.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_blas::{PlanCache, matmul};
use tensor_core::Device;
use tensor_fill::ones;
use tensor_testkit::TestDevice;

/// One look-up, of a plan that depends on `rows`.
fn multiply(device: &Device, rows: usize) {
    let (a, b) = (ones::<f32>(device, [rows, 3]).unwrap(), ones::<f32>(device, [3, 2]).unwrap());
    assert_eq!(matmul(a, b).unwrap().to_vec().unwrap(), vec![3.0; 2 * rows]);
}

#[test]
fn it_follows_a_plain_list_in_order_of_use() {
    let (device, rng) = (TestDevice::new(), &mut StdRng::seed_from_u64(0));
    let cache = PlanCache::of(&device);
    let (mut list, mut capacity, mut counts) = (Vec::new(), 1024, [0; 3]);
    for _ in 0..3000 {
        match rng.random_range(0..60) {
            0 => {
                cache.clear();
                list.clear();
            }
            1 => {
                capacity = rng.random_range(0..8);
                cache.set_capacity(capacity);
            }
            _ => {
                let rows = rng.random_range(1..10);
                multiply(&device, rows);
                counts[usize::from(!list.contains(&rows))] += 1;
                list.retain(|&other| other != rows);
                list.push(rows);
            }
        }
        counts[2] += list.drain(..list.len().saturating_sub(capacity)).count() as u64;
        let stats = cache.stats();
        assert_eq!((stats.plans, stats.capacity), (list.len(), capacity));
        assert_eq!([stats.hits, stats.misses, stats.evictions], counts);
    }
    assert!(counts.iter().all(|&count| count > 500), "{counts:?}");
    assert_eq!(PlanCache::of(&TestDevice::new()).stats().misses, 0);
}

#[test]
fn many_threads_share_it_and_never_take_it_past_its_capacity() {
    let device = TestDevice::new();
    let (device, cache): (&Device, _) = (&device, PlanCache::of(&device));
    cache.set_capacity(20);
    std::thread::scope(|scope| {
        for thread in 0..16 {
            scope.spawn(move || {
                for i in 0..50 {
                    multiply(device, 1 + 50 * thread + i);
                    assert!(cache.stats().plans <= 20);
                }
            });
        }
    });
    let stats = cache.stats();
    assert_eq!((stats.plans, stats.hits, stats.misses, stats.evictions), (20, 0, 800, 780));

    multiply(device, 1000);
    std::thread::scope(|scope| _ = scope.spawn(|| multiply(device, 1000)));
    assert_eq!(cache.stats().hits, 1);
    assert_eq!(device.stats().live_bytes, 0);
}
