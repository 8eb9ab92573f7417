// Runs a kernel's blocks one after another, and a block's threads as fibers that go from one
// barrier to the next. The orders are scrambled, since faulty code often survives the natural one.
#include "scheduler.h"

#include <xmmintrin.h>

#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstring>

extern "C" void softgpu_switch(void** save, void* resume);
asm(R"(
  .text
  .hidden softgpu_switch
  .globl softgpu_switch
softgpu_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

Position now;
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];

namespace {

constexpr unsigned FLUSH_SUBNORMALS = 0x8040;
enum Option { HAS_BARRIERS = 1, FLUSHES = 2, IS_CHECKED = 4 };

void *fibers[MAX_THREADS], *scheduler;
Wait waits[MAX_THREADS];
dim3 places[MAX_THREADS];
Kernel* running;
void** arguments;
int width, options;
long n_blocks;
char fault[256];

// Returns place `i` of an order of `count` things, which differs with `seed`.
long scrambled(unsigned long i, long count, unsigned seed) {
  constexpr unsigned long PRIME = 2654435761;
  return (i * PRIME + seed * 40503UL) % count;
}

void run_thread() {
  running->thread(arguments);
  softgpu_wait(FINISHED);
}

// Runs the threads of a warp until none of them waits for the others.
void run_warp(int first) {
  for (bool again = true; again;) {
    again = false;
    for (int i = 0; i < WARP && !*fault; i++) {
      now.lane = first + scrambled(i, WARP, now.interval);
      if (now.lane >= width || waits[now.lane] != FOR_WARP) continue;
      running->threadIdx = places[now.lane];
      softgpu_switch(&scheduler, fibers[now.lane]);
      again |= waits[now.lane] == FOR_WARP;
    }
  }
}

void run_fibers() {
  for (int i = 0; i < width; i++) {
    void** top = (void**)(stacks[i] + STACK_BYTES);
    top[-2] = (void*)run_thread;
    fibers[i] = top - 8;
    waits[i] = FOR_WARP;
  }
  int n_warps = (width + WARP - 1) / WARP;
  for (int waiting = width; waiting > 0 && !*fault;) {
    now.interval++;
    for (int i = 0; i < n_warps; i++) run_warp(WARP * scrambled(i, n_warps, now.interval));
    waiting = 0;
    for (int i = 0; i < width; i++)
      if (waits[i] == FOR_BLOCK) waits[i] = FOR_WARP, waiting++;
    if (options & IS_CHECKED && waiting > 0 && waiting < width && !*fault)
      snprintf(fault, sizeof fault, "block %d: only some lanes reached a barrier", now.block - 1);
  }
}

void run_block(long number) {
  dim3 grid = running->gridDim;
  running->blockIdx = {unsigned(number % grid.x), unsigned(number / grid.x % grid.y), unsigned(number / grid.x / grid.y)};
  now.block = number + 1;
  // NaN as a float, and huge or -1 as an integer.
  memset(running->shared_start, 0xFF, running->shared_stop - running->shared_start);
  if (options & (HAS_BARRIERS | IS_CHECKED)) run_fibers();
  else for (int i = 0; i < width; i++) running->threadIdx = places[i], running->thread(arguments);
  if (options & IS_CHECKED) end_block_checks();
}

}  // namespace

extern "C" {

void softgpu_wait(Wait reason) {
  waits[now.lane] = reason;
  softgpu_switch(&fibers[now.lane], scheduler);
}

void softgpu_fault(const char* format, ...) {
  if (!*fault) {
    int length = snprintf(fault, sizeof fault, "block %d, lane %d: ", now.block - 1, now.lane);
    va_list values;
    va_start(values, format);
    vsnprintf(fault + length, sizeof fault - length, format, values);
    va_end(values);
  }
  if (options & IS_CHECKED) softgpu_wait(FINISHED);
}

int softgpu_arrays(Kernel* kernel, void** values, Region* found) { return kernel->arrays(values, found); }

// `sizes` holds the grid's and the block's. `sectors` may be null.
void softgpu_begin(Kernel* kernel, const dim3* sizes, void** values, int chosen, long* sectors) {
  running = kernel, arguments = values, options = chosen, width = 0, now = {}, *fault = 0;
  dim3 grid = kernel->gridDim = sizes[0], block = kernel->blockDim = sizes[1];
  n_blocks = long(grid.x) * grid.y * grid.z;
  for (unsigned z = 0; z < block.z; z++)
    for (unsigned y = 0; y < block.y; y++)
      for (unsigned x = 0; x < block.x; x++) places[width++] = {x, y, z};
  if (options & IS_CHECKED) begin_checks(kernel, values, sectors);
}

// Runs blocks for a moment, so that Python sees signals, and returns how many are left.
long softgpu_continue(long left) {
  unsigned mode = _mm_getcsr();
  if (options & FLUSHES) _mm_setcsr(mode | FLUSH_SUBNORMALS);
  auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  while (left > 0 && !*fault) {
    left--;
    // Unchecked blocks merely go last first, which suits the cache.
    run_block(options & IS_CHECKED ? scrambled(left, n_blocks, n_blocks / 2) : left);
    if (left % 16 == 0 && std::chrono::steady_clock::now() > end) break;
  }
  _mm_setcsr(mode);
  return *fault ? 0 : left;
}

// Returns "" or what went wrong.
const char* softgpu_end() {
  end_checks();
  return fault;
}
}
