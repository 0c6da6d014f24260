//! Finding what differs between the ranks.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use tensor_core::{Result, bail};

use crate::world::World;

/// The most differences that an error lists.
const SHOWN: usize = 4;

impl World {
    /// Checks that every rank has the same values under the same names, such as its settings and a hash of its data.
    ///
    /// # Errors
    /// Fails on all the ranks, saying what differs, unless they do. It also fails as [`World::barrier`] does.
    pub fn check_same(
        &self,
        facts: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> Result<()> {
        if self.size() == 1 {
            return Ok(());
        }
        // A zero byte follows each text.
        let text = |text: &dyn Display| text.to_string().replace('\0', "\\0") + "\0";
        self.compare(&String::from_iter(facts.into_iter().flat_map(|(x, y)| [text(&x), text(&y)])))
    }

    fn compare(&self, ours: &str) -> Result<()> {
        self.together(|| {
            let mut first = Vec::from(ours);
            self.poll("check_same", 0)?;
            self.others().agreement.spread(&mut first, 0);
            let all = differences(ours, &String::from_utf8_lossy(&first));
            let more = match all.len().saturating_sub(SHOWN) {
                0 if all.is_empty() => return Ok(()),
                0 => String::new(),
                count => format!("; and {count} more"),
            };
            let shown = all[..all.len().min(SHOWN)].join("; ");
            bail!(InvalidArgument, "it differs from rank 0: {shown}{more}")
        })
    }
}

fn differences(ours: &str, theirs: &str) -> Vec<String> {
    if ours == theirs {
        return Vec::new();
    }
    let [ours, theirs] = [ours, theirs].map(|text| Vec::from_iter(text.split_terminator('\0')));
    let [ours, theirs] = [&ours, &theirs].map(|texts| texts.as_chunks::<2>().0);
    let [our_values, their_values] = [ours, theirs].map(|facts| {
        let mut values = HashMap::<_, Vec<_>>::new();
        facts.iter().for_each(|&[name, value]| values.entry(name).or_default().push(value));
        values
    });
    let mut seen = HashSet::new();
    let names = ours.iter().chain(theirs).map(|&[name, _]| name).filter(|&name| seen.insert(name));
    let difference = |name| {
        let values = [&our_values, &their_values].map(|values| values.get(name));
        let [own, other] = values.map(|values| values.map_or("absent".into(), |x| x.join(", ")));
        (values[0] != values[1]).then(|| format!("{name} is {own} and not {other}"))
    };
    names.filter_map(difference).collect()
}
