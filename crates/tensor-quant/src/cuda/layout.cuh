// Reading the panels that `panels.rs` describes. Neighbouring threads take neighbouring columns, so a line is one load.
#pragma once
#include "prelude.cuh"

constexpr int PANEL = 16, LINE = 4 * PANEL, GROUP = 32, STEPS = GROUP / 4, GROUPS = 8;

// These two mirror the Rust types `Scales` and `Weights`.

enum Scales { HALF, HALF_WITH_OFFSET, SIX_BIT_WITH_OFFSET, BYTE };

struct Weights {
    u8 *ptr;
    i64 groups, n, panel_bytes, chunk_bytes;
    int bits, scales;
};

// One group of one column.
struct Group {
    // The column's word in the group's first line, and the start of the chunk's scales.
    u32 *words;
    u8 *scales;
    int column, group, bits;

    DEVICE Group(const Weights &w, i64 of, i64 number) : column(of % PANEL), group(number % GROUPS), bits(w.bits) {
        scales = w.ptr + of / PANEL * w.panel_bytes + number / GROUPS * w.chunk_bytes;
        // Only a format with scales for each group can have a chunk that is not whole.
        i64 scale_bytes = (w.chunk_bytes / GROUPS - bits * LINE) * min((i64)GROUPS, w.groups - (number - group));
        words = (u32 *)(scales + scale_bytes + group * bits * LINE) + column;
    }

    DEVICE u16 &half(int index) const { return ((u16 *)scales)[index * PANEL + column]; }
    DEVICE u32 byte(int index) const { return scales[index / 4 * LINE + 4 * column + index % 4]; }

    // One of the eight scales, or with `kind` 1 of the eight offsets, that 12 bytes hold.
    DEVICE float six_bits(int kind) const {
        u32 first = byte(4 * kind + group % 4);
        u32 value = group < 4 ? first & 63 : (byte(4 + group) >> 4 * kind & 15) | first >> 6 << 4;
        return from_f16(half(6 + kind)) * (float)value;
    }

    DEVICE u32 step(int index) const {
        if (bits == 8) return words[index * PANEL];
        u32 low = words[index / 2 * PANEL] >> index % 2 * 4 & 0x0f0f0f0fu;
        if (bits == 4) return low;
        int place = index * (bits - 4);
        return low | (words[(4 + place / 8) * PANEL] >> place % 8 & (bits == 5 ? 0x01010101u : 0x03030303u)) << 4;
    }

    // Every product here is exact, so the values have the CPU's bits.
    DEVICE void read(int kind, float (&x)[GROUP]) const {
        float scale[2], offset = 0;
        if (kind == BYTE) {
#pragma unroll
            for (int i = 0; i < 2; i++) scale[i] = from_f16(half(8)) * (float)(signed char)byte(2 * group + i);
        } else if (kind == SIX_BIT_WITH_OFFSET) {
            scale[0] = scale[1] = six_bits(0), offset = -six_bits(1);
        } else {
            scale[0] = scale[1] = from_f16(half(kind == HALF ? group : 2 * group));
            if (kind == HALF_WITH_OFFSET) offset = from_f16(half(2 * group + 1));
        }
        bool has_offset = kind == HALF_WITH_OFFSET || kind == SIX_BIT_WITH_OFFSET;
        int middle = has_offset ? 0 : 1 << (bits - 1);
#pragma unroll
        for (int index = 0; index < STEPS; index++) {
            u32 four = step(index);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float scaled = scale[index / 4] * (float)((int)(four >> 8 * i & 255) - middle);
                x[4 * index + i] = has_offset ? scaled + offset : scaled;
            }
        }
    }
};
