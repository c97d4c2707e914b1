// Small tensors for tests, and the fixtures that run a test on each device or on a scripted one.
#pragma once

#include <gmock/gmock.h>

#include <limits>
#include <mutex>
#include <string>
#include <vector>

#include "baton/baton.hpp"
#include "check/graph_reference.hpp"
#include "support/fake_backend.hpp"

namespace baton::test {

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

using Values = std::vector<double>;

Values values_of(const Tensor& tensor);
/// 0, 1, 2 and so on.
Values counting(int count);
/// Equal, or both NaN.
testing::Matcher<Values> are(const Values& expected, double tolerance = 0);
/// The message of the `Exception` that `action` throws, or "nothing was thrown".
template <class Exception = InvalidArgument>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// Instantiate it with BATON_ON_EACH_DEVICE.
class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  virtual Device device() const { return Device{GetParam()}; }
  Tensor make(const Dims& shape, const Values& values, DType dtype = DType::f32) const;
  Tensor full(const Dims& shape, double value, DType dtype = DType::f32) const;
  Tensor seeded(const Dims& shape, DType dtype = DType::f32);
  /// Calls `check` with each route that fits `op`, leaving out the vendor's algorithms that turn out not to exist.
  static void on_each_route(const std::function<void(const CallOptions&)>& op,
                            const std::function<void(const CallOptions&)>& check);

 private:
  std::uint64_t seed_ = 0;
};

#define BATON_ON_EACH_DEVICE(Suite)                                            \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "cuda", "metal"), \
                           [](const auto& info) { return info.param; })

struct FakeDevice {
  explicit FakeDevice(std::vector<FakeRoute> routes = {{"fake.reference"}}, std::string fingerprint = "");

  Tensor ones(const Dims& shape) const { return Tensor::full(shape, 1, DType::f32).to(device); }

  std::shared_ptr<FakeBackend> backend;
  Device device;
};

/// Collects what is logged at `warning` and above.
class Warnings {
 public:
  Logger logger() const;
  std::string text() const;

 private:
  struct Shared {
    std::mutex mutex;
    std::string text;
  };
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace baton::test
