// The part of CUDA and of CuPy's headers that generated kernels use, for the host.
// Kernels are built with -fsanitize=thread only so that every load and store calls runtime.cpp.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define STD std
#define CUDART_INF INFINITY
#define CUDART_NAN NAN
#define UNTRACKED __attribute__((no_sanitize_thread, noinline))
using std::isfinite, std::isinf, std::isnan, std::log, std::log2, std::max, std::min;

struct Index { unsigned x; };
extern "C" {
Index emulator_thread(), emulator_block(), emulator_width();
void __syncthreads();
void* emulator_scratch(long item_bytes, long count);
void emulator_atomic(void* address);
long emulator_checked(long index, long length);
}
#define threadIdx emulator_thread()
#define blockIdx emulator_block()
#define blockDim emulator_width()

template <class T> UNTRACKED T atomicAdd(T* address, T value) {
  emulator_atomic(address);
  T old = *address;
  *address = old + value;
  return old;
}

template <class T> UNTRACKED T atomicMax(T* address, T value) {
  emulator_atomic(address);
  T old = *address;
  *address = old < value ? value : old;
  return old;
}

template <class A, class B> auto _floor_divide(A a, B b) -> decltype(a / b) {
  if (b == 0) return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T, int N, bool contiguous, bool small> struct CArray {
  static_assert(contiguous, "the launcher must make arrays contiguous");
  T* data;
  ptrdiff_t dims[N];

  ptrdiff_t size() const {
    ptrdiff_t total = 1;
    for (ptrdiff_t dim : dims) total *= dim;
    return total;
  }
  const ptrdiff_t* shape() const { return dims; }
  auto get_shape() const { return shape_tuple(std::make_index_sequence<N>()); }
  template <size_t... I> auto shape_tuple(std::index_sequence<I...>) const {
    return std::make_tuple(dims[I]...);
  }
  // A call, since a branch here would keep g++ from fusing a multiply with its add.
  ptrdiff_t checked(ptrdiff_t index, int axis) const { return emulator_checked(index, dims[axis]); }
  T& operator[](ptrdiff_t index) const { return data[checked(index, 0)]; }
  template <class Tuple> T& _indexing(const Tuple& indices) const {
    ptrdiff_t offset = 0;
    int axis = 0;
    auto step = [&](ptrdiff_t index) { offset = offset * dims[axis] + checked(index, axis), axis++; };
    std::apply([&](auto... index) { (step(index), ...); }, indices);
    return data[offset];
  }
  auto _slicing(int index) const {
    CArray<T, N - 1, true, small> row;
    for (int axis = 1; axis < N; axis++) row.dims[axis - 1] = dims[axis];
    row.data = data + checked(index, 0) * row.size();
    return row;
  }
};

template <class T> UNTRACKED T unpack(void* address) { return *static_cast<T*>(address); }

template <class... A, size_t... I>
UNTRACKED void call(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) {
  kernel(unpack<A>(arguments[I])...);
}

template <class... A> UNTRACKED void call(void (*kernel)(A...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<A...>());
}
