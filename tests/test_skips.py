"""In CI, a test that lacks something fails, unless it lacks a GPU. Each case runs pytest on a small suite."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SUITE = """
import unittest

import pytest

@pytest.fixture(scope="session")
def server():
    pytest.skip("needs a server")

def test_fixture(server): ...

def test_body():
    pytest.skip("needs a browser")

@pytest.mark.skipif(True, reason="needs a folder")
def test_marker(): ...

@unittest.skip("needs a compiler")
class Case(unittest.TestCase):
    def test_unittest(self): ...

@pytest.mark.gpu
@pytest.mark.skipif(True, reason="needs a GPU")
def test_gpu(): ...

@pytest.mark.xfail(reason="a known fault")
def test_expected_failure():
    assert False

def test_passing(): ...
"""
REASONS = {
    "test_fixture": "needs a server",
    "test_body": "needs a browser",
    "test_marker": "needs a folder",
    "test_unittest": "needs a compiler",
    "test_module": "needs a library",
}


@pytest.mark.parametrize(("ci", "exit_code", "outcomes"), [("true", 1, {"failure", "error"}), ("", 0, {"skipped"})])
def test_only_gpu_tests_may_skip_in_ci(tmp_path, ci, exit_code, outcomes):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.skip('needs a library', allow_module_level=True)")
    options = ["-p", "tests.support.skips", "--strict-markers", "--continue-on-collection-errors", "--junitxml=out.xml"]
    env = {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=env, capture_output=True)

    assert done.returncode == exit_code, done.stdout.decode()
    results = {case.get("name"): list(case) for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase")}
    for name, reason in REASONS.items():
        (result,) = results.pop(name)
        assert result.tag in outcomes and reason in result.text, name
    others = {name: [result.tag for result in listed] for name, listed in results.items()}
    assert others == {"test_gpu": ["skipped"], "test_expected_failure": ["skipped"], "test_passing": []}


def test_this_suite_uses_the_plugin(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tests.support.skips")
