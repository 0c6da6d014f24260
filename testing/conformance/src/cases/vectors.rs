//! `axpy` and `dot`, against f64.

use rand::RngExt;
use tensor_blas::{axpy, dot, dot_into};
use tensor_core::{DType, Element, Result, with_float};

use crate::Target;
use crate::compare::{FLOATS, Near, assert_near, total, working_epsilon};
use crate::placed::{Form, Placer, UNIT, Values, any_shape, narrowed, pick};

cases! {
    EachIsa => [
        axpy_adds_a_multiple for FLOATS,
        dot_is_accurate_at_any_length for FLOATS,
    ];
}

/// Small shapes, and for one type a shape that takes several passes of a grid.
fn shapes(target: Target, placer: &mut Placer) -> Vec<Vec<usize>> {
    let mut shapes = vec![vec![], vec![2, 1, 3, 2, 2, 1, 2, 3]];
    shapes.extend((0..30).map(|_| any_shape(&mut placer.rng)));
    shapes.extend((placer.dtype == DType::F32).then(|| vec![target.many_elements()]));
    shapes
}

fn axpy_adds_a_multiple(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let sometimes_nan: Values = |rng, i| if i == 2 { f64::NAN } else { UNIT(rng, i) };
    for shape in shapes(target, &mut placer) {
        let (narrow, form) = (narrowed(&mut placer.rng, &shape), Form::any(&mut placer.rng));
        let (x, mut y) =
            (placer.any(&narrow, sometimes_nan)?, placer.destination(&shape, form, UNIT)?);
        let scale = pick(&mut placer.rng, &[0.3, -2.0, 1.0, 0.0]);
        with_float!(dtype, T => axpy(scale, x.view::<T>(), y.view_mut()))?;
        let near = |(&y, x): (&f64, f64)| Near {
            value: y + scale * x,
            slack: 2.0 * working_epsilon(dtype) * (y.abs() + (scale * x).abs()),
        };
        let want = Vec::from_iter(y.values.iter().zip(x.spread(&shape)?).map(near));
        let case = &format!("{y:?} += {scale} {x:?}");
        assert_near(dtype, &y.result(case)?, &want, case);
    }
    Ok(())
}

fn dot_is_accurate_at_any_length(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    // With one sign, the errors of a running sum add up.
    let positive: Values = |rng, _| rng.random_range(0.0..0.05);
    let short = [0, 1, 2, 31, 33, 255, 257, 2049, 5000].map(|len| (len, UNIT));
    for (len, values) in short.into_iter().chain([(target.many_elements(), positive)]) {
        let (a, b) = (placer.any(&[len], values)?, placer.any(&[len], values)?);
        let mut to = placer.any_destination(&[])?;
        let returned: f64 = with_float!(dtype, T => {
            dot_into(a.view::<T>(), b.view(), to.view_mut())?;
            dot(a.view::<T>(), b.view())?.cast()
        });
        let terms = || a.values.iter().zip(&b.values).map(|(a, b)| a * b);
        let slack = 8.0 * working_epsilon(dtype) * total(terms().map(f64::abs));
        let (want, case) = (Near { value: total(terms()), slack }, &format!("{a:?} . {b:?}"));
        assert_near(dtype, &[to.result(case)?[0], returned], &[want; 2], case);
    }
    Ok(())
}
