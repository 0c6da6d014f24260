// Copies of one type between layouts. The destination is the first operand of each `Axes`.
#include "units.cuh"

KERNEL copy(char *to, const char *from, const __grid_constant__ Axes<2> axes, int bytes) {
    FOR_UNITS(first, axes.count) {
        Moves moves = {};
        EACH_UNIT(k) if (first + k * THREADS < axes.count) {
            Offsets<2> at = axes.offsets(first + k * THREADS);
            moves.to[k] = to + at[0], moves.from[k] = from + at[1];
        }
        moves.run(bytes);
    }
}

constexpr int TILE = 32;

// Mirrors the Rust type of this name.
struct Plane {
    // Where each tile starts in `to` and in `from`, and its first row and column.
    Axes<4> tiles;
    i64 rows, columns, to_pitch, from_pitch;
};

// A column is packed in `to`, and a row in `from`. Going through shared memory lets both the reads and
// the writes of a warp be neighbours.
template <class Bits> DEVICE void transpose_tile(Bits *to, const Bits *from, const Plane &plane, i64 index) {
    // The spare column spreads a column of the tile over the memory banks.
    __shared__ Bits tile[TILE][TILE + 1];
    Offsets<4> at = plane.tiles.offsets(index);
    int rows = (int)min(plane.rows - at[2], (i64)TILE), columns = (int)min(plane.columns - at[3], (i64)TILE);
    int lane = threadIdx.x % TILE, warp = threadIdx.x / TILE;
    Bits mine[TOGETHER] = {};
    EACH_UNIT(k) {
        int row = warp + k * THREADS / TILE;
        if (row < rows && lane < columns) mine[k] = from[at[1] + row * plane.from_pitch + lane];
    }
    EACH_UNIT(k) tile[warp + k * THREADS / TILE][lane] = mine[k];
    __syncthreads();
    EACH_UNIT(k) {
        int column = warp + k * THREADS / TILE;
        if (lane < rows && column < columns) to[at[0] + column * plane.to_pitch + lane] = tile[lane][column];
    }
    __syncthreads();
}

KERNEL transpose(char *to, const char *from, const __grid_constant__ Plane plane, int bytes) {
    static_assert(TOGETHER * THREADS == TILE * TILE, "a block moves a tile at once");
    FOR_BLOCKS(tile, plane.tiles.count) {
        if (bytes == 8) transpose_tile((u64 *)to, (const u64 *)from, plane, tile);
        else if (bytes == 4) transpose_tile((u32 *)to, (const u32 *)from, plane, tile);
        else if (bytes == 2) transpose_tile((u16 *)to, (const u16 *)from, plane, tile);
        else transpose_tile((u8 *)to, (const u8 *)from, plane, tile);
    }
}
