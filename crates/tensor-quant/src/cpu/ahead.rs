//! Asking for weights before they are needed. Decoding reads each once, so it runs at the speed of this.

use tensor_simd::prefetch;

use crate::panels::LINE;

/// The lines that one request asks for.
pub(super) const STREAMS: usize = 4;

/// Memory is cut into windows, and each is asked for as [`STREAMS`] equal parts side by side.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    /// A power of two.
    window: usize,
    distance: usize,
}

impl Ahead {
    /// One stream, a little ahead.
    pub const NEAR: Ahead = Ahead { window: STREAMS * LINE, distance: 2048 };
    /// Several long streams get more of the memory's bandwidth than one, but the first window is missed, and one past
    /// the end is wasted.
    pub const FAR: Ahead = Ahead { window: 64 << 10, distance: 64 << 10 };

    /// Asks for the lines that belong to `place`. A caller that does so for every [`STREAMS`] lines misses none.
    #[inline(always)]
    pub fn ask(self, place: *const u8) {
        let (place, within) = (place.wrapping_add(self.distance), self.window - 1);
        let first = place.map_addr(|at| (at & !within) + (at & within) / STREAMS / LINE * LINE);
        for stream in 0..STREAMS {
            prefetch(first.wrapping_add(stream * (self.window / STREAMS)));
        }
    }
}
