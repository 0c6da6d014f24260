// What follows cuBLASLt's sums: the bias, the activation and the addends. The including file defines
// the result's `TYPE`, the C++ type `Stored` of its elements, and the type `Real` of the sums.
#include "activation.cuh"

// A thread has a piece of a line of the result, which is this many elements.
constexpr int PIECE = 16 / sizeof(Stored);

// `FIRST` is no operand: its offset is the place of a piece's first element in its line.
enum Operand { C, SUMS, BIAS, RESIDUAL, FIRST };

template <class T> struct alignas(16) Piece {
    T of[PIECE];
};

DEVICE Real widen(Real x) { return x; }
DEVICE float widen(u16 x) { return TYPE == F16 ? from_f16(x) : from_bf16(x); }

DEVICE void narrow(const Real (&x)[PIECE], Piece<Real> &to) {
#pragma unroll
    for (int i = 0; i < PIECE; i++) to.of[i] = x[i];
}
DEVICE void narrow(const Real (&x)[PIECE], Piece<u16> &to) {
#pragma unroll
    for (int i = 0; i < PIECE; i += 2) {
        u32 pair = TYPE == F16 ? to_f16_pair(x[i], x[i + 1]) : to_bf16_pair(x[i], x[i + 1]);
        to.of[i] = (u16)pair;
        to.of[i + 1] = (u16)(pair >> 16);
    }
}

struct Epilogue {
    // An operand that is left out is null.
    char *operands[4];
    // If `in_vectors` is set, a piece is packed and aligned in every operand. Otherwise its elements are
    // these steps apart, which lets neighbouring threads take neighbouring elements.
    i64 steps[5], line;
    int in_vectors, activation, accumulate;
    Axes<5> pieces;
};

// Moves one piece between memory and registers.
template <bool IN_VECTORS> struct Place {
    const Epilogue &e;
    Offsets<5> at;

    DEVICE bool has(int i) const { return at[FIRST] + i * e.steps[FIRST] < e.line; }

    template <int X, class T> DEVICE void read(Real (&x)[PIECE]) const {
        const T *from = (const T *)e.operands[X] + at[X];
        Piece<T> piece;
        if (IN_VECTORS) piece = *(const Piece<T> *)from;
#pragma unroll
        for (int i = 0; i < PIECE; i++) {
            Real value = widen(IN_VECTORS ? piece.of[i] : has(i) ? from[i * e.steps[X]] : (T)0);
            x[i] = X == SUMS ? value : x[i] + value;
        }
    }

    DEVICE void begin(Real (&x)[PIECE]) const {
        read<SUMS, Real>(x);
        if (e.operands[BIAS]) read<BIAS, Stored>(x);
    }

    DEVICE void end(Real (&x)[PIECE]) const {
        if (e.operands[RESIDUAL]) read<RESIDUAL, Stored>(x);
        if (e.accumulate) read<C, Stored>(x);
        Stored *to = (Stored *)e.operands[C] + at[C];
        Piece<Stored> piece;
        narrow(x, piece);
        if (IN_VECTORS) *(Piece<Stored> *)to = piece;
#pragma unroll
        for (int i = 0; i < PIECE; i++)
            if (!IN_VECTORS && has(i)) to[i * e.steps[C]] = piece.of[i];
    }
};

KERNEL epilogue(const Epilogue e) {
    FOR_THREADS(piece, e.pieces.count) {
        Offsets<5> at = e.pieces.offsets(piece);
        Real x[PIECE];
        e.in_vectors ? Place<true>{e, at}.begin(x) : Place<false>{e, at}.begin(x);
        activate(e.activation, x);
        e.in_vectors ? Place<true>{e, at}.end(x) : Place<false>{e, at}.end(x);
    }
}
