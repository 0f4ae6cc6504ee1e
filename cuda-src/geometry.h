// The numbers that the kernels and cuzk-gpu's planner must agree on.
//
// cuzk-ffi's build script makes a Rust constant of each, so every definition takes one line and has
// a plain number for its value.
#pragma once

#include <cstdint>

namespace cuzk {

// The threads of a block that adds points.
constexpr int kPointThreads = 128;
// How many such blocks share a multiprocessor, for each size of coordinates.
constexpr int kPastaPointBlocks = 4;
constexpr int kG1PointBlocks = 3;
constexpr int kG2PointBlocks = 2;

// The bits of a recoded scalar.
constexpr uint32_t kScalarBits = 255;

// A thread that adds a segment reads this many of its entries at a time. They fill a burst of the
// memory, which the cache would not keep while the thread adds them.
constexpr uint32_t kStagedEntries = 16;

// The length of a run is a power of two between these.
constexpr uint32_t kShortestRun = 4;
constexpr uint32_t kLongestRun = 32;
// The bits of a base's index in a run. Two flags take the rest of its word.
constexpr uint32_t kRunBaseBits = 30;
// What each thread that sums runs keeps in shared memory.
constexpr uint32_t kPrefetchedCoordinates = 5;
constexpr uint32_t kPrefetchedIndices = 3;
// The sums of runs are merged in at most this many levels, each of which has a counter.
constexpr uint32_t kMostMergeLevels = 32;

// A pass of the counting sort has at most this many bins.
constexpr uint32_t kSortBins = 2048;
// A tile of that sort has this many threads.
constexpr uint32_t kSortTileThreads = 1024;
// Each of them has as many entries as 64, 99 or 163 KiB of shared memory allow.
constexpr uint32_t kSmallSortTile = 5;
constexpr uint32_t kMediumSortTile = 10;
constexpr uint32_t kLargeSortTile = 16;

// The most index bits that a pass of an NTT takes.
constexpr uint32_t kNttPassBits = 9;
// The index bits that a convolution's lowest pass takes, and each of its two or three others.
constexpr uint32_t kLowestPassBits = 6;
constexpr uint32_t kStridedPassBits = 7;

// This bit of a matrix term says that its column is one of its instance's links.
constexpr uint32_t kLinkBit = 31;

// The stack that is set aside for each thread. `cargo xtask kernels` fails if a kernel needs more.
constexpr uint32_t kStackBytes = 1792;

}  // namespace cuzk
