// Winograd must meet the direct convolution's bound on any data, and must still do most of the work on ordinary data.
#include <algorithm>
#include <cmath>

#include "cpu/random_routes.hpp"

namespace baton::cpu {
namespace {

using namespace cases;
using enum DType;

struct Pixel {
  int64_t y;
  int64_t x;
  int64_t channel;
};

struct Weight {
  int64_t filter;
  int64_t tap;
  int64_t channel;
};

using PixelValues = std::function<double(Pixel)>;
using WeightValues = std::function<double(Weight)>;

class WinogradRoute : public RandomRoutes {
 protected:
  static constexpr int64_t side = 10;
  static constexpr int64_t filters = 8;

  double normal() { return std::normal_distribution<double>{}(draws_); }
  PixelValues rectified() {
    return [this](Pixel /*at*/) { return std::max(normal(), 0.0); };
  }
  WeightValues trained() {
    return [this](Weight /*at*/) { return normal() / 24; };
  }

  /// It has no bias, whose share of the bound would hide errors in small outputs.
  static Case layer(const std::string& label, int64_t channels, const PixelValues& image, const WeightValues& filter) {
    Case made =
        of(label, lower::Conv2d{.padding = 1},
           {channels_last(f32, {1, channels, side, side}), constant(channels_last(f32, {filters, channels, 3, 3}))});
    std::array<std::vector<double>, 2> values;
    for (int64_t i = 0; i < side * side * channels; ++i) {
      values[0].push_back(image({i / channels / side, i / channels % side, i % channels}));
    }
    for (int64_t i = 0; i < filters * 9 * channels; ++i) {
      values[1].push_back(filter({i / channels / 9, i / channels % 9, i % channels}));
    }
    made.data = [values](int input, int64_t position) { return values.at(input)[position]; };
    return made;
  }

  void expect_within_bound(const std::string& label, const PixelValues& image, const WeightValues& filter) {
    const auto backend = make_backend(machine());
    for (const int64_t channels : {16, 72}) {
      EXPECT_FALSE(
          expect_right(*backend, layer(label, channels, image, filter), starting_with("cpu.winograd")).empty());
    }
  }

  /// The output of a case that `layer` made, as [y, x, filter].
  static std::vector<float> output_of(const Case& made) {
    const auto backend = make_backend(machine());
    Offers offers{.wanted = "cpu.winograd/2x2-1t"};
    backend->offer(made.problem, offers);
    const Prepared prepared = offers.routes.at(0).prepare();
    std::array<std::vector<float>, 2> inputs;
    for (const int slot : {0, 1}) {
      for (int64_t i = 0; i < element_count(made.problem.inputs[slot].shape); ++i) {
        inputs[slot].push_back(static_cast<float>(*made.data(slot, i)));
      }
    }
    const auto queue = backend->make_queue();
    const auto packed = backend->allocate(prepared.packings.at(0).bytes, StorageMode::shared);
    const auto workspace = backend->allocate(prepared.workspace_bytes, StorageMode::shared);
    std::vector<float> output(side * side * filters);
    prepared.packings[0].packer->launch({std::array{Address{inputs[1].data()}, packed->address()}}, *queue);
    const std::array operands{Address{inputs[0].data()}, packed->address(), Address{output.data()}};
    prepared.launcher->launch({operands, {}, workspace->address()}, *queue);
    return output;
  }

 private:
  std::mt19937_64 draws_{2};
};
BATON_FOR_EACH_INSTRUCTION_SET(WinogradRoute);

TEST_P(WinogradRoute, TakesPartialTilesChannelsAndFilters) {
  for (int number = 0; number < 16; ++number) {
    const int64_t channels = number == 0 ? 150 : between(16, 40);
    const lower::Conv2d op{.padding = {between(0, 2), between(0, 2), between(0, 2), between(0, 2)}};
    check(with_some_epilogue(convolution({between(1, 2), channels, between(3, 12), between(3, 21)},
                                         {size_up_to(number == 0 ? 20 : 140), channels, 3, 3}, op,
                                         one_in(4) ? bf16 : f32)),
          starting_with("cpu.winograd"));
  }
}

TEST_P(WinogradRoute, KeepsInfinitiesAndNansInTheirWindows) {
  for (const int spoiled : {0, 1}) {
    for (const double value : {std::numeric_limits<double>::infinity(), std::nan("")}) {
      Case made = in_place(with_epilogue(convolution({1, 16, 13, 22}, {70, 16, 3, 3}, {.padding = 1}), "relu", true));
      made.data = [=](int input, int64_t position) {
        return input == spoiled && position == 1500 ? std::optional{value} : std::nullopt;
      };
      check(made, starting_with("cpu.winograd"));
    }
  }
}

TEST_P(WinogradRoute, AnOutlierDoesNotLeakThroughTapsThatAreSmallOrZero) {
  for (const double outlier : {30.0, 1e3, 1e5, 1e9}) {
    for (const bool in_one_channel : {true, false}) {
      const auto image = [&](Pixel at) {
        return at.y % 5 == 1 && at.x % 5 == 2 && (at.channel == 3 || !in_one_channel) ? outlier : normal();
      };
      const auto filter = [&](Weight at) { return normal() * (at.tap == at.filter ? 1e-7 : 1); };
      expect_within_bound("outlier", image, filter);
    }
  }
}

TEST_P(WinogradRoute, OneVectorOfFiltersIsRedoneAlone) {
  // Filter 21 has tiny weights but for its middle tap, so it alone fails the check on a chequered image.
  Case made = convolution({1, 16, 6, 6}, {64, 16, 3, 3}, {.padding = 1});
  made.data = [](int input, int64_t position) -> std::optional<double> {
    if (input == 0) return (position / 16 + position / 96) % 2 == 0 ? 1.1 : 1e-5;
    if (input == 1 && position / (9 * 16) == 21 && position / 16 % 9 != 4) return 1e-6;
    return input == 2 ? std::optional{0.0} : std::nullopt;
  };
  check(made, starting_with("cpu.winograd"));
}

TEST_P(WinogradRoute, ADeepTileIsRedoneInBlocksOfChannels) {
  check(with_nans(convolution({1, 530, 3, 5}, {5, 530, 3, 3}, {.padding = 1}), 7000), starting_with("cpu.winograd"));
}

TEST_P(WinogradRoute, EmptyWindowsGiveExactlyZero) {
  // The bound of an empty window is 0.
  expect_within_bound("sparse image", [&](Pixel /*at*/) { return one_in(300) ? normal() : 0; }, trained());
  expect_within_bound("half an image", [&](Pixel at) { return at.x < 4 ? normal() : 0; }, trained());
}

TEST_P(WinogradRoute, HoldsTheBoundWhereTheDataLiesOnSmallTaps) {
  const auto lines = [](Pixel at) { return at.x % 3 == 0 ? 0.7 : 0; };
  for (const double middle : {0.0, 1e-4, 1e-3, 1e-2}) {
    // Edge detectors, alike in all channels so that partial sums grow steadily, or grow and then cancel.
    for (const int64_t flipped_from : {8, 36, 72}) {
      const auto edges = [&](Weight at) {
        const double weight = at.tap % 3 == 1 ? middle : (at.tap % 3 == 0 ? -0.9 : 0.8);
        return weight * (1 + normal() / 100) * (at.channel < flipped_from ? 1 : -1);
      };
      expect_within_bound("edges", lines, edges);
    }
  }
  expect_within_bound("pruned", rectified(), [&](Weight /*at*/) { return one_in(10) ? normal() : 0; });
  expect_within_bound("one tap", rectified(),
                      [](Weight at) { return at.tap == 4 && at.channel == at.filter ? 0.3 : 0; });
}

TEST_P(WinogradRoute, HoldsTheBoundWhereIdenticalChannelsRoundAlike) {
  for (int number = 0; number < 6; ++number) {
    std::array<double, side * side> pixels{};
    std::array<double, filters * 9> taps{};
    for (double& pixel : pixels) pixel = normal() * (one_in(5) ? 1e3 : 1);
    for (double& tap : taps) tap = normal() * (one_in(3) ? 0.02 : 1);
    expect_within_bound(
        "identical", [&](Pixel at) { return pixels[at.y * side + at.x]; },
        [&](Weight at) { return taps[at.filter * 9 + at.tap]; });
  }
}

TEST_P(WinogradRoute, HoldsTheBoundAtAnyScale) {
  for (const auto& [of_image, of_filter] : {std::pair{1e-25, 1e10}, {1e10, 1e-25}, {1e25, 1e-5}, {1e-12, 1e-12}}) {
    const auto image = [&, scale = of_image](Pixel at) {
      return normal() * scale * (at.y == 4 && at.x == 4 ? 1e6 : 1);
    };
    const auto filter = [&, scale = of_filter](Weight at) { return normal() * scale * (at.tap == 4 ? 1e-6 : 1); };
    expect_within_bound("scaled", image, filter);
  }
  const auto wild = [&] { return normal() * std::exp(4 * normal()); };
  expect_within_bound("heavy tails", [&](Pixel /*at*/) { return wild(); }, [&](Weight /*at*/) { return wild(); });
}

TEST_P(WinogradRoute, AFilterThatCountsExactlyStillDoes) {
  // Each count just fits in 24 bits, which leaves none for the sums of pixels and of taps that Winograd would form.
  constexpr int64_t channels = 16;
  const Case made = layer(
      "counts", channels, [&](Pixel /*at*/) { return static_cast<double>(between(20'000, 38'000)); },
      [&](Weight /*at*/) { return static_cast<double>(between(2, 3)) / 8; });
  const std::vector<float> output = output_of(made);
  for (int64_t i = 0; i < std::ssize(output); ++i) {
    double exact = 0;
    for (int64_t k = 0; k < 9 * channels; ++k) {
      const int64_t y = i / filters / side + k / channels / 3 - 1;
      const int64_t x = i / filters % side + k / channels % 3 - 1;
      if (std::min(x, y) < 0 || std::max(x, y) >= side) continue;
      exact += *made.data(0, (y * side + x) * channels + k % channels) * *made.data(1, i % filters * 9 * channels + k);
    }
    ASSERT_EQ(output[i], exact) << i;
  }
}

TEST_P(WinogradRoute, MostTilesOfRectifiedDataPassTheCheck) {
  constexpr int64_t channels = 64;
  // One filter is all zeros and one is tiny, as pruning and training leave them.
  const Case usual = layer("usual", channels, rectified(), [&](Weight at) {
    return normal() * (at.filter == 1 ? 0 : at.filter == 2 ? 1e-15 : 1);
  });
  // A first filter of ones sends every tile the direct way, which then shows by its bits.
  Case direct = usual;
  direct.data = [&](int input, int64_t position) {
    return input == 1 && position < 9 * channels ? 1 : *usual.data(input, position);
  };
  const std::vector<float> left = output_of(usual);
  const std::vector<float> right = output_of(direct);
  int64_t by_winograd = 0;
  for (int64_t first = 0; first < std::ssize(left); first += filters) {
    by_winograd += std::equal(&left[first + 1], &left[first + 1] + filters - 1, &right[first + 1]) ? 0 : 1;
  }
  EXPECT_GE(by_winograd, side * side * 8 / 10);
}

}  // namespace
}  // namespace baton::cpu
