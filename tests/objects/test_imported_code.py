"""Digests follow the code and the values that really run, whatever the session has imported."""

import importlib
import sys

import pytest

from fedpriv.errors import InputError
from fedpriv.experiments.digests import code_digest, is_same_code
from fedpriv.usercode import load_factory
from fedpriv.usercode.fingerprints import fingerprint


@pytest.fixture(params=[False, True], ids=["pyc", "no-pyc"])
def write(request, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", request.param)

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        importlib.invalidate_caches()
        return tmp_path / name

    write("lab/__init__.py", "")
    write("lab/cfg.py", "SIGMA = 3.0\nUNREAD = 1")
    yield write
    for name in ("lab", "lab.cfg", "lab.mine", "between"):
        sys.modules.pop(name, None)


def loaded(spec):
    return load_factory(spec, "privacy.defence")(), code_digest(spec)


def defined(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "source",
    [
        "import lab.cfg\ndef f(): return lab.cfg.SIGMA",
        "from lab.cfg import SIGMA\ndef f(): return SIGMA",
        "from between import cfg\ndef f(): return cfg.SIGMA",
    ],
)
def test_a_helper_counts_though_the_session_has_imported_it(write, source):
    write("between.py", "from lab import cfg")
    _, unshared = loaded(f"{write('first.py', source)}:f")
    cfg, spec = importlib.import_module("lab.cfg"), f"{write('own.py', source)}:f"
    assert loaded(spec) == (3.0, unshared)
    cfg.SIGMA = 2.0
    value, digest = loaded(spec)
    assert value == 2.0 and not is_same_code(digest, unshared)
    write("lab/cfg.py", "SIGMA = 0.001")
    with pytest.raises(InputError, match=r"cfg\.py has changed since .*importlib\.reload"):
        loaded(spec)
    importlib.reload(cfg)
    value, digest = loaded(spec)
    assert value == 0.001 and not is_same_code(digest, unshared)


@pytest.mark.parametrize("was_used", [False, True])
def test_an_edited_module_is_refused_until_it_is_reloaded(write, was_used):
    write("lab/mine.py", "def f(): return 3.0")
    mine = importlib.import_module("lab.mine")
    before = loaded("lab.mine:f")[1] if was_used else []
    write("lab/mine.py", "def f(): return 0.001")
    with pytest.raises(InputError, match=r"mine\.py has changed since .*importlib\.reload"):
        loaded("lab.mine:f")
    importlib.reload(mine)
    value, digest = loaded("lab.mine:f")
    assert value == 0.001 and not is_same_code(digest, before)


def test_a_modules_own_counter_is_no_change(write):
    write("lab/mine.py", "N = 0\nS = [0]\ndef f():\n global N\n N += 1\n S[0] = N")
    assert loaded("lab.mine:f") == loaded("lab.mine:f")


@pytest.mark.parametrize(
    "source",
    [
        "def f(): return lab.cfg.SIGMA",
        "def f(settings=lab.cfg): return settings.SIGMA",
        "class f:\n settings = lab.cfg\n def read(self): return self.settings.SIGMA",
        "ALL = {'a': lab.cfg}\ndef read(m): return m.SIGMA\ndef f(): return read(ALL['a'])",
        "def f(name='sigma'): return getattr(lab.cfg, name.upper())",
    ],
)
def test_a_value_counts_however_its_module_is_reached(write, source):
    f, cfg = defined(f"import lab.cfg\n{source}"), sys.modules["lab.cfg"]
    before = fingerprint(f).digest
    cfg.UNREAD = 2
    assert "getattr" in source or fingerprint(f).digest == before
    cfg.UNREAD, cfg.SIGMA = 1, 0.001
    assert fingerprint(f).digest != before


@pytest.mark.parametrize("decorator", ["", "@functools.cache", "@torch.no_grad()"])
def test_a_functions_attributes_count(decorator):
    source = f"import functools, torch\n{decorator}\ndef f(u): return u * f.sigma\nf.sigma = "
    loud, again, quiet = (fingerprint(defined(source + each)).digest for each in ("3", "3", "0"))
    assert loud == again != quiet
