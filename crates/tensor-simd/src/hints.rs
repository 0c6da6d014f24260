//! Single instructions that steer the caches and the optimiser.

macro_rules! prefetcher {
    ($(#[$doc:meta])* $name:ident, $x86:ident, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        #[allow(clippy::not_unsafe_ptr_arg_deref, reason = "a prefetch reads nothing")]
        pub fn $name<T>(address: *const T) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: SSE is part of x86-64, and a prefetch never faults.
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::$x86 }>(address.cast());
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a prefetch never faults and changes no state.
            unsafe {
                std::arch::asm!($arm, in(reg) address, options(nostack, readonly, preserves_flags));
            }
            let _ = address;
        }
    };
}

prefetcher!(
    /// Asks for a line in the first-level cache. Any address will do.
    prefetch, _MM_HINT_T0, "prfm pldl1keep, [{0}]"
);
prefetcher!(
    /// Asks for a line in the second-level cache. Any address will do.
    prefetch_l2, _MM_HINT_T1, "prfm pldl2keep, [{0}]"
);

/// Orders this thread's earlier non-temporal stores before its later memory accesses.
#[inline(always)]
pub fn stream_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// `x`, in a register, with its origin hidden from the optimiser. That keeps it from turning one
/// index that several pointers share into a chain of additions.
#[inline(always)]
#[allow(unused_mut, reason = "other processors get the value as it is")]
pub fn opaque(mut x: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the template is a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) x, options(pure, nomem, nostack, preserves_flags));
    }
    x
}
