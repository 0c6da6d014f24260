//! GGUF's blocks: making them from floats, and moving them into [panels](crate::panels).

use std::array::from_fn;

use tensor_core::f16;

use crate::format::{Format, Scales};
use crate::panels::{CHUNK, GROUP, LINE, PANEL, Panels, STEPS};

const NIBBLES: u32 = 0x0f0f_0f0f;
const LOW_BITS: u32 = 0x0101_0101;

/// Writes the Q8_0 or Q4_0 block that is nearest to `x`, as ggml does. Gives false if an element is not finite,
/// or is too large for an f16 scale.
pub(crate) fn quantize(format: Format, x: &[f32; GROUP], block: &mut [u8]) -> bool {
    let extreme = x.iter().fold(0.0f32, |top, &x| if x.abs() > top.abs() { x } else { top });
    let scale = if format == Format::Q8_0 { extreme.abs() / 127.0 } else { extreme / -8.0 };
    let inverse = Some(1.0 / scale).filter(|inverse| inverse.is_finite()).unwrap_or(0.0);
    let stored = f16::from_f32(scale);
    block[..2].copy_from_slice(&stored.to_le_bytes());
    let nibble = |x: f32| ((x * inverse + 8.5) as u8).min(15);
    for (i, byte) in block[2..].iter_mut().enumerate() {
        *byte = match format {
            Format::Q8_0 => nearest(x[i] * inverse) as u8,
            _ => nibble(x[i]) | nibble(x[i + GROUP / 2]) << 4,
        };
    }
    stored.is_finite() && !x.iter().any(|x| x.is_nan())
}

/// Rounds ties away from zero, without the call that `round` is on plain x86-64.
fn nearest(x: f32) -> i8 {
    (x + 0.5f32.next_down().copysign(x)) as i8
}

/// Writes one column of a panel from that column's blocks.
pub(crate) fn repack(panels: Panels, blocks: &[u8], column: usize, panel: &mut [u8]) {
    macro_rules! for_formats {
        ($($format:ident)+) => {
            match panels.format {
                $(Format::$format => {
                    repack_as(Panels { format: Format::$format, ..panels }, blocks, column, panel)
                })+
            }
        };
    }
    // A copy for each format is several times as fast, and loading a model is little else.
    for_formats!(Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K)
}

#[inline(always)]
fn repack_as(panels: Panels, blocks: &[u8], column: usize, panel: &mut [u8]) {
    let (format, bits, column) = (panels.format, panels.format.bits(), column % PANEL);
    let chunks = panel.chunks_mut(panels.panel_bytes(CHUNK));
    for (index, (from, to)) in blocks.chunks(panels.column_bytes(CHUNK)).zip(chunks).enumerate() {
        let (scales, integers) =
            to.split_at_mut(panels.scale_bytes(panels.groups_from(index * CHUNK)));
        for (group, to) in integers.chunks_exact_mut(bits * LINE).enumerate() {
            let words = lines(bits, steps(format, from, group));
            for (line, word) in to.chunks_exact_mut(LINE).zip(words) {
                line[4 * column..][..4].copy_from_slice(&word.to_le_bytes());
            }
        }
        let mut put = |at: usize, bytes: &[u8]| {
            scales[at + column * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        };
        for (index, block) in from.chunks_exact(format.block_bytes()).enumerate() {
            match format.scales() {
                Scales::Half => put(index * LINE / 2, &block[..2]),
                Scales::HalfWithOffset => {
                    (0..2).for_each(|i| put(index * LINE + i * LINE / 2, &block[2 * i..][..2]));
                }
                Scales::SixBitWithOffset => {
                    (0..3).for_each(|i| put(i * LINE, &block[4 + 4 * i..][..4]));
                    (0..2).for_each(|i| put(3 * LINE + i * LINE / 2, &block[2 * i..][..2]));
                }
                Scales::Byte => {
                    (0..4).for_each(|i| put(i * LINE, &block[192 + 4 * i..][..4]));
                    put(4 * LINE, &block[208..][..2]);
                }
            }
        }
    }
}

/// The integers of one group, from the blocks of a column's chunk.
#[inline(always)]
fn steps(format: Format, blocks: &[u8], group: usize) -> [u32; STEPS] {
    let first = if format.block_len() == GROUP { group * format.block_bytes() } else { 0 };
    let block = &blocks[first..][..format.block_bytes()];
    let word = |at: usize| u32::from_le_bytes(block[at..][..4].try_into().expect("four bytes"));
    let field = |at: usize, shift: usize, mask: u32| word(at) >> shift & mask;
    // A short block has its first 16 integers in the low halves of its last 16 bytes, and the rest in the high.
    let short = |i: usize| field(block.len() - 16 + i % 4 * 4, i / 4 * 4, NIBBLES);
    // A long one has two groups in each 32 bytes.
    let long =
        |start: usize, i: usize| field(start + group / 2 * 32 + 4 * i, group % 2 * 4, NIBBLES);
    let mut steps = [0; STEPS];
    for (i, step) in steps.iter_mut().enumerate() {
        *step = match format {
            Format::Q8_0 => word(2 + 4 * i) ^ 0x8080_8080,
            Format::Q4_0 | Format::Q4_1 => short(i),
            Format::Q5_0 | Format::Q5_1 => {
                // The product moves each of four bits to a byte of its own.
                let top = (field(block.len() - 20, 4 * i, 15) * 0x0020_4081) & LOW_BITS;
                short(i) | top << 4
            }
            Format::Q4_K => long(16, i),
            Format::Q5_K => long(48, i) | field(16 + 4 * i, group, LOW_BITS) << 4,
            Format::Q6_K => {
                let (half, quarter) = (group / 4, group % 4);
                let low = field(half * 64 + quarter % 2 * 32 + 4 * i, quarter / 2 * 4, NIBBLES);
                low | field(128 + half * 32 + 4 * i, 2 * quarter, 3 * LOW_BITS) << 4
            }
        };
    }
    steps
}

/// A column's word in each of a group's lines, followed by zeros.
#[inline(always)]
fn lines(bits: usize, steps: [u32; STEPS]) -> [u32; STEPS] {
    if bits == 8 {
        return steps;
    }
    let nibbles = |i: usize| steps[2 * i] & NIBBLES | (steps[2 * i + 1] & NIBBLES) << 4;
    let mut lines = from_fn(|i| if i < 4 { nibbles(i) } else { 0 });
    for (i, step) in steps.into_iter().enumerate() {
        let place = i * (bits - 4);
        lines[4 + place / 8] |= (step >> 4 & NIBBLES) << (place % 8);
    }
    lines
}
