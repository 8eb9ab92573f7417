// Sees every memory access of a checked kernel, and stops at the first that would be a fault or a
// race on a GPU. Such kernels are built with -fsanitize=thread only to make them call these hooks.
#include <cstdlib>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "scheduler.h"

namespace {

enum Access { READ, WRITE, ATOMIC };
const char* const ACCESS_NAMES[] = {"read", "write", "atomic"};

// Blocks run one after another, and so do lanes between two barriers. So the first to make an
// access of some kind stands for all who made it before the present lane.
struct Watched : Region { Position (*history)[3]; };
std::vector<Watched> regions;  // the arrays, and last the scratch

// A request is the n-th time since a barrier that the lanes of a warp reach one instruction. A GPU
// serves it in sectors of 32 bytes.
constexpr int SECTOR = 32;
std::map<std::tuple<void*, int, int>, int> visits;
std::set<std::tuple<void*, int, int, int>> issued;
std::map<std::tuple<void*, int, int, int, long>, std::set<long>> requests;
// For each array: the sectors touched, and the fewest that could hold the elements. Then, for all
// memory: the lanes' accesses, and the requests that they make up.
long* sectors;

void watch(Region region) {
  // calloc's pages cost nothing until they are touched.
  regions.push_back({region, (Position(*)[3])calloc(region.count, sizeof(Position[3]))});
}

void check_history(Position* history, Access access, long index, bool is_scratch) {
  for (int earlier : {READ, WRITE, ATOMIC}) {
    if (earlier == access && access != WRITE) continue;
    const Position& first = history[earlier];
    const char *kind = ACCESS_NAMES[access], *then = ACCESS_NAMES[earlier];
    if (first.block && first.block != now.block && !is_scratch)
      softgpu_fault("race between blocks: %s of element %ld after block %d's %s", kind, index, first.block - 1, then);
    if (first.interval == now.interval && first.lane != now.lane)
      softgpu_fault("race between lanes: %s of %s %ld after lane %d's %s", kind, is_scratch ? "scratch byte" : "element", index, first.lane, then);
  }
  Position& own = history[access];
  if (!own.block) own.block = now.block;
  if (own.interval != now.interval) own.interval = now.interval, own.lane = now.lane;
}

[[gnu::noinline]] void track_memory(char* address, Access access, void* instruction) {
  for (long array = regions.size() - 1; array >= 0; array--) {
    Watched& region = regions[array];
    if (size_t(address - region.start) >= size_t(region.item_bytes * region.count)) continue;
    long index = (address - region.start) >> __builtin_ctzl(region.item_bytes);
    bool is_scratch = &region == &regions.back();
    if (sectors) {
      int visit = visits[{instruction, now.lane, now.interval}]++, warp = now.lane / WARP;
      long* lanes = sectors + 2 * (regions.size() - 1);
      lanes[0]++, lanes[1] += issued.insert({instruction, warp, now.interval, visit}).second;
      if (!is_scratch) requests[{instruction, warp, now.interval, visit, array}].insert(index);
    }
    return check_history(region.history[index], access, index, is_scratch);
  }
  softgpu_fault("%s out of range of the scratch", ACCESS_NAMES[access]);
}

inline void track(void* address, Access access, void* instruction) {
  if (size_t((char*)address - stacks[0]) >= sizeof stacks) track_memory((char*)address, access, instruction);
}

}  // namespace

void begin_checks(Kernel* kernel, void** arguments, long* counts) {
  Region arrays[128];
  for (int i = 0, count = kernel->arrays(arguments, arrays); i < count; i++) watch(arrays[i]);
  watch({kernel->shared_start, 1, kernel->shared_stop - kernel->shared_start});
  sectors = counts;
}

void end_block_checks() {
  for (auto& [request, indices] : requests) {
    long array = std::get<4>(request), bytes = regions[array].item_bytes;
    std::set<long> touched;
    for (long index : indices) touched.insert(index * bytes / SECTOR);
    sectors[2 * array] += touched.size();
    sectors[2 * array + 1] += (indices.size() * bytes + SECTOR - 1) / SECTOR;
  }
  requests.clear(), visits.clear(), issued.clear();
}

void end_checks() {
  for (Watched& region : regions) free(region.history);
  regions.clear();
}

extern "C" {

void softgpu_atomic(void* address) { track(address, ATOMIC, __builtin_return_address(0)); }

long softgpu_checked(long index, long length) {
  if (index < 0 || index >= length) softgpu_fault("index %ld out of range of an axis of length %ld", index, length);
  return index;
}

#define HOOKS(bytes) \
  void __tsan_read##bytes(void* address) { track(address, READ, __builtin_return_address(0)); } \
  void __tsan_write##bytes(void* address) { track(address, WRITE, __builtin_return_address(0)); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
// Ranges are copies of structs, which only live on the stack.
void __tsan_read_range(void*, long) {}
void __tsan_write_range(void*, long) {}
void __tsan_init() {}
}
