# Builds for 64-bit Arm on Debian or Ubuntu, and runs the results under QEMU.
#   sudo apt-get install g++-aarch64-linux-gnu qemu-user
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

# Baton's dependencies are headers, so the host's copies serve.
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE NEVER)
