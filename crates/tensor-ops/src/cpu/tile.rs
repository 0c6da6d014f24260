//! Copying a rectangle of elements of any type between any strides.

/// Evenly spaced rows. The steps go along a row and to the next, in elements.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub(super) first: *mut u8,
    pub(super) steps: [isize; 2],
}

impl Tile {
    /// Rows of `width` that follow one another.
    #[inline(always)]
    pub(super) fn packed(first: *mut u8, width: usize) -> Tile {
        Tile { first, steps: [1, width as isize] }
    }

    /// # Safety
    /// The tiles are apart. `self` is readable and `to` writable for `shape`, the width and the
    /// height, in elements of `size` bytes.
    #[inline]
    pub(super) unsafe fn copy_to(self, to: Tile, shape: [usize; 2], size: usize) {
        // SAFETY: each integer has the size and the alignment of the elements, and takes any bits.
        unsafe {
            match size {
                1 => self.copy_as::<u8>(to, shape),
                2 => self.copy_as::<u16>(to, shape),
                4 => self.copy_as::<u32>(to, shape),
                _ => self.copy_as::<u64>(to, shape),
            }
        }
    }

    /// # Safety
    /// As for [`Tile::copy_to`], with elements of `T`.
    #[inline(never)]
    unsafe fn copy_as<T: Copy>(self, to: Tile, shape: [usize; 2]) {
        /// The elements that short rows move at a time.
        const FEW: usize = 4;
        let (source, target) = (self.first.cast::<T>(), to.first.cast::<T>());
        let [width, height] = shape;
        // SAFETY: every offset is a column and a row within `shape`, times the tile's own steps. A move
        // of `FEW` elements starts at most `FEW` before the end of a packed row.
        unsafe {
            let row = |i: usize| {
                (source.offset(i as isize * self.steps[1]), target.offset(i as isize * to.steps[1]))
            };
            match [self.steps[0], to.steps[0]] {
                [1, 1] if width * size_of::<T>() >= 128 => (0..height)
                    .map(row)
                    .for_each(|(from, to)| to.copy_from_nonoverlapping(from, width)),
                [step @ (0 | 1), 1] if width >= FEW => {
                    for (from, to) in (0..height).map(row) {
                        let (first, mut i) = ([from.read(); FEW], 0);
                        while i < width {
                            // The last few overlap those before them.
                            let at = i.min(width - FEW);
                            let few = if step == 0 {
                                first
                            } else {
                                from.add(at).cast::<[T; FEW]>().read()
                            };
                            to.add(at).cast::<[T; FEW]>().write(few);
                            i += FEW;
                        }
                    }
                }
                _ => {
                    let span = |axis: usize| {
                        self.steps[axis].unsigned_abs() + to.steps[axis].unsigned_abs()
                    };
                    let down = height >= FEW && (width < FEW || span(1) < span(0));
                    let (inner, outer) = if down { (1, 0) } else { (0, 1) };
                    for line in 0..shape[outer] as isize {
                        let from = source.offset(line * self.steps[outer]);
                        let into = target.offset(line * to.steps[outer]);
                        for i in 0..shape[inner] as isize {
                            let element = from.offset(i * self.steps[inner]).read();
                            into.offset(i * to.steps[inner]).write(element);
                        }
                    }
                }
            }
        }
    }
}
