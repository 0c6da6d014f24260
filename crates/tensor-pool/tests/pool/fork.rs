//! Pools that a forked child inherits.

use tensor_core::ErrorKind::Unsupported;
use tensor_core::Result;
use tensor_fill::fill;
use tensor_pool::{Greedy, Lifespan, Offload, Pool, Requests};
use tensor_testkit::{fails, in_forked_child};

use crate::{add, cpu, crowded};

#[test]
fn a_pool_that_offloads_refuses_a_child_and_keeps_the_parents_values() -> Result<()> {
    let message =
        "pool: it offloads, so it cannot be used in a forked child: make it after the fork";
    let (plan, a, b) = crowded(64, Lifespan::Persistent)?;
    for to in [Offload::Folder(std::env::temp_dir()), Offload::Device(cpu())] {
        let mut pool = Some(Pool::with_offload(&cpu(), &plan, to)?);
        let mut iteration = pool.as_mut().unwrap().iteration()?;
        fill(iteration.step(0)?.write(a)?, 1)?;
        fill(iteration.step(2)?.write(b)?, 2)?;
        in_forked_child(|| {
            fails(iteration.step(4), Unsupported, message);
            fails(iteration.finish(), Unsupported, message);
            Ok(())
        });
        in_forked_child(|| {
            let mut pool = pool.take().unwrap();
            fails(pool.write(a), Unsupported, message);
            fails(pool.read(a), Unsupported, message);
            fails(pool.iteration(), Unsupported, message);
            Ok(())
        });
        assert_eq!(pool.unwrap().read(a)?.to_vec()?, [1; 64]);
    }
    Ok(())
}

#[test]
fn any_other_pool_works_in_a_child_on_a_copy_of_its_values() -> Result<()> {
    let mut requests = Requests::new();
    let a = add(&mut requests, "a", 4, Lifespan::Persistent, &[0])?;
    let mut pool = Pool::new(&cpu(), &requests.plan(&Greedy)?)?;
    fill(pool.write(a)?, 1)?;
    in_forked_child(|| {
        pool.iteration()?.step(0)?.update(a)?.set([0], 2)?;
        assert_eq!(pool.read(a)?.to_vec()?, [2, 1, 1, 1]);
        Ok(())
    });
    assert_eq!(pool.read(a)?.to_vec()?, [1; 4]);
    Ok(())
}
