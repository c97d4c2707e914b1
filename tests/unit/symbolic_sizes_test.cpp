// The algebra of symbolic sizes, and the guards that make it sound.
#include <gtest/gtest.h>

#include <random>

#include "baton/error.hpp"
#include "core/symbolic/shape_env.hpp"

namespace baton::test {
namespace {

bool guards_hold(const ShapeEnv& env, const std::vector<int64_t>& sizes) { return env.evaluate(sizes).has_value(); }

TEST(SymbolicSizes, ProductsCancelWithoutAGuard) {
  ShapeEnv env{ShapeEnv::Mode::compile};
  const SymInt batch = env.variable("batch", 2, 1);
  const SymInt length = env.variable("length", 7, 1);
  EXPECT_EQ((batch * length * 384 / (batch * length * 12)).fixed(), 32);
  EXPECT_TRUE(known_equal((length + 1) * (batch + 2) / (batch + 2), length + 1));
  EXPECT_TRUE(batch * length > 0);
  EXPECT_TRUE(guards_hold(env, {1, 1}));
  EXPECT_TRUE(guards_hold(env, {300, 5}));
}

TEST(SymbolicSizes, ThatAreEqualByChanceStayApart) {
  ShapeEnv env{ShapeEnv::Mode::compile};
  const SymInt rows = env.variable("rows", 4, 1);
  const SymInt columns = env.variable("columns", 4, 1);
  EXPECT_FALSE(known_equal(rows, columns));
  EXPECT_FALSE(known_equal(rows, 4));
  EXPECT_NE(code_of(rows), code_of(columns));
  EXPECT_TRUE(guards_hold(env, {3, 5}));
}

TEST(SymbolicSizes, AComparisonGuardsItsAnswer) {
  ShapeEnv env{ShapeEnv::Mode::compile};
  const SymInt length = env.variable("length", 100, 1);
  EXPECT_TRUE(length <= 512);
  EXPECT_FALSE(length == 7);
  EXPECT_TRUE(guards_hold(env, {512}));
  EXPECT_FALSE(guards_hold(env, {513}));
  EXPECT_FALSE(guards_hold(env, {7}));
}

TEST(SymbolicSizes, AnEqualityIsLearntByHandlesMadeBeforeIt) {
  ShapeEnv env{ShapeEnv::Mode::compile};
  const SymInt samples = env.variable("samples", 128, 1);
  const SymInt bytes = samples * 4;
  const SymInt frames = samples / 64;
  EXPECT_FALSE(known_equal(bytes, frames * 256));
  EXPECT_TRUE(frames * 64 == samples);
  EXPECT_TRUE(known_equal(bytes, frames * 256));
  EXPECT_EQ(env.evaluate(std::vector<int64_t>{640}).value()(bytes), 2560);
  EXPECT_FALSE(guards_hold(env, {641}));
}

TEST(SymbolicSizes, PinningFixesASizeAndOverflowIsNoMatch) {
  ShapeEnv env{ShapeEnv::Mode::compile};
  const SymInt side = env.variable("side", 3, 1);
  const SymInt other = env.variable("other", 2, 1);
  const SymInt area = side * side;
  const SymInt volume = other * other * other;
  EXPECT_EQ(side.pinned(), 3);
  EXPECT_EQ(area.fixed(), 9);
  EXPECT_EQ(env.evaluate(std::vector<int64_t>{3, 5}).value()(volume), 125);
  EXPECT_FALSE(guards_hold(env, {4, 5}));
  EXPECT_FALSE(guards_hold(env, {3, int64_t{1} << 30}));
}

TEST(SymbolicSizes, RecordingTriesBothAnswersAndKeepsTheFirstError) {
  ShapeEnv env{ShapeEnv::Mode::record};
  const SymInt length = env.variable("length", 96, 0);
  std::vector<std::string> results;
  env.for_each_path(8, [&] {
    results.push_back(to_string(std::min<SymInt>(length, 2)));
    return true;
  });
  EXPECT_EQ(results, (std::vector<std::string>{"2", "length"}));
  const auto impossible = [&]() -> bool { throw InvalidArgument{length > 5 ? "long" : "short"}; };
  EXPECT_THROW(env.for_each_path(8, impossible), InvalidArgument);
}

/// The same random program on numbers or on symbols. It branches, so that it records guards and learns equalities.
template <class Int>
std::vector<Int> random_arithmetic(unsigned seed, std::vector<Int> values) {
  std::mt19937 random{seed};
  const auto floor_divide = [](Int x, Int y) -> Int {
    if constexpr (std::is_integral_v<Int>) return floor_div(x, y);
    return x / y;
  };
  for (int step = 0; step < 12; ++step) {
    const Int x = values[random() % values.size()];
    const Int y = values[random() % values.size()];
    const Int number = static_cast<int64_t>(random() % 4) + 1;
    const auto choice = random() % 7;
    if (choice == 0) values.push_back(x + y);
    if (choice == 1) values.push_back(x - (y * number));
    if (choice == 2) values.push_back(x * values[random() % 3]);
    if (choice == 3) values.push_back(floor_divide(x - 3, number));
    if (choice == 4) values.push_back(y == 0 ? x : floor_divide(x, y));
    if (choice == 5) values.push_back(x == y * number ? x + 1 : y);
    if (choice == 6) values.push_back(std::min(x, y));
  }
  return values;
}

TEST(SymbolicSizes, GiveWhatNumbersGiveWhereverTheGuardsHold) {
  int other_sizes_served = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    const std::vector<int64_t> first{1 + (seed % 3), 1 + (seed % 4), 1 + (seed % 5)};
    ShapeEnv env{ShapeEnv::Mode::compile};
    const std::vector<SymInt> traced = random_arithmetic<SymInt>(
        seed, {env.variable("a", first[0], 1), env.variable("b", first[1], 1), env.variable("c", first[2], 1)});
    ASSERT_TRUE(guards_hold(env, first)) << "seed " << seed;
    for (int64_t point = 0; point < 125; ++point) {
      const std::vector<int64_t> sizes{1 + (point % 5), 1 + (point / 5 % 5), 1 + (point / 25)};
      const std::optional<SizeValues> values = env.evaluate(sizes);
      if (!values) continue;
      other_sizes_served += sizes != first ? 1 : 0;
      ASSERT_TRUE(std::ranges::equal(traced, random_arithmetic(seed, sizes), {}, *values)) << "seed " << seed;
    }
  }
  EXPECT_GT(other_sizes_served, 1000);
}

}  // namespace
}  // namespace baton::test
