// Copies some of a matrix's columns into single precision, each less a centre.

#pragma once

#include "_kernel_loops.hpp"

// The copy lies as the matrix does. Strides count values, and indices rise.
template <class Cell>
struct Chosen {
    const Cell *cells;
    bool by_columns;
    Index rows, stride;
    const int *indices;
    const double *centres;
    Index count;
    float *copy;
};

template <int LANES>
struct CopyChosen {
    using Doubles = Lanes<double, LANES>;
    typedef typename Lanes<float, LANES>::Vector Singles;

    // Copy adjacent cells while as many others are fetched. STEP is 1, or 0 for one centre.
    template <int STEP, class Cell>
    static INLINE void copy(const Cell *cells, const Cell *next, const double *centres,
                            Index length, float *into) {
        typename Doubles::Vector x, centre = typename Doubles::Vector{} + centres[0];
        Index at = 0;
        for (; at + LANES <= length; at += LANES) {
            __builtin_prefetch(next + at, 0, 2);
            Doubles::load(x, cells + at);
            if (STEP) Doubles::load(centre, centres + at);
            const Singles singles = __builtin_convertvector(x - centre, Singles);
            std::memcpy(into + at, &singles, sizeof singles);
        }
        for (; at < length; at++) into[at] = cells[at] - centres[at * STEP];
    }

    template <class Cell>
    static INLINE void run(Chosen<Cell> chosen) {
        const auto [cells, by_columns, rows, stride, indices, centres, count, into] = chosen;
        if (by_columns) {
            for (Index at = 0; at < count; at++) {
                const Cell *next = cells + indices[std::min(at + 1, count - 1)] * stride;
                copy<0>(cells + indices[at] * stride, next, centres + at, rows, into + at * rows);
            }
            return;
        }
        // The processor cannot guess where the next rows lie, so they are asked for early.
        const Index ahead = std::max(Index(8), 48 / count), first = indices[0];
        const bool unbroken = indices[count - 1] - first == count - 1;
        for (Index row = 0; row < rows; row++) {
            const Cell *own = cells + row * stride;
            const Cell *next = row + ahead < rows ? own + ahead * stride : own;
            if (unbroken && count >= LANES) {
                copy<1>(own + first, next + first, centres, count, into + row * count);
                continue;
            }
            for (Index at = 0; at < count; at++) {
                __builtin_prefetch(next + indices[at], 0, 2);
                into[row * count + at] = own[indices[at]] - centres[at];
            }
        }
    }
};

template <class Set, class Cell>
void copy_chosen(Chosen<Cell> chosen) {
    Set::template run<CopyChosen<Set::BYTES / sizeof(double)>>(chosen);
}
