// What the checks need to know of the running thread, and what the scheduler tells them.
#pragma once

#include "include/launch.h"

constexpr int WARP = 32, MAX_THREADS = 1024;
constexpr long STACK_BYTES = (128 << 10) + 320;  // no power of two, for the cache's sake

// An interval is the time between two barriers. Blocks and intervals are counted from 1.
struct Position { int block, interval, lane; };
extern Position now;
extern char stacks[MAX_THREADS][STACK_BYTES];

void begin_checks(Kernel* kernel, void** arguments, long* sectors);
void end_block_checks();
void end_checks();
