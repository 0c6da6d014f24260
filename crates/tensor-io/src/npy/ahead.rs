//! Makes a stream of unknown length deliver part of what it claims, before the whole is allocated.

use std::collections::VecDeque;
use std::io::{self, Read};

use tensor_core::{Device, Result, Tensor};

use crate::pieces::BUFFER_BYTES;
use crate::stored::Stored;
use crate::{Entry, load};

/// One part in this many is read ahead.
const SHARE: u128 = 16;

/// The first bytes of a tensor, in blocks that a device counts until they have been read again.
#[derive(Default)]
pub(super) struct Ahead {
    blocks: VecDeque<Tensor<u8>>,
    /// The bytes of the first block that have been read again.
    used: usize,
}

impl Ahead {
    /// Reads whole blocks only, so nothing of a small tensor.
    pub(super) fn read(
        entry: &Entry,
        stored: Stored,
        data: &mut dyn Read,
        device: &Device,
    ) -> Result<Ahead> {
        let host = if device.as_cpu().is_some() { device } else { &Device::cpu() };
        let claimed = entry.bytes(8 * stored.size())?;
        let mut ahead = Ahead::default();
        for _ in 0..claimed / SHARE / BUFFER_BYTES as u128 {
            let mut block = Tensor::from_vec(host, [BUFFER_BYTES], vec![0; BUFFER_BYTES])?;
            load::read_exact(entry, data, block.as_mut_slice()?)?;
            ahead.blocks.push_back(block);
        }
        Ok(ahead)
    }
}

impl Read for Ahead {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Some(block) = self.blocks.front() else { return Ok(0) };
        let count = (&block.as_slice().map_err(io::Error::other)?[self.used..]).read(bytes)?;
        self.used += count;
        if self.used == BUFFER_BYTES {
            self.blocks.pop_front();
            self.used = 0;
        }
        Ok(count)
    }
}
