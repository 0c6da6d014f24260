//! What stands for the transport in a build without MPI. It has no values, so every world has one rank.

use std::convert::Infallible;

use tensor_core::Result;

pub(crate) struct Transport(Infallible);

impl Transport {
    pub const IF_ALONE: &str = "the program was built without the feature `mpi`";

    pub fn start() -> Result<Option<Transport>> {
        Ok(None)
    }

    pub fn rank(&self) -> usize {
        match self.0 {}
    }

    pub fn size(&self) -> usize {
        match self.0 {}
    }

    pub fn host(&self) -> String {
        match self.0 {}
    }

    pub fn all_gather(&self, _: &[u8], _: &mut [u8]) {
        match self.0 {}
    }

    pub fn broadcast(&self, _: &mut [u8], _: usize) {
        match self.0 {}
    }

    pub fn all_to_all(&self, _: &[&[u8]], _: &mut [&mut [u8]]) {
        match self.0 {}
    }
}
