// What a compiled kernel, the scheduler and the checks share.
#pragma once

struct dim3 { unsigned x, y, z; };
enum Wait { FOR_WARP, FOR_BLOCK, FINISHED };
struct Region { char* start; long item_bytes, count; };

struct Kernel {
  void (*thread)(void** arguments);
  // Lists the array arguments of a kernel from CuPy's JIT, and returns their number.
  int (*arrays)(void** arguments, Region* found);
  char *shared_start, *shared_stop;
  dim3 threadIdx, blockIdx, blockDim, gridDim;
};

extern "C" {
void softgpu_wait(Wait reason);
// Records the launch's first fault, with printf's arguments. A checked thread does not return.
void softgpu_fault(const char* format, ...);
void softgpu_atomic(void* address);
long softgpu_checked(long index, long length);
}
