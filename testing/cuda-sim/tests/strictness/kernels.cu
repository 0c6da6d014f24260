#define KERNEL(name) extern "C" __global__ void name(unsigned* data, unsigned long long n)

KERNEL(count) { data[blockIdx.x * blockDim.x + threadIdx.x] = n + threadIdx.x; }

extern "C" __global__ void __launch_bounds__(2 * (16 + 16)) bounded(unsigned*, unsigned long long) {}

__global__ void mangled() {}

struct Pair { short a; double b; };
extern "C" __global__ void mixed(char c, Pair pair, float f, double* out) {
    *out = c + pair.a * pair.b + sqrtf(f) + __umul64hi(1ull << 63, 6) + __clz(0);
}

KERNEL(place) {
    unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    atomicAdd(&data[block * blockDim.x * blockDim.y * blockDim.z + thread], 2u);
}

// Each thread reads what thread 0 wrote; `n` says whether there is a barrier between.
KERNEL(broadcast) {
    static __shared__ unsigned value;
    if (threadIdx.x == 0) value = 7;
    if (n) __syncthreads();
    data[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

template <int N> __device__ unsigned stale() {
    __shared__ unsigned values[N];
    unsigned before = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = 7;
    return before;
}
KERNEL(unwritten) { data[blockIdx.x * blockDim.x + threadIdx.x] = stale<4>(); }

KERNEL(cooperate) {
    unsigned t = threadIdx.x, *out = data + 7 * t;
    if (t >= 64) return;
    unsigned long long sum = (unsigned long long)t << 32;
    for (int flip = 16; flip; flip /= 2) sum += __shfl_xor_sync(~0u, sum, flip);
    out[0] = sum >> 32;
    out[1] = __shfl_down_sync(~0u, (float)t, 3, 8);
    out[2] = __shfl_sync(~0u, t, 5);
    out[3] = __ballot_sync(~0u, t % 4 == 1);
    out[4] = __any_sync(t % 2 ? 0xaaaaaaaa : 0x55555555, t == 3);
    out[5] = __syncthreads_or(t == 40);
    out[6] = __shfl_up_sync(~0u, t, 1);
}

KERNEL(write_at) { ((char*)data)[(long long)n] = 1; }
KERNEL(read_at) { data[0] = data[n]; }
KERNEL(follow) { *(unsigned*)n = 1; }
KERNEL(wide) { *(uint4*)data = *(uint4*)(data + n); }
KERNEL(past_shared) { __shared__ unsigned values[4]; values[n] = 1; data[0] = values[0]; }
KERNEL(trap) { __trap(); }
KERNEL(divide) { data[0] /= n; }
KERNEL(two_barriers) {
    if (threadIdx.x < 32) __syncthreads();
    else __syncthreads();
}
KERNEL(half_a_shuffle) {
    if (threadIdx.x < 16) data[0] = __shfl_xor_sync(~0u, 1, 1);
    __syncthreads();
}
KERNEL(wrong_mask) { __syncwarp(1); }
KERNEL(past_dynamic) { dynamic_shared()[n] = 1; }
