// Copies and fills at the offsets and lengths that a blit can't take. The grid strides over the bytes.
#include <metal_stdlib>

struct Request {
  long destination;
  long source;
  long count;
  long byte;
};

kernel void copy_bytes(constant Request& request [[buffer(0)]], device uchar* destination [[buffer(1)]],
                       device const uchar* source [[buffer(2)]], uint3 position [[thread_position_in_grid]],
                       uint3 threads [[threads_per_grid]]) {
  for (long i = position.x; i < request.count; i += threads.x) {
    destination[request.destination + i] = source[request.source + i];
  }
}

kernel void fill_bytes(constant Request& request [[buffer(0)]], device uchar* destination [[buffer(1)]],
                       uint3 position [[thread_position_in_grid]], uint3 threads [[threads_per_grid]]) {
  for (long i = position.x; i < request.count; i += threads.x) {
    destination[request.destination + i] = uchar(request.byte);
  }
}
