//! Choosing when each tensor is in the arena.
//!
//! Time here is in *ticks*: the steps that use anything, numbered without gaps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// A tensor that needs room in the arena.
pub(crate) struct Buffer {
    pub bytes: usize,
    /// The ticks that use it, in order. There is at least one.
    pub uses: Vec<usize>,
    pub persistent: bool,
}

/// One unbroken range of ticks that a buffer spends in the arena.
pub(crate) struct Interval {
    pub buffer: usize,
    /// The uses that fall in the interval, as indices into the buffer's list.
    pub uses: Range<usize>,
    pub ticks: Range<usize>,
}

/// Which of a buffer's idle times it spends outside. Gap `i` comes before use `i`, and the last comes
/// after every use. Those at the two ends exist only for a persistent buffer, which is outside for
/// both if it ever is, so that an iteration ends as it began.
pub(crate) struct Evictions<'a> {
    buffers: &'a [Buffer],
    ticks: usize,
    /// The ticks that a transfer is given on each side of a gap, to run beside other steps.
    lead: usize,
    evicted: Vec<Vec<bool>>,
}

/// The most ticks that `put_back` looks at. Each eviction can cost a look at every tick.
const MOST_LOOKS: usize = 1 << 28;

impl<'a> Evictions<'a> {
    /// With `always`, each buffer is in the arena only for its own uses, each of which is an interval.
    /// Then no interval spans two ticks, and any tick's buffers pack without a hole.
    pub fn new(buffers: &'a [Buffer], ticks: usize, always: bool) -> Self {
        let evicted = buffers.iter().map(|buffer| vec![always; buffer.uses.len() + 1]).collect();
        Evictions { buffers, ticks, lead: 0, evicted }
    }

    /// Chooses few evictions that keep every tick's load within `target`, or as near to it as can be.
    pub fn within(buffers: &'a [Buffer], ticks: usize, target: usize, lead: usize) -> Self {
        let mut evictions = Evictions { lead, ..Evictions::new(buffers, ticks, false) };
        evictions.evict(target);
        evictions.put_back(target);
        evictions
    }

    /// The ticks whose room a gap frees.
    fn freed(&self, buffer: usize, gap: usize) -> Range<usize> {
        let Buffer { uses, persistent, .. } = &self.buffers[buffer];
        if !persistent && (gap == 0 || gap == uses.len()) {
            return 0..0;
        }
        let start = if gap == 0 { 0 } else { uses[gap - 1] + 1 + self.lead };
        let end = uses.get(gap).map_or(self.ticks, |next| next.saturating_sub(self.lead));
        start.min(end)..end
    }

    fn gaps(&self) -> impl Iterator<Item = (usize, usize)> + use<'_, 'a> {
        self.evicted
            .iter()
            .enumerate()
            .flat_map(|(t, gaps)| (0..gaps.len()).map(move |gap| (t, gap)))
    }

    /// Goes through time, and sends out whatever is needed latest whenever the load is too high.
    fn evict(&mut self, target: usize) {
        let mut gaps =
            Vec::from_iter(self.gaps().filter(|&(t, gap)| !self.freed(t, gap).is_empty()));
        gaps.sort_by_key(|&(t, gap)| self.freed(t, gap).start);
        let (mut gaps, mut idle) = (gaps.into_iter().peekable(), BinaryHeap::new());
        let (mut relief, mut returning) = (0, vec![0; self.ticks + 1]);
        for (tick, load) in self.loads().into_iter().enumerate() {
            relief -= returning[tick];
            while let Some((t, gap)) = gaps.next_if(|&(t, gap)| self.freed(t, gap).start == tick) {
                let Buffer { bytes, uses, .. } = &self.buffers[t];
                // The last gap of a buffer that has been outside is as good as chosen.
                if self.evicted[t][gap] {
                    relief += bytes;
                } else {
                    idle.push((
                        uses.get(gap).map_or(self.ticks + uses[0], |&next| next),
                        *bytes,
                        t,
                        gap,
                    ));
                }
            }
            while load - relief > target {
                let Some((_, bytes, t, gap)) = idle.pop() else { break };
                let end = self.freed(t, gap).end;
                if end > tick {
                    (relief, returning[end]) = (relief + bytes, returning[end] + bytes);
                    let last = self.evicted[t].len() - 1;
                    [0, gap, last].into_iter().for_each(|gap| self.evicted[t][gap] = true);
                }
            }
        }
    }

    /// Undoes the evictions that a later, larger one has made needless.
    fn put_back(&mut self, target: usize) {
        let (mut loads, mut looks) = (self.loads(), 0);
        let mut chosen =
            Vec::from_iter(self.gaps().filter(|&(t, gap)| gap > 0 && self.evicted[t][gap]));
        chosen.sort_by_key(|&(t, gap)| (Reverse(self.buffers[t].bytes), t, gap));
        for (t, gap) in chosen {
            let (bytes, last) = (self.buffers[t].bytes, self.evicted[t].len() - 1);
            if looks > MOST_LOOKS || gap == last && self.evicted[t][1..last].contains(&true) {
                continue;
            }
            let both = if gap == last { &[0, last][..] } else { &[gap] };
            let ticks = Vec::from_iter(both.iter().map(|&gap| self.freed(t, gap)));
            let ticks = ticks.into_iter().flatten();
            if ticks.clone().inspect(|_| looks += 1).all(|tick| loads[tick] + bytes <= target) {
                ticks.for_each(|tick| loads[tick] += bytes);
                both.iter().for_each(|&gap| self.evicted[t][gap] = false);
            }
        }
    }

    /// The bytes in the arena at each tick.
    pub fn loads(&self) -> Vec<usize> {
        let mut changes = vec![0isize; self.ticks + 1];
        for Interval { buffer, ticks, .. } in self.intervals() {
            changes[ticks.start] += self.buffers[buffer].bytes as isize;
            changes[ticks.end] -= self.buffers[buffer].bytes as isize;
        }
        let sum = |load: &mut isize, change: &isize| {
            *load += change;
            Some(*load as usize)
        };
        changes[..self.ticks].iter().scan(0, sum).collect()
    }

    /// Every interval in the arena, by buffer and then in order of time.
    pub fn intervals(&self) -> Vec<Interval> {
        let mut intervals = Vec::new();
        for (buffer, (Buffer { uses, persistent, .. }, evicted)) in
            self.buffers.iter().zip(&self.evicted).enumerate()
        {
            // The ticks of a gap in which the buffer is not in the arena.
            let edge = |gap: usize| match (*persistent || (1..uses.len()).contains(&gap), gap) {
                (true, _) if evicted[gap] => self.freed(buffer, gap),
                (true, 0) => 0..0,
                (true, _) => self.ticks..self.ticks,
                (false, 0) => 0..uses[0],
                (false, _) => uses[gap - 1] + 1..self.ticks,
            };
            let mut first = 0;
            for gap in (1..=uses.len()).filter(|&gap| gap == uses.len() || evicted[gap]) {
                intervals.push(Interval {
                    buffer,
                    uses: first..gap,
                    ticks: edge(first).end..edge(gap).start,
                });
                first = gap;
            }
        }
        intervals
    }

    /// Whether the buffer is ever evicted.
    pub fn leaves(&self, buffer: usize) -> bool {
        let evicted = &self.evicted[buffer];
        if self.buffers[buffer].persistent {
            evicted[0]
        } else {
            evicted[1..evicted.len() - 1].contains(&true)
        }
    }
}
