//! Running a program's steps on one tile.

use std::mem::MaybeUninit;

use tensor_core::__private::Tile;
use tensor_simd::prefetch;

use super::grid::{Grid, LEAST_CHUNK};
use super::program::{PLACES, Program, REGISTERS, SCALARS, Scalar, Source, Step, TERMS, Value};
use crate::cpu::loops::{GROUP, Io};

/// The address of each place.
pub(super) type Places = [*mut u8; PLACES];

/// One thread's room for the terms of a tile.
#[repr(align(64))]
pub(super) struct Registers(MaybeUninit<[[u64; LEAST_CHUNK]; TERMS]>);

impl Registers {
    #[inline(always)]
    pub(super) fn new() -> Registers {
        Registers(MaybeUninit::uninit())
    }

    /// The most elements, up to `most`, that each of the program's registers has room for.
    pub(super) fn capacity(program: &Program, most: usize) -> usize {
        match program.registers * program.widest {
            bytes if bytes * most <= size_of::<Registers>() => most,
            bytes => size_of::<Registers>() / bytes / LEAST_CHUNK * LEAST_CHUNK,
        }
    }
}

/// Room for a group of copies of each scalar, which all threads read.
#[repr(align(64))]
pub(super) struct Scalars([MaybeUninit<[u64; GROUP]>; TERMS]);

impl Scalars {
    #[inline(always)]
    pub(super) fn new() -> Scalars {
        Scalars([const { MaybeUninit::uninit() }; _])
    }

    /// # Safety
    /// `program` was compiled for `grid`, whose inputs are written and in the host's memory.
    #[inline]
    pub(super) unsafe fn compute(&mut self, program: &Program, grid: &Grid<'_>) {
        let groups = self.0.as_mut_ptr();
        let group = |index: usize| groups.wrapping_add(index).cast::<u8>();
        for (index, &Scalar { ref source, size }) in program.scalars.iter().enumerate() {
            let to = group(index);
            // SAFETY: there is an aligned group for each of at most `TERMS` scalars, with room for any
            // type. A view has one element of `size` bytes, and a function's operands are earlier groups.
            unsafe {
                match *source {
                    Source::Constant(bytes) => to.cast::<[u8; 8]>().write(bytes),
                    Source::View(view) => to.copy_from(grid.view(view.into()).ptr(), size.into()),
                    Source::Apply { ref function, from } => {
                        let from =
                            from.map(|place| group(usize::from(place) - SCALARS).cast_const());
                        function.call(&Io::new(to, from, 1));
                    }
                }
                spread(to, size);
            }
        }
    }
}

/// Sets the places of the scalars, and of registers that each hold `chunk` elements.
#[inline]
pub(super) fn place(
    places: &mut Places,
    program: &Program,
    scalars: &Scalars,
    registers: &mut Registers,
    chunk: usize,
) {
    let first = registers.0.as_mut_ptr().cast::<u8>();
    for (i, place) in places[REGISTERS..][..program.registers].iter_mut().enumerate() {
        *place = first.wrapping_add(i * chunk * program.widest);
    }
    for (place, group) in places[SCALARS..].iter_mut().zip(&scalars.0[..program.scalars.len()]) {
        *place = group.as_ptr().cast_mut().cast();
    }
}

/// Computes one tile, whose `shape` is its width and its height.
///
/// # Safety
/// `program` was compiled for `grid`, whose inputs are written. The places are those of the tile in each
/// view, of registers that each hold the tile and a group, and of the computed scalars. No other thread uses
/// the registers or the outputs' tiles.
#[inline]
pub(super) unsafe fn run(program: &Program, grid: &Grid<'_>, places: &Places, shape: [usize; 2]) {
    let [width, height] = shape;
    let address = |value: Value| places[usize::from(value.place)];
    let tile = |view: u8| Tile { first: places[usize::from(view)], steps: grid.steps(view.into()) };
    for (i, step) in program.steps.iter().enumerate() {
        if program.streams != 0 {
            fetch(program, grid, places, width * height, i);
        }
        match *step {
            // A vector that each short row repeats, such as the bias of channels-last images, is doubled up.
            Step::Load { view, to, size } if !to.repeats && tile(view).steps == [1, 0] => {
                let (to, row) = (address(to), width * usize::from(size));
                // SAFETY: the view has the row, and the register holds a tile. Each copy is of what is written already.
                unsafe {
                    to.copy_from_nonoverlapping(tile(view).first, row);
                    for done in (0..).map(|round| 1 << round).take_while(|&done| done < height) {
                        to.add(done * row)
                            .copy_from_nonoverlapping(to, done.min(height - done) * row);
                    }
                }
            }
            Step::Load { view, to, size } => {
                let shape = if to.repeats { [GROUP, 1] } else { shape };
                // SAFETY: the register holds a tile or a group. A view that repeats has a step of zero,
                // so reading a group of it stays on its one element.
                unsafe {
                    tile(view).copy_to(Tile::packed(address(to), shape[0]), shape, size.into())
                };
            }
            Step::Apply { ref function, from, to, size } => {
                let mut io = Io::new(address(to), from.map(|value| address(value).cast_const()), 1);
                if !to.repeats {
                    (io.repeats, io.len) = (from.map(|value| value.repeats), width * height);
                }
                // SAFETY: by the rules of a `Program`, the operands are written and have the function's
                // types, and the result is apart from each or the same. One that repeats is in a register.
                unsafe {
                    function.call(&io);
                    if to.repeats {
                        spread(io.to, size);
                    }
                }
            }
            Step::Store { from, view, size } => {
                let steps = if from.repeats { [0, 0] } else { [1, width as isize] };
                // SAFETY: the term is written, in a register, a scalar or another output, none of which
                // overlaps this output's tile.
                unsafe {
                    Tile { first: address(from), steps }.copy_to(tile(view), shape, size.into())
                };
            }
        }
    }
}

/// Asks for one step's share of what follows a tile of `len` elements.
fn fetch(program: &Program, grid: &Grid<'_>, places: &Places, len: usize, step: usize) {
    let (share, mut views) = (len.div_ceil(program.steps.len()), program.streams);
    while views != 0 {
        let view = views.trailing_zeros() as usize;
        let size = grid.view(view).dtype().size();
        let [first, end] = [step, step + 1].map(|step| (len + step * share) * size / 64);
        (first..end).for_each(|line| prefetch(places[view].wrapping_add(line * 64)));
        views &= views - 1;
    }
}

/// Copies the first element of a group to the others.
///
/// # Safety
/// `group` is aligned and writable for a [`GROUP`] of elements of `size` bytes, the first written.
unsafe fn spread(group: *mut u8, size: u8) {
    // SAFETY: each integer has the size and the alignment of the elements, and takes any bits.
    unsafe {
        match size {
            1 => group.cast::<[u8; GROUP]>().write([group.read(); _]),
            2 => group.cast::<[u16; GROUP]>().write([group.cast::<u16>().read(); _]),
            4 => group.cast::<[u32; GROUP]>().write([group.cast::<u32>().read(); _]),
            _ => group.cast::<[u64; GROUP]>().write([group.cast::<u64>().read(); _]),
        }
    }
}
