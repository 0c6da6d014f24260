//! How quantised weights lie in memory, which is the same on every device and takes the bytes that a file does.
//!
//! A `[k, n]` matrix is cut into *panels* of 16 columns, the last padded with zeros. A panel is a row of *chunks*
//! of up to 256 in `k`. A chunk has its scales, and then its integers, a *group* of 32 in `k` at a time. All of it
//! is *lines* with one 32-bit word for each column, or half lines with one f16, so that a vector's lanes are columns.
//!
//! A group has eight *steps*. A step is a word for each column, whose bytes are four neighbours in `k`, as
//! unsigned integers. A group takes as many lines as its integers have bits:
//!
//! | Bits | Lines |
//! |---|---|
//! | 8 | Line `i` is step `i`. |
//! | 4 | Line `i` has step `2 i` in the low half of each byte, and step `2 i + 1` in the high half. |
//! | 5 | As for 4. Then bit `i` of each byte of a fifth line is the top bit of step `i`. |
//! | 6 | As for 4. Then two more lines have the top two bits of four steps each. |
//!
//! | Scales | Lines |
//! |---|---|
//! | `Half` | A half line for each group. |
//! | `HalfWithOffset` | Two half lines for each group: the scales, and then the offsets. |
//! | `SixBitWithOffset` | GGUF's 12 bytes in three lines, and half lines for the factors of the scales and the offsets. |
//! | `Byte` | GGUF's 16 bytes in four lines, and a half line for their factor. |

use tensor_core::{Result, bail};

use crate::format::Format;

/// The columns of a panel.
pub(crate) const PANEL: usize = 16;
/// The bytes of a line.
pub(crate) const LINE: usize = 4 * PANEL;
/// The depth of a group, and its steps.
pub(crate) const GROUP: usize = 32;
pub(crate) const STEPS: usize = GROUP / 4;
/// The depth of a whole chunk, and its groups.
pub(crate) const CHUNK: usize = 256;
pub(crate) const GROUPS: usize = CHUNK / GROUP;

/// The sizes of a quantised matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels {
    pub format: Format,
    pub k: usize,
    pub n: usize,
}

impl Panels {
    /// Fails unless `k` is a whole number of blocks, and the bytes can be addressed.
    pub fn new(format: Format, [k, n]: [usize; 2]) -> Result<Panels> {
        let (panels, block) = (Panels { format, k, n }, format.block_len());
        if !k.is_multiple_of(block) {
            bail!(
                Shape,
                "{format} has blocks of {block}, and the inner size {k} is no multiple of that"
            );
        }
        let blocks = n.checked_next_multiple_of(PANEL).and_then(|n| n.checked_mul(k / block));
        if blocks.and_then(|blocks| blocks.checked_mul(format.block_bytes())).is_none() {
            bail!(Overflow, "{format} [{k}, {n}] has more bytes than can be addressed");
        }
        Ok(panels)
    }

    /// The bytes of this much of one column, which is a whole number of blocks.
    #[inline]
    pub fn column_bytes(self, depth: usize) -> usize {
        (depth >> self.format.block_len().ilog2()) * self.format.block_bytes()
    }

    /// The bytes of this much of one panel.
    #[inline]
    pub fn panel_bytes(self, depth: usize) -> usize {
        self.column_bytes(depth) * PANEL
    }

    pub fn bytes(self) -> usize {
        self.n.next_multiple_of(PANEL) * self.column_bytes(self.k)
    }

    /// The bytes of scales that a chunk of this many groups starts with.
    #[inline]
    pub fn scale_bytes(self, groups: usize) -> usize {
        self.panel_bytes(groups * GROUP) - groups * self.format.bits() * LINE
    }

    /// The groups in the chunk that starts at this depth.
    #[inline]
    pub fn groups_from(self, depth: usize) -> usize {
        (self.k - depth).min(CHUNK) / GROUP
    }
}
