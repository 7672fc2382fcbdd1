"""Build the native kernels. Everything else is declared in pyproject.toml."""

import os
import shlex
import subprocess
import sys
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

KERNELS = "rbmkit/backends/kernels"
NEEDS_MINGW = (
    "rbmkit's kernels need GCC's vector extensions and POSIX threads, which MSVC lacks, and {}. "
    "Install MinGW-w64 with POSIX threads, such as MSYS2's package mingw-w64-ucrt-x86_64-gcc. Then "
    "put its bin folder first on the PATH, leave CC unset, and install again."
)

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


def require_mingw() -> None:
    """Check the command that setuptools' MinGW compiler will run."""
    command = os.environ.get("CC", "gcc")
    try:
        target = subprocess.check_output([*shlex.split(command), "-dumpmachine"], text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        raise PlatformError(NEEDS_MINGW.format(f"{command!r} does not run as GCC")) from None
    if not (target.startswith("x86_64") and target.endswith(("mingw32", "windows-gnu"))):
        raise PlatformError(NEEDS_MINGW.format(f"{command!r} builds for {target}"))


class BuildKernels(build_ext):
    """Takes MinGW for MSVC, and adds its flags, as it ignores CFLAGS and LDFLAGS."""

    def run(self) -> None:
        if self.compiler == "msvc" or (self.compiler is None and sys.platform == "win32"):
            require_mingw()
            self.compiler = "mingw32"
        super().run()

    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type == "mingw32":
            # GCC does not align the stack for AVX there, so no move may count on it. Python 3.11
            # defines MS_WIN64 only for MSVC, and without it takes a pointer to have 32 bits.
            ext.extra_compile_args += ["-Wa,-muse-unaligned-vector-move", "-DMS_WIN64"]
            # Users have none of MinGW's own libraries.
            ext.extra_link_args += ["-static"]
        super().build_extension(ext)


setup(ext_modules=cythonize([extension]), cmdclass={"build_ext": BuildKernels})
