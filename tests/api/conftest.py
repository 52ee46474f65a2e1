import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from plait.runtime.devices import find_device
from tests.runtime.programs import discrete_device


@pytest.fixture(params=[find_device, discrete_device], ids=["default", "discrete"])
def device(request):
    return request.param()


@pytest.fixture
def python(tmp_path):
    """Starts a script, which has `np` and `plait`, in a new process."""
    started = []

    def start(text, **variables):
        script = tmp_path / "script.py"
        script.write_text("import os, sys\nimport numpy as np\nimport plait\n" + textwrap.dedent(text))
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}
        started.append(subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
