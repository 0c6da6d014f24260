// The epilogue of a product whose result is f32.
#include "prelude.cuh"

constexpr int TYPE = F32;
typedef float Stored;
typedef float Real;

#include "epilogue.cuh"
