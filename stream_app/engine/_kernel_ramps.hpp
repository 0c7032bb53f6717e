// The loops for broken lines: a series' values at some ranks, and the sums of its ramps.
//
// A series has a ramp between each two neighbouring knots, which rises with it there. Ramps are
// never written out. Sums are in single precision, and none is of more than RUN values at once:
// the caller's bound on their rounding relies on that. Whatever allocates throws std::bad_alloc.

#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "_kernel_loops.hpp"

constexpr int KNOTS = 7, RAMPS = KNOTS - 1;
constexpr Index RUN = 496;  // whole vectors, and a count of them fits nine bits

// Copy a series less a centre into single precision. Give the largest size, or NaN.
template <int LANES>
struct Narrow {
    static INLINE float run(const double *series, Index length, double centre, float *into) {
        typedef typename Lanes<float, LANES>::Vector Singles;
        typename Lanes<double, LANES>::Vector x;
        Singles most[4] = {}, spoiled[4] = {};
        Index at = 0;
        for (; at + 4 * LANES <= length; at += 4 * LANES) {
            UNROLLED for (int part = 0; part < 4; part++) {
                Lanes<double, LANES>::load(x, series + at + part * LANES);
                const Singles single = __builtin_convertvector(x - centre, Singles);
                std::memcpy(into + at + part * LANES, &single, sizeof single);
                const Singles size = single > -single ? single : -single;
                most[part] = most[part] > size ? most[part] : size;
                spoiled[part] += single - single;
            }
        }
        float largest = 0, spoil = 0;
        for (int lane = 0; lane < 4 * LANES; lane++) {
            largest = std::max(largest, most[lane / LANES][lane % LANES]);
            spoil += spoiled[lane / LANES][lane % LANES];
        }
        for (; at < length; at++) {
            into[at] = series[at] - centre;
            largest = std::max(largest, std::fabs(into[at]));
            spoil += into[at] - into[at];
        }
        return largest + spoil;
    }
};

// Number buckets in the values' order, by their sign, their exponent and their leading bits.
template <int LANES>
struct Buckets {
    static INLINE void run(const float *values, Index length, int shift, int top, int half,
                           std::int32_t *into) {
        Index at = 0;
        for (; at + LANES <= length; at += LANES) {
            typename Lanes<std::int32_t, LANES>::Vector bits, size;
            std::memcpy(&bits, values + at, sizeof bits);
            size = ((bits & 0x7fffffff) >> shift) - (top + 1 - half);
            size = ((size & ~(size >> 31)) ^ (bits >> 31)) + half;
            std::memcpy(into + at, &size, sizeof size);
        }
        if constexpr (LANES > 1) {
            Buckets<1>::run(values + at, length - at, shift, top, half, into + at);
        }
    }
};

// Finds values by rank with no sort: it chains the rows of each bucket, and then looks only into
// the buckets that hold a wanted rank.
class Ranker {
    struct Bucket {
        std::int32_t count, last;
    };
    static constexpr int OCTAVES = 16;
    int bits = 2;  // of the fraction, that tell buckets apart
    std::vector<Bucket> buckets;
    std::vector<std::int32_t> chain;
    std::vector<double> members;

   public:
    explicit Ranker(Index length) : chain(length), members(length) {
        while (bits < 9 && Index(256) << bits < length) bits++;
        buckets.resize(2 * OCTAVES << bits);
    }

    // `ranks` must not fall. `next` is a series of the same length that is worth fetching.
    template <class Set>
    void find(const double *series, const double *next, double centre, float *singles,
              const std::vector<Index> &ranks, double *found) {
        const Index length = chain.size();
        const float largest =
            Set::template run<Narrow<Set::BYTES / 8>>(series, length, centre, singles);
        if (std::isnan(largest)) return std::fill(found, found + ranks.size(), double(NAN));
        std::int32_t top, *links = chain.data();
        std::memcpy(&top, &largest, sizeof top);
        Set::template run<Buckets<Set::BYTES / 4>>(singles, length, 23 - bits, top >> (23 - bits),
                                                   OCTAVES << bits, links);
        Bucket *bucket = buckets.data();
        std::memset(bucket, 0, buckets.size() * sizeof(Bucket));
        const auto link = [=](Index row, Index number) {
            Bucket &own = bucket[number];
            links[row] = own.last;
            own = {own.count + 1, std::int32_t(row)};
        };
        Index row = 0;
        for (; row + 8 <= length; row += 8) {
            __builtin_prefetch(next + row, 0, 2);
            // A load may have to wait for the address of each earlier store, so these go first.
            std::int32_t numbers[8];
            UNROLLED for (int part = 0; part < 8; part++) numbers[part] = links[row + part];
            UNROLLED for (int part = 0; part < 8; part++) link(row + part, numbers[part]);
        }
        for (; row < length; row++) link(row, links[row]);

        Index before = 0;
        for (std::size_t wanted = 0; wanted < ranks.size(); before += bucket++->count) {
            while (before + bucket->count <= ranks[wanted]) before += bucket++->count;
            double *const first = members.data(), *const end = first + bucket->count;
            bool alike = true;
            row = bucket->last;
            for (double *member = first; member < end; member++, row = links[row]) {
                *member = series[row];
                alike &= *member == *first;
            }
            for (; wanted < ranks.size() && ranks[wanted] < before + bucket->count; wanted++) {
                if (!alike) std::nth_element(first, first + ranks[wanted] - before, end);
                found[wanted] = first[ranks[wanted] - before];
            }
        }
    }
};

// Add a probe's product with each ramp and the series, and the weights' with the series' square.
template <int LANES>
struct ProbedRamps {
    static INLINE void run(const float *series, const float *probe, const float *weights,
                           Index length, const float *knots, double *into) {
        using Each = Lanes<float, LANES>;
        typedef typename Each::Vector Vector;
        Vector limits[KNOTS], x, weight;
        UNROLLED for (int k = 0; k < KNOTS; k++) limits[k] = Vector{} + knots[k];
        const Index even = length - length % LANES;
        for (Index at = 0; at < even;) {
            Vector sums[RAMPS + 2] = {};
            for (const Index stop = std::min(at + RUN, even); at < stop; at += LANES) {
                Each::load(x, series + at);
                Each::load(weight, probe + at);
                Vector low = limits[0] < x ? limits[0] : x;
                UNROLLED for (int k = 1; k < KNOTS; k++) {
                    const Vector high = limits[k] < x ? limits[k] : x;
                    sums[k - 1] += (high - low) * weight;
                    low = high;
                }
                sums[RAMPS] += weight * x;
                Each::load(weight, weights + at);
                sums[RAMPS + 1] += weight * x * x;
            }
            UNROLLED for (int k = 0; k < RAMPS + 2; k++) into[k] += Each::total(sums[k]);
        }
        if constexpr (LANES > 1) {
            ProbedRamps<1>::run(series + even, probe + even, weights + even, length - even, knots,
                                into);
        }
    }
};

// A run of rows, each with its weight and its probes, which lie together.
struct ProbedRows {
    const float *probes, *weights;
    Index rows, width;
};

// Stretch s lies above knot s, up to any next one. There ramp s is t, the series less that knot,
// and the others are level. So a row adds to two sums for each probe, not to one for each ramp.
struct StretchSums {
    std::vector<float> probed;      // for each stretch: the probes' sums, and their products with t
    double moments[KNOTS][3] = {};  // the weights' products with 1, t and t²

    explicit StretchSums(Index width) : probed(2 * KNOTS * width) {}
};

template <int LANES>
struct AddStretches {
    using Each = Lanes<float, LANES>;
    typedef typename Each::Vector Vector;
    // Twice as many sums, with t and a probe, fit the registers.
    static constexpr int MOST = 6;
    static constexpr Index LIST = 64;  // A list takes the room of nine shifts.

    static INLINE void run(const float *series, const float *knots, ProbedRows run,
                           StretchSums *sums) {
        // Each stretch has a list of rows, and a last list takes those below all of the knots. The
        // lists' lengths share one register, which is far quicker than counting in memory.
        std::uint32_t shifts[RUN];
        std::uint16_t members[64 * LIST];
        Index row = 0;
        for (; row + LANES <= run.rows; row += LANES) {
            shifts_of<LANES>(series + row, knots, shifts + row);
        }
        for (; row < run.rows; row++) shifts_of<1>(series + row, knots, shifts + row);
        std::uint64_t lengths = 0;
        const auto list = [&](Index row, std::uint32_t shift) __attribute__((always_inline)) {
            members[shift * LIST + (lengths >> shift & 511)] = row;
            lengths += std::uint64_t(1) << shift;
        };
        for (row = 0; row + 8 <= run.rows; row += 8) {
            std::uint32_t own[8];  // loaded first, as in Ranker
            UNROLLED for (int part = 0; part < 8; part++) own[part] = shifts[row + part];
            UNROLLED for (int part = 0; part < 8; part++) list(row + part, own[part]);
        }
        for (; row < run.rows; row++) list(row, shifts[row]);

        const Index vectors = run.width / LANES, groups = (vectors + MOST - 1) / MOST;
        for (Index group = 0; group < groups; group++) {
            const Index first = vectors * group / groups, last = vectors * (group + 1) / groups;
            for (int s = 0; s < KNOTS; s++) {
                const int shift = 9 * (RAMPS - s);
                const Stretch stretch = {
                    series, knots[s], members + shift * LIST, Index(lengths >> shift & 511),
                };
                float *into = sums->probed.data() + 2 * s * run.width + first * LANES;
                const float *probes = run.probes + first * LANES;
                if (group) {
                    add<MOST, false>(last - first, stretch, run, probes, into, nullptr);
                } else {
                    add<MOST, true>(last - first, stretch, run, probes, into, sums->moments[s]);
                }
            }
        }
    }

    // Give each value nine for each knot that it is not above.
    template <int COUNT>
    static INLINE void shifts_of(const float *values, const float *knots, std::uint32_t *into) {
        typename Lanes<std::int32_t, COUNT>::Vector above = {};
        typename Lanes<float, COUNT>::Vector x;
        std::memcpy(&x, values, sizeof x);
        UNROLLED for (int k = 0; k < KNOTS; k++) above -= x > knots[k];
        above = 9 * KNOTS - (above << 3) - above;
        std::memcpy(into, &above, sizeof above);
    }

    struct Stretch {
        const float *series, start;
        const std::uint16_t *members;
        Index count;
    };

    template <int VECTORS, bool WEIGHS>
    static INLINE void add(Index vectors, const Stretch &stretch, const ProbedRows &run,
                           const float *probes, float *into, double *moments) {
        if constexpr (VECTORS > 1) {
            if (vectors < VECTORS) {
                return add<VECTORS - 1, WEIGHS>(vectors, stretch, run, probes, into, moments);
            }
        }
        Vector sums[2][VECTORS] = {}, probe;
        float mass = 0, first = 0, second = 0;
        for (Index member = 0; member < stretch.count; member++) {
            const Index row = stretch.members[member];
            const float t = stretch.series[row] - stretch.start;
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                Each::load(probe, probes + row * run.width + v * LANES);
                sums[0][v] += probe;
                sums[1][v] += probe * t;
            }
            if constexpr (WEIGHS) {
                const float weighted = run.weights[row] * t;
                mass += run.weights[row], first += weighted, second += weighted * t;
            }
        }
        UNROLLED for (int v = 0; v < 2 * VECTORS; v++) {
            float *total = into + v / VECTORS * run.width + v % VECTORS * LANES;
            Each::load(probe, total);
            probe += sums[v / VECTORS][v % VECTORS];
            std::memcpy(total, &probe, sizeof probe);
        }
        if constexpr (WEIGHS) moments[0] += mass, moments[1] += first, moments[2] += second;
    }
};

// Turn the stretches' sums into the ramps' products with the probes, and with each other.
template <int LANES>
struct JoinStretches {
    static INLINE void run(const StretchSums *sums, const float *knots, Index width,
                           float *products, double *gram) {
        using Each = Lanes<float, LANES>;
        for (Index at = 0; at < width; at += LANES) {
            typename Each::Vector above = {}, part;
            UNROLLED for (int s = RAMPS - 1; s >= 0; s--) {
                Each::load(part, sums->probed.data() + (2 * s + 2) * width + at);
                above += part;
                Each::load(part, sums->probed.data() + (2 * s + 1) * width + at);
                part += above * (knots[s + 1] - knots[s]);
                std::memcpy(products + s * width + at, &part, sizeof part);
            }
        }
        double above = 0;
        for (int s = RAMPS - 1; s >= 0; s--) {
            above += sums->moments[s + 1][0];
            const double *own = sums->moments[s], height = knots[s + 1] - knots[s];
            gram[s * RAMPS + s] = own[2] + height * height * above;
            for (int lower = 0; lower < s; lower++) {
                gram[s * RAMPS + lower] = gram[lower * RAMPS + s] =
                    (knots[lower + 1] - knots[lower]) * (own[1] + height * above);
            }
        }
    }
};

// Series, one after another, and KNOTS knots for each.
struct Curves {
    const float *series, *knots;
    Index count, stride;
};

// A few series share each run of the probes, which stays in the core's cache meanwhile.
template <class Set>
void find_ramp_products(Curves curves, ProbedRows all, float *products, double *grams) {
    constexpr int LANES = std::min(Set::BYTES, 32) / sizeof(float);
    constexpr Index SHARING = 16;
    for (Index first = 0; first < curves.count; first += SHARING) {
        const Index last = std::min(first + SHARING, curves.count);
        std::vector<StretchSums> sums(last - first, StretchSums(all.width));
        for (Index top = 0; top < all.rows; top += RUN) {
            const ProbedRows run = {
                all.probes + top * all.width,
                all.weights + top,
                std::min(RUN, all.rows - top),
                all.width,
            };
            for (Index at = first; at < last; at++) {
                const float *own = curves.series + at * curves.stride + top;
                const float *next = at + 1 < last ? own + curves.stride : own;
                for (Index row = 0; row < run.rows; row += 16) __builtin_prefetch(next + row, 0, 2);
                Set::template run<AddStretches<LANES>>(own, curves.knots + at * KNOTS, run,
                                                       &sums[at - first]);
            }
        }
        for (Index at = first; at < last; at++) {
            Set::template run<JoinStretches<LANES>>(&sums[at - first], curves.knots + at * KNOTS,
                                                    all.width, products + at * RAMPS * all.width,
                                                    grams + at * RAMPS * RAMPS);
        }
    }
}

template <class Set>
void add_probed_ramps(Curves curves, ProbedRows all, double *sums) {
    for (Index at = 0; at < curves.count; at++) {
        Set::template run<ProbedRamps<Set::BYTES / sizeof(float)>>(
            curves.series + at * curves.stride, all.probes, all.weights, all.rows,
            curves.knots + at * KNOTS, sums + at * (RAMPS + 2));
    }
}
