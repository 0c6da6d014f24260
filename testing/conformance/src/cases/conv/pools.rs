//! Pools, resizing and their gradients, against the elements that each result reads.

use rand::RngExt;
use tensor_conv::__private::pool::{Pool, Sampling};
use tensor_conv::backend::Combination::{self, Argmax, Max, Sum};
use tensor_conv::{
    Interpolation, PerAxis, Pooling, adaptive_avg_pool, adaptive_avg_pool_into,
    adaptive_max_pool_into, avg_pool, avg_pool_into, batch_norm, group_norm, instance_norm,
    max_pool, max_pool_indices, max_pool_into, resize, resize_into,
};
use tensor_core::{DType, ErrorKind, Float, Result, Tensor, with_float};

use super::{Images, any_arrangement};
use crate::Target;
use crate::compare::{
    FLOATS, Near, assert_near, assert_same, doubles, fails_saying, working_epsilon,
};
use crate::placed::{Form, Placer, Rng, UNIT, UNWRITTEN, Values, indices_of, pick, run};

cases! {
    EachIsa => [any_pool_and_its_gradient_match_f64 for FLOATS];
    Nothing => [norms_match_f64 for FLOATS, no_window_starts_after_the_input, the_mean_of_equal_elements_is_exact, bad_pools_are_refused];
}

/// For each result along an axis, the elements that it reads, with their weights.
type Reading = Vec<Vec<(usize, f64)>>;

/// A random window on these axes, and how it reads each, if it fits them.
fn window(rng: &mut Rng, sizes: &[usize]) -> Option<(Pooling, Vec<Reading>)> {
    let (rounds_up, counts_padding, mut settings) =
        (rng.random(), rng.random(), [const { Vec::new() }; 5]);
    let along = |&size: &usize| {
        let (taps, stride, dilation): (usize, usize, usize) =
            (rng.random_range(1..5), rng.random_range(1..4), pick(rng, &[1, 1, 1, 2]));
        let span = (taps - 1) * dilation + 1;
        let [before, after] = [0, 1].map(|_| rng.random_range(0..span.min(3)));
        settings
            .iter_mut()
            .zip([taps, stride, dilation, before, after])
            .for_each(|(all, one)| all.push(one));
        let fits = |&start: &usize| match rounds_up {
            true => start + span < before + size + after + stride && start < before + size,
            false => start + span <= before + size + after,
        };
        let reads = |start: usize| {
            let padded = Vec::from_iter(
                (0..taps)
                    .map(|tap| start + tap * dilation)
                    .filter(|&at| at < before + size + after),
            );
            let real = Vec::from_iter(
                padded.iter().filter_map(|at| at.checked_sub(before)).filter(|&at| at < size),
            );
            let share = 1.0 / if counts_padding { padded.len() } else { real.len() } as f64;
            real.into_iter().map(|at| (at, share)).collect()
        };
        Some(Reading::from_iter((0..).step_by(stride).take_while(fits).map(reads)))
            .filter(|all| !all.is_empty())
    };
    let readings = sizes.iter().map(along).collect::<Option<_>>()?;
    let [taps, stride, dilation, before, after] = settings.map(|all| PerAxis::from(&all[..]));
    let pooling =
        Pooling::new(taps).stride(stride).dilation(dilation).uneven_padding(before, after);
    Some((pooling.round_up(rounds_up).count_padding(counts_padding), readings))
}

fn fitted(sampling: Sampling, input: usize, output: usize) -> Reading {
    let (from, to) = (input as f64, output as f64);
    let between = |at: f64| {
        let (at, below) = (at.clamp(0.0, from - 1.0), at.clamp(0.0, from - 1.0) as usize);
        [(below, 1.0 - at.fract()), (below + 1, at.fract())]
            .into_iter()
            .filter(|&(_, weight)| weight > 0.0)
            .collect()
    };
    let reads = |place: usize| match sampling {
        Sampling::Resize(Interpolation::Nearest) => {
            vec![((place as f32 * (input as f32 / output as f32)) as usize, 1.0)]
        }
        Sampling::Resize(Interpolation::Linear) => between((place as f64 + 0.5) * from / to - 0.5),
        Sampling::Resize(_) => between(place as f64 * (from - 1.0) / (to - 1.0).max(1.0)),
        _ => {
            let bin = Vec::from_iter((0..input).filter(|at| {
                (at + 1) * output > place * input && at * output < (place + 1) * input
            }));
            bin.iter().map(|&at| (at, 1.0 / bin.len() as f64)).collect()
        }
    };
    (0..output).map(reads).collect()
}

fn any_pool(rng: &mut Rng, sizes: &[usize]) -> (Sampling, Combination, Vec<Reading>) {
    use Interpolation::{Linear, LinearAligned, Nearest};
    let combination = pick(rng, &[Sum, Max]);
    if let Some((pooling, readings)) = window(rng, sizes).filter(|_| rng.random()) {
        return (Sampling::Window(pooling), combination, readings);
    }
    let sampling = pick(
        rng,
        &[
            Sampling::Adaptive,
            Sampling::Adaptive,
            Sampling::Resize(Nearest),
            Sampling::Resize(Linear),
            Sampling::Resize(LinearAligned),
        ],
    );
    let readings = sizes
        .iter()
        .map(|&size| fitted(sampling, size, pick(rng, &[1, 2, 3, 7, size, 2 * size])))
        .collect();
    (sampling, if sampling == Sampling::Adaptive { combination } else { Sum }, readings)
}

fn any_pool_and_its_gradient_match_f64(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    for round in 0..tensor_testkit::cases(if target.is_simulator() { 16 } else { 60 }) {
        let rng = &mut placer.rng;
        let sizes =
            Vec::from_iter((0..rng.random_range(1..=3)).map(|_| pick(rng, &[1, 2, 3, 5, 6, 9])));
        let planes = [
            pick(rng, &[1, 1, 2, 2, 0]),
            if sizes.len() == 1 { pick(rng, &[1, 9, 140]) } else { pick(rng, &[1, 3, 19]) },
        ];
        let (sampling, combination, readings) = any_pool(rng, &sizes);
        let (result, pixels) =
            (Vec::from_iter(readings.iter().map(Vec::len)), sizes.iter().product::<usize>());
        // Each result's elements, row by row.
        let windows = Vec::from_iter(indices_of(&result).map(|place| {
            (0..sizes.len()).fold(vec![(0, 1.0)], |all, axis| {
                let (size, reads) = (sizes[axis], &readings[axis][place[axis]]);
                all.iter()
                    .flat_map(|&(before, weight)| {
                        reads.iter().map(move |&(at, own)| (before * size + at, weight * own))
                    })
                    .collect()
            })
        }));
        let ties: Values = |rng, _| {
            pick(
                rng,
                &[0.0, 1.0, 1.0, -2.0, 0.5, -2.0, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::NAN],
            )
        };
        let ([from, to], [input, output]) = (
            [0, 1].map(|_| any_arrangement(&mut placer)),
            [&sizes, &result].map(|size| [&planes[..], size].concat()),
        );
        let x = Images::new(
            &mut placer,
            &input,
            from,
            Some(if combination == Max && round % 2 == 0 { ties } else { UNIT }),
        )?;
        let (mut y, g, values) =
            (Images::new(&mut placer, &output, to, None)?, placer.any(&output, UNIT)?, x.values()?);
        let (mut want, mut winners, mut gradient) =
            (Vec::new(), Vec::new(), vec![Near::exactly(0.0); values.len()]);
        for (plane, window) in (0..planes[0] * planes[1])
            .flat_map(|plane| windows.iter().map(move |window| (plane * pixels, window)))
        {
            let value = |at: usize| values[plane + at];
            let winner = window.iter().map(|&(at, _)| at).reduce(|best, at| {
                if !value(best).is_nan() && (value(at).is_nan() || value(at) > value(best)) {
                    at
                } else {
                    best
                }
            });
            for (at, weight) in if combination == Sum {
                window.clone()
            } else {
                Vec::from_iter(winner.map(|at| (at, 1.0)))
            } {
                let to = &mut gradient[plane + at];
                (to.value, to.slack) = (
                    to.value + weight * g.values[want.len()],
                    to.slack + 16.0 * working_epsilon(dtype),
                );
            }
            winners.push(winner.map_or(-1.0, |at| at as f64));
            want.push(match combination {
                Sum => Near {
                    value: window.iter().map(|&(at, weight)| weight * value(at)).sum(),
                    slack: 1e-14,
                },
                _ => Near::exactly(winner.map_or(f64::NEG_INFINITY, value)),
            });
        }
        let case = format!("{combination:?} of {sampling:?}: {x:?} into {y:?}");
        with_float!(dtype, T => eager::<T>(sampling, combination, &x, &mut y))?;
        assert_near(dtype, &y.result(&case)?, &want, &case);

        let (plain, back) = (
            placer.operand(dtype, &input, Form::Shuffled, &|_, at| values[at])?,
            if round % 3 == 0 {
                placer.destination(&input, Form::Rows, UNWRITTEN)
            } else {
                placer.any_destination(&input)
            }?,
        );
        let (indices, mut pool) = (
            placer.destination_of(DType::I64, &output, Form::Shuffled, &UNWRITTEN)?,
            Pool::new(sampling, combination),
        );
        if combination == Max {
            run(Pool::new(sampling, Argmax).to(&result), &[&plain], &[&indices])?;
            assert_same(&indices.result(&case)?, &winners, &case);
        }
        pool.backward = true;
        run(pool.to(&sizes), &[&g, &indices][..1 + usize::from(combination == Max)], &[&back])?;
        assert_near(dtype, &back.result(&case)?, &gradient, &format!("the gradient of {case}"));
    }
    Ok(())
}

fn eager<T: Float>(
    sampling: Sampling,
    combination: Combination,
    x: &Images,
    y: &mut Images,
) -> Result<()> {
    let (x, y) = (x.view::<T>(), y.view_mut::<T>());
    match (sampling, combination) {
        (Sampling::Window(pooling), Sum) => avg_pool_into(x, pooling, y),
        (Sampling::Window(pooling), _) => max_pool_into(x, pooling, y),
        (Sampling::Adaptive, Sum) => adaptive_avg_pool_into(x, y),
        (Sampling::Adaptive, _) => adaptive_max_pool_into(x, y),
        (Sampling::Resize(interpolation), _) => resize_into(x, interpolation, y),
    }
}

fn norms_match_f64(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    for shape in [&[2, 6, 3, 5][..], &[3, 6], &[0, 6, 2]] {
        // The variance of these is more than f16 holds.
        let (arrangement, pixels) =
            (any_arrangement(&mut placer), shape[2..].iter().product::<usize>());
        let x = Images::new(
            &mut placer,
            shape,
            arrangement,
            Some(|rng, _| rng.random_range(-900.0..1100.0)),
        )?;
        let [weight, bias, mean] =
            [placer.any(&[6], UNIT)?, placer.any(&[6], UNIT)?, placer.any(&[6], UNIT)?];
        let (variance, values) =
            (placer.any(&[6], |rng, _| rng.random_range(1e4..5e4))?, x.values()?);
        for groups in [None, Some(2), Some(6)] {
            let expected = |at: usize| {
                let (channel, len) =
                    (at / pixels % 6, groups.map_or(1, |groups| 6 / groups * pixels));
                let group = &values[at / len * len..][..len];
                let centre = group.iter().sum::<f64>() / len as f64;
                let own =
                    [centre, group.iter().map(|x| (x - centre).powi(2)).sum::<f64>() / len as f64];
                let [centre, variance] = if groups.is_some() {
                    own
                } else {
                    [mean.values[channel], variance.values[channel]]
                };
                let value = (values[at] - centre) / (variance + 0.5).sqrt()
                    * weight.values[channel]
                    + bias.values[channel];
                Near { value, slack: 64.0 * working_epsilon(dtype) }
            };
            let got = with_float!(dtype, T => doubles(&match groups {
                None => batch_norm(x.view::<T>(), mean.view(), variance.view(), weight.view(), bias.view(), 0.5),
                Some(6) => instance_norm(x.view::<T>(), weight.view(), bias.view(), 0.5),
                Some(groups) => group_norm(x.view::<T>(), groups, weight.view(), bias.view(), 0.5),
            }?))?;
            assert_near(
                dtype,
                &got,
                &Vec::from_iter((0..values.len()).map(expected)),
                &format!("{groups:?} groups of {x:?}"),
            );
        }
    }
    Ok(())
}

fn no_window_starts_after_the_input(target: Target) -> Result<()> {
    let x = Tensor::from_fn(&target.open()?, [1, 1, 6, 7], |at| (7 * at[2] + at[3]) as f32)?;
    let pooling = Pooling::new(1).stride(2).round_up(true);
    let (y, places) = (max_pool(&x, pooling)?, [0u8, 2, 4, 6, 14, 16, 18, 20, 28, 30, 32, 34]);
    assert_eq!((y.shape(), y.to_vec()?), (&[1, 1, 3, 4][..], places.map(f32::from).into()));
    assert_eq!(max_pool_indices(&x, pooling)?.to_vec()?, places.map(i64::from));
    Ok(())
}

fn the_mean_of_equal_elements_is_exact(target: Target) -> Result<()> {
    for value in [1.0, 2f64.powi(1023)] {
        let x = Tensor::from_fn(&target.open()?, [1, 1, 7, 7], |_| value)?;
        assert_eq!(adaptive_avg_pool(&x, [1, 1])?.to_vec()?, [value]);
    }
    Ok(())
}

fn bad_pools_are_refused(target: Target) -> Result<()> {
    use ErrorKind::{InvalidArgument, Shape};
    let x = Tensor::from_fn(&target.open()?, [1, 6, 4, 5], |_| 1.0f32)?;
    fails_saying(max_pool(&x, Pooling::new(5)), Shape, &["max_pool: ", "window spans 5", "than 4"]);
    fails_saying(max_pool(&x, Pooling::new(2).stride(0)), InvalidArgument, &["stride is 0"]);
    fails_saying(avg_pool(&x, Pooling::new([2, 0])), InvalidArgument, &["window is [2, 0]"]);
    fails_saying(avg_pool(&x, Pooling::new(2).padding(2)), InvalidArgument, &["padding is 2"]);
    fails_saying(avg_pool(x.reshape([6, 20])?, Pooling::new(2)), Shape, &["[6, 20]"]);
    fails_saying(adaptive_avg_pool(x.slice(2, ..0)?, [1, 1]), Shape, &["[0, 5]", "empty"]);
    fails_saying(adaptive_avg_pool(&x, [1]), Shape, &["size [1]", "[1, 6, 4, 5]"]);
    fails_saying(
        resize(&x, [1 << 31, 1], Interpolation::Linear),
        ErrorKind::Unsupported,
        &["2147483648"],
    );
    let (six, five) =
        (x.select(0, 0)?.select(1, 0)?.select(1, 0)?, x.select(0, 0)?.select(0, 0)?.select(0, 0)?);
    fails_saying(
        group_norm(&x, 4, six, six, 1e-5),
        Shape,
        &["group_norm: ", "6 channels", "4 groups"],
    );
    fails_saying(batch_norm(&x, six, five, six, six, 1e-5), Shape, &["variance is [5]", "[6]"]);
    fails_saying(instance_norm(&x, six, six, -1.0), InvalidArgument, &["epsilon is -1"]);
    Ok(())
}
