// A run of elements is cut into chunks, which are what a thread loads and stores. The source defines
// ELEMENT as the type of the elements. `chunk.rs` says which elements make up a chunk.
#pragma once
#include "prelude.cuh"
#include "unrolled.cuh"

template <bool FIRST, class A, class B> struct Choice { typedef A Type; };
template <class A, class B> struct Choice<false, A, B> { typedef B Type; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;

constexpr bool IS_FLOAT = ELEMENT <= BF16, IS_HALF = ELEMENT == F16 || ELEMENT == BF16;
constexpr int SIZE = ELEMENT == F64 || ELEMENT == I64 ? 8 : IS_HALF ? 2 : ELEMENT == I8 || ELEMENT == U8 ? 1 : 4;
constexpr int LANES = SIZE == 1 ? 8 : 16 / SIZE;

// An element as it is stored, and as it is computed with.
typedef Either<SIZE == 8, u64, Either<SIZE == 4, u32, Either<SIZE == 2, u16, u8>>> Bits;
typedef Either<IS_FLOAT, Either<SIZE == 8, double, float>, Either<SIZE == 8, i64, Either<ELEMENT == U32, u32, int>>> Value;

DEVICE Value decode(Bits bits) {
    if (ELEMENT == I8) return (Value)(i8)bits;
    if (!IS_FLOAT) return (Value)bits;
    if (ELEMENT == F64) return (Value)__longlong_as_double((i64)bits);
    return (Value)(ELEMENT == F32 ? __uint_as_float((u32)bits) : ELEMENT == F16 ? from_f16((u16)bits) : from_bf16((u16)bits));
}
DEVICE Bits encode(Value x) {
    if (!IS_FLOAT) return (Bits)x;
    if (ELEMENT == F64) return (Bits)__double_as_longlong((double)x);
    return (Bits)(ELEMENT == F32 ? __float_as_uint((float)x) : ELEMENT == F16 ? to_f16((float)x) : to_bf16((float)x));
}

struct alignas(LANES * SIZE) Chunk {
    typedef Either<SIZE == 8, u64, u32> Word;
    static constexpr int IN_WORD = sizeof(Word) / SIZE, WORDS = LANES / IN_WORD;
    Word words[WORDS];

    DEVICE Bits bits(int lane) const { return (Bits)(words[lane / IN_WORD] >> lane % IN_WORD * 8 * SIZE); }
    DEVICE Value operator[](int lane) const {
        if (ELEMENT == BF16 && lane % 2) return (Value)__uint_as_float((u32)words[lane / 2] & 0xffff0000u);
        return decode(bits(lane));
    }

    // The compiler would split a plain assignment into words.
    DEVICE void store(Bits *to) const {
        union { Chunk chunk; Either<SIZE == 1, uint2, uint4> vector; } same = {*this};
        *(decltype(same.vector) *)to = same.vector;
    }

    // The chunk whose lanes have the bits `get(lane)`.
    template <class Get> static DEVICE Chunk of_bits(Get get) {
        Chunk chunk = {};
        UNROLLED(lane, LANES) chunk.words[lane / IN_WORD] |= (Word)get(lane) << lane % IN_WORD * 8 * SIZE;
        return chunk;
    }
    static DEVICE Chunk of(const Value *x) {
        Chunk chunk;
        if (!IS_HALF) chunk = of_bits([&](int lane) { return encode(x[lane]); });
        else UNROLLED(i, WORDS) {
            float first = (float)x[2 * i], second = (float)x[2 * i + 1];
            chunk.words[i] = ELEMENT == F16 ? to_f16_pair(first, second) : to_bf16_pair(first, second);
        }
        return chunk;
    }
};

// Mirrors the Rust type of this name.
struct Cut {
    i64 chunks, longer;
    int long_lanes, short_lanes;

    // The number of elements in a chunk, which is zero past the last.
    template <class Index> DEVICE int lanes(Index chunk) const {
        return chunk < (Index)longer ? long_lanes : chunk < (Index)chunks ? short_lanes : 0;
    }
};

// Where a chunk's first element lies, and how many it has.
struct Spot {
    Bits *first;
    int lanes;
};

// Mirrors the Rust type of this name. With WHOLE, every chunk is known to be an aligned vector or empty.
struct Strip {
    Bits *ptr;
    i64 chunk_step, lane_step;
    int aligned;

    DEVICE Bits *at(i64 chunk, int lane) const { return ptr + chunk * chunk_step + lane * lane_step; }

    // Loads the chunks at `spot(j)`, and gives `pad` to lanes with no element. No branch comes between the loads,
    // so they overlap. `ragged` is set if any of the chunks may be neither full nor empty.
    template <bool WHOLE = false, int N, class Where> DEVICE void load(Chunk (&to)[N], Where spot, bool ragged, Bits pad) const {
        if (WHOLE || (aligned && !ragged)) {
            UNROLLED(j, N) {
                to[j] = Chunk::of_bits([&](int) { return pad; });
                if (spot(j).lanes) to[j] = *(const Chunk *)spot(j).first;
            }
        } else UNROLLED(j, N) {
            Spot from = spot(j);
            from.first -= lane_step;
            to[j] = Chunk::of_bits([&](int lane) { return from.first += lane_step, lane < from.lanes ? *from.first : pad; });
        }
    }

    template <bool WHOLE = false> DEVICE void store(Chunk chunk, Spot to) const {
        if (WHOLE ? to.lanes : aligned && to.lanes == LANES) chunk.store(to.first);
        else if (!WHOLE) UNROLLED(lane, LANES) {
            if (lane < to.lanes) *to.first = chunk.bits(lane);
            to.first += lane_step;
        }
    }
};
