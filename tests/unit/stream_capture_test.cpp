// Memory whose last use is on a stream that the caller has since begun to capture.
#include "runtime/device_state.hpp"
#include "support/fake_backend.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

class UsedBeforeCapture : public testing::TestWithParam<StorageMode> {
 protected:
  Buffer used_buffer() const {
    Buffer buffer{device, 1024, GetParam()};
    Submission{Internal::state(stream)}.use(buffer, Access::write);
    return buffer;
  }

  std::shared_ptr<FakeBackend> backend = std::make_shared<FakeBackend>();
  Device device = adopt(backend);
  Stream stream{device};
};

TEST_P(UsedBeforeCapture, APooledBlockIsNotReusedUntilTheCaptureEnds) {
  void* const pooled = used_buffer().native();
  backend->is_capturing = true;
  const Buffer during{device, 1024, GetParam()};
  backend->is_capturing = false;
  const Buffer after{device, 1024, GetParam()};
  EXPECT_NE(during.native(), pooled);
  EXPECT_EQ(after.native(), pooled);
}

TEST_P(UsedBeforeCapture, WaitingForALiveBufferIsRefusedUnlessItsStreamWasSynchronized) {
  const Buffer synchronized = used_buffer();
  stream.synchronize();
  const Buffer pending = used_buffer();
  const Stream other{device};
  backend->is_capturing = true;
  EXPECT_THROW(Internal::block(pending)->order_before(Access::read, Internal::state(other)), InvalidArgument);
  EXPECT_THROW(Internal::block(pending)->wait_until_idle(), InvalidArgument);
  Internal::block(synchronized)->order_before(Access::read, Internal::state(other));
  backend->is_capturing = false;
  EXPECT_EQ(backend->waits_between_queues, 0);
}

INSTANTIATE_TEST_SUITE_P(StorageModes, UsedBeforeCapture,
                         testing::Values(StorageMode::device_private, StorageMode::shared));

}  // namespace
}  // namespace baton::test
