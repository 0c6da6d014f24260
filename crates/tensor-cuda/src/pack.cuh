// A thread's share of an operand: LANES elements, which it moves with one instruction where it can.
// The source that includes this file defines LANES.
#pragma once
#include "prelude.cuh"

#define EACH_LANE(i) _Pragma("unroll") for (int i = 0; i < LANES; i++)

// For each element type, the unsigned type of its size and the type that it is computed in.
template <int TYPE> struct Kind { typedef u8 Bits; typedef u32 Value; };
template <> struct Kind<F32> { typedef u32 Bits; typedef float Value; };
template <> struct Kind<F64> { typedef u64 Bits; typedef double Value; };
template <> struct Kind<F16> { typedef u16 Bits; typedef float Value; };
template <> struct Kind<BF16> { typedef u16 Bits; typedef float Value; };
template <> struct Kind<I8> { typedef u8 Bits; typedef int Value; };
template <> struct Kind<I32> { typedef u32 Bits; typedef int Value; };
template <> struct Kind<I64> { typedef u64 Bits; typedef i64 Value; };
template <> struct Kind<U32> { typedef u32 Bits; typedef u32 Value; };

template <int BYTES> struct WordOf { typedef u32 Word; };
template <> struct WordOf<2> { typedef u16 Word; };

DEVICE float widened(float x) { return x; }
DEVICE double widened(double x) { return x; }
template <class Integer> DEVICE i64 widened(Integer x) { return x; }

template <int TYPE> struct alignas(LANES * sizeof(typename Kind<TYPE>::Bits)) Pack {
    typedef typename Kind<TYPE>::Bits Bits;
    static constexpr int SIZE = sizeof(Bits), WORDS = (LANES * SIZE + 3) / 4;
    // Whole words, since the compiler would move narrower elements a few at a time.
    typename WordOf<LANES * SIZE>::Word words[WORDS];

    DEVICE Bits bits(int lane) const {
        if constexpr (SIZE == 8) return words[2 * lane] | (u64)words[2 * lane + 1] << 32;
        else return (Bits)(words[lane * SIZE / 4] >> lane * SIZE % 4 * 8);
    }

    // The lane is still zero.
    DEVICE void set(int lane, Bits bits) {
        if constexpr (SIZE == 8) words[2 * lane] = (u32)bits, words[2 * lane + 1] = (u32)(bits >> 32);
        else words[lane * SIZE / 4] |= (u32)bits << lane * SIZE % 4 * 8;
    }

    static DEVICE Pack repeat(Bits bits) {
        Pack pack = {};
        EACH_LANE(i) pack.set(i, bits);
        return pack;
    }

    // Loads `count` elements that are `step` apart, from the element `first` on. Other lanes hold some valid value.
    // With `is_aligned`, a whole pack is one load.
    static DEVICE Pack from(const char *elements, i64 first, i64 step, int count, bool is_aligned) {
        const Bits *from = (const Bits *)elements + first;
        if (is_aligned && count == LANES) return *(const Pack *)from;
        if (step == 0) return repeat(*from);
        Pack x = {};
        EACH_LANE(i) x.set(i, i < count ? from[i * step] : 0);
        return x;
    }

    DEVICE typename Kind<TYPE>::Value operator[](int lane) const {
        if constexpr (TYPE == F32) return __uint_as_float(bits(lane));
        else if constexpr (TYPE == F64) return __longlong_as_double(bits(lane));
        else if constexpr (TYPE == F16) return from_f16(bits(lane));
        else if constexpr (TYPE == BF16) return __uint_as_float(lane % 2 ? words[lane / 2] & 0xffff0000u : words[lane / 2] << 16);
        else if constexpr (TYPE == I8) return (i8)bits(lane);
        else return bits(lane);
    }

    // Converts values of any type, as `Element::cast` does.
    template <class Value> static DEVICE Pack of(const Value (&x)[LANES]) {
        constexpr bool IS_SIGNED = TYPE == I8 || TYPE == I32 || TYPE == I64;
        constexpr u64 MOST = (Bits)~0ull >> IS_SIGNED;
        constexpr i64 LEAST = IS_SIGNED ? ~MOST : 0;
        Pack pack = {};
        EACH_LANE(i) {
            if constexpr (TYPE == F32) pack.set(i, __float_as_uint((float)x[i]));
            else if constexpr (TYPE == F64) pack.set(i, __double_as_longlong((double)x[i]));
            else if constexpr (TYPE == BOOL) pack.set(i, x[i] != 0);
            else if constexpr (SIZE != 2) pack.set(i, (Bits)to_integer(widened(x[i]), LEAST, MOST));
            else if (i % 2 == 1) {
                float first = round_to_odd(widened(x[i & ~1])), second = round_to_odd(widened(x[i]));
                pack.words[i / 2] = TYPE == F16 ? to_f16_pair(first, second) : to_bf16_pair(first, second);
            }
        }
        return pack;
    }
};

// A function of each lane of the operands, converted to TYPE.
template <int TYPE, class Function, class... Packs> DEVICE Pack<TYPE> each(Function function, const Packs &...operands) {
    decltype(+function(operands[0]...)) values[LANES];
    EACH_LANE(i) values[i] = function(operands[i]...);
    return Pack<TYPE>::of(values);
}

template <int TYPE, int FROM> DEVICE Pack<TYPE> converted(const Pack<FROM> &x) {
    return each<TYPE>([](auto value) { return value; }, x);
}
