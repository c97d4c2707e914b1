#include <gmock/gmock.h>

#include "check/cases.hpp"
#include "support/fake_backend.hpp"

namespace baton::test {
namespace {

using testing::HasSubstr;

std::string failure_of(const std::function<void(const Problem&, const Arguments&)>& sabotage) {
  FakeBackend backend{{{.name = "fake", .sabotage = sabotage}}};
  const Operand square = cases::dense(DType::f32, {8, 8});
  const Case product =
      cases::of("", lower::Product{}, {square, square}, {}, cases::strided(DType::f32, {8, 8}, {12, 1}));
  return check_case(backend, product).at(0).failure;
}

float* floats(const Address& address) { return reinterpret_cast<float*>(address.pointer()); }

TEST(Harness, PassesARightRoute) { EXPECT_EQ(failure_of({}), ""); }

TEST(Harness, CatchesAnErrorOfTf32Size) {
  EXPECT_THAT(failure_of([](auto&, const Arguments& arguments) { floats(arguments.operands[2])[13] += 1e-4F; }),
              HasSubstr("element 9 is"));
}

TEST(Harness, CatchesWritesOutsideTheOutputsElements) {
  for (const int position : {-1, 8, 92}) {
    EXPECT_THAT(failure_of([=](auto&, const Arguments& arguments) { floats(arguments.operands[2])[position] = 0; }),
                HasSubstr("no output's element"));
  }
  EXPECT_THAT(failure_of([](auto&, const Arguments& arguments) { floats(arguments.operands[0])[0] = 7; }),
              HasSubstr("of operand 0"));
  EXPECT_THAT(failure_of([](auto&, const Arguments& arguments) { floats(arguments.workspace)[0] = 7; }),
              HasSubstr("workspace"));
}

TEST(Harness, AReadPastAnOperandsEndFaultsAtItsGuardPage) {
  const auto read_on = [](auto&, const Arguments& arguments) {
    floats(arguments.operands[1])[0] = floats(arguments.operands[0])[4];
  };
  FakeBackend backend{{{.name = "fake", .sabotage = read_on}}};
  Case copy = cases::of("", lower::Convert{DType::f32}, {cases::dense(DType::f32, {4})});
  copy.guard = Guard::page;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(check_case(backend, copy), "");
}

TEST(Harness, FailsACaseThatOnlyAVendorTakes) {
  FakeBackend backend{{{.name = "fake", .vendor = true}}};
  const Case copy = cases::of("", lower::Convert{DType::f32}, {cases::dense(DType::f32, {3})});
  EXPECT_THAT(check_case(backend, copy).at(0).failure, HasSubstr("no general own route"));
}

// The fake back end gets each case simplified, staged and split, while the harness evaluates the original problem.
TEST(Harness, SimplifyingAndSplittingKeepEveryStandardCase) {
  FakeBackend backend{{{.name = "fake", .needs_plain_cores = true}}};
  for (const Case& test_case : standard_cases()) {
    EXPECT_EQ(check_case(backend, test_case).at(0).failure, "") << test_case.name;
  }
}

}  // namespace
}  // namespace baton::test
