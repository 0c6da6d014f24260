//! Giving an arena's idle pages back to the system.

use tensor_core::{Result, View};
use tensor_fill::fill;
use tensor_pool::{Greedy, Lifespan, Offload, Pool, Requests};

use crate::{add, cpu, crowded};

const LEN: usize = 1 << 20;

/// How many of the pages that lie wholly within `bytes` are in memory.
fn resident_pages(bytes: *const [u8]) -> usize {
    // SAFETY: the pages are mapped, and the call writes one byte for each of them.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let skipped = bytes.cast::<u8>().align_offset(page);
        let mut pages = vec![0; (bytes.len() - skipped) / page];
        let first = bytes.cast::<u8>().add(skipped).cast_mut().cast();
        assert_eq!(libc::mincore(first, pages.len() * page, pages.as_mut_ptr()), 0);
        pages.iter().filter(|&&flags| flags & 1 == 1).count()
    }
}

fn holds(view: View<'_, u8>, value: u8) -> Result<bool> {
    Ok(view.as_slice()?.iter().all(|&byte| byte == value))
}

#[test]
fn idle_pages_go_and_persistent_values_stay() -> Result<()> {
    let (device, mut requests) = (cpu(), Requests::new());
    let work = add(&mut requests, "work", LEN + 100, Lifespan::Transient, &[0, 1])?;
    let kept = add(&mut requests, "kept", LEN, Lifespan::Persistent, &[0, 1])?;
    let more = add(&mut requests, "more", LEN - 100, Lifespan::Transient, &[0, 1])?;
    let mut pool = Pool::new(&device, &requests.plan(&Greedy)?)?;
    for round in 1..3 {
        let mut iteration = pool.iteration()?;
        let step = iteration.step(0)?;
        fill(step.write(kept)?, round)?;
        let mut idle = Vec::new();
        for tensor in [work, more] {
            idle.push(std::ptr::from_ref(fill(step.write(tensor)?, 9)?.as_slice()?));
        }
        assert!(idle.iter().all(|&bytes| resident_pages(bytes) > 0));
        let counted = device.stats().live_bytes;
        pool.release_idle_pages();
        assert!(idle.iter().all(|&bytes| resident_pages(bytes) == 0));
        assert!(holds(pool.read(kept)?, round)?);
        assert_eq!(device.stats().live_bytes, counted);
    }
    Ok(())
}

#[test]
fn a_value_that_is_being_offloaded_stays() -> Result<()> {
    let (plan, a, _) = crowded(LEN, Lifespan::Persistent)?;
    let mut pool = Pool::with_offload(&cpu(), &plan, Offload::Device(cpu()))?;
    let mut iteration = pool.iteration()?;
    fill(iteration.step(0)?.write(a)?, 7)?;
    iteration.step(1)?;
    pool.release_idle_pages();
    assert!(holds(pool.read(a)?, 7)?);
    Ok(())
}
