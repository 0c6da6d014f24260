//! Where offloaded tensors wait: on another device, or in a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tensor_core::__private::{CopyStream, Crossing, SendPtr};
use tensor_core::backend::Layout;
use tensor_core::{Device, Error, Result, Scratch, UninitView, View, bail};

/// The most that goes between a file and a device that is not a CPU in one piece.
const RELAY: usize = 4 << 20;

/// Where a pool keeps the tensors that its plan offloads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Offload {
    /// In one allocation on another device.
    Device(Device),
    /// In a file in this folder, which should be on a disk: `/tmp` is often in memory. The file has
    /// no name, so no other user can open it, and it is gone when the pool or the process is.
    ///
    /// For a pool that is not on a CPU, up to 4 MiB on [`Device::cpu`] relay the bytes.
    Folder(PathBuf),
}

/// Moves `bytes` between `arena` and `offset` in the swap space.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    /// The tensor's number, which is also that of its mark in a copy stream.
    pub tensor: usize,
    pub saves: bool,
    pub arena: SendPtr<u8>,
    pub offset: usize,
    pub bytes: usize,
}

pub(crate) enum SwapSpace {
    Device(Scratch),
    File { file: File, folder: PathBuf, relay: Option<Scratch> },
}

impl SwapSpace {
    pub fn new(device: &Device, to: Offload, bytes: usize) -> Result<SwapSpace> {
        match to {
            Offload::Device(other) if other == *device => {
                bail!(InvalidArgument, "pool: cannot offload from {device} to itself")
            }
            Offload::Device(other) => {
                let room = Scratch::new(&other, bytes)?;
                // A copy stream is not ordered with the other device's work, such as this allocation.
                other.synchronize().map(|()| SwapSpace::Device(room))
            }
            Offload::Folder(folder) => {
                let file = private_file(&folder).map_err(|error| {
                    let message = format!(
                        "pool: cannot make a swap file in {}: {}",
                        folder.display(),
                        error.kind()
                    );
                    Error::io(error.kind(), message)
                })?;
                let relay = device
                    .as_cpu()
                    .is_none()
                    .then(|| Scratch::zeroed_on_host(&Device::cpu(), bytes.min(RELAY)));
                Ok(SwapSpace::File { file, folder, relay: relay.transpose()? })
            }
        }
    }

    /// # Safety
    /// The transfer's bytes in the arena are on `device`, and nothing else writes them during the call, or
    /// reads them unless it saves. What it reads has been written, and its offset is within this space.
    /// `stream` is the device's, and only work before the transfer's mark still has to use those bytes.
    pub unsafe fn run(
        &mut self,
        device: &Device,
        stream: Option<&dyn CopyStream>,
        transfer: Transfer,
    ) -> Result<()> {
        let Transfer { tensor: mark, saves, offset, bytes, .. } = transfer;
        let copy = |start: usize, there: *mut u8, other: &Device, len: usize| {
            let here = transfer.arena.get().wrapping_add(start);
            let mut ends = [(here, device), (there, other)];
            ends.rotate_left(usize::from(!saves));
            let [(from, source), (to, target)] = ends;
            let crossing = Crossing { here, there, other, bytes: len, outward: saves };
            // SAFETY: `len` bytes from `start` lie within the transfer's part of the arena, and the other end is in
            // the swap space or the relay, which are borrowed exclusively. The source is written.
            // The swap space has no queued work, since `new` waited for its device and so does each copy.
            unsafe {
                if stream.map_or(Ok(false), |stream| stream.copy(mark, crossing))? {
                    Device::count_transfer(source, target, len);
                    return Ok(());
                }
                let to = UninitView::new(to, Layout::contiguous(&[len])?, target);
                View::from_raw_parts(source, from, &[len], &[1])?.transfer_into(to).map(drop)
            }
        };
        let (file, folder, relay) = match self {
            SwapSpace::Device(room) => {
                return copy(0, room.as_mut_ptr().wrapping_add(offset), room.device(), bytes);
            }
            SwapSpace::File { file, folder, relay } => (file, folder, relay),
        };
        let mut access = |start: usize, host: *mut u8, len: usize| {
            let mut attempt = || -> io::Result<()> {
                file.seek(SeekFrom::Start((offset + start) as u64))?;
                // SAFETY: `host` is the transfer's part of the arena or the relay, with `len` bytes that nothing else
                // changes. Both were zeroed when they were allocated, so they can be a slice.
                unsafe {
                    match saves {
                        true => file.write_all(std::slice::from_raw_parts(host, len)),
                        false => file.read_exact(std::slice::from_raw_parts_mut(host, len)),
                    }
                }
            };
            attempt().map_err(|error| {
                Error::io(error.kind(), format!("the swap file in {}: {error}", folder.display()))
            })
        };
        let Some(relay) = relay else { return access(0, transfer.arena.get(), bytes) };
        for start in (0..bytes).step_by(RELAY) {
            let (host, len) = (relay.as_mut_ptr(), RELAY.min(bytes - start));
            if saves {
                copy(start, host, relay.device(), len)?;
            }
            access(start, host, len)?;
            if !saves {
                copy(start, host, relay.device(), len)?;
            }
        }
        Ok(())
    }
}

fn private_file(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    // On Linux it has the usual mode. A file system without modes may refuse, and then having no
    // name must do.
    #[cfg(unix)]
    let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600));
    Ok(file)
}
