// A module's link to the simulator. The structures mirror kernel/abi.rs.
//
// g++'s sanitizers put a call before each memory access and on each failed check. The functions
// that they call are defined here, so no sanitizer library is involved.

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

struct uint3 { unsigned x, y, z; };
struct dim3 { unsigned x, y, z; };

#define __SIM_EXPORT __attribute__((visibility("default")))
#define __SIM_UNCHECKED __attribute__((no_sanitize_address, no_sanitize_undefined))

namespace __sim {

enum Ask : unsigned { Read, Write, Barrier, Shuffle, Vote, Fault };

struct Request {
    Ask ask;
    unsigned site, mask;
    unsigned long long value, detail;
};

struct Window { size_t start, bytes; };

struct State {
    uint3 thread, block;
    dim3 block_size, grid_size;
    unsigned long long (*ask)(size_t fiber, const Request*);
    size_t fiber;
    Window stack, shared, dynamic_shared, constants, allocations[16];
};

struct Kernel {
    void (*call)(void* const* parameters);
    const size_t* sizes;
    unsigned max_threads;
};

}  // namespace __sim

extern "C" {
__SIM_EXPORT __sim::State __sim_state;

// The loader allocates a library's thread-local storage on its first use.
__SIM_EXPORT __SIM_UNCHECKED void __sim_allocate_shared() {
    static thread_local volatile char anchor;
    anchor = 0;
}
}

namespace __sim {

__SIM_UNCHECKED __attribute__((noinline)) static unsigned long long ask(
    Ask ask, unsigned site, unsigned mask, unsigned long long value, unsigned long long detail) {
    Request request{ask, site, mask, value, detail};
    size_t fiber = __sim_state.fiber;
    unsigned long long answer = __sim_state.ask(fiber, &request);
    __sim_state.fiber = fiber;
    return answer;
}

[[noreturn]] static void fault(unsigned code, const char* reason) {
    for (;;) ask(Fault, 0, 0, (size_t)reason, code);
}

#define __SIM_HOLDS(window) (at - (window).start < (window).bytes && bytes <= (window).bytes - (at - (window).start))

__SIM_UNCHECKED static void touch(Ask how, const void* address, size_t bytes) {
    size_t at = (size_t)address;
    if (__SIM_HOLDS(__sim_state.stack) || __SIM_HOLDS(__sim_state.dynamic_shared)) return;
    for (int i = 0; i < 16 && __sim_state.allocations[i].bytes; ++i)
        if (__SIM_HOLDS(__sim_state.allocations[i])) return;
    if (__SIM_HOLDS(__sim_state.shared) || __SIM_HOLDS(__sim_state.constants) || !bytes) return;
    ask(how, 0, 0, at, bytes);
}

template <auto kernel, class Indices> struct Caller;
template <size_t... I> struct Indices {};

template <class... P, void (*kernel)(P...), size_t... I> struct Caller<kernel, Indices<I...>> {
    static_assert((sizeof(P) + ... + 0) <= 4096, "a kernel's parameters must fit in 4 KiB");
    static constexpr size_t sizes[] = {sizeof(P)..., 0};
    __SIM_UNCHECKED static void call(void* const* parameters) { kernel(*(P*)parameters[I]...); }
};

template <class... P> Indices<__integer_pack(sizeof...(P))...> indices(void (*)(P...));

template <auto kernel> constexpr Kernel describe(unsigned max_threads = 1024, int = 0, int = 0) {
    using Entry = Caller<kernel, decltype(indices(kernel))>;
    return {Entry::call, Entry::sizes, max_threads};
}

}  // namespace __sim

// The simulator appends one of these for each kernel, with the arguments of its launch bounds.
#define __SIM_KERNEL(name, ...) \
    extern "C" __SIM_EXPORT const __sim::Kernel __sim_kernel_##name = __sim::describe<name>(__VA_ARGS__);

#define __SIM_HOOK extern "C" __attribute__((used)) __SIM_UNCHECKED void
#define __SIM_ACCESS(bytes)                                                           \
    __SIM_HOOK __asan_load##bytes##_noabort(void* at) { __sim::touch(__sim::Read, at, bytes); } \
    __SIM_HOOK __asan_store##bytes##_noabort(void* at) { __sim::touch(__sim::Write, at, bytes); }

__SIM_ACCESS(1) __SIM_ACCESS(2) __SIM_ACCESS(4) __SIM_ACCESS(8) __SIM_ACCESS(16)
__SIM_HOOK __asan_loadN_noabort(void* at, long bytes) { __sim::touch(__sim::Read, at, bytes); }
__SIM_HOOK __asan_storeN_noabort(void* at, long bytes) { __sim::touch(__sim::Write, at, bytes); }
__SIM_HOOK __asan_handle_no_return() {}
__SIM_HOOK __ubsan_handle_type_mismatch_v1(void*, void*) { __sim::fault(716, "a misaligned access"); }
__SIM_HOOK __ubsan_handle_out_of_bounds(void*, void*) { __sim::fault(700, "an index outside an array"); }
__SIM_HOOK __ubsan_handle_divrem_overflow(void*, void*, void*) { __sim::fault(719, "an integer division by zero"); }
__SIM_HOOK __ubsan_handle_missing_return(void*) { __sim::fault(719, "a function returned no value"); }
__SIM_HOOK __ubsan_handle_builtin_unreachable(void*) { __sim::fault(719, "unreachable code was reached"); }
