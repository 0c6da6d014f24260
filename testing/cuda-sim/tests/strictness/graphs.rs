//! Stream capture and graphs.

use crate::rig::*;
use cudarc::driver::sys::{CUresult::*, CUstreamCaptureMode::*, *};
use std::ptr::null_mut;

/// Captures what `work` gives the stream.
fn capture(stream: Stream, work: impl FnOnce()) -> CUgraphExec {
    assert_eq!(unsafe { cuStreamBeginCapture_v2(stream.0, CU_STREAM_CAPTURE_MODE_RELAXED) }, OK);
    work();
    let graph = made(|out| unsafe { cuStreamEndCapture(stream.0, out) });
    let executable = made(|out| unsafe { cuGraphInstantiateWithFlags(out, graph, 0) });
    assert_eq!(unsafe { cuGraphDestroy(graph) }, OK);
    executable
}

#[test]
fn captured_work_runs_at_each_launch_and_never_otherwise() {
    simulate(&[], |stream| unsafe {
        let (at, private) = (stream.upload(&[1u32]), Stream::on(0));
        let graph = capture(private, || assert_eq!(private.set(at, 7, 1), OK));
        assert_eq!((private.wait(), stream.read::<u32>(at, 1)), (OK, vec![1]));
        assert_eq!(cuGraphLaunch(graph, stream.0), OK);
        assert_eq!(stream.read::<u32>(at, 1), [7]);
        assert_eq!((stream.set(at, 2, 1), cuGraphLaunch(graph, stream.0)), (OK, OK));
        assert_eq!(cuGraphExecDestroy(graph), OK);
        assert_eq!(stream.read::<u32>(at, 1), [7]);
        assert_eq!(cuGraphLaunch(graph, stream.0), INVALID_VALUE);
    });
}

#[test]
fn a_graph_keeps_no_memory_alive() {
    simulate(&[], |stream| unsafe {
        let at = allocate(4);
        let graph = capture(stream, || assert_eq!(stream.set(at, 7, 1), OK));
        assert_eq!((cuMemFree_v2(at), cuGraphLaunch(graph, stream.0)), (OK, OK));
        assert_eq!(stream.wait(), ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_call_that_conflicts_with_a_capture_fails_and_invalidates_it() {
    fn elsewhere(call: fn() -> CUresult) -> CUresult {
        std::thread::spawn(move || (bind(0), call()).1).join().unwrap()
    }
    let allocate = || unsafe { cuMemAlloc_v2(&mut 0, 4) };
    let wait_for_all = || unsafe { cuCtxSynchronize() };
    simulate(&[], |stream| unsafe {
        let cases: [(_, &dyn Fn() -> CUresult, _); 7] = [
            (CU_STREAM_CAPTURE_MODE_RELAXED, &|| stream.wait(), false),
            (CU_STREAM_CAPTURE_MODE_RELAXED, &|| cuMemAllocAsync(&mut 0, 4, stream.0), false),
            (CU_STREAM_CAPTURE_MODE_RELAXED, &|| elsewhere(wait_for_all), false),
            (CU_STREAM_CAPTURE_MODE_RELAXED, &allocate, true),
            (CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, &allocate, false),
            (CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, &|| elsewhere(allocate), true),
            (CU_STREAM_CAPTURE_MODE_GLOBAL, &|| elsewhere(allocate), false),
        ];
        for (number, (mode, call, allowed)) in cases.into_iter().enumerate() {
            assert_eq!(cuStreamBeginCapture_v2(stream.0, mode), OK);
            let refused =
                [CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED];
            let got = [call(), cuStreamEndCapture(stream.0, &mut null_mut())];
            assert_eq!(got, if allowed { [OK; 2] } else { refused }, "case {number}");
        }
    });
}
