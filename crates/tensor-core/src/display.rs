//! Printing, in the manner of NumPy.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{AsView, DType, Element, Result, Tensor, View, ViewMut};

/// Above this many elements, each long axis shows only its ends.
const MOST_SHOWN: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;

struct Printer<'a> {
    shape: &'a [usize],
    elide: bool,
    cells: std::vec::IntoIter<String>,
    width: usize,
}

/// The indices shown along an axis, with `None` for the gap.
fn shown(size: usize, elide: bool) -> impl Iterator<Item = Option<usize>> {
    let gap = elide && size > 2 * EDGE;
    let (front, back) = if gap { (EDGE, size - EDGE) } else { (size, size) };
    (0..front).map(Some).chain(gap.then_some(None)).chain((back..size).map(Some))
}

/// Fetches the elements that are shown, and no others.
fn gather<T: Element>(view: View<'_, T>, elide: bool, into: &mut Vec<T>) -> Result<()> {
    if !elide || view.shape().iter().all(|&size| size <= 2 * EDGE) {
        into.extend(view.to_vec()?);
    } else if let &[size] = view.shape() {
        into.extend(view.slice(0, ..EDGE)?.to_vec()?);
        into.extend(view.slice(0, size - EDGE..)?.to_vec()?);
    } else {
        for index in shown(view.shape()[0], elide).flatten() {
            gather(view.select(0, index)?, elide, into)?;
        }
    }
    Ok(())
}

/// Writes floats with one number of decimals: `precision`, or else the fewest that lose nothing
/// within the digits that the type is good for, or within `all_digits`.
fn float_cells(
    values: &[f64],
    dtype: DType,
    precision: Option<usize>,
    all_digits: bool,
) -> Vec<String> {
    let sizes = || values.iter().map(|x| x.abs()).filter(|x| x.is_finite() && *x != 0.0);
    let scientific = sizes().any(|size| !(1e-4..1e8).contains(&size));
    let write = |x: f64, decimals: usize| match scientific {
        true => format!("{x:.decimals$e}"),
        false => format!("{x:.decimals$}"),
    };
    let smallest = sizes().fold(1.0, f64::min);
    let zeros =
        if scientific { 0 } else { [0.1, 0.01, 0.001].iter().filter(|&&x| smallest < x).count() };
    let most = zeros
        + match dtype {
            _ if all_digits => 17,
            DType::F64 => 8,
            DType::F32 => 6,
            _ => 4,
        };
    let exact = |x: f64, decimals: usize| {
        let read = write(x, decimals).parse::<f64>().unwrap_or(f64::NAN);
        crate::with_float!(dtype, T => read.cast::<T>().cast::<f64>() == x)
    };
    let fewest = || (1..most).find(|&decimals| sizes().all(|x| exact(x, decimals))).unwrap_or(most);
    let decimals = precision.unwrap_or_else(fewest);
    values.iter().map(|&x| write(x, decimals)).collect()
}

impl Printer<'_> {
    fn axis(&mut self, f: &mut Formatter<'_>, depth: usize) -> fmt::Result {
        let Some(&size) = self.shape.get(depth) else {
            return write!(f, "{:>1$}", self.cells.next().unwrap_or_default(), self.width);
        };
        let below = self.shape.len() - depth - 1;
        let per_line = (LINE_WIDTH.saturating_sub(depth) / (self.width + 2)).max(1);
        f.write_str("[")?;
        for (place, index) in shown(size, self.elide).enumerate() {
            if place > 0 && below == 0 && place % per_line != 0 {
                f.write_str(", ")?;
            } else if place > 0 {
                write!(f, ",{}{}", "\n".repeat(below.max(1)), " ".repeat(depth + 1))?;
            }
            match index {
                Some(_) => self.axis(f, depth + 1)?,
                None => f.write_str("...")?,
            }
        }
        f.write_str("]")
    }
}

fn print<T: Element>(view: View<'_, T>, f: &mut Formatter<'_>, all_digits: bool) -> fmt::Result {
    if view.is_empty() {
        return f.write_str("[]");
    }
    let (elide, mut elements) = (view.len() > MOST_SHOWN, Vec::new());
    if let Err(error) = gather(view, elide, &mut elements) {
        // Returning an error from here would make `to_string` panic.
        return write!(f, "<{error}>");
    }
    let cells = if T::DTYPE.is_float() {
        float_cells(
            &Vec::from_iter(elements.iter().map(|x| x.cast())),
            T::DTYPE,
            f.precision(),
            all_digits,
        )
    } else {
        elements.iter().map(T::to_string).collect()
    };
    let width = cells.iter().map(String::len).max().unwrap_or(0).max(f.width().unwrap_or(0));
    Printer { shape: view.shape(), elide, cells: cells.into_iter(), width }.axis(f, 0)
}

macro_rules! printable {
    ($($type:ty),+) => {$(
        /// Nested rows, as NumPy prints them. Above 1,000 elements, only the ends of each axis are
        /// shown. Elements that are not on the host are transferred. `{:.3}` sets the decimals.
        impl<T: Element> Display for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                print(self.as_view(), f, false)
            }
        }

        /// The type, shape and device, then the elements as `Display` shows them, with all their digits.
        impl<T: Element> Debug for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                let gap = if self.rank() > 1 { "\n" } else { " " };
                write!(f, "{} {:?} on {}:{gap}", T::DTYPE, self.shape(), self.device())?;
                print(self.as_view(), f, true)
            }
        }
    )+};
}

printable!(Tensor<T>, View<'_, T>, ViewMut<'_, T>);
