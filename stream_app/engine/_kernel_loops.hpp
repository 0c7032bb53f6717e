// The loops that give `probes @ matrix` and each column's sum of squares from one read of a matrix.
//
// They are written once, for vectors of any size, and compiled for each instruction set. `Cell` is
// the matrix's type, and `Sum` that of the probes and the results. Strides count values, not bytes.
// NaN and infinity propagate, and the caller relies on that.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

using Index = std::ptrdiff_t;

template <class Sum, int LANES>
struct Lanes {
    typedef Sum Vector __attribute__((vector_size(LANES * sizeof(Sum))));

    static INLINE void load(Vector &into, const Sum *from) {
        std::memcpy(&into, from, sizeof into);
    }

    template <class Cell>
    static INLINE void load(Vector &into, const Cell *from) {
        widen(into, from, std::make_index_sequence<LANES>());
    }

    // GCC makes one instruction of this, which it does not of __builtin_convertvector.
    template <class Cell, std::size_t... LANE>
    static INLINE void widen(Vector &into, const Cell *from, std::index_sequence<LANE...>) {
        into = Vector{from[LANE]...};
    }

    static INLINE Sum total(const Vector &vector) {
        if constexpr (LANES <= 2) {
            Sum lanes[2] = {};
            std::memcpy(lanes, &vector, sizeof vector);
            return lanes[0] + lanes[1];
        } else {
            typename Lanes<Sum, LANES / 2>::Vector halves[2];
            std::memcpy(halves, &vector, sizeof vector);
            return Lanes<Sum, LANES / 2>::total(halves[0] + halves[1]);
        }
    }
};

// A matrix or a part of it, the probes for those rows, and the sums for those columns.
template <class Cell, class Sum>
struct Tile {
    const Cell *cells;
    bool by_columns;  // whether a column's cells are adjacent; if not, a row's are
    Index rows, columns;
    Index stride;  // from one column to the next if `by_columns`, else from one row to the next
    const Sum *probes;
    Index probe_count, probe_stride;
    Sum *products;
    Index product_stride;
    Sum *squares;     // null if they are added with other probes
    Index below = 0;  // how far it is to the next tile down, if that is worth fetching

    Tile part(Index top, Index height, Index left, Index width) const {
        const Index down = by_columns ? 1 : stride, across = by_columns ? stride : 1;
        Tile part = *this;
        part.cells += top * down + left * across;
        part.rows = std::min(height, rows - top);
        part.columns = std::min(width, columns - left);
        part.probes += top;
        part.products += left;
        part.squares += left;
        part.below = top + 2 * height <= rows ? height * down : 0;
        return part;
    }

    Tile with_probes(Index first, Index last) const {
        Tile part = *this;
        part.probes += first * probe_stride;
        part.probe_count = last - first;
        part.products += first * product_stride;
        part.squares = first ? nullptr : squares;
        return part;
    }

    // Sum WIDTH columns that each lie together, while the next ones are fetched.
    template <int LANES, int PROBES, int WIDTH>
    INLINE void add_columns(Index left) const {
        using Each = Lanes<Sum, LANES>;
        typename Each::Vector sums[WIDTH][PROBES + 1] = {}, x[WIDTH], probe;
        const Index ahead = left + 2 * WIDTH <= columns ? WIDTH * stride : 0;
        const Index even = rows - rows % LANES;
        for (Index row = 0; row < even; row += LANES) {
            UNROLLED for (int w = 0; w < WIDTH; w++) {
                const Cell *cell = cells + (left + w) * stride + row;
                __builtin_prefetch(cell + ahead, 0, 2);
                Each::load(x[w], cell);
                sums[w][PROBES] += x[w] * x[w];
            }
            UNROLLED for (int p = 0; p < PROBES; p++) {
                Each::load(probe, probes + p * probe_stride + row);
                UNROLLED for (int w = 0; w < WIDTH; w++) sums[w][p] += x[w] * probe;
            }
        }
        Sum totals[WIDTH][PROBES + 1];
        UNROLLED for (int w = 0; w < WIDTH; w++) {
            UNROLLED for (int p = 0; p <= PROBES; p++) totals[w][p] = Each::total(sums[w][p]);
        }
        for (int w = 0; w < WIDTH; w++) {
            const Cell *column = cells + (left + w) * stride;
            for (Index row = even; row < rows; row++) {
                const Sum cell = column[row];
                UNROLLED for (int p = 0; p < PROBES; p++) {
                    totals[w][p] += cell * probes[p * probe_stride + row];
                }
                totals[w][PROBES] += cell * cell;
            }
            Sum *into = products + left + w;
            for (int p = 0; p < PROBES; p++) into[p * product_stride] += totals[w][p];
            if (squares) squares[left + w] += totals[w][PROBES];
        }
    }

    // Sum WIDTH vectors from each row, while the next rows are fetched.
    template <int LANES, int PROBES, int WIDTH>
    INLINE void add_rows(Index left) const {
        using Each = Lanes<Sum, LANES>;
        typename Each::Vector sums[WIDTH][PROBES + 1] = {}, x[WIDTH], total;
        for (Index row = 0; row < rows; row++) {
            UNROLLED for (int w = 0; w < WIDTH; w++) {
                const Cell *cell = cells + row * stride + left + w * LANES;
                __builtin_prefetch(cell + below, 0, 2);
                Each::load(x[w], cell);
                sums[w][PROBES] += x[w] * x[w];
            }
            UNROLLED for (int p = 0; p < PROBES; p++) {
                const Sum probe = probes[p * probe_stride + row];
                UNROLLED for (int w = 0; w < WIDTH; w++) sums[w][p] += x[w] * probe;
            }
        }
        UNROLLED for (int p = 0; p <= PROBES; p++) {
            if (p == PROBES && !squares) break;
            Sum *into = (p < PROBES ? products + p * product_stride : squares) + left;
            UNROLLED for (int w = 0; w < WIDTH; w++) {
                Each::load(total, into + w * LANES);
                total += sums[w][p];
                std::memcpy(into + w * LANES, &total, sizeof total);
            }
        }
    }
};

// Sum from column `left` on, in steps of WIDTH columns or vectors. Give the first one left over.
template <int LANES, int PROBES, int WIDTH>
struct Steps {
    template <class Part>
    static INLINE Index run(Part tile, Index left) {
        const Index step = tile.by_columns ? WIDTH : WIDTH * LANES;
        for (; left + step <= tile.columns; left += step) {
            if (tile.by_columns) {
                tile.template add_columns<LANES, PROBES, WIDTH>(left);
            } else {
                tile.template add_rows<LANES, PROBES, WIDTH>(left);
            }
        }
        return left;
    }
};

// An instruction set, for which `run<Loop>` compiles a loop. WIDTH × (MOST_PROBES + 1) sums, WIDTH
// cells and a probe fit its registers.
#define INSTRUCTION_SET(name, attribute, bytes, most_probes, width)                   \
    struct name {                                                                     \
        static constexpr int BYTES = bytes, MOST_PROBES = most_probes, WIDTH = width; \
        template <class Loop, class... Arguments>                                     \
        __attribute__((attribute)) static auto run(Arguments... arguments) {          \
            return Loop::run(arguments...);                                           \
        }                                                                             \
    }

// Sum a tile that has at most PROBES probes.
template <class Set, int PROBES, class Cell, class Sum>
void add_tile(const Tile<Cell, Sum> &tile) {
    if constexpr (PROBES > 1) {
        if (tile.probe_count < PROBES) return add_tile<Set, PROBES - 1>(tile);
    }
    constexpr int LANES = Set::BYTES / sizeof(Sum);
    const Index left = Set::template run<Steps<LANES, PROBES, Set::WIDTH>>(tile, 0);
    // The last few columns take one probe at a time, which keeps the code small.
    for (Index p = 0; left < tile.columns && p < PROBES; p++) {
        const Tile<Cell, Sum> one = tile.with_probes(p, p + 1);
        Set::template run<Steps<1, 1, 1>>(one, Set::template run<Steps<LANES, 1, 1>>(one, left));
    }
}

// Cut a matrix into tiles whose probes and sums stay in the core's cache. With more probes than the
// registers serve, a tile is read once for each group of them, so it must stay there too.
template <class Set, class Cell, class Sum>
void add_matrix(const Tile<Cell, Sum> &matrix) {
    // WIDE is a whole number of steps in each instruction set.
    constexpr Index TALL = 2048, LOW = 8, NARROW = 8 * Set::WIDTH, WIDE = 2112;
    const Index count = matrix.probe_count;
    const Index groups = (count + Set::MOST_PROBES - 1) / Set::MOST_PROBES;
    const Index height = matrix.by_columns ? TALL : LOW;
    const Index width = !matrix.by_columns ? WIDE : groups > 1 ? NARROW : matrix.columns;
    for (Index left = 0; left < matrix.columns; left += width) {
        for (Index top = 0; top < matrix.rows; top += height) {
            const Tile<Cell, Sum> tile = matrix.part(top, height, left, width);
            for (Index group = 0; group < groups; group++) {
                const Index first = count * group / groups, last = count * (group + 1) / groups;
                add_tile<Set, Set::MOST_PROBES>(tile.with_probes(first, last));
            }
        }
    }
}
