// The order that sorting puts elements in.
#pragma once
#include "prelude.cuh"

// A number of the element's width, in the order of the elements. Every NaN is the greatest, and the two zeros are equal.
template <class Key> DEVICE Key key_of(int type, Key bits) {
    Elements kind = {nullptr, type};
    Key sign = (Key)1 << (8 * kind.size() - 1), size = bits & (sign - 1);
    Key infinite = (Key)(type == F16 ? 0x7c00 : type == BF16 ? 0x7f80 : type == F32 ? 0x7f800000 : 0x7ffull << 52);
    if (!kind.is_float()) return type == I8 || type == I32 || type == I64 ? bits ^ sign : bits;
    return size > infinite ? sign | (sign - 1) : bits & sign ? sign - size : sign + size;
}
