"""Build the native kernels. Everything else is declared in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = "rbmkit/backends/kernels"

extension = Extension(
    "rbmkit.backends._kernels",
    sources=["rbmkit/backends/_kernels.pyx", *sorted(glob(f"{KERNELS}/*.c"))],
    depends=sorted(glob(f"{KERNELS}/**/*.h", recursive=True)),
    include_dirs=[KERNELS],
    # No -march=native, as each source names its own instruction set; and no -ffast-math.
    extra_compile_args=["-std=gnu11", "-O3", "-g0", "-ffp-contract=fast", "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["m"],
)

setup(ext_modules=cythonize([extension]))
