// The sums of squares, means and centred sums of products of short series, wherever they lie.

#include <cstdint>
#include <memory>
#include <vector>

#include "_kernel_loops.hpp"

// Sum a series, or its squares.
template <int LANES, bool SQUARED>
struct Total {
    static INLINE double run(const double *series, Index length) {
        using Each = Lanes<double, LANES>;
        typename Each::Vector sums[4] = {}, x;
        Index at = 0;
        for (; at + 4 * LANES <= length; at += 4 * LANES) {
            UNROLLED for (int part = 0; part < 4; part++) {
                Each::load(x, series + at + part * LANES);
                sums[part] += SQUARED ? x * x : x;
            }
        }
        double sum = Each::total((sums[0] + sums[1]) + (sums[2] + sums[3]));
        for (; at < length; at++) sum += SQUARED ? series[at] * series[at] : series[at];
        return sum;
    }
};

template <class Set>
double sum_squares(const double *series, Index length) {
    return Set::template run<Total<Set::BYTES / sizeof(double), true>>(series, length);
}

// Copy a series less its mean, and give the mean.
template <int LANES>
struct Centre {
    static INLINE double run(const double *series, Index length, double *into) {
        const double mean = Total<LANES, false>::run(series, length) / length;
        typename Lanes<double, LANES>::Vector x;
        Index at = 0;
        for (; at + LANES <= length; at += LANES) {
            Lanes<double, LANES>::load(x, series + at);
            x -= mean;
            std::memcpy(into + at, &x, sizeof x);
        }
        for (; at < length; at++) into[at] = series[at] - mean;
        return mean;
    }
};

// Fill `moments` with the k × k sums of products, and then the k means. Throws std::bad_alloc.
template <class Set>
void find_moments(const std::vector<const double *> &series, Index length, double *moments) {
    constexpr int LANES = Set::BYTES / sizeof(double);
    constexpr Index GROUP = Set::MOST_PROBES - Set::MOST_PROBES % Set::WIDTH;
    // Zeros pad the deviations to whole vectors and whole steps, and each vector is aligned.
    const Index count = series.size(), width = (count + Set::WIDTH - 1) / Set::WIDTH * Set::WIDTH;
    const Index stride = (length + LANES - 1) / LANES * LANES;
    const std::unique_ptr<double[]> space(new double[width * stride + LANES]);
    double *deviations = space.get(), *means = moments + count * count;
    deviations += -reinterpret_cast<std::uintptr_t>(deviations) % Set::BYTES / sizeof(double);
    for (Index each = 0; each < width; each++) {
        double *into = deviations + each * stride;
        if (each < count) {
            means[each] = Set::template run<Centre<LANES>>(series[each], length, into);
        }
        std::fill(into + (each < count ? length : 0), into + stride, 0.0);
    }
    // Each group of series is multiplied by itself and by those before it.
    std::vector<double> sums(count * width);
    Tile<double, double> all = {
        deviations, true, stride, 0, stride, deviations, count, stride, sums.data(), width, nullptr,
    };
    for (Index first = 0; first < count; first += GROUP) {
        all.columns = std::min(first + GROUP, width);
        add_tile<Set, Set::MOST_PROBES>(all.with_probes(first, std::min(first + GROUP, count)));
    }
    for (Index i = 0; i < count; i++) {
        for (Index j = 0; j <= i; j++) {
            moments[i * count + j] = moments[j * count + i] = sums[i * width + j];
        }
    }
}
