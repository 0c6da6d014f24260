// The epilogue of a product whose result is f16.
#include "prelude.cuh"

constexpr int TYPE = F16;
typedef u16 Stored;
typedef float Real;

#include "epilogue.cuh"
