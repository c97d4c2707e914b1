// Convolutions that a GPU's kernels run badly as they are, and their rewriting into ones that they run well.
#pragma once

#include "routing/composite/splitter.hpp"

namespace baton {

// Each of these returns whether the splitter's core, a Conv, is one that it rewrites.

/// Turns a transposed convolution into col2im: a 1x1 Conv multiplies each input pixel by every tap, and a Map adds the
/// products that belong to each output pixel. With only a few channels in a group, that Map multiplies too. No inserted
/// zero and no padding is multiplied, so an infinite weight reaches only the outputs that it belongs to.
///
/// It also takes an ordinary convolution with very few filters, whose taps then fill the tensor cores' columns.
bool rewrite_as_col2im(Splitter& splitter);

/// Whether the Conv is such an ordinary one. Its products can outgrow its image, so it is also worth running as it is.
bool has_few_filters(const Problem& problem);

/// Turns a long 1-D window over a few channels, as in a short-time Fourier transform, into im2col: a Map copies each
/// window into the channels of one pixel, for a 1x1 Conv.
bool rewrite_as_im2col(Splitter& splitter);

/// Pads the channels of the image and the filter with zeros, up to the multiple of 16 bytes that tensor cores load.
bool pad_channels(Splitter& splitter);

/// Lets the Conv write channels-last, and a Map transpose that, if the output is planar. A planar image is staged too
/// for a depthwise Conv. Kernels that keep channels in vectors would move either an element at a time.
bool transpose_planes(Splitter& splitter);

/// Stages a constant filter by itself, if the image is some of the channels of a wider one. "+stage" would copy that
/// image too, though most kernels can read it where it is.
bool stage_filter_alone(Splitter& splitter);

}  // namespace baton
