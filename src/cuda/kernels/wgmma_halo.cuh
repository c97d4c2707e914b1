// How wgmma.cu runs a Conv of stride 1 with a halo. Under im2col each tap loads its pixels again, and with few filters
// that takes longer than the products, since L2 can't keep up.
//
// Here a block of 64 rows of the product is a patch of the output, of 64 by 1 pixels or of 8 by 8, and a k-tile is a
// run of channels at a whole line of the window. TMA loads the patch's pixels once, with the halo beside them that the
// other taps need. Each tap then starts its descriptor a few rows further on. Patches hang over the output's edges,
// where TMA stores nothing.
//
// The trap is that such a descriptor does not start at a period of the swizzle. That works because TMA and WGMMA both
// take the swizzle from the bits of an address in shared memory, and not from a row's number.
#pragma once

constexpr int patch_height = 64 / config::patch_width;

/// The image's number and the output pixel of a row of the product.
inline Corner pixel_of(const Arguments& args, Index row) {
  const auto [patch, place] = divide(row, 64);
  const auto [band, across] = divide(patch, args.patches_across);
  const auto [image, down] = divide(band, args.patches_down);
  const auto [y, x] = divide(place, config::patch_width);
  return {image, down * patch_height + y, across * config::patch_width + x};
}

class LoaderA : public OperandA {
 public:
  LoaderA(const Arguments& args, const Tile& tile) : args_(args), channel_(tile.batch * args.group_channels) {
#pragma unroll
    for (int patch = 0; patch < patches; ++patch) firsts_[patch] = pixel_of(args, tile.row + patch * 64);
  }

  void load(u32 panel, Mbarrier full, Index k_tile) const {
    const auto [r, k_tile_in_tap] = divide(k_tile, args_.k_tiles_in_tap);
#pragma unroll
    for (int patch = 0; patch < patches; ++patch) {
      const auto [image, y, x] = firsts_[patch];
      const Box box{int(channel_ + k_tile_in_tap * depth), int(x - args_.pad_x),
                    int(y - args_.pad_y + r * args_.dilation_y), int(image)};
      tma_load<false, false>(panel + patch * config::patch_rows * k_tile_bytes, full, args_.a_map, box);
    }
  }

 private:
  static constexpr int patches = lines / 64;

  const Arguments& args_;
  Index channel_;  ///< The group's first.
  Corner firsts_[patches];
};

inline u64 descriptor_of_a(u32 stage, int block, int tap) {
  constexpr int pitch = patch_height > 1 ? config::patch_pitch : 8;
  const u32 first = stage + (block * config::patch_rows + tap * config::dilation_x) * k_tile_bytes;
  return matrix_descriptor<k_tile_bytes, 64, pitch>(first);
}

/// A row outside the output is clamped to one inside.
inline Index output_row(const Arguments& args, Index row) {
  const auto [image, y, x] = pixel_of(args, smaller(row, args.m - 1));
  return (image * args.lines + smaller(y, args.lines - 1)) * args.line_pixels + smaller(x, args.line_pixels - 1);
}

inline Box output_box(const Arguments& args, Index batch, Index row, Index column) {
  const auto [image, y, x] = pixel_of(args, row);
  return {int(batch * args.n + column), int(x), int(y), int(image)};
}
