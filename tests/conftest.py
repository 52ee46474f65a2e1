"""What every test shares: Hypothesis profiles, markers, and a kernel cache of the run's own."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# An example may build a kernel, which takes far longer than Hypothesis expects and varies with the machine's load.
_PATIENT = settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow], print_blob=True)
settings.register_profile("quick", _PATIENT, max_examples=25, derandomize=True)
settings.register_profile("long", _PATIENT, max_examples=500, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "portable: a short subset that CI also runs on PoCL")
    config.addinivalue_line("markers", "gpu_schedules: small runs of GPU schedules, which CI also makes under Oclgrind")
    # Tests neither trust nor fill the user's cache.
    cache = tempfile.TemporaryDirectory(prefix="plait-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    os.environ["PLAIT_CACHE_DIR"] = cache.name
