//! Streams and events.

use super::{entry, give};
use crate::calls::Out;
use crate::machine::{Event, Handle};
use crate::queue::{Stream, Work};
use crate::status::*;

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(out: Out<Handle>, flags: u32) -> u32 {
    entry("cuStreamCreate", |m| {
        let device = m.current()?;
        require!(flags <= 1, INVALID_VALUE, "unknown flags {flags:#x}");
        give(out, m.streams.add(Stream::new(device, flags == 0)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> u32 {
    entry("cuStreamDestroy_v2", |m| {
        m.stream(stream)?;
        m.streams.get(stream, INVALID_HANDLE)?.destroyed = true;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> u32 {
    entry("cuStreamSynchronize", |m| {
        let (device, stream) = (m.current()?, m.stream(stream)?);
        let mark = m.mark(stream);
        m.finish(mark);
        m.waited(device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> u32 {
    entry("cuStreamWaitEvent", |m| {
        let stream = m.stream(stream)?;
        require!(flags == 0, INVALID_VALUE, "flags {flags:#x} outside stream capture");
        if let Some(mark) = m.events.get(event, INVALID_HANDLE)?.captured {
            m.enqueue(stream, Work::Wait(mark));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(out: Out<Handle>, flags: u32) -> u32 {
    entry("cuEventCreate", |m| {
        let device = m.current()?;
        require!(flags <= 3, INVALID_VALUE, "flags {flags:#x} are not simulated");
        give(out, m.events.add(Event { device, captured: None }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> u32 {
    entry("cuEventDestroy_v2", |m| m.current().and_then(|_| m.events.remove(event, INVALID_HANDLE)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> u32 {
    entry("cuEventRecord", |m| {
        let stream = m.stream(stream)?;
        let device = m.events.get(event, INVALID_HANDLE)?.device;
        m.owns(device, "event")?;
        m.events.get(event, INVALID_HANDLE)?.captured = Some(m.mark(stream));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> u32 {
    entry("cuEventSynchronize", |m| {
        m.current()?;
        let &mut Event { device, captured } = m.events.get(event, INVALID_HANDLE)?;
        if let Some(mark) = captured {
            m.finish(mark);
        }
        m.waited(device)
    })
}

/// Says whether the event's work has run, and runs none.
#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> u32 {
    entry("cuEventQuery", |m| {
        let &mut Event { device, captured } = m.events.get(event, INVALID_HANDLE)?;
        match captured.is_some_and(|mark| m.is_pending(mark)) {
            true => Err(Refusal::quiet(NOT_READY)),
            false => m.healthy(device),
        }
    })
}
