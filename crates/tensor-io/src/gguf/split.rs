//! Joins the parts of a model that is split into `NAME-00001-of-00003.gguf` and so on.

use std::fmt;
use std::path::Path;

use tensor_core::{Result, bail};

use super::header::Header;
use super::metadata::{get, get_optional};
use crate::source::Source;

/// Which part of a split model a file is.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    /// Counts from 0, though the files' names count from 1.
    index: u16,
    count: u16,
    /// The tensors of all the parts together.
    tensors: usize,
}

impl Part {
    /// What the header says of itself, or `None` if the file is a whole model.
    fn of(header: &Header) -> Result<Option<Part>> {
        let keys = &header.metadata;
        // Merging the parts of a model leaves a count of 0.
        let Some(count @ 2..) = get_optional(keys, "split.count")? else { return Ok(None) };
        let (index, tensors) = (get(keys, "split.no")?, get(keys, "split.tensors.count")?);
        if index >= count {
            bail!(Format, "`split.no` is {index}, which is not below `split.count`, {count}");
        }
        Ok(Some(Part { index, count, tensors }))
    }

    /// How its file's name ends.
    fn suffix(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.index + 1, self.count)
    }

    fn read(self, path: &Path) -> Result<Header> {
        let header = Header::read(Source::open_shard(path, path)?)?;
        match Part::of(&header)? {
            Some(found) if found == self => Ok(header),
            Some(found) => bail!(Format, "it is {found}, not {self}"),
            None => bail!(Format, "it is a whole model, not {self}"),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Part { index, count, tensors } = self;
        write!(f, "part {} of {count} of a model of {tensors} tensors", index + 1)
    }
}

/// The header of the file at `path`. If that is one part of a model, the result has the first part's metadata
/// and the tensors of all.
pub(super) fn whole_model(path: &Path) -> Result<Header> {
    let opened = Header::read(Source::open(path)?)?;
    let Some(this) = Part::of(&opened)? else { return Ok(opened) };
    let suffix = this.suffix();
    let Some(stem) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&suffix)) else {
        bail!(
            Format,
            "it is {this}, and the others can be found only if its name ends in {suffix}"
        );
    };
    let (mut opened, mut all) = (Some(opened), Header::default());
    for index in 0..this.count {
        let part = Part { index, ..this };
        let name = format!("{stem}{}", part.suffix());
        let header = opened.take_if(|_| part == this);
        let header = header.map_or_else(|| part.read(&path.with_file_name(&name)), Ok);
        let header = header.map_err(|error| error.within(format_args!("part {name:?}")))?;
        all.tensors.extend(header.tensors);
        if index == 0 {
            all.metadata = header.metadata;
        }
    }
    let (found, declared) = (all.tensors.len(), this.tensors);
    if found != declared {
        bail!(Format, "the parts hold {found} tensors, and `split.tensors.count` is {declared}");
    }
    Ok(all)
}
