// The machine code that CuPy's extensions call in place of NVIDIA's libraries.
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

// ---- Calls from C into Python. All their arguments are integers or pointers. ----

struct PyObject;
extern "C" {  // Python's stable ABI, so that its headers are not needed
extern PyObject _Py_NoneStruct;
int Py_IsInitialized(), PyGILState_Ensure(), PyTuple_SetItem(PyObject*, long, PyObject*);
void PyGILState_Release(int), Py_IncRef(PyObject*), Py_DecRef(PyObject*);
void PyErr_WriteUnraisable(PyObject*);
PyObject *PyTuple_New(long), *PyLong_FromLong(long), *PyObject_CallObject(PyObject*, PyObject*);
long PyLong_AsLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
}

namespace {

// Kinds, the result's first: O for an object, i and u for 32 bits, l for 64, f for a float.
struct Handler { PyObject* function; char kinds[16]; };
constexpr int MAX_HANDLERS = 256;
Handler handlers[MAX_HANDLERS];
int n_handlers;
PyObject* algorithm;

PyObject* call(PyObject* function, const char* kinds, const long* values) {
  PyObject* arguments = PyTuple_New(strlen(kinds));
  for (int i = 0; kinds[i]; i++) {
    long value = kinds[i] == 'i' ? int(values[i]) : kinds[i] == 'u' ? unsigned(values[i]) + 0L : values[i];
    if (kinds[i] == 'O') Py_IncRef((PyObject*)value);
    PyTuple_SetItem(arguments, i, kinds[i] == 'O' ? (PyObject*)value : PyLong_FromLong(value));
  }
  PyObject* result = PyObject_CallObject(function, arguments);
  Py_DecRef(arguments);
  return result;
}

// Cython reads the result from the one of the two registers that its signature names.
struct Result { long integer; float real; };

Result forward(const Handler& handler, const long* values) {
  char kind = handler.kinds[0];
  if (!Py_IsInitialized()) {  // destructors at exit
    if (kind == 'O') Py_IncRef(&_Py_NoneStruct);
    return {kind == 'O' ? (long)&_Py_NoneStruct : 0, 0};
  }
  int state = PyGILState_Ensure();
  PyObject* object = call(handler.function, handler.kinds + 1, values);
  Result result = {kind == 'O' ? (long)object : kind == 'l' ? 0 : -1, 0};  // or Cython's sign of an error
  if (object && kind != 'O') {
    if (kind == 'f') result.real = PyFloat_AsDouble(object);
    else result.integer = PyLong_AsLong(object);
    Py_DecRef(object);
  }
  PyGILState_Release(state);
  return result;
}

template <int I>
Result entry(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {
  long values[] = {a, b, c, d, e, f, g, h, i, j, k};
  return forward(handlers[I], values);
}

template <int... I> void* entry_of(int index, std::integer_sequence<int, I...>) {
  void* entries[] = {(void*)entry<I>...};
  return entries[index];
}

template <class... A> void run_algorithm(const char* name, A... arguments) {
  long values[] = {(long)name, (long)arguments...};
  char kinds[sizeof...(A) + 2] = {};
  memset(kinds, 'l', sizeof...(A) + 1);
  int state = PyGILState_Ensure();
  if (PyObject* result = call(algorithm, kinds, values)) Py_DecRef(result);
  else PyErr_WriteUnraisable(algorithm);
  PyGILState_Release(state);
}

}  // namespace

extern "C" void* softgpu_entry(PyObject* function, const char* kinds) {
  if (n_handlers == MAX_HANDLERS) abort();
  Py_IncRef(handlers[n_handlers].function = function);
  strcpy(handlers[n_handlers].kinds, kinds);
  return entry_of(n_handlers++, std::make_integer_sequence<int, MAX_HANDLERS>());
}

extern "C" void softgpu_set_algorithm(PyObject* function) { Py_IncRef(algorithm = function); }

// ---- CuPy's calls of Thrust and CUB. The dynamic linker finds these before CuPy's own. ----

using Shape = const std::vector<long>&;
using Stream = struct CUstream_st*;

void thrust_sort(int type, void* data, size_t*, Shape shape, long, void*, bool descending) {
  run_algorithm("sort", type, 0, data, shape.data(), shape.size(), descending);
}
void thrust_argsort(int type, size_t* order, void* data, void*, Shape shape, long, void*, bool descending) {
  run_algorithm("sort", type, order, data, shape.data(), shape.size(), descending);
}
// CuPy before 14.3 sorts in one direction only.
void thrust_sort(int type, void* data, size_t* keys, Shape shape, long stream, void* pool) {
  thrust_sort(type, data, keys, shape, stream, pool, false);
}
void thrust_argsort(int type, size_t* order, void* data, void* keys, Shape shape, long stream, void* pool) {
  thrust_argsort(type, order, data, keys, shape, stream, pool, false);
}
void thrust_lexsort(int type, size_t* order, void* keys, size_t k, size_t n, long, void*) {
  run_algorithm("lexsort", type, order, keys, k, n);
}
void cub_device_reduce(void*, size_t&, void* x, void* y, int n, Stream, int op, int type) {
  run_algorithm("reduce", type, x, y, 1, n, op);
}
void cub_device_segmented_reduce(void*, size_t&, void* x, void* y, int rows, int n, Stream, int op, int type) {
  run_algorithm("reduce", type, x, y, rows, n, op);
}
void cub_device_scan(void*, size_t&, void* x, void* y, int n, Stream, int op, int type) {
  run_algorithm("scan", type, x, y, n, op);
}
void cub_device_histogram_range(void*, size_t&, void* x, void* y, int n_edges, void* edges, size_t n, Stream, int type) {
  run_algorithm("histogram", type, x, y, n, n_edges, edges, 0, 0);
}
void cub_device_histogram_even(void*, size_t&, void* x, void* y, int n_edges, int low, int high, size_t n, Stream, int type) {
  run_algorithm("histogram", type, x, y, n, n_edges, 0, low, high);
}
size_t cub_device_reduce_get_workspace_size(void*, void*, int, Stream, int, int) { return 1; }
size_t cub_device_segmented_reduce_get_workspace_size(void*, void*, int, int, Stream, int, int) { return 1; }
size_t cub_device_scan_get_workspace_size(void*, void*, int, Stream, int, int) { return 1; }
size_t cub_device_histogram_range_get_workspace_size(void*, void*, int, void*, size_t, Stream, int) { return 1; }
size_t cub_device_histogram_even_get_workspace_size(void*, void*, int, int, int, size_t, Stream, int) { return 1; }
