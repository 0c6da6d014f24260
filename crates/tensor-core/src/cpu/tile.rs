//! Copying a rectangle of elements of any type between any strides.

use tensor_simd::{prefetch_l2, transpose};

/// Evenly spaced rows.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// The first element.
    pub first: *mut u8,
    /// Along a row and to the next, in elements.
    pub steps: [isize; 2],
}

impl Tile {
    /// Rows of `width` that follow one another.
    #[inline(always)]
    pub fn packed(first: *mut u8, width: usize) -> Tile {
        Tile { first, steps: [1, width as isize] }
    }

    /// Whether the elements of `shape`, the width and the height, follow one another.
    #[inline(always)]
    pub fn is_packed(self, [width, height]: [usize; 2]) -> bool {
        self.steps[0] == 1 && (height == 1 || self.steps[1] == width as isize)
    }

    /// Copies the elements.
    ///
    /// # Safety
    /// The tiles are apart. `self` is readable and `to` writable for `shape`, the width and the
    /// height, in elements of `size` bytes.
    #[inline]
    pub unsafe fn copy_to(self, to: Tile, shape: [usize; 2], size: usize) {
        // SAFETY: each integer has the size and the alignment of the elements, and takes any bits.
        unsafe {
            match size {
                _ if self.steps[0] == 1 && to.steps[0] == 1 && shape[0] > 1 => {
                    self.copy_rows(to, shape, size)
                }
                1 => copy_bytes(self, to, shape),
                2 => copy_pairs(self, to, shape),
                4 => copy_words(self, to, shape),
                _ => copy_doubles(self, to, shape),
            }
        }
    }

    /// # Safety
    /// As for [`Tile::copy_to`], and both sides' rows are packed.
    #[inline(never)]
    unsafe fn copy_rows(self, to: Tile, [width, height]: [usize; 2], size: usize) {
        let [from_pitch, to_pitch] =
            [self, to].map(|tile| tile.steps[1].wrapping_mul(size as isize));
        for row in 0..height as isize {
            // SAFETY: the row is one of each side's.
            unsafe {
                copy_row(
                    self.first.offset(row * from_pitch),
                    to.first.offset(row * to_pitch),
                    width * size,
                )
            };
        }
    }

    /// The same elements, with rows for columns.
    fn turned(self) -> Tile {
        Tile { steps: [self.steps[1], self.steps[0]], ..self }
    }

    #[inline(always)]
    fn at<T>(self, column: usize, row: usize) -> *mut T {
        self.first
            .cast::<T>()
            .wrapping_offset(column as isize * self.steps[0] + row as isize * self.steps[1])
    }
}

/// As `memcpy`, which costs more than the copy of a short row.
///
/// # Safety
/// `from` is readable and `to` writable for `bytes`, which is not zero, and the two are apart.
#[inline(always)]
pub unsafe fn copy_row(from: *const u8, to: *mut u8, bytes: usize) {
    /// Moves the first and the last `N` bytes, which may overlap.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, bytes: usize) {
        // SAFETY: each side has at least `N` bytes.
        unsafe {
            to.copy_from_nonoverlapping(from, N);
            to.add(bytes - N).copy_from_nonoverlapping(from.add(bytes - N), N);
        }
    }
    // SAFETY: each arm's two moves lie within its bytes, and cover them.
    unsafe {
        match bytes {
            33.. => to.copy_from_nonoverlapping(from, bytes),
            16.. => ends::<16>(from, to, bytes),
            8.. => ends::<8>(from, to, bytes),
            4.. => ends::<4>(from, to, bytes),
            2.. => ends::<2>(from, to, bytes),
            _ => to.copy_from_nonoverlapping(from, 1),
        }
    }
}

/// Other crates call these, so that only this one compiles the loops.
macro_rules! copies {
    ($($name:ident: $type:ty, $lanes:literal;)+) => {$(
        /// # Safety
        /// As for [`copy_as`].
        #[inline(never)]
        unsafe fn $name(from: Tile, to: Tile, shape: [usize; 2]) {
            // SAFETY: this many of the type are 16 bytes, and the caller vouches for the rest.
            unsafe { copy_as::<$type, $lanes>(from, to, shape) }
        }
    )+};
}

copies! {
    copy_bytes: u8, 16;
    copy_pairs: u16, 8;
    copy_words: u32, 4;
    copy_doubles: u64, 2;
}

/// # Safety
/// As for [`Tile::copy_to`], with elements of the integer `T`, of which `N` are 16 bytes.
#[inline(always)]
unsafe fn copy_as<T: Copy, const N: usize>(
    mut from: Tile,
    mut to: Tile,
    [mut width, mut height]: [usize; 2],
) {
    /// The elements that a plain loop moves in each turn.
    const FEW: usize = 4;
    let span = |axis: usize| from.steps[axis].unsigned_abs() + to.steps[axis].unsigned_abs();
    let fills = from.steps[0] == 0 && to.steps[0] == 1 && width >= N.max(FEW);
    let transposes = |from: Tile, to: Tile| {
        from.steps[1] == 1 && to.steps[0] == 1 && width.min(height) >= N.max(FEW)
    };
    let is_better_down = height >= FEW && (width < 2 * FEW && height > width || span(1) < span(0));
    if !fills && !transposes(from, to) && (transposes(to, from) || is_better_down) {
        (from, to, width, height) = (from.turned(), to.turned(), height, width);
    }
    // SAFETY: every address is that of a column and a row within the shape. A move of several elements starts at
    // least as many before the end of a packed line, so the last ones overlap those before them.
    unsafe {
        if from.steps[0] == 0 && to.steps[0] == 1 && width >= N {
            for row in 0..height {
                let (value, to) = ([from.at::<T>(0, row).read(); N], to.at::<T>(0, row));
                (0..width / N).for_each(|i| to.cast::<[T; N]>().add(i).write(value));
                to.add(width - N).cast::<[T; N]>().write(value);
            }
        } else if from.steps[1] == 1 && to.steps[0] == 1 && width.min(height) >= N.max(FEW) {
            let (from_pitch, to_pitch, side) = (from.steps[0], to.steps[1], N.max(FEW));
            for row in (0..height).step_by(side).map(|row| row.min(height - side)) {
                let (source, target) = (from.at::<T>(0, row), to.at::<T>(0, row));
                // The processor cannot follow so many short streams, so each one's part of a later tile is asked for.
                if (row * size_of::<T>()).is_multiple_of(64) {
                    (0..width).for_each(|column| {
                        prefetch_l2(from.at::<T>(column, row + height).cast_const())
                    });
                }
                for column in (0..width).step_by(side).map(|column| column.min(width - side)) {
                    for part in 0..(side / N).pow(2) {
                        let (column, row) =
                            ((column + part % 2 * N) as isize, (part / 2 * N) as isize);
                        let (from, to) = (
                            source.offset(column * from_pitch + row),
                            target.offset(row * to_pitch + column),
                        );
                        transpose::<T, N>(from, from_pitch, to, to_pitch);
                    }
                }
            }
        } else {
            let (from_step, to_step) = (from.steps[0], to.steps[0]);
            for row in 0..height {
                let (mut from, mut to) = (from.at::<T>(0, row), to.at::<T>(0, row));
                let mut advance = |count: isize| {
                    (0..count).for_each(|i| {
                        to.offset(i * to_step).write(from.offset(i * from_step).read())
                    });
                    (from, to) = (
                        from.wrapping_offset(count.wrapping_mul(from_step)),
                        to.wrapping_offset(count.wrapping_mul(to_step)),
                    );
                };
                (0..width / FEW).for_each(|_| advance(FEW as isize));
                (0..width % FEW).for_each(|_| advance(1));
            }
        }
    }
}
