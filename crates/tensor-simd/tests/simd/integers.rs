use tensor_simd::{MAX_LANES, Simd, VectorF32, VectorU32, opaque, stream_fence};

use crate::{assert_lanes, on_every_set, scattered};

fn sample(i: usize) -> u32 {
    let bits = (scattered(i * i) >> 32) as u32;
    [0, 1, u32::MAX, 1 << 31, (1 << 31) - 1].get(bits as usize % 16).copied().unwrap_or(bits)
}

fn words<U: VectorU32>(lane: impl Fn(usize) -> u32) -> U {
    // SAFETY: the array covers a vector.
    unsafe { U::load(std::array::from_fn::<_, MAX_LANES, _>(lane).as_ptr()) }
}

#[track_caller]
fn assert_words<U: VectorU32>(what: &str, got: U, want: impl Fn(usize) -> u32) {
    let mut lanes = [7; MAX_LANES + 1];
    // SAFETY: the array covers a vector.
    unsafe { got.store(lanes.as_mut_ptr()) };
    assert_eq!(lanes, std::array::from_fn(|i| if i < U::LANES { want(i) } else { 7 }), "{what}");
}

#[test]
fn integer_operations_match_scalars() {
    fn check<S: Simd>() {
        for round in 0..256 {
            let [a, b, c] = [0, 1, 2].map(|k| move |i| sample((3 * round + k) * 16 + i));
            let ([x, y, z], bits) = ([a, b, c].map(words::<S::U32>), round as u32 % 32);
            assert_words("splat", S::U32::splat(a(0)), |_| a(0));
            assert_words("add", x + y, |i| a(i).wrapping_add(b(i)));
            assert_words("sub", x - y, |i| a(i).wrapping_sub(b(i)));
            assert_words("and", x & y, |i| a(i) & b(i));
            assert_words("or", x | y, |i| a(i) | b(i));
            assert_words("xor", x ^ y, |i| a(i) ^ b(i));
            assert_words("shl", x.shl(bits), |i| a(i) << bits);
            assert_words("shr", x.shr(bits), |i| a(i) >> bits);
            let chosen = |i| if (a(i) as i32) < b(i) as i32 { c(i) } else { a(i) };
            assert_words("select_lt", x.select_lt(y, z, x), chosen);
            let half = |i, by: u32| ((a(i) >> by) as i16).min((b(i) >> by) as i16) as u16 as u32;
            assert_words("min_halves", x.min_halves(y), |i| half(i, 16) << 16 | half(i, 0));

            let floats = S::F32::from_bits(x);
            assert_lanes("from_bits", floats, |i| f32::from_bits(a(i)));
            assert_words("to_bits", floats.to_bits(), a);
            assert_lanes("abs", floats.abs(), |i| f32::from_bits(a(i)).abs());
            assert_lanes("from_i32", S::F32::from_i32(x), |i| a(i) as i32 as f32);
        }
    }
    on_every_set!(S => check::<S>());
}

#[test]
fn narrow_and_streaming_stores_write_exactly_one_vector() {
    #[repr(align(64))]
    struct Aligned([u32; 2 * MAX_LANES]);

    fn check<U: VectorU32>() {
        let source: [u16; MAX_LANES] = std::array::from_fn(|i| 0xffff - 0x1101 * (i as u16 % 15));
        let (mut narrow, mut wide) = ([7; MAX_LANES + 1], Aligned([7; 2 * MAX_LANES]));
        // SAFETY: each array covers a vector, the streamed one is aligned, and the fence follows.
        unsafe {
            let loaded = U::load_u16(source.as_ptr());
            loaded.store_u16(narrow.as_mut_ptr());
            loaded.stream(wide.0.as_mut_ptr());
        }
        stream_fence();
        let want = |i| if i < U::LANES { source[i] } else { 7 };
        assert_eq!(narrow, std::array::from_fn(want));
        assert_eq!(wide.0, std::array::from_fn(|i| u32::from(want(i))));
    }
    on_every_set!(S => check::<<S as Simd>::U32>());
}

#[test]
fn wide_products_and_shuffles_take_each_lane_from_its_place() {
    fn check<U: VectorU32>() {
        for round in 0..256 {
            let lanes = [0, 1].map(|k| move |i| sample((2 * round + k) * 16 + i));
            let ([a, b], factor) = (lanes.map(words::<U>), sample(round));
            for half in 0..2 {
                let product = |i| u64::from(lanes[0](i)) * u64::from(factor);
                assert_words("mul_wide", a.mul_wide(factor)[half], |i| {
                    (product(i) >> (32 * half)) as u32
                });
                let from = |places: [(usize, usize); 4], by: usize| {
                    move |i: usize| lanes[places[i % 4].0](i - i % 4 + places[i % 4].1 + by)
                };
                assert_words(
                    "unzip",
                    a.unzip(b)[half],
                    from([(0, 0), (0, 2), (1, 0), (1, 2)], half),
                );
                assert_words(
                    "zip",
                    a.zip(b)[half],
                    from([(0, 0), (1, 0), (0, 1), (1, 1)], 2 * half),
                );
            }
        }
    }
    on_every_set!(S => check::<<S as Simd>::U32>());
}

#[test]
fn opaque_keeps_its_value() {
    for x in (0..64).map(|i| scattered(i) as isize).chain([-1, isize::MIN, isize::MAX]) {
        assert_eq!(opaque(x), x);
    }
}
