"""Every kernel compiles for Ampere and Hopper, with no GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITH_PRODUCTS = {
    "draw_hidden",
    "draw_visible",
    "step_weights",
    "sweep",
    "condition",
    "add_gradient",
}
# What a program may have on the smallest GPUs that are supported, those of capability 8.6 and 8.9.
MAX_SHARED_BYTES = 99 * 1024


def all_kernels():
    """The public functions that return nothing. The others are parts of those."""
    sources = (path.read_text("utf-8") for path in ROOT.glob("rbmkit/backends/gpu/kernels/*.py"))
    return set(re.findall(r"^def ([a-z]\w*)\([^)]*\) -> None", "".join(sources), re.MULTILINE))


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_use_tensor_cores_and_fit_in_shared_memory(capability, has_gpu, tmp_path):
    if has_gpu:
        pytest.skip("the other tests compile the kernels for this GPU")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.gpu.compiling", str(capability)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    kernels = json.loads(done.stdout)
    assert {kernel["name"] for kernel in kernels} == all_kernels() > WITH_PRODUCTS
    for kernel in kernels:
        assert kernel["shared_bytes"] <= MAX_SHARED_BYTES, kernel
        if kernel["name"] in WITH_PRODUCTS:
            # Hopper's own instruction takes 64 rows, and a sweep's tile has fewer.
            is_wide = capability == 90 and kernel["name"] != "sweep"
            product = "wgmma.mma_async" if is_wide else "mma.sync"
            assert {product, "cp.async"} <= set(kernel["instructions"]), kernel
