// The epilogue of a product whose result is bf16.
#include "prelude.cuh"

constexpr int TYPE = BF16;
typedef u16 Stored;
typedef float Real;

#include "epilogue.cuh"
