// The arena's layout, and the order that its reuse imposes.
#include <gmock/gmock.h>

#include <random>

#include "backend/replay.hpp"
#include "graph/engine/arena_layout.hpp"
#include "graph/ir/hazards.hpp"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Arena, AChainNeedsOnlyTwoPlaces) {
  std::vector<LiveRange> arrays;
  arrays.reserve(10);
  for (int i = 0; i < 10; ++i) arrays.push_back({1024, i, i + 1});
  EXPECT_EQ(place_tightly(arrays), 2048);
  EXPECT_EQ(largest_live_set(arrays), 2048);
}

TEST(Arena, AChainThatNarrowsAndWidensNeedsNoThirdPlace) {
  // Placing the largest first would put the first and last arrays at offset 0, and stack both middle ones above them.
  std::vector<LiveRange> arrays{{4096, 0, 1}, {3072, 1, 2}, {3072, 2, 3}, {4096, 3, 4}};
  EXPECT_EQ(place_tightly(arrays), 4096 + 3072);
  for (int i = 0; i < 3; ++i) {
    const auto [low, high] = std::ranges::minmax(arrays[i], arrays[i + 1], {}, &LiveRange::offset);
    EXPECT_LE(low.offset + low.bytes, high.offset);
  }
}

TEST(Arena, ArraysThatAreLiveTogetherNeverOverlap) {
  std::minstd_rand random{1};
  std::vector<LiveRange> arrays(3000);
  for (LiveRange& array : arrays) {
    const int first = static_cast<int>(random() % 500);
    array = {static_cast<int64_t>(1 + (random() % 5000)), first, first + static_cast<int>(random() % 20)};
  }
  const int64_t size = place_tightly(arrays);
  int clashes = 0;
  for (const LiveRange& a : arrays) {
    ASSERT_LE(a.offset + a.bytes, size);
    for (const LiveRange* b = arrays.data(); b != &a; ++b) {
      const bool meet = a.first_step <= b->last_step && b->first_step <= a.last_step;
      clashes += meet && a.offset < b->offset + b->bytes && b->offset < a.offset + a.bytes ? 1 : 0;
    }
  }
  EXPECT_EQ(clashes, 0);
}

TEST(Hazards, OrderOnlyStepsThatShareBytesOfWhichOneIsWritten) {
  Hazards hazards;
  const auto touch = [&](int step, ByteRange range, Access access) {
    std::vector<int> after;
    hazards.touch(step, range, access, after);
    return after;
  };
  EXPECT_THAT(touch(0, {0, 100}, Access::write), IsEmpty());
  EXPECT_THAT(touch(1, {100, 200}, Access::write), IsEmpty());
  EXPECT_THAT(touch(2, {0, 50}, Access::read), ElementsAre(0));
  EXPECT_THAT(touch(3, {0, 50}, Access::read), ElementsAre(0));
  EXPECT_THAT(touch(4, {40, 101}, Access::write), ElementsAre(2, 3, 0, 1));
  EXPECT_THAT(touch(5, {100, 102}, Access::read), ElementsAre(4, 1));
}

TEST(Order, WhatOtherEdgesImplyIsDropped) {
  std::vector<BoundStep> steps{{}, {.after = {0}}, {.after = {0}}, {.after = {0, 1}}, {.after = {0, 1, 2, 3}}};
  drop_implied_order(steps);
  EXPECT_THAT(steps[2].after, ElementsAre(0));
  EXPECT_THAT(steps[3].after, ElementsAre(1));
  EXPECT_THAT(steps[4].after, ElementsAre(2, 3));
}

}  // namespace
}  // namespace baton
