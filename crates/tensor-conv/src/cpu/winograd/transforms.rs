//! Winograd's F(4, 3): four results of three taps from six products, by evaluating at 0, `±A`, `±B` and infinity.
//!
//! Along two axes, a tile of 4 x 4 results takes 36 products where the plain sums take 144. A tile of one row has 6.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use tensor_blas::serial::Matrix;
use tensor_simd::{Real, Simd, Vector};

/// These points round several times less than the usual 1 and 2, and their squares are exact too.
const A: f64 = 0.625;
const B: f64 = 1.5;

#[inline(always)]
fn number<V: Vector>(x: f64) -> V {
    V::splat(Real::nearest(x))
}

#[inline(always)]
fn of_input<V: Vector>(d: [V; 6]) -> [V; 6] {
    let (product, sum) = (number::<V>(A * A * B * B), number(-A * A - B * B));
    let [even_a, odd_a] = [d[2].mul_add(number(-B * B), d[4]), d[1].mul_add(number(-B * B), d[3])];
    let [even_b, odd_b] = [d[2].mul_add(number(-A * A), d[4]), d[1].mul_add(number(-A * A), d[3])];
    [
        d[0].mul_add(product, d[2].mul_add(sum, d[4])),
        odd_a.mul_add(number(A), even_a),
        odd_a.mul_add(number(-A), even_a),
        odd_b.mul_add(number(B), even_b),
        odd_b.mul_add(number(-B), even_b),
        d[1].mul_add(product, d[3].mul_add(sum, d[5])),
    ]
}

/// The filter's value at each point. Its usual scaling is left to [`of_products`], which runs less often.
#[inline(always)]
fn of_filter<V: Vector>(g: [V; 3]) -> [V; 6] {
    let [a, b] = [g[2].mul_add(number(A * A), g[0]), g[2].mul_add(number(B * B), g[0])];
    [
        g[0],
        g[1].mul_add(number(A), a),
        g[1].mul_add(number(-A), a),
        g[1].mul_add(number(B), b),
        g[1].mul_add(number(-B), b),
        g[2],
    ]
}

#[inline(always)]
fn of_products<V: Vector>(m: [V; 6]) -> [V; 4] {
    const OF_A: f64 = 0.5 / (A * A * (A * A - B * B));
    const OF_B: f64 = 0.5 / (B * B * (B * B - A * A));
    let ([sum_a, gap_a], [sum_b, gap_b]) = ([m[1] + m[2], m[1] - m[2]], [m[3] + m[4], m[3] - m[4]]);
    [
        m[0].mul_add(
            number(1.0 / (A * A * B * B)),
            sum_a.mul_add(number(OF_A), sum_b * number(OF_B)),
        ),
        gap_a.mul_add(number(OF_A * A), gap_b * number(OF_B * B)),
        sum_a.mul_add(number(OF_A * A * A), sum_b * number(OF_B * B * B)),
        gap_a.mul_add(number(OF_A * A * A * A), gap_b.mul_add(number(OF_B * B * B * B), m[5])),
    ]
}

/// A matrix for each point, or for each tap, or for each row of pixels.
#[derive(Clone, Copy)]
pub(super) struct Stack {
    pub first: Matrix,
    /// The elements from one matrix to the next.
    pub apart: usize,
}

impl Stack {
    #[inline(always)]
    pub fn get(self, index: usize) -> Matrix {
        self.first.offset((index * self.apart) as isize)
    }

    /// The same, from this row of each on.
    #[inline(always)]
    pub fn from(self, row: usize) -> Stack {
        Stack { first: self.first.at(row, 0), ..self }
    }

    #[inline(always)]
    fn at<R>(self, index: usize, row: usize, column: usize) -> *mut R {
        self.first
            .ptr
            .cast::<R>()
            .wrapping_add(index * self.apart + row * self.first.strides[0] as usize + column)
    }
}

/// The three transforms, for one type and instruction set. Each takes where to read, `[rows, columns]`, and where to
/// write. The columns are channels, which are adjacent and padded to whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Transforms {
    /// From the rows of pixels that a run of tiles reads, to a row for each tile at each point.
    pub input: unsafe fn(Stack, [usize; 2], Stack),
    /// From the taps, to the six points along the width at this point along the height. The rows are input channels.
    pub filters: unsafe fn(Stack, [usize; 2], Stack, usize),
    /// From a row for each tile at each point, to the rows of pixels of the results. It says whether all are finite.
    pub products: unsafe fn(Stack, [usize; 2], Stack) -> bool,
}

impl Transforms {
    /// For square tiles, or else for tiles of one row.
    pub fn of<S: Simd, R: Real>(is_square: bool) -> Transforms {
        match is_square {
            true => Transforms {
                input: input::<S, R, 6>,
                filters: filters::<S, R, 6>,
                products: products::<S, R, 6>,
            },
            false => Transforms {
                input: input::<S, R, 1>,
                filters: filters::<S, R, 1>,
                products: products::<S, R, 1>,
            },
        }
    }
}

/// `H` is the number of points along the height.
unsafe fn input<S: Simd, R: Real, const H: usize>(
    from: Stack,
    [tiles, channels]: [usize; 2],
    to: Stack,
) {
    S::vectorize(
        #[inline(always)]
        // SAFETY: `from` has `H` rows of four pixels for each tile and two more, and `to` a matrix for each point.
        move || unsafe {
            for tile in 0..tiles {
                for channel in (0..channels).step_by(R::Vector::<S>::LANES) {
                    let mut columns = [[R::Vector::<S>::zero(); 6]; 6];
                    for x in 0..6 {
                        for y in 0..H {
                            columns[x][y] = Vector::load(from.at(y, 4 * tile + x, channel));
                        }
                        if H > 1 {
                            columns[x] = of_input(columns[x]);
                        }
                    }
                    for y in 0..H {
                        let c = &columns;
                        let points =
                            of_input([c[0][y], c[1][y], c[2][y], c[3][y], c[4][y], c[5][y]]);
                        for x in 0..6 {
                            points[x].store(to.at(6 * y + x, tile, channel));
                        }
                    }
                }
            }
        },
    );
}

unsafe fn filters<S: Simd, R: Real, const H: usize>(
    from: Stack,
    [rows, columns]: [usize; 2],
    to: Stack,
    point: usize,
) {
    S::vectorize(
        #[inline(always)]
        // SAFETY: `from` has a matrix for each tap, by the width and then the height, and `to` has six.
        move || unsafe {
            let at = number::<R::Vector<S>>([0.0, A, -A, B, -B, 0.0][point]);
            for row in 0..rows {
                for column in (0..columns).step_by(R::Vector::<S>::LANES) {
                    let mut g = [R::Vector::<S>::zero(); 3];
                    for x in 0..3 {
                        let tap = |y: usize| {
                            from.at::<R>(if H == 1 { x } else { 3 * x + y }, row, column)
                        };
                        g[x] = Vector::load(tap(if point == 0 { 0 } else { 2 }));
                        if H > 1 && (1..5).contains(&point) {
                            g[x] = g[x]
                                .mul_add(at, Vector::load(tap(1)))
                                .mul_add(at, Vector::load(tap(0)));
                        }
                    }
                    let points = of_filter(g);
                    for x in 0..6 {
                        points[x].store(to.at(x, row, column));
                    }
                }
            }
        },
    );
}

#[allow(clippy::eq_op, reason = "the difference is NaN unless the sum is finite")]
unsafe fn products<S: Simd, R: Real, const H: usize>(
    from: Stack,
    [tiles, channels]: [usize; 2],
    to: Stack,
) -> bool {
    S::vectorize(
        #[inline(always)]
        // SAFETY: `from` has a matrix for each point, and `to` one for each row of a tile, with four pixels for each tile.
        move || unsafe {
            let mut probes = [R::Vector::<S>::zero(); 2];
            for tile in 0..tiles {
                for channel in (0..channels).step_by(R::Vector::<S>::LANES) {
                    let mut columns = [[R::Vector::<S>::zero(); 4]; 6];
                    for x in 0..6 {
                        let mut points = [R::Vector::<S>::zero(); 6];
                        for y in 0..H {
                            points[y] = Vector::load(from.at(6 * y + x, tile, channel));
                        }
                        columns[x] = if H > 1 { of_products(points) } else { [points[0]; 4] };
                    }
                    for y in 0..H.min(4) {
                        let c = &columns;
                        let sums =
                            of_products([c[0][y], c[1][y], c[2][y], c[3][y], c[4][y], c[5][y]]);
                        for x in 0..4 {
                            probes[x % 2] = probes[x % 2] + (sums[x] - sums[x]);
                            sums[x].store(to.at(y, 4 * tile + x, channel));
                        }
                    }
                }
            }
            (probes[0] + probes[1]).sum() == R::default()
        },
    )
}
