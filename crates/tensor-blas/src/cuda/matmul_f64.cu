// Our own products whose sums are f64.
#include "matmul.cuh"

KERNEL tiles(const Product p) { by_tiles<double>(p); }
// Unless it is told that four blocks are enough, the compiler spills to fit six on sm_80.
extern "C" __global__ void __launch_bounds__(THREADS, 4) dots(const Product p) { by_dots<double>(p); }
