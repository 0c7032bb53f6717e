// The Python face of the kernel: it checks the arrays, and picks the loops for this processor.
// `_kernel.pyi` describes it.

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <new>
#include <vector>

#include "_kernel_columns.hpp"
#include "_kernel_loops.hpp"
#include "_kernel_moments.hpp"
#include "_kernel_ramps.hpp"

namespace {

// An array's buffer, held until the call ends.
struct Array : Py_buffer {
    Array() : Py_buffer() {}
    Array(const Array &) = delete;
    ~Array() { PyBuffer_Release(this); }

    bool open(PyObject *array, int flags) { return PyObject_GetBuffer(array, this, flags) == 0; }

    bool holds(const char *type, int axes) const {
        return ndim == axes && std::strcmp(format, type) == 0 &&
               reinterpret_cast<std::uintptr_t>(buf) % itemsize == 0;
    }

    bool is_matrix_of(const char *type) const {
        return holds(type, 2) && strides[0] % itemsize == 0 && strides[1] % itemsize == 0;
    }

    bool adjacent_along(int axis) const { return shape[axis] < 2 || strides[axis] == itemsize; }
    Index step(int axis) const { return strides[axis] / itemsize; }

    bool is_packed(const char *type, std::initializer_list<Index> lengths, char order = 'C') const {
        return holds(type, lengths.size()) && std::equal(lengths.begin(), lengths.end(), shape) &&
               PyBuffer_IsContiguous(this, order);
    }

    // Whether it is a stack of series that each lie together.
    bool is_series_of(const char *type) const { return is_matrix_of(type) && adjacent_along(1); }

    template <class Cell>
    Cell *cells() const { return static_cast<Cell *>(buf); }
};

template <class Set, class Cell, class Sum>
void add_typed(const Array &probes, const Array &matrix, const Array &sums) {
    const bool by_columns = matrix.adjacent_along(0);
    Sum *products = static_cast<Sum *>(sums.buf);
    add_matrix<Set>(Tile<Cell, Sum>{
        static_cast<const Cell *>(matrix.buf),
        by_columns,
        matrix.shape[0],
        matrix.shape[1],
        matrix.step(by_columns ? 1 : 0),
        static_cast<const Sum *>(probes.buf),
        probes.shape[0],
        probes.step(0),
        products,
        sums.step(0),
        products + probes.shape[0] * sums.step(0),
    });
}

template <class Set>
void add_with(const Array &probes, const Array &matrix, const Array &sums) {
    if (sums.is_matrix_of("f")) return add_typed<Set, float, float>(probes, matrix, sums);
    if (matrix.is_matrix_of("f")) return add_typed<Set, float, double>(probes, matrix, sums);
    add_typed<Set, double, double>(probes, matrix, sums);
}

template <class Set, class Cell>
void copy_typed(const Array &matrix, const Array &indices, const Array &centres,
                const Array &copy) {
    const bool by_columns = matrix.adjacent_along(0);
    copy_chosen<Set>(Chosen<Cell>{
        matrix.cells<Cell>(),
        by_columns,
        matrix.shape[0],
        matrix.step(by_columns ? 1 : 0),
        indices.cells<int>(),
        centres.cells<double>(),
        indices.shape[0],
        copy.cells<float>(),
    });
}

template <class Set>
void copy_with(const Array &matrix, const Array &indices, const Array &centres, const Array &copy) {
    if (matrix.is_matrix_of("f")) return copy_typed<Set, float>(matrix, indices, centres, copy);
    copy_typed<Set, double>(matrix, indices, centres, copy);
}

INSTRUCTION_SET(Baseline, noinline, 16, 4, 2);
#ifdef __x86_64__
INSTRUCTION_SET(Avx2, target("avx2,fma"), 32, 5, 2);
INSTRUCTION_SET(Avx512, target("avx512f,fma"), 64, 8, 3);
#endif

struct Loops {
    void (*add_sums)(const Array &, const Array &, const Array &);
    void (*find_moments)(const std::vector<const double *> &, Index, double *);
    double (*sum_squares)(const double *, Index);
    decltype(&Ranker::find<Baseline>) find_ranked;
    void (*add_probed_ramps)(Curves, ProbedRows, double *);
    void (*find_ramp_products)(Curves, ProbedRows, float *, double *);
    void (*copy_columns)(const Array &, const Array &, const Array &, const Array &);
};

template <class Set>
constexpr Loops LOOPS = {
    add_with<Set>,      find_moments<Set>,     sum_squares<Set>,
    &Ranker::find<Set>, add_probed_ramps<Set>, find_ramp_products<Set>,
    copy_with<Set>,
};

// Give the loops for vectors of so many bytes, or null if this processor cannot run them.
const Loops *loops_for(int bytes) {
#ifdef __x86_64__
    if (bytes == 64 && __builtin_cpu_supports("avx512f")) return &LOOPS<Avx512>;
    if (bytes == 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        return &LOOPS<Avx2>;
    }
#endif
    return bytes == 16 ? &LOOPS<Baseline> : nullptr;
}

PyObject *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return nullptr;
}

// Give the reason why the loops cannot read or write these arrays, or null if they can.
const char *fault(const Array &probes, const Array &matrix, const Array &sums) {
    const bool single = matrix.is_matrix_of("f");
    if (!(single || matrix.is_matrix_of("d")) ||
        !(matrix.adjacent_along(0) || matrix.adjacent_along(1))) {
        return "the matrix must hold aligned floats, in contiguous rows or columns";
    }
    const char *type = single && sums.is_matrix_of("f") ? "f" : "d";
    if (!probes.is_matrix_of(type) || !sums.is_matrix_of(type) || !probes.adjacent_along(1) ||
        !sums.adjacent_along(1)) {
        return "probes and sums must both be float64 or of the matrix's type, in contiguous rows";
    }
    if (probes.shape[0] < 1 || probes.shape[1] != matrix.shape[0] ||
        sums.shape[0] != probes.shape[0] + 1 || sums.shape[1] != matrix.shape[1]) {
        return "the shapes must be (k, n), (n, p) and (k + 1, p), with k at least 1";
    }
    return nullptr;
}

PyObject *add_sums(PyObject *, PyObject *arguments) {
    PyObject *given[3];
    int bytes;
    Array probes, matrix, sums;
    if (!PyArg_ParseTuple(arguments, "OOOi", &given[0], &given[1], &given[2], &bytes) ||
        !probes.open(given[0], PyBUF_RECORDS_RO) || !matrix.open(given[1], PyBUF_RECORDS_RO) ||
        !sums.open(given[2], PyBUF_RECORDS)) {
        return nullptr;
    }
    const Loops *loops = loops_for(bytes);
    if (!loops) return refuse("no vectors of that size run here");
    if (const char *reason = fault(probes, matrix, sums)) return refuse(reason);
    Py_BEGIN_ALLOW_THREADS
    loops->add_sums(probes, matrix, sums);
    Py_END_ALLOW_THREADS
    // The headers of Python 3.12 and later would leave out the reference that 3.11 needs.
    return Py_NewRef(Py_None);
}

PyObject *fill_moments(PyObject *, PyObject *arguments) try {
    PyObject *all, *given;
    Index start, stop;
    int bytes;
    Array moments;
    PyTypeObject *tuple = &PyTuple_Type;
    if (!PyArg_ParseTuple(arguments, "O!nnOi", tuple, &all, &start, &stop, &given, &bytes) ||
        !moments.open(given, PyBUF_RECORDS | PyBUF_C_CONTIGUOUS)) {
        return nullptr;
    }
    const Loops *loops = loops_for(bytes);
    const Index count = PyTuple_Size(all);
    if (!loops) return refuse("no vectors of that size run here");
    if (!moments.holds("d", 2) || moments.shape[0] != count + 1 || moments.shape[1] != count) {
        return refuse("the moments of k series must be float64, of shape (k + 1, k)");
    }
    std::vector<Array> arrays(count);
    std::vector<const double *> series(count);
    for (Index each = 0; each < count; each++) {
        Array &array = arrays[each];
        if (!array.open(PyTuple_GetItem(all, each), PyBUF_RECORDS_RO)) return nullptr;
        if (!array.holds("d", 1) || !array.adjacent_along(0)) return Py_NewRef(Py_False);
        if (start < 0 || start >= stop || stop > array.shape[0]) {
            return refuse("start and stop must mark at least one value in each series");
        }
        series[each] = static_cast<const double *>(array.buf) + start;
    }
    if (count) loops->find_moments(series, stop - start, static_cast<double *>(moments.buf));
    return Py_NewRef(Py_True);
} catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
}

constexpr const char *MISFIT =
    "the arrays must have the documented types and shapes, and be contiguous";

// Open a call's arrays, of which those from `written` on must be writable. The last argument is
// the size of the vectors. Give the loops for it, or null with an error set.
template <Index COUNT>
const Loops *opened(PyObject *arguments, Array (&arrays)[COUNT], Index written) {
    if (PyTuple_Size(arguments) != COUNT + 1) {
        PyErr_Format(PyExc_TypeError, "it takes %zd arguments", COUNT + 1);
        return nullptr;
    }
    for (Index at = 0; at < COUNT; at++) {
        const int flags = at < written ? PyBUF_RECORDS_RO : PyBUF_RECORDS;
        if (!arrays[at].open(PyTuple_GetItem(arguments, at), flags)) return nullptr;
    }
    const Loops *loops = loops_for(PyLong_AsLong(PyTuple_GetItem(arguments, COUNT)));
    if (!loops) refuse("no vectors of that size run here");
    return loops;
}

// Let other threads run until the scope ends, even by an exception.
struct Unlocked {
    PyThreadState *const state = PyEval_SaveThread();
    ~Unlocked() { PyEval_RestoreThread(state); }
};

PyObject *fill_ranked(PyObject *, PyObject *arguments) try {
    Array arrays[5];
    const Loops *loops = opened(arguments, arrays, 3);
    if (!loops) return nullptr;
    const auto &[series, centres, wanted, singles, found] = arrays;
    if (!series.is_series_of("d") || !wanted.holds("i", 1) ||
        !wanted.is_packed("i", {wanted.shape[0]}) || !centres.is_packed("d", {series.shape[0]}) ||
        !singles.is_packed("f", {series.shape[0], series.shape[1]}) ||
        !found.is_packed("d", {series.shape[0], wanted.shape[0]})) {
        return refuse(MISFIT);
    }
    const Index count = series.shape[0], rows = series.shape[1];
    const std::vector<Index> ranks(wanted.cells<int>(), wanted.cells<int>() + wanted.shape[0]);
    if (ranks.empty() || !std::is_sorted(ranks.begin(), ranks.end()) || ranks.front() < 0 ||
        ranks.back() >= rows || rows > INT32_MAX) {
        return refuse("the ranks must be in order, and within the series");
    }
    {
        Unlocked unlocked;
        Ranker ranker(rows);
        for (Index at = 0; at < count; at++) {
            const double *own = series.cells<double>() + at * series.step(0);
            (ranker.*loops->find_ranked)(
                own, at + 1 < count ? own + series.step(0) : own, centres.cells<double>()[at],
                singles.cells<float>() + at * rows, ranks,
                found.cells<double>() + at * ranks.size());
        }
    }
    return Py_NewRef(Py_None);
} catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
}

PyObject *fill_columns(PyObject *, PyObject *arguments) {
    Array arrays[4];
    const Loops *loops = opened(arguments, arrays, 3);
    if (!loops) return nullptr;
    const auto &[matrix, indices, centres, copy] = arrays;
    const Index count = indices.ndim == 1 ? indices.shape[0] : 0;
    if (!(matrix.is_matrix_of("f") || matrix.is_matrix_of("d")) ||
        !(matrix.adjacent_along(0) || matrix.adjacent_along(1)) ||
        !indices.is_packed("i", {count}) || !centres.is_packed("d", {count}) ||
        !copy.is_packed("f", {matrix.shape[0], count}, matrix.adjacent_along(0) ? 'F' : 'C')) {
        return refuse(MISFIT);
    }
    const int *first = indices.cells<int>(), *end = first + count;
    if (!count || *first < 0 || end[-1] >= matrix.shape[1] ||
        std::adjacent_find(first, end, std::greater_equal<int>()) != end) {
        return refuse("the indices must rise, and lie within the matrix");
    }
    {
        Unlocked unlocked;
        loops->copy_columns(matrix, indices, centres, copy);
    }
    return Py_NewRef(Py_None);
}

bool are_curves(const Array &series, const Array &knots) {
    return series.is_series_of("f") && knots.is_packed("f", {series.shape[0], KNOTS});
}

Curves curves_of(const Array &series, const Array &knots) {
    return {series.cells<float>(), knots.cells<float>(), series.shape[0], series.step(0)};
}

PyObject *add_ramp_sums(PyObject *, PyObject *arguments) {
    Array arrays[5];
    const Loops *loops = opened(arguments, arrays, 4);
    if (!loops) return nullptr;
    const auto &[series, knots, probe, weights, sums] = arrays;
    if (!are_curves(series, knots) || !probe.is_packed("f", {series.shape[1]}) ||
        !weights.is_packed("f", {series.shape[1]}) ||
        !sums.is_packed("d", {series.shape[0], RAMPS + 2})) {
        return refuse(MISFIT);
    }
    const ProbedRows rows = {probe.cells<float>(), weights.cells<float>(), series.shape[1], 1};
    {
        Unlocked unlocked;
        loops->add_probed_ramps(curves_of(series, knots), rows, sums.cells<double>());
    }
    return Py_NewRef(Py_None);
}

PyObject *fill_ramp_products(PyObject *, PyObject *arguments) try {
    Array arrays[6];
    const Loops *loops = opened(arguments, arrays, 4);
    if (!loops) return nullptr;
    const auto &[series, knots, probes, weights, products, grams] = arrays;
    const Index width = probes.ndim == 2 ? probes.shape[1] : 0;
    if (!are_curves(series, knots) || !width || width % 8 ||
        !probes.is_packed("f", {series.shape[1], width}) ||
        !weights.is_packed("f", {series.shape[1]}) ||
        !products.is_packed("f", {series.shape[0], RAMPS, width}) ||
        !grams.is_packed("d", {series.shape[0], RAMPS, RAMPS})) {
        return refuse(MISFIT);
    }
    const ProbedRows rows = {probes.cells<float>(), weights.cells<float>(), series.shape[1], width};
    {
        Unlocked unlocked;
        loops->find_ramp_products(curves_of(series, knots), rows, products.cells<float>(),
                                  grams.cells<double>());
    }
    return Py_NewRef(Py_None);
} catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
}

int widest() { return loops_for(64) ? 64 : loops_for(32) ? 32 : 16; }

PyObject *squares(PyObject *, PyObject *given) {
    Array array;
    if (!array.open(given, PyBUF_RECORDS_RO)) return nullptr;
    if (!array.holds("d", 1) || !array.adjacent_along(0)) return Py_NewRef(Py_None);
    const double *series = static_cast<const double *>(array.buf);
    return PyFloat_FromDouble(loops_for(widest())->sum_squares(series, array.shape[0]));
}

int add_constants(PyObject *module) {
    return PyModule_AddIntConstant(module, "VECTOR_BYTES", widest());
}

PyMethodDef methods[] = {
    {"add_sums", add_sums, METH_VARARGS, nullptr},
    {"fill_moments", fill_moments, METH_VARARGS, nullptr},
    {"fill_columns", fill_columns, METH_VARARGS, nullptr},
    {"fill_ranked", fill_ranked, METH_VARARGS, nullptr},
    {"add_ramp_sums", add_ramp_sums, METH_VARARGS, nullptr},
    {"fill_ramp_products", fill_ramp_products, METH_VARARGS, nullptr},
    {"squares", squares, METH_O, nullptr},
    {},
};
PyModuleDef_Slot steps[] = {{Py_mod_exec, reinterpret_cast<void *>(add_constants)}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_kernel", nullptr, 0, methods, steps, nullptr, nullptr, nullptr,
};

}  // namespace

PyMODINIT_FUNC PyInit__kernel() { return PyModuleDef_Init(&definition); }
