#include "support/tensors.hpp"

#include <numeric>

#include "runtime/device_state.hpp"

namespace baton::test {

Values values_of(const Tensor& tensor) { return tensor.to(Device::cpu()).to_vector<double>(); }

Values counting(int count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

testing::Matcher<Values> are(const Values& expected, double tolerance) {
  return testing::Pointwise(testing::NanSensitiveDoubleNear(tolerance), expected);
}

void OnDevice::SetUp() {
  try {
    device();
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
}

Tensor OnDevice::make(const Dims& shape, const Values& values, DType dtype) const {
  return cast(view(values, shape), dtype).to(device());
}

Tensor OnDevice::full(const Dims& shape, double value, DType dtype) const {
  return Tensor::full(shape, value, dtype).to(device());
}

Tensor OnDevice::seeded(const Dims& shape, DType dtype) { return seeded_tensor(shape, dtype, ++seed_).to(device()); }

void OnDevice::on_each_route(const std::function<void(const CallOptions&)>& op,
                             const std::function<void(const CallOptions&)>& check) {
  const std::vector<Candidate> candidates = explain(op).candidates;
  ASSERT_FALSE(candidates.empty());
  for (const Candidate& candidate : candidates) {
    SCOPED_TRACE(candidate.name);
    const CallOptions call{.route = candidate.name};
    if (candidate.vendor && message_of<DeviceError>([&] { explain(op, call); }) != "nothing was thrown") continue;
    check(call);
  }
}

FakeDevice::FakeDevice(std::vector<FakeRoute> routes, std::string fingerprint)
    : backend(std::make_shared<FakeBackend>(std::move(routes), std::move(fingerprint))), device(adopt(backend)) {}

Logger Warnings::logger() const {
  return [shared = shared_](LogLevel level, std::string_view message) {
    const std::scoped_lock lock{shared->mutex};
    if (level >= LogLevel::warning) shared->text.append(message).append("\n");
  };
}

std::string Warnings::text() const {
  const std::scoped_lock lock{shared_->mutex};
  return shared_->text;
}

}  // namespace baton::test
