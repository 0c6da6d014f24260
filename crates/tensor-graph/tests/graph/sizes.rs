//! Symbolic sizes: their arithmetic, their limits, and the checks that they meet.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tensor_core::ErrorKind::{self, OutOfBounds, Overflow, Shape, Unsupported};
use tensor_core::{DType, Result, View};
use tensor_graph::{Compiler, Dim, Module, Pairing};
use tensor_testkit::{CountingHeap, fails};

use crate::{call, counting, cpu, module_of};

const TOO_LONG: &str = "is too long: multiplied out, a size has at most 64 terms, 16 symbols in a term, and 20 different factors and bounds";

fn symbols(count: usize, bound: fn(usize) -> usize) -> Result<Vec<Dim>> {
    (0..count).map(|i| Dim::symbol(&format!("s{i}"), bound(i))).collect()
}

fn total(sizes: &[Dim]) -> Dim {
    sizes.iter().fold(Dim::from(0), |total, &size| total + size)
}

/// A random expression, and what it comes to if each leaf has the number beside it.
fn expression(rng: &mut Rng, leaves: &[(Dim, i64)], depth: u32) -> (Dim, i64) {
    if depth == 0 {
        let number = rng.random_range(0..9);
        let leaf = leaves.get(rng.random_range(0..=leaves.len()));
        return leaf.copied().unwrap_or((Dim::from(number), number as i64));
    }
    let [(a, x), (b, y)] = [0; 2].map(|_| expression(rng, leaves, depth - 1));
    [(a + b, x + y), (a - b, x - y), (a * b, x * y)][rng.random_range(0..3)]
}

#[test]
fn an_expression_has_the_value_that_integer_arithmetic_gives() -> Result<()> {
    let mut rng = Rng::seed_from_u64(1);
    for _ in 0..40 {
        // One form meets many bounds, and names that differ only in those.
        let mut leaves = Vec::new();
        for (name, least) in [("n", 1), ("n", 10), ("m", 1)] {
            let bound = rng.random_range(least..least + 9);
            leaves.push((Dim::symbol(name, bound)?, rng.random_range(0..=bound) as i64));
        }
        let cases = [0; 8].map(|_| expression(&mut rng, &leaves, 3));
        let mut module = Module::new();
        let f = module.function("f")?;
        let parts = cases.iter().map(|case| f.full([1], DType::I64, case.0));
        f.output("y", f.concat(&parts.collect::<Result<Vec<_>>>()?, 0)?)?;
        let mut context = module.compile(&cpu(1))?.context()?;
        leaves.iter().try_for_each(|&(symbol, size)| context.set_size(symbol, size as usize))?;
        assert_eq!(context.run("f")?.get::<i64>("y")?.to_vec()?, cases.map(|x| x.1), "{cases:?}");
        assert!(cases.iter().all(|(size, value)| *value <= size.bound() as i64), "{cases:?}");
        let [a, b] = [0; 2].map(|_| expression(&mut rng, &leaves, 1).0);
        assert_eq!((a + b) * (a - b), a * a - b * b);
    }
    Ok(())
}

#[test]
fn modules_with_new_bounds_leave_no_memory_behind() {
    let device = cpu(1);
    let serve = |bound: usize| {
        let (past, new) = (Dim::symbol("past", bound)?, Dim::symbol("new", bound + 7)?);
        let (module, _) = module_of((3, new), |f, x| {
            let written = f.write_slice(f.state::<f32>("cache", [3, 3 * bound])?, 1, past, x)?;
            f.softmax(
                f.broadcast_to(f.slice(written, 1, 0, past + new)?, (bound, 3, past + new))?,
                2,
            )
        })?;
        module.into_program(&device).map(drop)
    };
    serve(100).unwrap();
    let ((), heap) = CountingHeap::measure(|| (101..300).try_for_each(serve).unwrap());
    assert!(heap.allocations > 0);
    assert_eq!(heap.live_bytes, 0);
}

#[test]
fn a_size_is_taken_up_to_each_limit_and_refused_past_it() -> Result<()> {
    let (same, different) = (symbols(10_000, |_| 2)?, symbols(20, |i| i + 2)?);
    let power = |count| (0..count).fold(Dim::from(1), |all, _| all * same[0]);
    // A factor of 1 is one of the numbers.
    let cases = [
        (total(&same[..64]), total(&same[..65])),
        (power(16), power(17)),
        (total(&different[..19]), total(&different)),
        (total(&same[..64]), total(&same) - total(&same)),
    ];
    for (longest, too_long) in cases {
        let mut module = Module::new();
        module.placeholder::<u8>("fits", [longest])?;
        let message = format!("node %1 (placeholder \"x\"): a size in [<too long>] {TOO_LONG}");
        fails(module.placeholder::<u8>("x", [too_long]), Unsupported, &message);
    }
    Ok(())
}

#[test]
fn a_size_that_is_too_long_is_refused_wherever_it_is_used() -> Result<()> {
    let all = symbols(65, |_| 1)?;
    let (long, nine, other_nine) = (total(&all), total(&all[..9]), total(&all[9..18]));
    let mut module = Module::new();
    let f = module.function("f")?;
    let (x, square) = (f.state::<f32>("x", [99])?, f.placeholder::<f32>("z", [nine, other_nine])?);
    for outcome in [
        f.add(x, long),
        f.positions(long, 1),
        f.select(x, 0, long),
        f.write_slice(x, 0, long, x),
        f.reshape(x, [long]),
        f.broadcast_to(x, (long, 99)),
        // Each of these needs the 81 terms of a product.
        f.reshape(square, [other_nine, nine]),
        f.broadcast_to(square, (2, nine, other_nine)),
        f.select(square, 0, nine - 1),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == Unsupported && error.to_string().ends_with(TOO_LONG), "{error}");
    }
    Ok(())
}

#[test]
fn slices_whose_offsets_add_up_past_the_limit_still_run() -> Result<()> {
    let starts = symbols(70, |_| 1)?;
    let (module, x) = module_of([72], |f, x| {
        (0..70).try_fold(x, |y, i| f.slice(y, 0, starts[i], starts[i] + (71 - i)))
    })?;
    let mut context = module.compile(&cpu(1))?.context()?;
    (0..70).try_for_each(|i| context.set_size(starts[i], i % 2))?;
    assert_eq!(call(&mut context, "f", x, &counting(&cpu(1), &[72], 0)?.to_vec()?)?, [35.0, 36.0]);
    Ok(())
}

#[test]
fn a_size_is_a_scalar_of_a_type_exactly_where_its_number_is() -> Result<()> {
    let n = Dim::symbol("n", 1000)?;
    for (dtype, name, end) in [
        (DType::I8, "i8", 127),
        (DType::U8, "u8", 255),
        (DType::U32, "u32", u32::MAX as usize),
        (DType::I32, "i32", i32::MAX as usize),
        (DType::Bool, "bool", 1),
    ] {
        for (plus, minus) in [(0, 500), (end, 500), (0, end + 501)] {
            let build = |size: Dim| {
                let mut module = Module::new();
                let f = module.function("f")?;
                f.output("y", f.cast(f.full((), dtype, size + plus - minus)?, DType::I64)?)?;
                module.compile(&cpu(1))?.context()
            };
            for size in [499, 500, 501, 502] {
                let [fixed, symbolic] = [Dim::from(size), n].map(|given| {
                    let mut context = build(given)?;
                    context.set_size(n, size)?;
                    context.run("f")?.get::<i64>("y")?.to_vec()
                });
                if let Err(error) = &symbolic {
                    assert!(
                        error.to_string().contains(&format!("{name} cannot hold n")),
                        "{error}"
                    );
                }
                let [fixed, symbolic] = [fixed, symbolic].map(|x| x.map_err(|error| error.kind()));
                assert_eq!(symbolic, fixed, "{dtype}: {size} + {plus} - {minus}");
            }
        }
    }
    let (module, x) = module_of([1], |f, x| f.cast(f.add(f.cast(x, DType::U8)?, n)?, DType::F32))?;
    let mut context = module.compile(&cpu(1))?.context()?;
    context.set_size(n, 300)?;
    let message = r#"run "f": node %2 (add): u8 cannot hold n, with n = 300"#;
    fails(call(&mut context, "f", x, &[0.0]), ErrorKind::DType, message);
    let too_big = module_of([1], |f, x| f.add(x, n * (1 << 62)));
    fails(
        too_big,
        Overflow,
        r#"node %1 (add) of "f", on f32 [1]: the size does not fit in 64 bits"#,
    );
    Ok(())
}

#[test]
fn a_rotary_table_that_is_too_wide_is_refused_before_the_run_writes_a_state() -> Result<()> {
    let (module, x) = module_of([Dim::symbol("d", 8)?], |f, x| {
        let table = f.state::<f32>("table", [2])?;
        let next = f.add(table, 1.0)?;
        f.assign(table, next)?;
        f.rotary(x, next, next, Pairing::Interleaved)
    })?;
    let mut context = module.compile(&cpu(1))?.context()?;
    let message =
        r#"run "f": node %4 (rotary): cos [2] has 2 pairs, and x [d] has room for d/2, with d = 3"#;
    fails(call(&mut context, "f", x, &[1.0; 3]), Shape, message);
    assert_eq!(call(&mut context, "f", x, &[1.0; 4])?, [0.0, 2.0, 0.0, 2.0]);
    Ok(())
}

#[test]
fn a_placeholder_that_no_output_needs_is_optional_but_counts_once_it_is_bound() -> Result<()> {
    let len = Dim::symbol("len", 8)?;
    let (module, x) = module_of([len], |f, x| {
        f.add(f.select(x, 0, 2)?, f.placeholder::<f32>("z", [len * 2])?)?;
        f.full([len], DType::F32, len)
    })?;
    for compiler in [Compiler::new(), Compiler::new().passes(&[])] {
        let mut context = compiler.compile(&module, &cpu(1))?.context()?;
        context.set_size(len, 3)?;
        assert_eq!(context.run("f")?.get::<f32>("y")?.to_vec()?, [3.0; 3]);
        assert_eq!(call(&mut context, "f", x, &[0.0; 4])?, [4.0; 4]);
        assert_eq!(call(&mut context, "f", x, &[0.0; 2]).unwrap_err().kind(), OutOfBounds);
        context.bind(module.find("z")?, View::from_slice([6], &[0.0f32; 6])?)?;
        assert_eq!(call(&mut context, "f", x, &[0.0; 4]).unwrap_err().kind(), Shape);
        assert_eq!(call(&mut context, "f", x, &[0.0; 3])?, [3.0; 3]);
    }
    Ok(())
}
