// What the tests of the CPU back end share.
#pragma once

#include <gtest/gtest.h>

#include "check/cases.hpp"
#include "cpu/cpu.hpp"
#include "cpu/machine.hpp"
#include "routing/routes.hpp"

namespace baton::cpu {

/// Holds each route of the case against the reference, and returns their names.
inline std::vector<std::string> expect_right(Backend& backend, const Case& test_case, const RouteFilter& filter = {}) {
  std::vector<std::string> routes;
  for (const Outcome& outcome : check_case(backend, test_case, filter)) {
    EXPECT_EQ(outcome.failure, "") << test_case.name << " by " << outcome.route;
    routes.push_back(outcome.route);
  }
  return routes;
}

inline RouteFilter starting_with(std::string prefix) {
  return [prefix = std::move(prefix)](const Route& route) { return route.name.starts_with(prefix); };
}

/// A layer with a constant filter and bias, on a channels-last image.
inline Case convolution(const Dims& image, const Dims& filter, const lower::Conv2d& op, DType dtype = DType::f32) {
  using namespace cases;
  return of(to_string(image) + " by " + to_string(filter), op,
            {channels_last(dtype, image), constant(dense(dtype, filter)), constant(dense(dtype, {filter[0]}))});
}

/// A test that runs once for each instruction set that this processor has.
class EachInstructionSet : public testing::TestWithParam<const Kernels*> {
 protected:
  static Machine machine() {
    Machine described = detect_machine();
    described.kernels = GetParam();
    return described;
  }
};

/// Without `avx512vl_vnni`, which is `avx_vnni` but for one encoding, and has a test of its own.
inline std::vector<const Kernels*> distinct_kernels() {
  std::vector<const Kernels*> distinct = supported_kernels();
  std::erase_if(distinct, [](const Kernels* kernels) { return kernels->name == "avx512vl_vnni"; });
  return distinct;
}

#define BATON_FOR_EACH_INSTRUCTION_SET(suite)                              \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(distinct_kernels()), \
                           [](const auto& test) { return std::string{test.param->name}; })

}  // namespace baton::cpu
