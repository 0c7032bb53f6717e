// The Python face of the kernel: it checks the arrays, and picks the loops for this processor.
// `_kernel.pyi` describes it.

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <cstdint>
#include <new>
#include <vector>

#include "_kernel_loops.hpp"
#include "_kernel_moments.hpp"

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

INSTRUCTION_SET(Baseline, noinline, 16, 4, 2);
#ifdef __x86_64__
INSTRUCTION_SET(Avx2, target("avx2,fma"), 32, 5, 2);
INSTRUCTION_SET(Avx512, target("avx512f,fma"), 64, 8, 3);
#endif

struct Loops {
    void (*add_sums)(const Array &, const Array &, const Array &);
    void (*find_moments)(const std::vector<const double *> &, Index, double *);
    double (*sum_squares)(const double *, Index);
};

template <class Set>
constexpr Loops LOOPS = {add_with<Set>, find_moments<Set>, sum_squares<Set>};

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
    {"squares", squares, METH_O, nullptr},
    {},
};
PyModuleDef_Slot steps[] = {{Py_mod_exec, reinterpret_cast<void *>(add_constants)}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_kernel", nullptr, 0, methods, steps, nullptr, nullptr, nullptr,
};

}  // namespace

PyMODINIT_FUNC PyInit__kernel() { return PyModuleDef_Init(&definition); }
