// Models of the functions that kernels write in PTX to use dynamic shared memory and tensor cores. The layouts of
// the fragments are those of the PTX manual. Each model takes every liberty that the manual leaves to a card.

namespace __sim {

// The address of dynamic shared memory. On a card, the system's own kilobyte comes first.
constexpr unsigned FIRST_SHARED = 1024;

inline unsigned thread() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

inline void require_arch(bool has) {
    if (!has) fault(719, "an instruction that the architecture lacks");
}

__SIM_UNCHECKED inline char* shared_chunk(unsigned address) {
    if (address % 16) fault(716, "a misaligned chunk of shared memory");
    if (address < FIRST_SHARED || address - FIRST_SHARED + 16 > __sim_state.dynamic_shared.bytes)
        fault(700, "a chunk outside dynamic shared memory");
    return (char*)__sim_state.dynamic_shared.start + (address - FIRST_SHARED);
}

// What a warp's lanes put together for one instruction.
struct Operands {
    unsigned rows[32];
    float a[16][16], b[16][8];
};

// A lane fills in its share, then waits at a `__syncwarp`. No lane is ever two instructions ahead of another.
__SIM_UNCHECKED inline Operands& next_operands() {
    static Operands operands[32][2];
    static unsigned char issued[1024];
    require_arch(__CUDA_ARCH__ >= 800);
    return operands[thread() / 32][issued[thread()]++ % 2];
}

enum Format { Half, Brain, Tf32 };

__SIM_UNCHECKED inline float decode(Format format, unsigned bits, int which) {
    if (format == Tf32) return __builtin_bit_cast(float, bits & 0xffffe000);
    unsigned short half = bits >> 16 * which;
    return format == Half ? (float)__builtin_bit_cast(_Float16, half) : __builtin_bit_cast(float, (unsigned)half << 16);
}

// Tensor cores multiply exactly, and round their sum towards zero.
__SIM_UNCHECKED inline float truncated(double sum) {
    float nearest = (float)sum;
    bool too_large = __builtin_isfinite(nearest) && __builtin_fabs(nearest) > __builtin_fabs(sum);
    return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, nearest) - too_large);
}

// A register holds one element of TF32, or two of a half type.
__SIM_UNCHECKED inline void put_left(Operands& to, Format format, const unsigned (&a)[4]) {
    int each = format == Tf32 ? 1 : 2, group = lane() / 4, member = lane() % 4;
    for (int i = 0; i < 4; ++i)
        for (int e = 0; e < each; ++e) to.a[group + i % 2 * 8][(member + i / 2 * 4) * each + e] = decode(format, a[i], e);
}

__SIM_UNCHECKED inline void mma(Format format, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    Operands& all = next_operands();
    int each = format == Tf32 ? 1 : 2, group = lane() / 4, member = lane() % 4;
    put_left(all, format, a);
    for (int e = 0; e < each; ++e) {
        all.b[member * each + e][group] = decode(format, b0, e);
        all.b[(member + 4) * each + e][group] = decode(format, b1, e);
    }
    __syncwarp();
    for (int i = 0; i < 4; ++i) {
        double sum = c[i];
        for (int k = 0; k < 8 * each; ++k) sum += (double)all.a[group + i / 2 * 8][k] * all.b[k][2 * member + i % 2];
        c[i] = truncated(sum);
    }
}

// A thread's copies that have started and have not been waited for.
struct Copies {
    struct { char* to; char bytes[16]; unsigned group; } queue[128];
    unsigned started, done, groups;
};
inline Copies copies[1024];

// A thread's share of the warpgroup's products that have started and have not been waited for.
struct Products {
    struct { float (*c)[4]; float a[2][16]; unsigned long long b; Format format; bool transposed, add; } queue[32];
    unsigned count;
    bool begun;
};
inline Products products[1024];

// An element of the matrix that a descriptor gives. Only the swizzle of 128 bytes is modelled, and one pattern of it
// holds all 64 columns, so the leading offset is not used.
__SIM_UNCHECKED inline float described(unsigned long long descriptor, Format format, bool transposed, int k, int n) {
    if (descriptor >> 46 != 1 << 16) fault(719, "a descriptor with another swizzle, or with a base offset");
    unsigned start = (descriptor & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
    unsigned row = transposed ? k : n, column = transposed ? n : k;
    unsigned address = start + row / 8 * stride + row % 8 * 128 + column * 2;
    address ^= address >> 7 << 4 & 0x70;
    return decode(format, *(unsigned short*)(shared_chunk(address & ~15) + address % 16), 0);
}

__SIM_UNCHECKED inline void wgmma(Format format, bool transposed, float (*c)[4], const unsigned (&a)[4],
                                  unsigned long long b, bool add) {
    require_arch(__CUDA_ARCH__ == 900);
    Products& mine = products[thread()];
    if (!mine.begun || mine.count == 32) fault(719, "a warpgroup's product with no fence before it, or too many");
    Operands& all = next_operands();
    put_left(all, format, a);
    __syncwarp();
    auto& product = mine.queue[mine.count++];
    product = {c, {}, b, format, transposed, add};
    for (int r = 0; r < 2; ++r)
        for (int k = 0; k < 16; ++k) product.a[r][k] = all.a[lane() / 4 + 8 * r][k];
}

}  // namespace __sim

inline char* dynamic_shared() { return (char*)__sim_state.dynamic_shared.start; }
inline unsigned shared_address(const void* at) { return (const char*)at - dynamic_shared() + __sim::FIRST_SHARED; }

inline float quick_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

// The destination holds NaN until the copy is waited for.
__SIM_UNCHECKED inline void copy_async(unsigned to, const void* from, int bytes) {
    __sim::require_arch(__CUDA_ARCH__ >= 800);
    __sim::Copies& mine = __sim::copies[__sim::thread()];
    if ((size_t)from % 16) __sim::fault(716, "a misaligned copy");
    if (bytes < 0 || bytes > 16 || mine.started - mine.done == 128) __sim::fault(719, "a copy of a wrong size, or too many");
    __sim::touch(__sim::Read, from, bytes);
    auto& copy = mine.queue[mine.started++ % 128];
    copy.to = __sim::shared_chunk(to), copy.group = mine.groups;
    for (int i = 0; i < 16; ++i) copy.bytes[i] = i < bytes ? ((const char*)from)[i] : 0, copy.to[i] = -1;
}
inline void commit_copies() { __sim::copies[__sim::thread()].groups++; }
template <int PENDING> __SIM_UNCHECKED inline void await_copies() {
    for (__sim::Copies& mine = __sim::copies[__sim::thread()]; mine.done != mine.started; mine.done++) {
        auto& copy = mine.queue[mine.done % 128];
        if (mine.groups - copy.group <= PENDING) break;
        for (int i = 0; i < 16; ++i) copy.to[i] = copy.bytes[i];
    }
}

template <bool TRANSPOSE> __SIM_UNCHECKED inline void load_matrices(unsigned (&to)[4], unsigned row) {
    __sim::Operands& all = __sim::next_operands();
    unsigned group = __sim::lane() / 4, member = __sim::lane() % 4;
    all.rows[__sim::lane()] = row;
    __syncwarp();
    for (int matrix = 0; matrix < 4; ++matrix) {
        to[matrix] = 0;
        for (unsigned e = 0, along = 2 * member; e < 2; ++e, ++along) {
            auto* elements = (unsigned short*)__sim::shared_chunk(all.rows[8 * matrix + (TRANSPOSE ? along : group)]);
            to[matrix] |= (unsigned)elements[TRANSPOSE ? group : along] << 16 * e;
        }
    }
}

#define __SIM_MMA(name, format) \
    inline void name(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { __sim::mma(format, c, a, b0, b1); }
__SIM_MMA(mma_f16, __sim::Half) __SIM_MMA(mma_bf16, __sim::Brain) __SIM_MMA(mma_tf32, __sim::Tf32)

#define __SIM_WGMMA(name, format)                                                                                     \
    template <bool TRANSPOSE> inline void name(float (*c)[4], const unsigned (&a)[4], unsigned long long b, bool add) { \
        __sim::wgmma(format, TRANSPOSE, c, a, b, add);                                                                \
    }
__SIM_WGMMA(wgmma_f16, __sim::Half) __SIM_WGMMA(wgmma_bf16, __sim::Brain)

inline void pin(float&) {}
inline void pin(unsigned&) {}
inline void publish_to_products() {}
inline void begin_products() { __sim::products[__sim::thread()].begun = true; }

// Products read shared memory and write their results only here.
__SIM_UNCHECKED inline void await_products() {
    __sim::Products& mine = __sim::products[__sim::thread()];
    for (unsigned next = 0; next < mine.count; ++next) {
        auto& product = mine.queue[next];
        for (int j = 0; j < 8; ++j)
            for (int e = 0; e < 2; ++e) {
                float &upper = product.c[j][e], &lower = product.c[j][2 + e];
                double sums[2] = {product.add ? upper : 0, product.add ? lower : 0};
                for (int k = 0; k < 16; ++k) {
                    double b = __sim::described(product.b, product.format, product.transposed, k, 8 * j + __sim::lane() % 4 * 2 + e);
                    for (int r = 0; r < 2; ++r) sums[r] += product.a[r][k] * b;
                }
                upper = __sim::truncated(sums[0]), lower = __sim::truncated(sums[1]);
            }
    }
    mine.count = 0, mine.begun = false;
}
