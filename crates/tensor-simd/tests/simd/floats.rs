use tensor_simd::{Isa, MAX_LANES, Real, Simd, Vector, VectorF32, dispatch};

use crate::{assert_lanes, on_every_set, same, scattered, vector};

macro_rules! on_every_vector {
    ($check:ident) => {
        on_every_set!(S => {
            $check::<<S as Simd>::F32>();
            $check::<<S as Simd>::F64>();
        })
    };
}

/// Ordinary numbers, and every so often a special one.
fn sample<R: Real>(i: usize) -> R {
    let special =
        [0.0, -0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1e-42, 3e38, -1e-310];
    let bits = scattered(i * i);
    let ordinary = bits as i64 as f64 / 1e17;
    R::nearest(special.get((bits >> 40) as usize % 24).copied().unwrap_or(ordinary))
}

fn whole<R: Real>(i: usize) -> R {
    R::nearest(i as f64)
}

#[test]
fn lanewise_operations_match_scalars() {
    fn check<V: Vector>() {
        for round in 0..500 {
            let [a, b, c] = [0, 1, 2].map(|k| move |i| sample::<V::Elem>((3 * round + k) * 16 + i));
            let [x, y, z] = [a, b, c].map(vector::<V>);
            assert_lanes("splat", V::splat(a(0)), |_| a(0));
            assert_lanes("add", x + y, |i| a(i) + b(i));
            assert_lanes("sub", x - y, |i| a(i) - b(i));
            assert_lanes("mul", x * y, |i| a(i) * b(i));
            assert_lanes("div", x / y, |i| a(i) / b(i));
            assert_lanes("sqrt", x.sqrt(), |i| Real::nearest(a(i).into().sqrt()));
            assert_lanes("max", x.max(y), |i| if a(i) > b(i) { a(i) } else { b(i) });
            assert_lanes("min", x.min(y), |i| if a(i) < b(i) { a(i) } else { b(i) });
            let chosen = |i| if a(i) < b(i) { c(i) } else { Real::nearest(0.0) };
            assert_lanes("select_lt", x.select_lt(y, z, V::zero()), chosen);
        }
    }
    on_every_vector!(check);
}

#[test]
fn mul_add_rounds_once_except_on_the_portable_set() {
    fn check<S: Simd>(fused: bool) {
        let (a, b) = (|i| 1.1 + i as f32, |i| 0.7 - i as f32);
        let got = vector::<S::F32>(a).mul_add(vector(b), vector(|i| -a(i) * b(i)));
        assert_lanes("f32", got, |i| if fused { a(i).mul_add(b(i), -a(i) * b(i)) } else { 0.0 });
        let (a, b) = (|i| 1.1 + i as f64, |i| 0.7 - i as f64);
        let got = vector::<S::F64>(a).mul_add(vector(b), vector(|i| -a(i) * b(i)));
        assert_lanes("f64", got, |i| if fused { a(i).mul_add(b(i), -a(i) * b(i)) } else { 0.0 });
    }
    for isa in Isa::available() {
        dispatch!(isa, S => check::<S>(isa != Isa::Portable));
    }
}

#[test]
fn fused_rounds_once_on_every_set() {
    fn check<V: VectorF32>() {
        for round in 0..500 {
            let [a, b, c] = [0, 1, 2].map(|k| move |i| sample::<f32>((3 * round + k) * 16 + i));
            let [x, y, z] = [a, b, c].map(vector::<V>);
            assert_lanes("any", x.fused(y, z), |i| a(i).mul_add(b(i), c(i)));
            let rest = x.fused(y, vector(|i| -a(i) * b(i)));
            assert_lanes("cancelling", rest, |i| a(i).mul_add(b(i), -a(i) * b(i)));
        }
        // The product falls short of half of `c`'s last place by less than f64 can show, so a sum
        // in f64 makes a tie of it, and rounds that to the even neighbour.
        let (above, below) = (1.0 + f32::EPSILON, 1.0 - f32::EPSILON);
        let subnormal = (2f32.powi(-75), f32::from_bits(0x40_0001));
        for (scale, c) in [(2f32.powi(-12), above), subnormal] {
            let got = V::splat(above * scale).fused(V::splat(below * scale), V::splat(c));
            assert_lanes("near a tie", got, |_| c);
        }
    }
    on_every_set!(S => check::<<S as Simd>::F32>());
}

#[test]
fn operations_across_lanes_take_each_from_its_place() {
    fn check<V: Vector>() {
        let lanes = V::LANES;
        let (x, y) = (vector::<V>(|i| whole(i * i + 1)), vector(|i| whole((lanes + i).pow(2) + 1)));
        assert_lanes("add_pairs", x.add_pairs(y), |i| whole(4 * i * i + (2 * i + 1).pow(2) + 2));
        assert!(same(vector::<V>(|i| whole(1 << i)).sum(), ((1u32 << lanes) - 1) as f64));
        for place in 0..lanes {
            let below_zero = vector::<V>(|i| Real::nearest(-1.0 - i.abs_diff(place) as f64));
            assert!(same(below_zero.largest(), -1.0), "largest in lane {place}");
        }
        for n in 0..=lanes {
            let want = |i| if i < n { x.to_array()[i] } else { y.to_array()[i] };
            assert_lanes("first_n", x.first_n(n, y), want);
        }
        let mut rows: [V; MAX_LANES] = std::array::from_fn(|row| vector(|i| whole(100 * row + i)));
        V::transpose(&mut rows);
        for (row, &got) in rows[..lanes].iter().enumerate() {
            assert_lanes("transpose", got, |i| whole(100 * i + row));
        }
    }
    on_every_vector!(check);
}

#[test]
fn loads_and_stores_touch_only_their_elements_at_any_alignment() {
    fn check<V: Vector>() {
        let source: Vec<V::Elem> = (1..=2 * MAX_LANES).map(whole).collect();
        for (start, n) in (0..V::LANES).flat_map(|start| (0..=V::LANES).map(move |n| (start, n))) {
            let [mut all, mut some] = [[whole::<V::Elem>(99); 2 * MAX_LANES]; 2];
            // SAFETY: each array has a vector's elements past `start`.
            let part = unsafe {
                let full = V::load(source.as_ptr().add(start));
                full.store(all.as_mut_ptr().add(start));
                full.store_n(some.as_mut_ptr().add(start), n);
                V::load_n(source.as_ptr().add(start), n)
            };
            assert_lanes("load_n", part, |i| if i < n { source[start + i] } else { whole(0) });
            for (stored, n) in [(all, V::LANES), (some, n)] {
                let want = |i| if (start..start + n).contains(&i) { source[i] } else { whole(99) };
                assert!(stored == std::array::from_fn(want), "{n} from {start}: {stored:?}");
            }
        }
    }
    on_every_vector!(check);
}
