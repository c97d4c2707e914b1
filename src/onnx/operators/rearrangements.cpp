// DepthToSpace and SpaceToDepth, which move square blocks of pixels between an image's channels and its plane.
//
// The channels split into [row in block, column in block, channel] in DCR mode, and into [channel, row in block, column
// in block] in CRD mode, which is PyTorch's PixelShuffle.
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"

namespace baton::onnx {
namespace {

SymInt block_size_of(const Call& call) {
  if (call.input(0).rank() != 4)
    fail("the input is {}, but must be [batch, channels, height, width]", call.input(0).shape);
  const int64_t block = call.integer("blocksize");
  if (block < 1) fail("blocksize is {}", block);
  return block;
}

bool has_channel_first(const Call& call) { return call.choice("mode", {"DCR", "CRD"}) == 1; }

Values depth_to_space(const Call& call) {
  const SymInt block = block_size_of(call);
  const Value& input = call.input(0);
  const auto [n, depth, h, w] = std::tuple{input.shape[0], input.shape[1], input.shape[2], input.shape[3]};
  if (depth % (block * block) != 0) fail("{} channels don't divide into blocks of {} by {}", depth, block, block);
  const SymInt c = depth / (block * block);
  const Value blocks = has_channel_first(call)
                           ? call.permute(call.reshape(input, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3})
                           : call.permute(call.reshape(input, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2});
  return {call.reshape(blocks, {n, c, h * block, w * block})};
}

Values space_to_depth(const Call& call) {
  const SymInt block = block_size_of(call);
  const Value& input = call.input(0);
  const auto [n, c, h, w] = std::tuple{input.shape[0], input.shape[1], input.shape[2], input.shape[3]};
  if (h % block != 0 || w % block != 0) fail("{} does not divide into blocks of {} by {}", input.shape, block, block);
  const Value blocks = call.reshape(input, {n, c, h / block, block, w / block, block});
  const Dims order = has_channel_first(call) ? Dims{0, 1, 3, 5, 2, 4} : Dims{0, 3, 5, 1, 2, 4};
  return {call.reshape(call.permute(blocks, order), {n, c * block * block, h / block, w / block})};
}

constexpr auto rearrangement_table = std::to_array<Operator>({
    {"DepthToSpace", "blocksize mode=DCR|CRD", depth_to_space},
    {"SpaceToDepth", "blocksize mode=DCR|CRD", space_to_depth},
});

}  // namespace

std::span<const Operator> rearrangement_operators() { return rearrangement_table; }

}  // namespace baton::onnx
