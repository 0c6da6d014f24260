// The words of the stream that docs/random.md defines.
#pragma once
#include "prelude.cuh"

#include "constants.cuh"

struct Stream {
    u64 number, first_block;
    u32 keys[ROUNDS][2];
};

struct Block {
    u32 words[4];
    DEVICE u64 half(int which) const { return words[2 * which] | (u64)words[2 * which + 1] << 32; }
};

DEVICE Block philox(const Stream &stream, Block x) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        u64 first = (u64)x.words[0] * MULTIPLIER_0, second = (u64)x.words[2] * MULTIPLIER_1;
        x = Block{{(u32)(second >> 32) ^ x.words[1] ^ stream.keys[round][0], (u32)second,
                   (u32)(first >> 32) ^ x.words[3] ^ stream.keys[round][1], (u32)first}};
    }
    return x;
}

// The block that comes `ahead` after the stream's first.
DEVICE Block block_of(const Stream &stream, i64 ahead) {
    u64 index = (stream.first_block + ahead) % BLOCKS;
    return philox(stream, {{(u32)index, (u32)(index >> 32), (u32)stream.number, (u32)(stream.number >> 32)}});
}
