//! Whether a group of blocks fits a capacity: a depth-first search that builds from the bottom up.
//!
//! Any plan can be shaken down until each block rests on the ground or on another, so only such plans
//! are tried. The search picks a section at the bottom of a valley, and a block that could lie there.
//! Either the block does, or it will rest on one that is not placed yet. Three ideas come from
//! Moffitt's "MiniMalloc" (ASPLOS 2023): bounding each section's height, dropping a state that leaves
//! a hole which some block would fit, and solving apart the blocks that no longer meet.

use std::collections::{HashMap, HashSet};

use super::group::{Group, Span};

/// A block that has no place yet.
#[derive(Clone, Copy)]
struct Item {
    /// The top of the placed blocks beneath it.
    rest: usize,
    /// The least offset that is left to it. If that is above `rest`, it waits for a block to rest on.
    least: usize,
    bytes: usize,
    block: u32,
    first: u16,
    end: u16,
}

impl Item {
    fn sections(&self) -> std::ops::Range<usize> {
        self.first.into()..self.end.into()
    }

    fn meets(&self, other: &Item) -> bool {
        self.first < other.end && other.first < self.end
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Outcome {
    Fits,
    Impossible,
    GaveUp,
}

enum Move {
    Try(usize),
    /// The section that cannot be completed.
    DeadEnd(usize),
}

/// What the search does next.
enum Next {
    /// Places blocks that form one group, and have this fingerprint.
    Solve(u64, Vec<Item>),
    Return(Outcome),
}

/// A decision that waits for the outcome of what follows it. There can be one for each block, which is
/// too many for a thread's stack.
enum Waiting {
    /// `chosen` lies at its least offset, and the others are being placed.
    Choice { key: u64, items: Vec<Item>, chosen: Item },
    /// One of several groups is being placed.
    Part { key: u64, blocks: Vec<u32>, later: std::vec::IntoIter<Vec<Item>> },
}

/// The most states of either kind that are remembered.
const MEMORY: usize = 1 << 20;
/// The dead ends after which the shortest runs start again.
const SHORTEST_RUN: u64 = 30;

pub(super) struct Fit<'a> {
    group: &'a Group,
    capacity: usize,
    pub offsets: Vec<usize>,
    /// What the search has cost, in visits of a block to a section.
    pub work: u64,
    work_limit: u64,
    dead_ends_left: u64,
    runs: u64,
    waiting: Vec<Waiting>,
    /// The order in which this run tries the blocks.
    rank: Vec<f32>,
    /// How often each section has been a dead end, which draws the search to it sooner.
    blame: Vec<f32>,
    impossible: HashSet<u64>,
    solved: HashMap<u64, Vec<(u32, usize)>>,
    remembered: usize,
    floor: Vec<usize>,
    load: Vec<usize>,
    choices: Vec<u32>,
}

fn mix(x: u64) -> u64 {
    let x = (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x ^ x >> 32
}

fn fingerprint(items: &[Item]) -> u64 {
    let one = |x: &Item| mix(mix(mix(u64::from(x.block) + 1) ^ x.least as u64) ^ x.rest as u64);
    items.iter().map(one).fold(0, u64::wrapping_add)
}

/// Roughly the natural logarithm, from the bits of the float, so that it is the same on every machine.
fn logarithm(x: usize) -> f32 {
    ((x as f32).to_bits() - 1f32.to_bits()) as f32 * (std::f32::consts::LN_2 / (1 << 23) as f32)
}

/// 1, 1, 2, 1, 1, 2, 4, ...: restart lengths that are within a logarithm of the best fixed one.
fn luby(mut run: u64) -> u64 {
    while !(run + 1).is_power_of_two() {
        run -= (1 << run.ilog2()) - 1;
    }
    run.div_ceil(2)
}

impl<'a> Fit<'a> {
    pub fn new(group: &'a Group, capacity: usize) -> Self {
        let sections = group.sections;
        Fit {
            group,
            capacity,
            offsets: vec![0; group.spans.len()],
            work: 0,
            work_limit: 0,
            dead_ends_left: 0,
            runs: 0,
            waiting: Vec::new(),
            rank: Vec::new(),
            blame: vec![0.0; sections],
            impossible: HashSet::new(),
            solved: HashMap::new(),
            remembered: 0,
            floor: vec![0; sections],
            load: vec![0; sections],
            choices: vec![0; sections],
        }
    }

    /// Searches in short runs, each with another order, until `work` has grown by `effort`.
    pub fn search(&mut self, effort: u64) -> Outcome {
        self.work_limit = self.work.saturating_add(effort);
        while self.work < self.work_limit {
            self.runs += 1;
            self.dead_ends_left = SHORTEST_RUN * luby(self.runs);
            self.blame.iter_mut().for_each(|blame| *blame *= 0.9);
            self.reorder();
            let items = self.group.spans.iter().zip(0..).map(|(span, block)| {
                let (first, end) = (span.sections.start as u16, span.sections.end as u16);
                Item { rest: 0, least: 0, bytes: span.bytes, block, first, end }
            });
            match self.solve(items.collect()) {
                Outcome::GaveUp => {}
                decided => return decided,
            }
        }
        Outcome::GaveUp
    }

    /// Long or large blocks first, by one of five measures, each blurred by up to a factor of two or so.
    fn reorder(&mut self) {
        let seed = mix(self.runs);
        let score = |(block, span): (usize, &Span)| {
            let [width, size, time] = [span.sections.len(), span.bytes, span.steps].map(logarithm);
            let noise = (mix(seed ^ block as u64) >> 40) as f32 / (1 << 24) as f32;
            [width, width + size, size, time, time + size][(seed % 5) as usize] + noise
        };
        self.rank = self.group.spans.iter().enumerate().map(score).collect();
    }

    /// Places blocks that form one group.
    fn solve(&mut self, items: Vec<Item>) -> Outcome {
        let mut next = Next::Solve(fingerprint(&items), items);
        loop {
            next = match next {
                Next::Solve(key, _) if self.impossible.contains(&key) => {
                    Next::Return(Outcome::Impossible)
                }
                Next::Solve(key, items) => self.choose(key, items),
                Next::Return(outcome) => match self.waiting.pop() {
                    Some(decision) => self.resume(decision, outcome),
                    None => return outcome,
                },
            };
        }
    }

    fn resume(&mut self, decision: Waiting, outcome: Outcome) -> Next {
        match (decision, outcome) {
            (Waiting::Choice { key, mut items, chosen }, Outcome::Impossible) => {
                self.raise(&mut items, chosen);
                self.choose(key, items)
            }
            (Waiting::Choice { chosen, .. }, _) => {
                self.offsets[chosen.block as usize] = chosen.least;
                Next::Return(outcome)
            }
            (Waiting::Part { key, blocks, later }, Outcome::Fits) => {
                if self.remembered < MEMORY {
                    self.remembered += blocks.len();
                    let places =
                        blocks.into_iter().map(|block| (block, self.offsets[block as usize]));
                    self.solved.insert(key, places.collect());
                }
                self.next_part(later)
            }
            (Waiting::Part { .. }, _) => Next::Return(outcome),
        }
    }

    /// Starts on blocks that may fall into several groups.
    fn split(&mut self, items: Vec<Item>) -> Next {
        let mut bridged = vec![0u16; self.group.sections];
        for item in &items {
            bridged[usize::from(item.first)] = bridged[usize::from(item.first)].max(item.end);
        }
        let (mut parts, mut reach) = (0, 0);
        for (section, entry) in bridged.iter_mut().enumerate() {
            if *entry > 0 && section >= usize::from(reach) {
                parts += 1;
            }
            reach = reach.max(*entry);
            *entry = parts;
        }
        if parts <= 1 {
            return if parts == 0 {
                Next::Return(Outcome::Fits)
            } else {
                Next::Solve(fingerprint(&items), items)
            };
        }
        let mut groups = vec![Vec::new(); parts.into()];
        for item in items {
            groups[usize::from(bridged[usize::from(item.first)] - 1)].push(item);
        }
        groups.sort_by_key(Vec::len);
        for group in &mut groups {
            if let Move::DeadEnd(section) = self.next_move(group) {
                return self.dead_end(section);
            }
        }
        self.next_part(groups.into_iter())
    }

    /// Starts on the first of the groups that has not been solved before.
    fn next_part(&mut self, mut later: std::vec::IntoIter<Vec<Item>>) -> Next {
        while let Some(group) = later.next() {
            let key = fingerprint(&group);
            let Some(known) = self.solved.get(&key) else {
                let blocks = group.iter().map(|x| x.block).collect();
                self.waiting.push(Waiting::Part { key, blocks, later });
                return Next::Solve(key, group);
            };
            known.iter().for_each(|&(block, offset)| self.offsets[block as usize] = offset);
        }
        Next::Return(Outcome::Fits)
    }

    /// Lays down one block of a group, whose first state had the fingerprint `key`.
    fn choose(&mut self, key: u64, mut items: Vec<Item>) -> Next {
        loop {
            if self.work >= self.work_limit || self.dead_ends_left == 0 {
                return Next::Return(Outcome::GaveUp);
            }
            let index = match self.next_move(&mut items) {
                Move::Try(index) => index,
                Move::DeadEnd(section) => {
                    if self.impossible.len() == MEMORY {
                        self.impossible.clear();
                    }
                    self.impossible.insert(key);
                    return self.dead_end(section);
                }
            };
            let chosen = items[index];
            if chosen.least == chosen.rest {
                let top = chosen.least + chosen.bytes;
                let mut others = items.clone();
                others.remove(index);
                for item in others.iter_mut().filter(|item| item.meets(&chosen)) {
                    (item.rest, item.least) = (item.rest.max(top), item.least.max(top));
                }
                self.waiting.push(Waiting::Choice { key, items, chosen });
                return self.split(others);
            }
            self.raise(&mut items, chosen);
        }
    }

    /// `chosen` rests on a block that is not placed yet. So does its twin, if it has one.
    fn raise(&self, items: &mut [Item], chosen: Item) {
        let supports = items.iter().filter(|x| x.block != chosen.block && x.meets(&chosen));
        let raised = supports.map(|x| x.least + x.bytes).min().unwrap_or(self.capacity);
        let shape = |x: &Item| (x.first, x.end, x.bytes, x.rest, x.least);
        for item in items.iter_mut().filter(|item| shape(item) == shape(&chosen)) {
            item.least = raised.min(self.capacity);
        }
    }

    fn dead_end(&mut self, section: usize) -> Next {
        self.blame[section] += 1.0;
        self.dead_ends_left = self.dead_ends_left.saturating_sub(1);
        Next::Return(Outcome::Impossible)
    }

    /// Checks the bounds, and picks the block to decide on next.
    fn next_move(&mut self, items: &mut [Item]) -> Move {
        items.sort_by_key(|item| std::cmp::Reverse(item.least));
        let first = items.iter().map(|item| item.first).min().unwrap_or(0).into();
        let end = items.iter().map(|item| item.end).max().unwrap_or(0).into();
        self.load[first..end].fill(0);
        self.choices[first..end].fill(0);
        self.work += (end - first) as u64;
        // The blocks of a section that cannot start below some offset must all fit above it.
        for item in items.iter() {
            self.work += 16 + item.sections().len() as u64;
            let (room, mut over) = (self.capacity - item.least, 0);
            self.floor[item.sections()].fill(item.least);
            for load in &mut self.load[item.sections()] {
                *load += item.bytes;
                over |= room.wrapping_sub(*load);
            }
            if over > isize::MAX as usize {
                return Move::DeadEnd(
                    item.sections().find(|&s| self.load[s] > room).unwrap_or(first),
                );
            }
        }
        // A section is open if each block that could be its lowest would be the lowest in all of its own.
        const SHUT: u32 = 1 << 16;
        for item in items.iter() {
            let floors = &self.floor[item.sections()];
            let (lowest, highest) =
                floors.iter().fold((usize::MAX, 0), |(a, b), &x| (a.min(x), b.max(x)));
            if item.rest + item.bytes <= lowest {
                return Move::DeadEnd(item.first.into());
            }
            if highest == item.least {
                let count =
                    if lowest < item.least { SHUT } else { u32::from(item.rest == item.least) };
                for (choices, &floor) in self.choices[item.sections()].iter_mut().zip(floors) {
                    *choices += if floor == item.least { count } else { 0 };
                }
            }
        }
        // The section with the fewest choices for its blame is the quickest to prove wrong.
        let open = (first..end).filter(|&s| self.choices[s] < SHUT);
        let ease = |&s: &usize| (self.choices[s] as f32 / (1.0 + self.blame[s])).to_bits();
        let section = open.min_by_key(ease).expect("the lowest section is open");
        Move::Try(self.best_for(section, items, first..end))
    }

    /// Of the blocks that could be the section's lowest, the one to decide on first. One that fills
    /// its valley to a wall, or comes level with its neighbour, leaves a simpler skyline.
    fn best_for(&self, section: usize, items: &[Item], all: std::ops::Range<usize>) -> usize {
        let floor = self.floor[section];
        let merit = |item: &Item| {
            if item.rest < item.least {
                return f32::MAX;
            }
            let beside = [item.sections().start.wrapping_sub(1), item.sections().end];
            let fits = beside.map(|s| match all.contains(&s) {
                true => {
                    u8::from(self.floor[s] != floor) + u8::from(self.floor[s] == floor + item.bytes)
                }
                false => 1,
            });
            self.rank[item.block as usize] + f32::from(fits[0] + fits[1])
        };
        let lowest = |(_, x): &(usize, &Item)| x.least == floor && x.sections().contains(&section);
        let best = items
            .iter()
            .enumerate()
            .filter(lowest)
            .max_by(|(_, a), (_, b)| merit(a).total_cmp(&merit(b)));
        best.map(|(index, _)| index).expect("a section's floor is some block's least offset")
    }
}
