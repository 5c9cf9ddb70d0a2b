"""Run Python with fastonnx built under AddressSanitizer and UBSan, and instrumented for the fuzzer.

    python scripts/sanitized.py -m pytest
    python scripts/sanitized.py scripts/fuzz.py -max_total_time=1200

Needs Linux, clang with its runtime libraries, and atheris, whose wheel holds the sanitizers' runtime.
"""

import os
import subprocess
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "sanitized"
FLAGS = "-O1 -gline-tables-only -fno-omit-frame-pointer -fsanitize=address,undefined,fuzzer-no-link"
# CPython casts its function pointers, and Cython adds zero to null ones.
FATAL = "-fno-sanitize-recover=all -fno-sanitize=function,pointer-overflow"


def build() -> None:
    compiler = os.environ.get("CLANG", "clang")
    settings = {"CC": compiler, "LDSHARED": f"{compiler} -shared", "CFLAGS": f"{FLAGS} {FATAL}"}
    command = [sys.executable, "setup.py", "-q", "build", f"--parallel={os.cpu_count()}"]
    command += [f"--build-base={BUILD}", f"--build-lib={BUILD / 'lib'}"]
    subprocess.run(command, cwd=ROOT, env=os.environ | settings, check=True)


def run(arguments: list[str]) -> None:
    settings = {
        # The sanitizer looks up C++'s `throw` as it starts, before onnx has loaded the library that has it.
        "LD_PRELOAD": f"{Path(atheris.path()) / 'asan_with_fuzzer.so'} libstdc++.so.6",
        "PYTHONPATH": str(BUILD / "lib"),
        "PYTHONSAFEPATH": "1",  # or the ordinary build in the current folder would come first
        "PYTHONMALLOC": "malloc",
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:" + os.environ.get("ASAN_OPTIONS", ""),
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | settings)


if __name__ == "__main__":
    build()
    run(sys.argv[1:])
