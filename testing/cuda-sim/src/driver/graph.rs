//! Capturing a stream, and launching what was captured.

use super::{entry, give};
use crate::calls::Out;
use crate::capture::{Capture, Graph, Mode};
use crate::machine::Handle;
use crate::status::*;
use std::thread;

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> u32 {
    entry("cuStreamBeginCapture_v2", |m| {
        require!(stream > 1, CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
        let (device, stream) = (m.current()?, m.resolve_stream(stream)?);
        require!(!m.streams.0[&stream].blocking, NOT_SUPPORTED, "a blocking stream is captured");
        require!(!m.captures.contains_key(&stream), ILLEGAL_STATE, "it is capturing already");
        let Some(&mode) = [Mode::Global, Mode::ThreadLocal, Mode::Relaxed].get(mode as usize)
        else {
            refuse!(INVALID_VALUE, "unknown mode {mode}")
        };
        let graph = Graph { device, nodes: Vec::new(), modules: Vec::new() };
        let thread = thread::current().id();
        m.captures.insert(stream, Capture { graph, mode, thread, invalidated: false });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> u32 {
    entry("cuStreamIsCapturing", |m| {
        let stream = m.resolve_stream(stream)?;
        let capture = m.captures.get(&stream);
        give(status, capture.map_or(0, |capture| 1 + u32::from(capture.invalidated)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, out: Out<Handle>) -> u32 {
    entry("cuStreamEndCapture", |m| {
        let stream = m.resolve_stream(stream)?;
        let Some(capture) = m.captures.remove(&stream) else {
            refuse!(ILLEGAL_STATE, "the stream is not capturing")
        };
        let is_mine = capture.mode == Mode::Relaxed || capture.thread == thread::current().id();
        require!(is_mine, CAPTURE_WRONG_THREAD, "another thread began the capture");
        require!(!capture.invalidated, CAPTURE_INVALIDATED, "a call invalidated the capture");
        give(out, m.graphs.add(capture.graph))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> u32 {
    entry("cuGraphDestroy", |m| m.graphs.remove(graph, INVALID_VALUE))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, flags: u64) -> u32 {
    entry("cuGraphInstantiateWithFlags", |m| {
        require!(flags == 0, NOT_SUPPORTED, "flags {flags:#x} are not simulated");
        let graph = m.graphs.get(graph, INVALID_VALUE)?.clone();
        m.owns(graph.device, "graph")?;
        give(out, m.executables.add(graph))
    })
}

/// A launch that is queued already still runs.
#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> u32 {
    entry("cuGraphExecDestroy", |m| {
        m.current().and_then(|_| m.executables.remove(executable, INVALID_VALUE))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> u32 {
    entry("cuGraphLaunch", |m| {
        let stream = m.stream(stream)?;
        let Graph { device, nodes, modules } =
            m.executables.get(executable, INVALID_VALUE)?.clone();
        m.owns(device, "graph")?;
        let loaded = modules.iter().all(|module| m.modules.0.contains_key(module));
        require!(loaded, INVALID_HANDLE, "the module of one of its kernels has been unloaded");
        nodes.into_iter().for_each(|work| m.enqueue(stream, work));
        Ok(())
    })
}
