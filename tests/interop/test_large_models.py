"""onnx's own functions on a model far past protobuf's 2 GiB."""

import json
import subprocess
import sys

import pytest

from support import large_jobs
from support.processes import plain_build_only


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory in /proc")
@plain_build_only("the sanitizer has memory of its own")
@pytest.mark.parametrize("route", ["install", "fastonnx"])
def test_no_job_reads_the_weights(tmp_path, route):
    report = json.loads(subprocess.check_output([sys.executable, large_jobs.__file__, tmp_path, route]))
    assert report["peak_mb"] < 300
