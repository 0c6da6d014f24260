// The instructions of sm_80 and sm_90a that attention uses. The simulator has its own model of each.
//
// An address in shared memory is 32 bits. A *fragment* is a lane's share of a matrix, as the PTX manual lays it out.
#pragma once
#include "prelude.cuh"

#ifndef __SIMULATOR__

// The shared memory that the launch asked for.
DEVICE char *dynamic_shared() {
    extern __shared__ __align__(1024) char bytes[];
    return bytes;
}
DEVICE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// 2^x to two units in the last place, with zero for a subnormal result.
DEVICE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Starts to copy `bytes` bytes, which are padded to 16 with zeros.
DEVICE void copy_async(u32 to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
// Makes a group of this thread's latest copies.
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but the latest `PENDING` groups.
template <int PENDING> DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Loads four matrices of 8 rows by 16 bytes. Each lane gives the address of one row.
template <bool TRANSPOSE> DEVICE void load_matrices(u32 (&to)[4], u32 row) {
#define LOAD_MATRICES(how)                                                          \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(row) : "memory")
    if constexpr (TRANSPOSE) LOAD_MATRICES(".trans");
    else LOAD_MATRICES("");
}

#define FOUR_SUMS(c) "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])

// `c += a b` for a warp, where `c` is 16 by 8 and a row of `a` has 32 bytes.
#define WARP_PRODUCT(name, shape, type)                                                                 \
    DEVICE void name(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {                                \
        asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                             \
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                     \
            : FOUR_SUMS(c) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));             \
    }
WARP_PRODUCT(mma_f16, "m16n8k16", "f16")
WARP_PRODUCT(mma_bf16, "m16n8k16", "bf16")
WARP_PRODUCT(mma_tf32, "m16n8k8", "tf32")

// Starts `c = a b`, or `c += a b`, for a warpgroup of four warps. `c` is 64 by 64, and `a` is 64 by 16. The matrix
// that `b` describes is in shared memory, with a row for each column of `c`, or the other way if `TRANSPOSE`.
#define WARPGROUP_PRODUCT(name, type)                                                                   \
    template <bool TRANSPOSE> DEVICE void name(float (*c)[4], const u32 (&a)[4], u64 b, bool add) {     \
        asm volatile("{ .reg .pred add; setp.ne.b32 add, %37, 0;"                                       \
                     "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                        \
                     "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,"  \
                     "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, add, 1, 1, %38; }" \
                     : FOUR_SUMS(c[0]), FOUR_SUMS(c[1]), FOUR_SUMS(c[2]), FOUR_SUMS(c[3]),              \
                       FOUR_SUMS(c[4]), FOUR_SUMS(c[5]), FOUR_SUMS(c[6]), FOUR_SUMS(c[7])               \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)add), "n"((int)TRANSPOSE)); \
    }
WARPGROUP_PRODUCT(wgmma_f16, "f16")
WARPGROUP_PRODUCT(wgmma_bf16, "bf16")

// Keeps the compiler from moving the work on a register past the start or the end of a warpgroup's products.
DEVICE void pin(float &x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin(u32 &x) { asm volatile("" : "+r"(x)::"memory"); }

// These two go around a warpgroup's products.
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void await_products() {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}
// Lets a warpgroup's products see what this thread has written to shared memory, once a barrier is past.
DEVICE void publish_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#endif
