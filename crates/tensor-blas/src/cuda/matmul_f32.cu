// Our own products whose sums are f32.
#include "matmul.cuh"

KERNEL tiles(const Product p) { by_tiles<float>(p); }
KERNEL dots(const Product p) { by_dots<float>(p); }
