# Shared by the scripts: installs what this machine lacks, and builds. Progress goes to standard error.
set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD=$ROOT/build/release
VENV=$ROOT/.venv

say() { echo "$*" >&2; }

# Takes Debian's names. A package that is not listed here comes with macOS or its command line tools.
need_formulae() {
  local package formula missing=()
  for package in "$@"; do
    case $package in
      cmake | python3) formula=$package ;;
      ninja-build) formula=ninja ;;
      libcli11-dev | libfmt-dev | libprotozero-dev | libxxhash-dev) formula=${package:3:${#package}-7} ;;
      libopenmpi-dev) formula=open-mpi ;;
      pkg-config) formula=pkgconf ;;
      libhwy-dev) formula=highway ;;
      libgtest-dev) formula=googletest ;;
      nlohmann-json3-dev) formula=nlohmann-json ;;
      *) continue ;;
    esac
    brew list --versions "$formula" >/dev/null || missing+=("$formula")
  done
  ((${#missing[@]})) || return 0
  say "Installing with brew: ${missing[*]}"
  brew install --quiet "${missing[@]}" >&2
}

# Without apt or Homebrew, CMake names each library that is missing and the line that installs it.
need_packages() {
  if [[ $OSTYPE == darwin* ]] && command -v brew >/dev/null; then
    need_formulae "$@"
    return
  fi
  command -v apt-get >/dev/null || return 0
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing with apt-get: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  # The lock lets scripts run side by side.
  local apt=(flock "$ROOT/scripts" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

need_python_packages() {
  need_packages python3 python3-venv
  [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV"
  grep -qsxF -- "$*" "$VENV/installed" && return
  say "Installing with pip, into $VENV: $*"
  "$VENV/bin/pip" install --quiet "$@" >&2
  echo "$*" >>"$VENV/installed"
}

# need_conda_packages FOLDER ARGUMENT...
need_conda_packages() {
  local folder=$1
  shift
  grep -qsxF -- "$*" "$folder/installed" && return
  say "Installing from conda-forge, into $folder: $*"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >&2
  echo "$*" >"$folder/installed"
}

# CMake looks in this folder. The headers are the same for every system.
need_onnxruntime_headers() {
  need_conda_packages "$ROOT/build/onnxruntime" --platform linux-64 --no-deps 'onnxruntime-cpp=1.24.2=*cpu'
}

has_cuda_toolkit() { [[ -e ${CUDA_HOME:-/usr/local/cuda}/include/cuda.h ]]; }

need_cuda_13() { need_python_packages 'cuda-toolkit[cudart,crt,cccl,nvrtc,cublas]==13.0.*' nvidia-cudnn-cu13; }

need_cuda_if_there_is_a_driver() {
  local driver
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 0
  has_cuda_toolkit && return
  # CUDA 13 needs a driver from release 580 on.
  if ((${driver%%.*} >= 580)); then
    need_cuda_13
  else
    need_python_packages 'cuda-toolkit[cudart,nvcc,cccl,nvrtc,cublas]==12.8.*' nvidia-cudnn-cu12
  fi
  local folder
  for folder in "$VENV"/lib/python*/site-packages/nvidia/*/lib; do
    export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  done
}

need_build_tools() {
  need_packages g++ cmake ninja-build libcli11-dev libfmt-dev libhwy-dev libopenblas-dev libprotozero-dev \
    libxxhash-dev nlohmann-json3-dev zlib1g-dev
  need_cuda_if_there_is_a_driver
}

# build PRESET "TARGET..." [CMAKE_OPTION...]
build() {
  need_build_tools
  local preset=$1 targets
  read -ra targets <<<"$2"
  shift 2
  cmake -S "$ROOT" --preset "$preset" "$@" >&2
  cmake --build "$ROOT/build/$preset" --target "${targets[@]}" >&2
}
