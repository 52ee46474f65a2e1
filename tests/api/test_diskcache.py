import gc
import os
import signal
import stat

import pytest

import plait
from plait.api import diskcache, programs
from plait.runtime import kernels
from tests.api.functions import axpy, output_of, ramp, same

SCRIPT = """
if os.environ.get("DIE"):
    import zipfile
    zipfile.ZipFile.close = lambda archive: (archive.fp.flush(), os.kill(os.getpid(), 9))
print(plait.jit(lambda x: 2 * x + 1)(np.ones(4, np.int32))[0], "loopy" in sys.modules)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "programs"


@pytest.fixture
def compilations(monkeypatch):
    """Gives how often a call compiles, with nothing but the disk to remember it."""
    original, calls = programs.compile_for, []
    monkeypatch.setattr(programs, "compile_for", lambda *args: calls.append(args) or original(*args))

    def count(size=5, **keywords):
        calls.clear()
        monkeypatch.setattr(programs, "_recent", {})
        same(plait.jit(axpy, **keywords)(ramp(size), ramp(size)), 3 * ramp(size))
        return len(calls)

    return count


def test_processes_share_the_cache_though_one_is_killed_while_writing(python, cache):
    assert python(SCRIPT, DIE="1").wait(120) == -signal.SIGKILL
    assert [path.suffix for path in cache.iterdir()] == [".partial"]
    assert [output_of(process)[0] for process in [python(SCRIPT), python(SCRIPT)]] == ["3", "3"]
    assert output_of(python(SCRIPT)) == ["3", "False"]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [cache, *cache.iterdir()])


def test_the_key_holds_all_that_matters(cache, compilations, monkeypatch):
    twin = plait.devices()[0].with_target(plait.Target("cpu"))
    changes = [{}, {"size": 6}, {"options": plait.Options(fast_math=True)}, {"device": twin}]
    assert [compilations(**change) for change in changes * 2] == [1] * 4 + [0] * 4
    monkeypatch.setattr(programs, "_own_digest", lambda: "another release")
    assert compilations() == 1


def test_moving_lines_costs_no_build_and_both_places_stay_cached(python, cache):
    script = """
from plait.runtime import kernels
builds, original = [], kernels._from_source
kernels._from_source = lambda *args: builds.append(1) or original(*args)
f = eval(compile("\\n" * int(os.environ["MOVED"]) + "lambda x: 2 * x + 1", "moved.py", "eval"))
exe = plait.jit(f).lower(np.ones(4)).compile()
print(exe.built.program.run[0].sources[0], bool(builds) and exe.device.offers_binaries, "loopy" in sys.modules)
"""
    seen = [output_of(python(script, MOVED=moved)) for moved in "030"]
    assert seen[1:] == [["moved.py:4", "False", "True"], ["moved.py:1", "False", "False"]]


@pytest.mark.parametrize("is_helped", [False, True])
def test_a_long_program_is_built_while_it_is_made_unless_it_is_only_looked_at(cache, monkeypatch, is_helped):
    device, batches, original = plait.devices()[0], [], kernels._from_source
    monkeypatch.setattr(kernels, "_BATCH", 1)
    monkeypatch.setattr(device, "kernels", kernels.KernelCache(device.context, is_helped=is_helped))
    monkeypatch.setattr(device.kernels, "warm_up", lambda: None)
    monkeypatch.setattr(kernels, "_from_source", lambda *args: batches.append(args[1]) or original(*args))
    options = plait.Options(limits=plait.GroupLimits(max_components=1))
    jitted = plait.jit(lambda x: -abs(x - (3 + is_helped)), device=device, options=options)
    pace = gc.get_threshold()
    assert len(jitted.lower(ramp(9)).kernels) == 3 and not batches
    same(jitted(ramp(9)), -abs(ramp(9) - 3 - is_helped))
    assert list(map(len, batches)) == ([1, 1, 1] if device.offers_binaries else [3])
    assert gc.get_threshold() == pace


@pytest.mark.portable
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-30], lambda b: b[:300] + b"\1\2" + b[302:]])
def test_a_damaged_entry_is_rebuilt(cache, compilations, damage):
    compilations()
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("trouble", ["off", "a file", "open to others"])
def test_a_cache_that_cannot_be_used_is_harmless(cache, compilations, monkeypatch, trouble):
    if trouble == "off":
        monkeypatch.setenv("PLAIT_CACHE_DIR", "")
    elif trouble == "a file":
        cache.parent.touch()
    else:
        cache.mkdir(parents=True)
        cache.chmod(0o777)
    assert [compilations(), compilations()] == [1, 1]


def test_the_entries_used_longest_ago_are_removed(cache, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_BYTES", "60000")
    for n in range(20):
        diskcache.put(str(n), {"data": bytes(10_000)})
        os.utime(cache / f"{n}.program", (n, n))
        assert diskcache.get("0") and sum(path.stat().st_size for path in cache.iterdir()) <= 60_000
    assert diskcache.get("19") and not diskcache.get("1")
