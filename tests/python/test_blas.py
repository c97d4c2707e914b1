"""The system's BLAS under settings that it can't bear, and with sizes of either width."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in libraries are built for Linux")

# It aborts where OpenBLAS would hang. Its products are 1 too large, which shows who computed a result.
LIBRARY = """
#include <stdlib.h>
#include <sys/resource.h>
__attribute__((constructor)) static void allocate(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) abort();
}
const char* openblas_get_config(void) { return sizeof(SIZE) == 8 ? "OpenBLAS USE64BITINT" : "OpenBLAS"; }
void cblas_dgemm(void) { abort(); }
void cblas_sgemm(int order, int transpose_a, int transpose_b, SIZE m, SIZE n, SIZE k, float alpha, const float* a,
                 SIZE lda, const float* b, SIZE ldb, float beta, float* c, SIZE ldc) {
  allocate();
  for (SIZE i = 0; i < m * n; ++i) {
    float sum = 1;
    for (SIZE j = 0; j < k; ++j) sum += a[i / n * lda + j] * b[j * ldb + i % n];
    c[i / n * ldc + i % n] = sum;
  }
}
"""

PRELUDE = """
import resource, baton as bt, numpy as np
a, b = np.ones((70, 50), "f4"), np.ones((50, 90), "f4")
def product(**options):
    print(*np.unique(bt.matmul(a, b, device="cpu", **options).numpy()))
def limit_address_space():
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 10**6, resource.RLIM_INFINITY))
"""


def output_of(program, **environment):
    command = [sys.executable, "-c", PRELUDE + program]
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def stand_in(folder, size):
    path = folder / "libblas.so"
    command = ["cc", "-shared", "-fPIC", f"-DSIZE={size}", "-xc", "-", "-o", path]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    return str(path)


@pytest.mark.parametrize("size", ["int", "long"])
def test_a_blas_works_with_sizes_of_32_or_64_bits(tmp_path, size):
    assert output_of("product(route='cpu.blas', tuning='off')", BATON_BLAS=stand_in(tmp_path, size)) == ["51.0"]


def test_no_blas_is_loaded_under_an_address_limit(tmp_path):
    program = """
cpu = bt.Device("cpu")
limit_address_space()
print(cpu.capabilities.has_blas)
product(tuning="measure")
"""
    assert output_of(program, BATON_BLAS=stand_in(tmp_path, "int"), BATON_THREADS="1") == ["False", "50.0"]


def test_a_blas_that_was_chosen_is_not_called_once_the_address_space_is_limited(tmp_path):
    program = """
product(route="cpu.blas", tuning="off")
limit_address_space()
product(route="cpu.blas", tuning="off")
"""
    assert output_of(program, BATON_BLAS=stand_in(tmp_path, "int"), BATON_THREADS="1") == ["51.0", "50.0"]


def test_a_blas_is_not_called_in_another_rounding_mode(tmp_path):
    program = """
import ctypes, platform
product(route="cpu.blas", tuning="off")
ctypes.CDLL("libm.so.6").fesetround(0x800 if platform.machine() == "x86_64" else 0x400000)  # FE_UPWARD
product(route="cpu.blas", tuning="off")
"""
    assert output_of(program, BATON_BLAS=stand_in(tmp_path, "int")) == ["51.0", "50.0"]
