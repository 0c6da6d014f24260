// The epilogue of a product whose result is f64.
#include "prelude.cuh"

constexpr int TYPE = F64;
typedef double Stored;
typedef double Real;

#include "epilogue.cuh"
