import os
from dataclasses import replace
from pathlib import Path

import pytest
from support import BF16, F16, F32, H100, operands, pinned, problem_of

from numbagemm.kernels import sm90
from numbagemm.runtime import cache, compiler


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGEMM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_built_once():
    assert [cache.fetch("key", lambda code=code: code) for code in (b"first", b"second")] == [b"first"] * 2
    assert cache.fetch("other", lambda: b"third") == b"third"


@pytest.mark.parametrize("damage", [lambda x: x[:-3], lambda x: b"", lambda x: x[:9] + bytes([x[9] ^ 1]) + x[10:]])
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.fetch("key", lambda: bytes(range(256)))
    (entry,) = (path for path in folder.rglob("*") if path.is_file())
    entry.write_bytes(damage(entry.read_bytes()))
    assert [cache.fetch("key", lambda code=code: code) for code in (b"again", b"unused")] == [b"again"] * 2


def test_a_cache_that_cannot_be_written_costs_only_the_build(folder):
    folder.write_text("a file, which stops root too")
    assert cache.fetch("key", lambda: b"code") == b"code"


def test_a_changed_ptx_module_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PACKAGE", tmp_path / "numbagemm")
    (tmp_path / "ptx").mkdir()
    monkeypatch.setattr(cache, "toolchain", cache.toolchain.__wrapped__)
    for text in b"one", b"two":
        (tmp_path / "ptx/module.ptx").write_bytes(text)
        assert cache.fetch("key", lambda text=text: text) == text


def test_the_key_holds_all_that_shapes_the_code_and_no_size(monkeypatch):
    built = []
    monkeypatch.setattr(compiler, "link", lambda *what: (built.append(what) or b"code", ""))
    plain, config = problem_of(*operands(64, 64, 64)), sm90.CONFIGS[0]
    problems = [
        plain,
        *(problem_of(*operands(64, 64, 64, layout=layout)) for layout in ("NT", "TN")),
        *(problem_of(*operands(64, 64, 64, *types)) for types in ((F16, BF16), (BF16, F16), (BF16, F32))),
        replace(plain, scaled=True),
        *(replace(plain, c=replace(plain.out, dtype=dtype)) for dtype in (F16, BF16)),
        replace(plain, m=63, n=63),
    ]
    launches = [pinned(problem, config, H100).launch for problem in problems]
    launches += [pinned(plain, other, H100).launch for other in (*sm90.CONFIGS[1:], replace(config, stages=3))]
    for launch in [*launches, pinned(replace(plain, m=5000), config, H100).launch]:
        compiler.compiled(launch, H100, "cubin")
    compiler.compiled(launches[0], H100, "ptx")
    compiler.compiled(launches[0], H100._replace(capability=(10, 0)), "cubin")
    assert len(built) == len(launches) + 2


def test_the_entries_used_last_are_kept(folder, monkeypatch):
    for age, key in enumerate("abc"):
        cache.write(key, os.urandom(1000))
        os.utime(cache._path(key), (age, age))
    cache.read("a")
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    monkeypatch.setattr(cache, "WRITES_PER_TRIM", 1)
    cache.write("d", os.urandom(1000))
    assert [key for key in "abcd" if cache.has(key)] == ["a", "d"]


def test_what_the_disk_refuses_is_held_within_a_bound(folder, monkeypatch):
    folder.write_text("a file, which stops root too")
    monkeypatch.setattr(cache, "MOST_UNWRITTEN", 2)
    for key in "abc":
        cache.keep(key, key.encode())
    assert [cache.read(key) for key in "abc"] == [None, b"b", b"c"]


def test_ctrl_c_amid_a_write_leaves_nothing(folder, monkeypatch):
    def interrupted(path, data):
        path.write_text("a part")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cache.keep("key", b"code")
    assert not any(path.is_file() for path in folder.rglob("*"))


def test_other_users_may_read_an_entry_as_the_umask_allows(folder):
    cache.write("key", b"code")
    (plain := folder / "plain").touch()
    assert cache._path("key").stat().st_mode == plain.stat().st_mode
