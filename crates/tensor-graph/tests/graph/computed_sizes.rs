//! Sizes with `/`, `min` and `max`, the symbols that a run solves for, and symbols that share a name.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tensor_core::ErrorKind::{
    InvalidArgument, OutOfBounds, Overflow, Shape, Unsupported, Unwritten,
};
use tensor_core::{DType, Result, View};
use tensor_fixtures::random_graph::evaluate;
use tensor_graph::{Compiler, Dim, Module};
use tensor_testkit::{CountingHeap, cases, fails};

use crate::{call, counting, cpu, module_of};

/// A size, and the value that integer arithmetic gives it at each point of a grid.
#[derive(Clone)]
struct Table {
    size: Dim,
    values: Vec<i64>,
}

impl Table {
    fn zip(&self, other: &Table, size: Dim, op: fn(i64, i64) -> i64) -> Table {
        let pairs = self.values.iter().zip(&other.values);
        Table { size, values: pairs.map(|(&a, &b)| op(a, b)).collect() }
    }

    fn range(&self) -> (i64, i64) {
        (*self.values.iter().min().unwrap(), *self.values.iter().max().unwrap())
    }
}

/// Every pair of sizes of the symbols `a` and `b`.
struct Grid {
    symbols: [Dim; 2],
    points: Vec<[usize; 2]>,
}

impl Grid {
    fn new(a: usize, b: usize) -> Result<Grid> {
        let points = (0..=a).flat_map(|x| (0..=b).map(move |y| [x, y])).collect();
        Ok(Grid { symbols: [Dim::symbol("a", a)?, Dim::symbol("b", b)?], points })
    }

    fn number(&self, number: usize) -> Table {
        Table { size: number.into(), values: vec![number as i64; self.points.len()] }
    }

    fn random(&self, rng: &mut Rng, depth: u32) -> Table {
        if depth == 0 {
            let which = rng.random_range(0..3);
            let Some(&size) = self.symbols.get(which) else {
                return self.number(rng.random_range(0..12));
            };
            return Table { size, values: self.points.iter().map(|x| x[which] as i64).collect() };
        }
        let second_depth = rng.random_range(0..depth);
        let (x, y) = (self.random(rng, depth - 1), self.random(rng, second_depth));
        match rng.random_range(0..9) {
            0 => x.zip(&y, x.size + y.size, |a, b| a + b),
            1 | 2 => x.zip(&y, x.size - y.size, |a, b| a - b),
            3 => x.zip(&y, x.size * y.size, |a, b| a * b),
            4 => x.zip(&y, x.size.min(y.size), i64::min),
            5 => x.zip(&y, x.size.max(y.size), i64::max),
            6 => x.zip(&y, x.size / y.size.max(1), |a, b| a.div_euclid(b.max(1))),
            _ => {
                let divisor = self.number(rng.random_range(1..9));
                x.zip(&divisor, x.size / divisor.size, i64::div_euclid)
            }
        }
    }
}

/// The least and the greatest value that `bound` allows. The shift keeps both from being cut off at zero.
fn range(size: Dim) -> (i64, i64) {
    const SHIFT: usize = 1 << 50;
    let most = |size: Dim| (size + SHIFT).bound() as i64 - SHIFT as i64;
    (-most(Dim::from(0) - size), most(size))
}

#[test]
fn a_random_size_has_the_values_the_text_and_the_bounds_that_integer_arithmetic_gives() -> Result<()>
{
    let mut rng = Rng::seed_from_u64(2);
    for _ in 0..cases(150) {
        let grid = Grid::new(rng.random_range(1..30), rng.random_range(1..9))?;
        let tables = [1, 2, 2, 3, 3, 3, 3, 4].map(|depth| grid.random(&mut rng, depth));
        let mut module = Module::new();
        let f = module.function("f")?;
        let parts = tables.iter().map(|table| f.full([1], DType::I64, table.size));
        f.output("y", f.concat(&parts.collect::<Result<Vec<_>>>()?, 0)?)?;
        let mut context = module.compile(&cpu(1))?.context()?;
        for (index, &point) in grid.points.iter().enumerate() {
            (0..2).try_for_each(|i| context.set_size(grid.symbols[i], point[i]))?;
            let found = context.run("f")?.get::<i64>("y")?.to_vec()?;
            for (Table { size, values }, found) in tables.iter().zip(found) {
                assert_eq!(found, values[index], "{size} at {point:?}");
            }
        }
        for table @ Table { size, values } in &tables {
            assert_eq!(range(*size), table.range(), "{size} up to {:?}", grid.points.last());
            let index = rng.random_range(0..values.len());
            assert_eq!(evaluate(*size, grid.points[index]), values[index], "{size}");
        }
    }
    Ok(())
}

#[test]
fn sizes_that_are_equal_compare_equal() -> Result<()> {
    let (h, w, len) = (Dim::symbol("h", 900)?, Dim::symbol("w", 700)?, Dim::symbol("len", 512)?);
    let convolved = |size: Dim, kernel: usize| (size + kernel / 2 * 2 - kernel) / 2 + 1;
    let pairs = [
        (h * 32 / 32, h),
        (convolved(h * 32, 3), h * 16),
        (convolved(convolved(h, 7), 3), (h + 3) / 4),
        ((0..20).fold(h * 2048 + 1, |size, _| convolved(size, 3)), h / 512 + 1),
        (h / 2 / 2, h / 4),
        (h / 2 / 3, h / 3 / 2),
        ((h * 2 + 1) / 4, h / 2),
        (h * 2 / 3 / 2, h / 3),
        ((h * 4 + w) / 2, h * 2 + w / 2),
        (h / 2 + (h + 1) / 2, h),
        (h - h / 3, (h * 2 + 2) / 3),
        (len / 513, 0.into()),
        (h * w * 384 / (h * 12), w * 32),
        ((h + 1) * (w + 2) / (w + 2), h + 1),
        (h / (Dim::from(0) - 2), (Dim::from(0) - h) / 2),
        ((Dim::from(0) - 7) / 2, Dim::from(0) - 4),
        (len.min(512), len),
        (len.max(512), 512.into()),
        (len.min(len / 2), len / 2),
        (h.min(w), w.min(h)),
        (h.max(w), w.max(h)),
        (h.min(w).min(len), h.min(len.min(w))),
        (h.max(w).max(len), h.max(len.max(w))),
        (h.min(w) + h.max(w), h + w),
        (h.min(300).min(200), h.min(200)),
        (h.max(w).min(h), h),
        ((h * 2 + 1).min(w * 2 + 1), h.min(w) * 2 + 1),
        (h.min(512) / 2, (h / 2).min(256)),
        (h.max(w) / 2, (h / 2).max(w / 2)),
        (h - h.min(w), (h - w).max(0)),
    ];
    for (number, (a, b)) in pairs.into_iter().enumerate() {
        assert_eq!(a, b, "pair {number}");
    }
    assert_ne!(h / 2 * 2, h);
    assert_ne!(len.min(511), len);
    Ok(())
}

#[test]
fn a_size_reads_as_it_was_written() -> Result<()> {
    let (h, w) = (Dim::symbol("h", 900)?, Dim::symbol("w", 700)?);
    let sizes = [(h + 1) / 2, h / 3 * 3, h.min(512), h.max(w) + 1, (h + 3) / 4, h / (w + 1) * w];
    let text = "[(h + 1)/2, 3*(h/3), min(h, 512), max(h, w) + 1, (h + 3)/4, w*(h/(w + 1))]";
    assert_eq!(format!("{sizes:?}"), text);
    Ok(())
}

#[test]
fn the_bounds_of_what_models_write_are_exact_however_large_the_symbols_are() -> Result<()> {
    const N: i64 = 100_001;
    let [len, k, t] = ["len", "k", "t"].map(|name| Dim::symbol(name, N as usize).unwrap());
    let half = |size: Dim| (size + 1) / 2;
    let all = [
        (len - len / 2, (0, 50_001)),
        (len - len.min(k), (0, N)),
        (len - len.min(4096), (0, N - 4096)),
        (len * k - (len * k).min(t), (0, N * N)),
        (len.min(4096) - len.min(1000), (0, 3096)),
        (len.max(k).min(t), (0, N)),
        (len.max(k) / 2, (0, 50_000)),
        (len.max(7).min(500), (7, 500)),
        (len - len / 1000 * 1000, (0, 999)),
        ((len + 511) / 512 * 512 - len, (0, 511)),
        (len + k - (len + k) / 8 * 8, (0, 7)),
        (len - 1 - (len - 1) / 7 * 7, (0, 6)),
        (len.min(5001) - len.min(5001) / 4 * 4, (0, 3)),
        (half(len) * half(k) * half(t), (0, 50_001i64.pow(3))),
        (((len + 6) / 7 + 2) * ((k + 31) / 32), (0, 14_288 * 3126)),
        (len.max(32) * k.max(32), (1024, N * N)),
        (len / k.max(3), (0, N / 3)),
        (len * (Dim::from(N as usize) - len), (0, 50_000 * 50_001)),
    ];
    for (size, expected) in all {
        assert_eq!(range(size), expected, "{size}");
    }
    Ok(())
}

#[test]
fn a_bound_still_holds_where_the_search_gives_up() -> Result<()> {
    let (a, b) = (Dim::symbol("a", 1 << 20)?, Dim::symbol("b", 1 << 20)?);
    let (least, most) = range(a * b - a * b / 1000 * 1000);
    assert!(least <= 0 && most >= 999, "{least} to {most}");
    Ok(())
}

#[test]
fn a_divisor_that_can_be_zero_is_an_error_where_the_size_is_used() -> Result<()> {
    let (len, parts) = (Dim::symbol("len", 8)?, Dim::symbol("parts", 4)?);
    let message = r#"node %0 (placeholder "x"): a size in [<division by zero>] has a divisor that can be zero: a symbol starts at 0, so divide by `divisor.max(1)`"#;
    for size in [len / 0, Dim::from(0) / 0, len / parts, (len / (parts - 2)).min(0)] {
        fails(Module::new().placeholder::<u8>("x", [size]), InvalidArgument, message);
    }
    let lowest = Dim::from(0) - usize::MAX - 1;
    let quotient = Module::new().placeholder::<u8>("x", [lowest / (Dim::from(0) - 1)]);
    assert_eq!(quotient.unwrap_err().kind(), Overflow);
    Ok(())
}

#[test]
fn nesting_is_taken_up_to_each_limit_and_refused_past_it() -> Result<()> {
    let (len, k) = (Dim::symbol("len", 1 << 30)?, Dim::symbol("k", 2)?);
    let deep = |levels| (0..levels).fold(len, |size, _| size / (k + 1));
    let symbol = |i: usize| Dim::symbol(&format!("s{i}"), 9).unwrap();
    let wide = |choices| (1..choices).fold(symbol(0), |size, i| size.min(symbol(i)));
    // Each level mentions the last three times.
    let large = |levels| (0..levels).fold(len, |size, _| (size + k) / (size + 1) + size);
    let message = r#"node %1 (placeholder "x"): a size in [<too nested>] is too nested: a size has at most 8 levels of `/`, `min` and `max`, 16 choices in a `min` or a `max`, and 1024 mentions of symbols"#;
    for (fits, too_nested) in
        [(deep(8), deep(9)), (wide(16), wide(17)), (large(5), large(6)), (len, deep(100_000))]
    {
        let mut module = Module::new();
        module.placeholder::<u8>("fits", [fits])?;
        fails(module.placeholder::<u8>("x", [too_nested]), Unsupported, message);
    }
    Ok(())
}

#[test]
fn new_divisors_and_limits_leave_no_memory_behind() {
    let build = |n: usize| {
        let len = Dim::symbol("len", 10 * n).unwrap();
        assert_eq!((len / n + len.min(3 * n) - len.max(2 * n)).bound(), 3);
    };
    build(100);
    let ((), heap) = CountingHeap::measure(|| (101..300).for_each(build));
    assert!(heap.allocations > 0);
    assert_eq!(heap.live_bytes, 0);
    assert!(size_of::<Dim>() <= 184);
}

#[test]
fn a_run_solves_each_symbol_from_an_axis_without_allocating() -> Result<()> {
    let (past, new, h) = (Dim::symbol("past", 9)?, Dim::symbol("new", 4)?, Dim::symbol("h", 3)?);
    let mut module = Module::new();
    let f = module.function("f")?;
    // Each axis needs the answer of the one after it.
    let x = f.placeholder::<f32>("x", (h * 32 + past / 2, past + new, new * 2 + 1))?;
    f.output("x", x)?;
    let sizes = [h, past, new].map(|size| f.full([1], DType::I64, size).unwrap());
    f.output("y", f.concat(&sizes, 0)?)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    for (h, past, new) in [(3, 9, 4), (0, 0, 0), (2, 5, 1), (2, 4, 2)] {
        context.bind(x, counting(&cpu(1), &[32 * h + past / 2, past + new, 2 * new + 1], 0)?)?;
        let (outputs, heap) = CountingHeap::measure(|| context.run("f"));
        assert_eq!(outputs?.get::<i64>("y")?.to_vec()?, [h, past, new].map(|size| size as i64));
        assert_eq!(heap.allocations, 0);
    }
    Ok(())
}

#[test]
fn an_axis_with_no_solution_within_the_bound_is_refused() -> Result<()> {
    let (past, new) = (Dim::symbol("past", 3)?, Dim::symbol("new", 8)?);
    let (module, x) = module_of([past * 2 + new], |f, x| f.add(x, past))?;
    let mut context = module.compile(&cpu(1))?.context()?;
    let message = r#"run "f": no placeholder gives the size of new: use `set_size`"#;
    fails(call(&mut context, "f", x, &[0.0; 4]), Unwritten, message);
    context.set_size(new, 2)?;
    for (len, why) in [
        (5, "no size of past makes new + 2*past equal 5"),
        (0, "no size of past makes new + 2*past equal 0"),
        (10, "that makes past = 4, which is over its bound of 3"),
    ] {
        let node = r#"run "f": node %0 (placeholder "x") is f32 [new + 2*past]"#;
        let message = format!("{node} and is bound to [{len}], but {why}, with new = 2");
        fails(call(&mut context, "f", x, &vec![0.0; len]), Shape, &message);
    }
    assert_eq!(call(&mut context, "f", x, &[0.0; 4])?, [1.0; 4]);
    Ok(())
}

#[test]
fn an_axis_that_may_have_several_solutions_gives_no_symbol() -> Result<()> {
    let (len, batch) = (Dim::symbol("len", 8)?, Dim::symbol("batch", 2)?);
    for (size, given) in [(len / 2, 2), (len.min(2), 2), (len * batch, 0), (len * (len - 5), 0)] {
        let (module, x) = module_of([size], |f, x| f.add(x, len))?;
        let mut context = module.compile(&cpu(1))?.context()?;
        context.set_size(batch, 0)?;
        let message = r#"run "f": no placeholder gives the size of len: use `set_size`"#;
        fails(call(&mut context, "f", x, &vec![0.0; given]), Unwritten, message);
        context.set_size(len, 5)?;
        assert_eq!(call(&mut context, "f", x, &vec![0.0; given])?, vec![5.0; given]);
    }
    Ok(())
}

#[test]
fn an_open_ended_stepped_slice_of_a_symbolic_axis_takes_what_the_eager_one_does() -> Result<()> {
    let (device, len) = (cpu(1), Dim::symbol("len", 7)?);
    for step in [1, 2, 3, 7, isize::MAX, -1, -2, -3, -7, isize::MIN] {
        for start in [0, 2, 7] {
            let (module, x) = module_of((len, 2), |f, x| f.slice_step(x, 0, start.., step))?;
            let mut context = module.compile(&device)?.context()?;
            for rows in 0..=7 {
                let elements = counting(&device, &[rows, 2], 1)?;
                context.bind(x, &elements)?;
                let found = context.run("f").and_then(|y| y.get::<f32>("y")?.to_tensor());
                let expected = elements.slice_step(0, start.., step).and_then(|y| y.to_tensor());
                let [found, expected] = [found, expected].map(|y| y.map_err(|error| error.kind()));
                assert_eq!(found, expected, "{start}.. by {step} of {rows}");
            }
        }
    }
    let (module, x) = module_of([len], |f, x| {
        let halves = [f.slice_step(x, 0, .., 2)?, f.slice_step(x, 0, 1.., 2)?];
        assert_eq!(f.shape(halves[0])?, [(len + 1) / 2]);
        assert_eq!(f.shape(f.slice_step(x, 0, ..5, 2)?)?, [Dim::from(3)]);
        f.sub(f.concat(&halves, 0)?, x)
    })?;
    let mut context = Compiler::new().passes(&[]).compile(&module, &device)?.context()?;
    assert_eq!(
        call(&mut context, "f", x, &[0.0, 1.0, 2.0, 3.0, 4.0])?,
        [0.0, 1.0, 2.0, -2.0, -1.0]
    );
    Ok(())
}

#[test]
fn symbols_with_one_name_are_told_apart_in_errors() -> Result<()> {
    let (short, long, n) = (Dim::symbol("len", 4)?, Dim::symbol("len", 8)?, Dim::symbol("n", 2)?);
    let mut module = Module::new();
    let f = module.function("f")?;
    let (x, y) = (f.placeholder::<f32>("x", [short])?, f.placeholder::<f32>("y", [long])?);
    let sum = f.add(x, y).unwrap_err().to_string();
    assert!(sum.contains("on f32 [len(<=4)] and f32 [len(<=8)]: "), "{sum}");
    // The other symbol is in no operand, and `n` needs no bound.
    let message = r#"node %2 (broadcast_to) of "f", on f32 [len(<=4)]: cannot broadcast [len(<=4)] to [n, len(<=8)]"#;
    fails(f.broadcast_to(x, (n, long)), Shape, message);
    let message =
        r#"replace: node %0 (placeholder "x") is f32 [len(<=4)], and was given f32 [len(<=8)]"#;
    fails(f.replace(x, y), Shape, message);
    assert_eq!(format!("{short} {long}"), "len len");

    f.output("y", f.slice(x, 0, 0, long)?)?;
    let mut context = module.compile(&cpu(1))?.context()?;
    context.bind(x, View::from_slice([2], &[0.0f32; 2])?)?;
    let message = r#"run "f": no placeholder gives the size of len(<=8): use `set_size`"#;
    fails(context.run("f"), Unwritten, message);
    context.set_size(long, 3)?;
    let message = r#"run "f": node %2 (slice): len(<=8) elements from 0 are not within axis 0 of [len(<=4)], with len(<=4) = 2, len(<=8) = 3"#;
    fails(context.run("f"), OutOfBounds, message);
    Ok(())
}

#[test]
fn top_k_with_no_limit_keeps_a_computed_axis_whole() -> Result<()> {
    let (mut module, len) = (Module::new(), Dim::symbol("len", 6)?);
    let f = module.function("f")?;
    for (name, size) in [("half", (len + 1) / 2), ("rest", len - 2)] {
        let (values, _) = f.top_k(f.placeholder::<f32>(name, [size])?, 0, usize::MAX)?;
        assert_eq!(f.shape(values)?, [size]);
        assert_eq!(Dim::from(usize::MAX).min(size), size);
    }
    Ok(())
}
