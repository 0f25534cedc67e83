"""A pytest plugin that turns a skipped test into a failed one in CI, so that a missing tool cannot hide tests.

A test that lacks something skips in pytest's usual ways, with a reason. In CI, only tests marked `gpu` may skip.
"""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU; no other test may skip in CI")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    is_expected_failure = hasattr(report, "wasxfail")  # pytest reports these as skipped too
    return report if is_expected_failure or item.get_closest_marker("gpu") else _fail_if_skipped_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """Cover a module that skips as a whole, while it is imported."""
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI", "").lower() in ("true", "1"):
        path, line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip in CI. {reason} ({path}:{line})"
    return report
