// What NVRTC has built in, for g++. One thread runs at a time, so atomics are plain code.
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <initializer_list>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#include "launch.h"

#define assert(holds) ((holds) ? void() : softgpu_fault("assertion failed: %s", #holds))
#define __CUDA_ARCH__ 900
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __device__
#define __host__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static __attribute__((used, aligned(16), section("softgpu_shared")))

extern "C" {
extern Kernel softgpu_kernel __attribute__((visibility("protected")));
extern char __start_softgpu_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_softgpu_shared[] __attribute__((weak, visibility("hidden")));
}

// In a checked kernel, the accesses of these functions are hidden from the checks.
#ifdef __SANITIZE_THREAD__
#define SOFTGPU_UNTRACKED __attribute__((no_sanitize_thread, noinline))
#else
#define SOFTGPU_UNTRACKED
#define softgpu_atomic(address)
#endif

SOFTGPU_UNTRACKED inline dim3 softgpu_read(const dim3& place) { return place; }
#define threadIdx softgpu_read(softgpu_kernel.threadIdx)
#define blockIdx softgpu_read(softgpu_kernel.blockIdx)
#define blockDim softgpu_read(softgpu_kernel.blockDim)
#define gridDim softgpu_read(softgpu_kernel.gridDim)
constexpr int warpSize = 32;

namespace softgpu {

template <class To, class From> To bits(From value) {
  To result;
  memcpy((void*)&result, &value, sizeof result);
  return result;
}

inline unsigned rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

template <class T> SOFTGPU_UNTRACKED T shuffle(T value, int lane, int width) {
  static __attribute__((used)) char slots[1024][sizeof(T)];
  memcpy(slots[rank()], &value, sizeof value);
  softgpu_wait(FOR_WARP);
  if (lane >= 0 && lane < width) memcpy((void*)&value, slots[rank() / width * width + lane], sizeof value);
  softgpu_wait(FOR_WARP);
  return value;
}

template <class... A, size_t... I>
SOFTGPU_UNTRACKED void call(void (*kernel)(A...), void** values, std::index_sequence<I...>) {
  kernel(*static_cast<A*>(values[I])...);
}

template <class... A> SOFTGPU_UNTRACKED void call(void (*kernel)(A...), void** values) {
  call(kernel, values, std::index_sequence_for<A...>());
}

// CuPy's array starts with its address and its size.
template <class A> SOFTGPU_UNTRACKED void list_array(void* value, Region*& found) {
  if constexpr (!std::is_scalar_v<A>)
    *found++ = {*(char**)value, sizeof(std::declval<A>()[0]), ((long*)value)[1]};
}

template <class... A> SOFTGPU_UNTRACKED int list_arrays(void (*)(A...), void** values, Region* found) {
  Region* first = found;
#ifdef CUPY_JIT_MODE  // CuPy checks the arguments of its own kernels itself
  (list_array<A>(*values++, found), ...);
#endif
  return found - first;
}

}  // namespace softgpu

#define SOFTGPU_ENTRY(...)                                                                          \
  __attribute__((externally_visible)) Kernel softgpu_kernel = {                                     \
      [](void** values) { softgpu::call(__VA_ARGS__, values); },                                    \
      [](void** values, Region* found) { return softgpu::list_arrays(__VA_ARGS__, values, found); }, \
      __start_softgpu_shared, __stop_softgpu_shared};

inline void __syncthreads() { softgpu_wait(FOR_BLOCK); }
inline void __syncwarp(unsigned = ~0u) { softgpu_wait(FOR_WARP); }
inline void __threadfence() {}

#define SOFTGPU_SHUFFLE(name, source)                                   \
  template <class T> T name(unsigned, T value, int n, int width = 32) { \
    int lane = softgpu::rank() % width;                                 \
    return softgpu::shuffle(value, source, width);                      \
  }
SOFTGPU_SHUFFLE(__shfl_sync, n % width)
SOFTGPU_SHUFFLE(__shfl_up_sync, lane - n)
SOFTGPU_SHUFFLE(__shfl_down_sync, lane + n)
SOFTGPU_SHUFFLE(__shfl_xor_sync, lane ^ n)

inline int __any_sync(unsigned mask, int flag) {
  int any = flag != 0;
  for (int step = 1; step < warpSize; step *= 2) any |= __shfl_xor_sync(mask, any, step);
  return any;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline float __int_as_float(int x) { return softgpu::bits<float>(x); }
inline int __float_as_int(float x) { return softgpu::bits<int>(x); }
inline double __longlong_as_double(long long x) { return softgpu::bits<double>(x); }
inline long long __double_as_longlong(double x) { return softgpu::bits<long long>(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
template <class T> T __ldg(const T* address) { return *address; }

#define SOFTGPU_ORDER(R, A, B)                                     \
  inline R min(A a, B b) { return (R)a < (R)b || b != b ? a : b; } \
  inline R max(A a, B b) { return (R)a > (R)b || b != b ? a : b; }
#define SOFTGPU_ORDERS(A, B) SOFTGPU_ORDER(A, A, A) SOFTGPU_ORDER(B, B, B) SOFTGPU_ORDER(B, A, B) SOFTGPU_ORDER(B, B, A)
SOFTGPU_ORDERS(int, unsigned)
SOFTGPU_ORDERS(long, unsigned long)
SOFTGPU_ORDERS(long long, unsigned long long)
SOFTGPU_ORDERS(float, double)

#define SOFTGPU_ATOMIC(name, T, result)                  \
  SOFTGPU_UNTRACKED inline T name(T* address, T value) { \
    softgpu_atomic(address);                             \
    T old = *address;                                    \
    *address = result;                                   \
    return old;                                          \
  }
#define SOFTGPU_ATOMICS(T)                                                                     \
  SOFTGPU_ATOMIC(atomicAdd, T, old + value) SOFTGPU_ATOMIC(atomicSub, T, old - value)          \
  SOFTGPU_ATOMIC(atomicMin, T, min(old, value)) SOFTGPU_ATOMIC(atomicMax, T, max(old, value))  \
  SOFTGPU_ATOMIC(atomicAnd, T, old & value) SOFTGPU_ATOMIC(atomicOr, T, old | value)           \
  SOFTGPU_ATOMIC(atomicXor, T, old ^ value) SOFTGPU_ATOMIC(atomicExch, T, value)               \
  inline T atomicCAS(T* address, T expected, T value) {                                        \
    return atomicExch(address, *address == expected ? value : *address);                       \
  }
SOFTGPU_ATOMICS(int)
SOFTGPU_ATOMICS(unsigned)
SOFTGPU_ATOMICS(unsigned long long)
SOFTGPU_ATOMIC(atomicMin, long long, min(old, value))
SOFTGPU_ATOMIC(atomicMax, long long, max(old, value))
SOFTGPU_ATOMIC(atomicAdd, float, old + value)
SOFTGPU_ATOMIC(atomicAdd, double, old + value)
