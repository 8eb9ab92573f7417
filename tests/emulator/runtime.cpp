// Runs a kernel's blocks, and each block's lanes as fibers, in shuffled order. It sees every
// memory access, and stops at the first that would be a fault or a race on a GPU.
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <tuple>
#include <vector>

namespace {

enum Access { READ, WRITE, ATOMIC };
const char* const ACCESS_NAMES[] = {"read", "write", "atomic"};
constexpr size_t STACK_BYTES = 1 << 16, MAX_LANES = 1024, SHARED_BYTES = 48 << 10;

// Blocks run one after another, and so do lanes between two barriers. So the first to make an
// access of some kind stands for all who made it before the present lane.
struct History { int block = -1, interval = -1, lane = -1; };
struct Region { char* start; long item_bytes, count; std::vector<History> history; };

std::vector<Region> regions;
std::vector<ucontext_t> lanes;
ucontext_t scheduler;
char stacks[MAX_LANES * STACK_BYTES], message[256];
// The scratch lies in the middle, so that a near miss cannot land in another region.
alignas(8) char shared_arena[3 * SHARED_BYTES];
int block, lane, width, interval, finished;
bool has_scratch;
void (*entry)(void**);
void** arguments;

// A request is the n-th time that the lanes of a warp reach one instruction. A GPU serves it in
// sectors of 32 bytes.
constexpr int WARP = 32, SECTOR = 32;
std::map<std::pair<void*, int>, int> visits;
std::map<std::tuple<void*, int, int, long>, std::set<long>> requests;
long* sectors;  // for each array: those touched, and the fewest that could hold the elements

void note_request(void* instruction, long array, long index) {
  requests[{instruction, lane / WARP, visits[{instruction, lane}]++, array}].insert(index);
}

void count_sectors() {
  for (auto& [request, indices] : requests) {
    long array = std::get<3>(request), bytes = regions[array].item_bytes;
    std::set<long> touched;
    for (long index : indices) touched.insert(index * bytes / SECTOR);
    sectors[2 * array] += touched.size();
    sectors[2 * array + 1] += (indices.size() * bytes + SECTOR - 1) / SECTOR;
  }
  requests.clear(), visits.clear();
}

template <class... A> [[noreturn]] void fail(const char* format, A... values) {
  int length = snprintf(message, sizeof message, "block %d, lane %d: ", block, lane);
  snprintf(message + length, sizeof message - length, format, values...);
  setcontext(&scheduler);
  __builtin_unreachable();
}

void track(void* pointer, Access access, void* instruction) {
  char* address = static_cast<char*>(pointer);
  if (address >= stacks && address < stacks + sizeof stacks) return;
  for (Region& region : regions) {
    if (address < region.start || address >= region.start + region.item_bytes * region.count) continue;
    long index = (address - region.start) / region.item_bytes;
    bool is_scratch = has_scratch && &region == &regions.back();
    if (sectors && !is_scratch) note_request(instruction, &region - regions.data(), index);
    History* history = &region.history[3 * index];
    for (int earlier : {READ, WRITE, ATOMIC}) {
      if (earlier == access && access != WRITE) continue;
      const History& first = history[earlier];
      const char *now = ACCESS_NAMES[access], *then = ACCESS_NAMES[earlier];
      if (first.block >= 0 && first.block != block)
        fail("race between blocks: %s of element %ld after block %d's %s", now, index, first.block, then);
      if (first.interval == interval && first.lane != lane)
        fail("race between lanes: %s of element %ld after lane %d's %s", now, index, first.lane, then);
    }
    History& own = history[access];
    if (own.block < 0) own.block = block;
    if (own.interval != interval) own.interval = interval, own.lane = lane;
    return;
  }
  fail("%s out of range of the scratch", ACCESS_NAMES[access]);
}

void run_lane() {
  entry(arguments);
  finished++;
}

std::vector<int> shuffled(int count, std::mt19937& random) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

void run_block(std::mt19937& random) {
  if (has_scratch) regions.pop_back();
  has_scratch = false;
  for (int i = 0; i < width; i++) {
    lanes[i].uc_stack = {stacks + i * STACK_BYTES, 0, STACK_BYTES};
    lanes[i].uc_link = &scheduler;
    makecontext(&lanes[i], run_lane, 0);
  }
  for (finished = 0; finished < width; interval++) {
    for (int next : shuffled(width, random)) {
      swapcontext(&scheduler, &lanes[lane = next]);
      if (*message) return;
    }
    if (finished > 0 && finished < width) {
      snprintf(message, sizeof message, "block %d: only some lanes reached a barrier", block);
      return;
    }
  }
}

}  // namespace

struct Index { unsigned x; };

extern "C" {

Index emulator_thread() { return {unsigned(lane)}; }
Index emulator_block() { return {unsigned(block)}; }
Index emulator_width() { return {unsigned(width)}; }
void __syncthreads() { swapcontext(&lanes[lane], &scheduler); }
void emulator_atomic(void* address) { track(address, ATOMIC, __builtin_return_address(0)); }

long emulator_checked(long index, long length) {
  if (index < 0 || index >= length) fail("index %ld out of range of an axis of length %ld", index, length);
  return index;
}

void* emulator_scratch(long item_bytes, long count) {
  char* start = shared_arena + SHARED_BYTES;
  if (!has_scratch) {
    if (item_bytes * count > long(SHARED_BYTES)) fail("%ld bytes of scratch", item_bytes * count);
    memset(start, 0xFF, item_bytes * count);  // NaN as a float, and huge or -1 as an integer
    regions.push_back({start, item_bytes, count, std::vector<History>(3 * count)});
    has_scratch = true;
  }
  return start;
}

// `arrays` holds (address, item bytes, count) for each array. `counts` may be null.
// Returns "" or what went wrong.
const char* emulator_launch(void (*kernel)(void**), void** values, long* arrays, int n_arrays,
                            int n_blocks, int n_lanes, unsigned seed, long* counts) {
  sectors = counts;
  entry = kernel, arguments = values, width = n_lanes, interval = 0, has_scratch = false;
  *message = 0;
  regions.clear();
  for (long* a = arrays; a < arrays + 3 * n_arrays; a += 3)
    regions.push_back({reinterpret_cast<char*>(a[0]), a[1], a[2], std::vector<History>(3 * a[2])});
  lanes.resize(MAX_LANES);
  for (int i = 0; i < width; i++) getcontext(&lanes[i]);
  std::mt19937 random(seed);
  for (int next : shuffled(n_blocks, random)) {
    block = next;
    run_block(random);
    count_sectors();
    if (*message) break;
  }
  return message;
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
