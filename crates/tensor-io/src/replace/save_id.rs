//! A small number that one running save to a path has to itself.
//!
//! Each file that a save names before it is done has the number in its name. The number is held by a
//! [`Lock`], so that any other save can tell the files of a running save from those of a killed one.

use std::fs;
use std::path::{Path, PathBuf};

use tensor_core::Result;

use super::paths::{beside, is_taken};
use super::{Lock, Rights};

/// Saves take the lowest number that is free, so this many unused ones in a row end a search. That is
/// far quicker than listing a large folder.
const GAP: usize = 8;

pub(crate) struct SaveId {
    pub(crate) number: u32,
    draft: PathBuf,
    lock: Lock,
}

impl SaveId {
    /// The lowest number from 1 that no save has, and that the caller finds `usable`.
    pub(crate) fn claim(
        target: &Path,
        rights: &Rights,
        usable: impl Fn(u32) -> bool,
    ) -> Result<SaveId> {
        SaveId::clear_abandoned(target);
        for number in (1..).filter(|&number| usable(number)) {
            if let Some(id) = SaveId::try_take(target, number)?.filter(|id| !is_taken(&id.draft)) {
                // Whoever may replace the target can then clear up after a kill.
                rights.give_to(&id.lock.file);
                return Ok(id);
            }
        }
        unreachable!("a folder's names are finite")
    }

    fn try_take(target: &Path, number: u32) -> Result<Option<SaveId>> {
        let Some(lock) = Lock::try_take(&lock_path(target, number))? else { return Ok(None) };
        let draft = beside(target, &format!("{number}.new"));
        _ = fs::remove_file(&draft);
        Ok(Some(SaveId { number, draft, lock }))
    }

    /// The name for the save's new file, which is removed with the id.
    pub(super) fn draft(&self) -> &Path {
        &self.draft
    }

    pub(crate) fn is_running(target: &Path, number: u32) -> bool {
        !matches!(SaveId::try_take(target, number), Ok(Some(_)))
    }

    /// The numbers of running saves and of killed ones.
    pub(crate) fn in_use(target: &Path) -> Vec<u32> {
        let mut numbers = Vec::new();
        let next = |last: u32| (last + 1..).take(GAP).find(|&n| is_taken(&lock_path(target, n)));
        while let Some(number) = next(numbers.last().copied().unwrap_or(0)) {
            numbers.push(number);
        }
        numbers
    }

    /// Removes the locks and the drafts of killed saves.
    pub(crate) fn clear_abandoned(target: &Path) {
        SaveId::in_use(target).into_iter().for_each(|number| _ = SaveId::try_take(target, number));
    }
}

impl Drop for SaveId {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.draft);
    }
}

fn lock_path(target: &Path, number: u32) -> PathBuf {
    beside(target, &format!("{number}.lock"))
}
