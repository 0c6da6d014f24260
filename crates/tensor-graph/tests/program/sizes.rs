//! Uses of symbols that a pass could lose: slices that some sizes put out of bounds, symbols that print
//! alike, and placeholders that give nothing but their size. Also nodes whose errors a pass could add.

use rand::RngExt;
use tensor_core::{AnyTensor, DType, ErrorKind, Result};
use tensor_graph::{Context, Dim, Value};

use super::builder::{Builder, TYPES};
use super::{BOUNDS, Env, Request, symbols};

const START_BOUNDS: [usize; 2] = [4, 6];

/// Two symbols with one name. Slices start at them, and no shape has them.
pub fn starts() -> [Dim; 2] {
    START_BOUNDS.map(|bound| Dim::symbol("start", bound).unwrap())
}

/// A slice of a fixed length, from one of the [`starts`].
struct Window {
    value: Value,
    symbol: usize,
    last_start: usize,
}

/// What the runs of one function must get right about its symbols.
#[derive(Default)]
pub struct Traps {
    windows: Vec<Window>,
    /// For each of the [`symbols`], whether a placeholder is sure to give its size.
    shown: [bool; 2],
}

impl Traps {
    /// Sizes of the [`starts`] that keep every window in bounds, and that differ where they can.
    pub fn valid_starts(&self, run: usize) -> [usize; 2] {
        [0, 1].map(|symbol| {
            let windows = self.windows.iter().filter(|window| window.symbol == symbol);
            let last = windows.fold(START_BOUNDS[symbol], |last, x| last.min(x.last_start));
            (run + symbol) % (last + 1)
        })
    }

    /// `sizes`, but wrong where a placeholder overrules them.
    pub fn stale(&self, sizes: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|i| (sizes[i] + usize::from(self.shown[i])) % (BOUNDS[i] + 1))
    }

    /// Repeats a request with each start that is too large. The error must name the first window that
    /// this puts out of bounds, whether or not anything needs that window.
    pub fn unrefused(&self, context: &mut Context, request: &Request) -> Result<Option<String>> {
        for (symbol, dim) in starts().into_iter().enumerate() {
            for start in 0..=dim.bound() {
                let is_outside = |x: &&Window| x.symbol == symbol && start > x.last_start;
                let Some(window) = self.windows.iter().find(is_outside) else { continue };
                context.set_size(dim, start)?;
                let (got, title) =
                    (context.run(&request.name), format!("node {:?} (slice)", window.value));
                if !got.as_ref().is_err_and(|error| {
                    error.kind() == ErrorKind::OutOfBounds && error.to_string().contains(&title)
                }) {
                    return Ok(Some(format!("{title} from {start} gave {got:?}")));
                }
            }
            context.set_size(dim, request.starts[symbol])?;
        }
        Ok(None)
    }
}

impl Builder<'_> {
    pub fn traps(&mut self) -> Result<Traps> {
        let mut traps = Traps::default();
        for (symbol, shown) in symbols().into_iter().zip(&mut traps.shown) {
            *shown = self.chance(0.5);
            if *shown {
                let dtype = self.choose(&TYPES);
                let x = self.placeholder(dtype, &[symbol])?;
                self.flip(x, 0)?;
            }
        }
        for _ in 0..self.rng.random_range(0..3) {
            let x = if self.chance(0.3) {
                let (dtype, rows) = (self.choose(&TYPES), self.choose(&[1usize, 1, 3]));
                self.constant(dtype, &[rows.into(), 2.into()])?
            } else {
                self.pick(&TYPES, 1)?
            };
            self.windows(x, &mut traps)?;
        }
        self.dead_end().map(|()| traps)
    }

    /// Perhaps adds nodes that nothing needs, and that would fail a run if they were part of it.
    fn dead_end(&mut self) -> Result<()> {
        let (choice, name) = (self.rng.random_range(0..8), format!("unbound{}", self.next()));
        let (f, unset) = (&self.f, Dim::symbol("unset", 3)?);
        let (row, zero) = (f.positions(0, 2)?, f.full((), DType::I64, 0)?);
        match choice {
            0 => f.gather(row, 0, f.add(zero, 2)?),
            1 => f.div(row, zero),
            2 => f.neg(f.placeholder::<f32>(&name, [unset])?),
            3 => f.slice(row, 0, 1, unset),
            _ => return Ok(()),
        }
        .map(drop)
    }

    /// The same slice of `x` from each of the [`starts`], if its axis is fixed and not empty.
    fn windows(&mut self, x: usize, traps: &mut Traps) -> Result<()> {
        let (whole, _, shape) = self.parts(x);
        let axis = self.rng.random_range(0..shape.len());
        let Some(size @ 1..) = shape[axis].fixed() else { return Ok(()) };
        let count = self.rng.random_range(1..=size.min(2));
        for (symbol, start) in starts().into_iter().enumerate() {
            let value = self.f.slice(whole, axis, start, start + count)?;
            traps.windows.push(Window { value, symbol, last_start: size - count });
            let twin = eager!(with_element, |env, all; x| {
                x.slice(axis, env.starts[symbol]..env.starts[symbol] + count)?.to_tensor()?
            });
            let mut id = self.add(value, &[x], twin)?;
            if self.chance(0.6) {
                id = self.pointwise(id)?;
            }
            if self.chance(0.8) {
                self.output(id)?;
            }
        }
        Ok(())
    }
}
