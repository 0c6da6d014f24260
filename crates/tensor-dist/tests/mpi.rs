//! The collectives on real ranks. Each rank can work out every rank's input, and so the right result.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, io};

use tensor_core::ErrorKind::{
    Backend, InvalidArgument, NotFinite, OutOfBounds, OutOfMemory, Shape,
};
use tensor_core::{Cpu, Device, Element, Error, Numeric, Result, Tensor, View, bf16, f16};
use tensor_dist::World;
use tensor_testkit::mpi::on_ranks;
use tensor_testkit::{Call, TestDevice, fails};

/// They have many sizes, so that another order would give another sum.
fn number(rank: usize, i: usize) -> f64 {
    let bits = (i as u64 * 7 + rank as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    ((bits % 2001) as f64 - 1000.0) / 7.0 / (1 << (bits / 2001 % 9)) as f64
}

fn input<T: Element>(rank: usize, len: usize) -> Vec<T> {
    (0..len).map(|i| number(rank, i).cast()).collect()
}

/// Empty ones, fewer rows than ranks, and several windows with an uneven end.
const SHAPES: [[usize; 2]; 5] = [[0, 3], [3, 0], [1, 5], [7, 3], [1201, 499]];

fn check_sums<T: Numeric>(world: &World, device: &Device, sum: fn(Vec<T>) -> T) -> Result<()> {
    for shape @ [rows, width] in SHAPES {
        let each = |i| sum((0..world.size()).map(|rank| number(rank, i).cast()).collect());
        let want = Vec::from_iter((0..rows * width).map(each));
        let mut x = Tensor::from_vec(device, shape, input::<T>(world.rank(), want.len()))?;
        let (share, own) = (world.reduce_scatter(&x)?, world.share(rows));
        assert_eq!((share.shape(), share.device()), (&[own.len(), width][..], device));
        assert!(share.to_vec()? == want[own.start * width..own.end * width], "{shape:?}");
        world.all_reduce(&mut x)?;
        assert!(x.to_vec()? == want && world.all_gather(&share)?.to_vec()? == want, "{shape:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn sums_are_in_the_order_of_the_ranks() -> Result<()> {
    on_ranks(&[1, 2, 3, 4], |world| {
        let cpu = Device::cpu();
        for device in [&cpu, &TestDevice::new()] {
            check_sums::<f32>(&world, device, |all| all.into_iter().sum())?;
        }
        check_sums::<f64>(&world, &cpu, |all| all.into_iter().sum())?;
        check_sums(&world, &cpu, |all| f16::from_f32(all.into_iter().map(f16::to_f32).sum()))?;
        check_sums(&world, &cpu, |all| bf16::from_f32(all.into_iter().map(bf16::to_f32).sum()))?;
        check_sums::<i64>(&world, &cpu, |all| all.into_iter().sum())?;
        check_sums::<i32>(&world, &cpu, |all| all.into_iter().sum())?;
        check_sums(&world, &cpu, |all| all.into_iter().fold(0, i8::wrapping_add))?;
        // The inputs can tell one order from another.
        let terms = |i| (0..3).map(move |rank| number(rank, i) as f32);
        assert!((0..21).any(|i| terms(i).sum::<f32>() != terms(i).rev().sum::<f32>()));
        Ok(())
    })
}

fn check_copies<T: Element>(world: &World, device: &Device) -> Result<()> {
    for (shape @ [rows, width], root) in SHAPES.into_iter().zip((0..world.size()).cycle()) {
        let mut x = Tensor::from_vec(device, shape, input::<T>(world.rank(), rows * width))?;
        // Rank 0 gives no rows, and each later one more.
        let given = |rank: usize| rows * rank / world.size();
        let all = world.all_gather(x.slice(0, ..given(world.rank()))?)?;
        let want = (0..world.size()).flat_map(|rank| input::<T>(rank, given(rank) * width));
        assert!(all.to_vec()? == Vec::from_iter(want) && all.shape()[1] == width, "{shape:?}");
        world.broadcast(&mut x, root)?;
        assert!(x.to_vec()? == input::<T>(root, rows * width), "{shape:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn copies_arrive_whole_and_ranks_may_differ_in_device_and_strides() -> Result<()> {
    on_ranks(&[1, 3], |world| {
        let other = TestDevice::new();
        let device = if world.rank() == 1 { &other } else { &Device::cpu() };
        check_copies::<f64>(&world, device)?;
        check_copies::<bool>(&world, device)?;

        let mut x = Tensor::from_vec(device, [4, 2], vec![1, -1, 2, -1, 3, -1, 4, -1])?;
        world.all_reduce(x.view_mut().select(1, 0)?)?;
        let n = world.size() as i32;
        assert_eq!(x.to_vec()?, [n, -1, 2 * n, -1, 3 * n, -1, 4 * n, -1]);
        assert_eq!(world.all_gather(x.t())?.shape(), [2 * world.size(), 4]);
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn the_buffers_are_counted_and_do_not_grow_and_another_device_passes_through_them() -> Result<()> {
    on_ranks(&[2], |world| {
        let (cpu, other) = (Device::cpu(), TestDevice::new());
        assert_eq!(cpu.stats().live_bytes, 2 << 20);
        let mut x: Tensor<f32> = tensor_fill::ones(&other, [8 << 20])?;
        world.all_reduce(&mut x)?;
        assert_eq!((cpu.stats().peak_bytes, other.stats().peak_bytes), (2 << 20, 32 << 20));
        assert!(other.probe().calls(Call::Download) > 0 && x.get([(8 << 20) - 1])? == 2.0);
        drop(world);
        assert_eq!(cpu.stats().live_bytes, 0);
        let again =
            "World::init: MPI can start only once in a process: keep the first world, and clone it";
        fails(World::init(), InvalidArgument, again);
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI and 7 GiB; `cargo xtask test --mpi` runs it"]
fn a_tensor_past_2_to_the_31_elements_works() -> Result<()> {
    on_ranks(&[2], |world| {
        // Its length divides no window's, so an element in the wrong window would show.
        let pattern =
            |rank: usize| Vec::from_iter((0..100_003).map(|i| (i % 101 * (rank + 1) % 101) as u8));
        let (own, rows) = (pattern(world.rank()), (1 << 31) / 100_003 + 20);
        let mut x =
            View::from_slice([own.len()], &own)?.broadcast_to([rows, own.len()])?.to_tensor()?;
        let has = |x: &Tensor<u8>, row: &[u8]| {
            x.as_slice().is_ok_and(|x| x.chunks(row.len()).all(|x| x == row))
        };
        assert!(x.len() > 1 << 31);
        let share = world.reduce_scatter(&x)?;
        world.all_reduce(&mut x)?;
        let sum = Vec::from_iter(pattern(0).into_iter().zip(pattern(1)).map(|(a, b)| a + b));
        assert!(has(&x, &sum));
        x.as_mut_slice()?.chunks_mut(own.len()).for_each(|row| row.copy_from_slice(&own));
        world.broadcast(&mut x, 1)?;
        assert!(has(&x, &pattern(1)));
        drop(x);
        let all = world.all_gather(&share)?;
        assert!(all.shape()[0] == rows && has(&all, &sum));
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn calls_that_differ_are_refused_on_all_and_change_nothing() -> Result<()> {
    on_ranks(&[3], |world| {
        let (cpu, is_last) = (Device::cpu(), world.rank() == 2);
        let mut x: Tensor<f32> = tensor_fill::ones(&cpu, if is_last { [3, 2] } else { [2, 3] })?;
        let step = |calls: &str| format!("the ranks are out of step: rank 0 is at {calls}");
        let shapes = step("all_reduce of f32 [2, 3], and rank 2 at all_reduce of f32 [3, 2]");
        fails(world.all_reduce(&mut x), InvalidArgument, &shapes);
        let rows =
            step("all_gather of f32 rows of [3], and rank 2 at all_gather of f32 rows of [2]");
        fails(world.all_gather(&x), InvalidArgument, &rows);
        let other = if is_last { world.barrier() } else { world.broadcast(&mut x, 0) };
        fails(
            other,
            InvalidArgument,
            &step("broadcast of f32 [2, 3] from 0, and rank 2 at barrier"),
        );
        assert_eq!(x.to_vec()?, [1.0; 6]);
        fails(
            world.broadcast(&mut x, 3),
            OutOfBounds,
            "broadcast: the root is 3, and there are 3 ranks",
        );
        let gaps = "rank 2: all_reduce: the elements of [2, 3] with strides [1, 2] are not evenly spaced: copy them with `to_tensor`";
        fails(world.all_reduce(if is_last { x.view_mut().t() } else { x.view_mut() }), Shape, gaps);

        let facts = [("seed", 1 + u32::from(is_last)), ("batch", 16), ("extra", 0)];
        let differs =
            "rank 2: it differs from rank 0: seed is 2 and not 1; extra is absent and not 0";
        fails(
            world.check_same(facts.into_iter().take(3 - usize::from(is_last))),
            InvalidArgument,
            differs,
        );
        world.check_same(facts.into_iter().skip(1))
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn a_failure_on_one_rank_is_the_same_error_on_all() -> Result<()> {
    on_ranks(&[3], |world| {
        let fail_on = |rank| match world.rank() == rank {
            true => Err(Error::new(NotFinite, "no good")),
            false => Ok(()),
        };
        let mut x: Tensor<f32> = tensor_fill::ones(&Device::cpu(), [1 << 20])?;
        fails(world.together(|| fail_on(2)), NotFinite, "rank 2: no good");
        let deep = world.together(|| {
            fail_on(1)?;
            world.together(|| world.all_reduce(&mut x)).map_err(|_| Error::new(Shape, "its echo"))
        });
        fails(deep, NotFinite, "rank 1: no good");
        fails(world.together(|| world.together(|| fail_on(0))), NotFinite, "rank 0: no good");

        let missing = world.together(|| match world.rank() {
            1 => fs::read("/none").map_err(|error| Error::io(error.kind(), "no file".into())),
            _ => Ok(Vec::new()),
        });
        assert_eq!(missing.unwrap_err().io_kind(), Some(io::ErrorKind::NotFound));
        let limit = if world.rank() == 1 { 5 << 20 } else { 50 << 20 };
        let small: Tensor<f32> =
            tensor_fill::ones(&Cpu::builder().memory_limit(limit).build()?, [1 << 20])?;
        assert_eq!(world.all_gather(&small).unwrap_err().kind(), OutOfMemory);

        let other = TestDevice::new();
        let mut y = x.to_device(&other)?;
        for (call, earlier) in [(Call::Download, 0), (Call::Download, 9), (Call::Upload, 4)] {
            _ = (world.rank() == 1).then(|| other.probe().fail_after(call, earlier));
            let error = world.all_reduce(&mut y).unwrap_err();
            assert!(
                error.kind() == Backend && error.to_string().starts_with("rank 1: "),
                "{error}"
            );
        }
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            world
                .together(|| fail_on(1).map_or_else(|_| panic!("on purpose"), |()| world.barrier()))
        }));
        assert_eq!(panicked.is_err(), world.rank() == 1);
        panicked.into_iter().for_each(|x| fails(x, Backend, "rank 1: the program has panicked"));

        world.all_reduce(&mut x)?;
        assert_eq!(x.get([0])?, 3.0);
        if world.rank() != 1 {
            let left = "the ranks are out of step: rank 0 is at barrier, and rank 1 at the end of its program";
            fails(world.barrier(), InvalidArgument, left);
            fails(world.all_reduce(&mut x), InvalidArgument, left);
        }
        Ok(())
    })
}

#[test]
fn a_world_of_one_rank_needs_no_mpi() -> Result<()> {
    let (world, cpu) = (World::alone(), Device::cpu());
    check_sums::<f32>(&world, &cpu, |all| all[0])?;
    check_copies::<bool>(&world, &cpu)?;
    let scalar = View::from_slice([], &[1.0f32])?;
    fails(
        world.all_gather(scalar),
        Shape,
        "all_gather: the tensor has no axes, and it goes by the first",
    );
    Ok(())
}
