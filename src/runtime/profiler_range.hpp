// A named range for the platform's profiler, such as NVTX.
#pragma once

#include <string>

#include "backend/backend.hpp"

namespace baton {

class ProfilerRange {
 public:
  ProfilerRange(Backend& backend, const std::string& name) : backend_(backend) { backend.push_range(name.c_str()); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { backend_.pop_range(); }

 private:
  Backend& backend_;
};

}  // namespace baton
