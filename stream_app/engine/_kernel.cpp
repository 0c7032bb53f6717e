// The Python face of the kernel: it checks the arrays, and picks the loops for this processor.
// `_kernel.pyi` describes it, and `products.py` is its only caller.

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <cstdint>

#include "_kernel_loops.hpp"

namespace {

// An array's buffer, held until the call ends.
struct Array : Py_buffer {
    Array() : Py_buffer() {}
    ~Array() { PyBuffer_Release(this); }

    bool open(PyObject *array, int flags) { return PyObject_GetBuffer(array, this, flags) == 0; }

    bool is_matrix_of(const char *type) const {
        return ndim == 2 && std::strcmp(format, type) == 0 &&
               reinterpret_cast<std::uintptr_t>(buf) % itemsize == 0 &&
               strides[0] % itemsize == 0 && strides[1] % itemsize == 0;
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

using Loops = void (*)(const Array &, const Array &, const Array &);

// Give the loops for vectors of so many bytes, or null if this processor cannot run them.
Loops loops_for(int bytes) {
#ifdef __x86_64__
    if (bytes == 64 && __builtin_cpu_supports("avx512f")) return add_with<Avx512>;
    if (bytes == 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        return add_with<Avx2>;
    }
#endif
    if (bytes == 16) return add_with<Baseline>;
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
    const Loops loops = loops_for(bytes);
    const char *reason = loops ? fault(probes, matrix, sums) : "no vectors of that size run here";
    if (reason) {
        PyErr_SetString(PyExc_ValueError, reason);
        return nullptr;
    }
    Py_BEGIN_ALLOW_THREADS
    loops(probes, matrix, sums);
    Py_END_ALLOW_THREADS
    // The headers of Python 3.12 and later would leave out the reference that 3.11 needs.
    return Py_NewRef(Py_None);
}

int add_constants(PyObject *module) {
    const int bytes = loops_for(64) ? 64 : loops_for(32) ? 32 : 16;
    return PyModule_AddIntConstant(module, "VECTOR_BYTES", bytes);
}

PyMethodDef methods[] = {{"add_sums", add_sums, METH_VARARGS, nullptr}, {}};
PyModuleDef_Slot steps[] = {{Py_mod_exec, reinterpret_cast<void *>(add_constants)}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_kernel", nullptr, 0, methods, steps, nullptr, nullptr, nullptr,
};

}  // namespace

PyMODINIT_FUNC PyInit__kernel() { return PyModuleDef_Init(&definition); }
