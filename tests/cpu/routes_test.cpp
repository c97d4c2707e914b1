#include "cpu/support.hpp"

namespace baton::cpu {
namespace {

using Routes = EachInstructionSet;
BATON_FOR_EACH_INSTRUCTION_SET(Routes);

TEST_P(Routes, PassTheStandardCases) {
  const auto backend = make_backend(machine());
  for (const Case& test_case : standard_cases()) expect_right(*backend, test_case);
}

}  // namespace
}  // namespace baton::cpu
