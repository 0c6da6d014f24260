// Matrices in shared memory, in the layout that tensor cores read.
#pragma once
#include "attention/instructions.cuh"
#include "attention/problem.cuh"

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// The bytes of an element, and the elements of a *chunk* of 16 bytes.
constexpr int SIZE = TYPE == F32 ? 4 : 2;
constexpr int CHUNK = 16 / SIZE;
constexpr int BLOCK_THREADS = WARPS * WARP;

DEVICE u32 lane() { return threadIdx.x % WARP; }

// Shows the compiler that the whole warp has one value, so that a branch on it costs less.
DEVICE int uniform(int x) { return __shfl_sync(ALL_LANES, x, 0); }

// The columns are cut into *panels* of up to 128 bytes, which lie one after another. Within a panel, the chunks of
// each row are permuted so that the same chunk of eight rows falls in eight different groups of banks.
template <int ROWS, int COLUMNS> struct Tile {
    static constexpr int CHUNKS = COLUMNS / CHUNK, BYTES = ROWS * CHUNKS * 16;
    static constexpr int PANEL_CHUNKS = CHUNKS < 8 ? CHUNKS : 8;
    // The rows that the block's threads copy at once.
    static constexpr int PASS = BLOCK_THREADS / CHUNKS;
    // The offset in shared memory, which is a multiple of 1024.
    u32 start;

    // The offset of the chunk that is `rows` and `chunks` on from that at `offset`. Neither addition may carry out
    // of its low three bits. With constant steps, many places then cost few registers.
    static DEVICE u32 moved(u32 offset, u32 rows, u32 chunks) {
        u32 panels = chunks / PANEL_CHUNKS, permuted = (chunks ^ rows * PANEL_CHUNKS / 8) % PANEL_CHUNKS;
        return (offset ^ permuted * 16) + (panels * ROWS + rows) * PANEL_CHUNKS * 16;
    }
    DEVICE u32 offset(u32 row, u32 chunk) const { return moved(0, row, chunk) + start; }
    DEVICE u32 address(u32 row, u32 chunk) const { return shared_address(dynamic_shared()) + offset(row, chunk); }
    DEVICE Elements chunk(u32 row, u32 chunk) const { return {dynamic_shared() + offset(row, chunk), TYPE}; }

    // Describes 16 columns, or 16 rows, from a corner on to a warpgroup's product. The corner's row is a multiple of
    // 8. The fields are the address, the 1024 bytes from eight rows to the next eight, and the kind of permutation.
    DEVICE u64 descriptor(u32 row, u32 chunk) const {
        return (address(0, 0) / 16 % 0x4000 + moved(0, row, chunk) / 16) | 64ull << 32 | 1ull << 62;
    }

    // Starts to load `rows` rows of `columns` elements, from the element `first` on, with zeros beyond them.
    DEVICE void load(const Matrix &from, i64 first, int rows, int columns) const {
        if (!from.aligned) return load_elements(from, [&](int row) { return first + row * from.down; }, rows, columns);
        u32 top = threadIdx.x / CHUNKS, mine = threadIdx.x % CHUNKS, bytes = bytes_in(mine, columns);
        const char *next = from.elements.ptr + (first + top * from.down) * SIZE + mine * 16;
        EACH(pass, (ROWS + PASS - 1) / PASS) {
            if (ROWS % PASS != 0 && top + pass * PASS >= ROWS) break;
            copy_async(moved(address(top, mine), pass * PASS, 0), next, pass * PASS < rows - (int)top ? bytes : 0);
            next += PASS * SIZE * from.down;
        }
    }

    // The same for rows that are not evenly spaced. `first(row)` is where a row starts.
    template <class First> DEVICE void gather(const Matrix &from, First first, int rows, int columns) const {
        if (!from.aligned) return load_elements(from, first, rows, columns);
        u32 mine = threadIdx.x % CHUNKS, bytes = bytes_in(mine, columns);
#pragma unroll 2
        for (int row = threadIdx.x / CHUNKS; row < ROWS; row += PASS)
            copy_async(address(row, mine), from.elements.ptr + first(row) * SIZE + mine * 16, row < rows ? bytes : 0);
    }

    static DEVICE int bytes_in(int chunk, int columns) { return min(max(columns * SIZE - chunk * 16, 0), 16); }

    template <class First> DEVICE void load_elements(const Matrix &from, First first, int rows, int columns) const {
        // Neighbouring threads go the way that the matrix is packed.
        bool by_column = from.down == 1 && from.along != 1;
#pragma unroll 2
        for (u32 pass = 0; pass < ROWS * COLUMNS; pass += BLOCK_THREADS) {
            u32 i = pass + threadIdx.x;
            if (ROWS * COLUMNS % BLOCK_THREADS != 0 && i >= ROWS * COLUMNS) break;
            int row = by_column ? i % ROWS : i / COLUMNS, column = by_column ? i / ROWS : i % COLUMNS;
            u64 bits = 0;
            if (row < rows && column < columns) bits = Elements{from.elements.ptr, TYPE}.bits(first(row) + column * from.along);
            chunk(row, column / CHUNK).store_bits(column % CHUNK, bits);
        }
    }

    // Replaces each element that is not finite with zero, and says in `spoiled` which rows had one.
    DEVICE void clean(u8 *spoiled) const {
        constexpr u32 EXPONENT = TYPE == F32 ? 0x7f800000 : TYPE == F16 ? 0x7c00 : 0x7f80;
#pragma unroll 1
        for (u32 row = uniform(threadIdx.x / WARP); row < ROWS; row += WARPS) {
            bool found = false;
#pragma unroll 1
            for (u32 left = 0; left < COLUMNS; left += WARP) {
                Elements elements = chunk(row, (left + lane()) / CHUNK);
                if ((elements.bits(lane() % CHUNK) & EXPONENT) != EXPONENT) continue;
                elements.store_bits(lane() % CHUNK, 0);
                found = true;
            }
            found = __any_sync(ALL_LANES, found);
            if (lane() == 0) spoiled[row] = found;
        }
    }
};
