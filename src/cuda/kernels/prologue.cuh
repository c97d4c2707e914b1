// A Map as an Attention's prologue. BATON_LINK is where its result would have lain. That is row-major, so an element's
// offset is its number among the Map's points.
#pragma once

/// What a load of `count` elements from `address` would have given.
template <class Element, int count>
Pack<Element, count> computed_link(const Arguments& args, const Element* address) {
  f32 values[count];
#pragma unroll
  for (int first = 0; first < count; first += Prologue::width) {
    const auto part = values_of<Prologue>(args, {Index(address - BATON_LINK) + first});
#pragma unroll
    for (int lane = 0; lane < Prologue::width; ++lane) values[first + lane] = part[lane];
  }
  return Pack<Element, count>::of(values);
}
