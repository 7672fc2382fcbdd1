"""Build the native kernels. Everything else is declared in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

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


class BuildKernels(build_ext):
    """Adds the flags for Windows. setuptools' MinGW compiler ignores CFLAGS and LDFLAGS."""

    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type == "mingw32":
            # GCC does not align the stack for AVX there, so no move may count on it. Python 3.11
            # defines MS_WIN64 only for MSVC, and without it takes a pointer to have 32 bits.
            ext.extra_compile_args += ["-Wa,-muse-unaligned-vector-move", "-DMS_WIN64"]
            # Users have none of MinGW's own libraries.
            ext.extra_link_args += ["-static"]
        super().build_extension(ext)


setup(ext_modules=cythonize([extension]), cmdclass={"build_ext": BuildKernels})
