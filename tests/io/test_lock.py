"""One command at a time has a folder. The leases here last 1.5 seconds, a tenth of the real time."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from nli_dist import InputError, RunError
from nli_dist.io import lease
from nli_dist.io.lock import LOCK, locked
from nli_dist.io.storage import Location
from tests.support.commands import wait_for

slow = pytest.mark.slow
only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1.5)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.2)


def holder(folder):
    return (folder / LOCK).read_json()["holder"]


def assert_refused(folder):
    with pytest.raises(InputError, match="is in use by"), locked(folder):
        pass


def assert_held_once(folder):
    with locked(folder):
        assert_refused(folder)
    began = time.monotonic()
    with locked(folder) as check:
        assert check() is None and time.monotonic() - began < lease.LEASE_SECONDS


class Delay:
    """A proxy's rule that holds back the first `count` writes of the lease's present holder, until `end` is called."""

    def __init__(self, folder, count=1000):
        self._holder, self._count, self._ended, self.held = holder(folder).encode(), count, threading.Event(), 0
        self.end = self._ended.set

    def __call__(self, request):
        if self._holder in request.body and self.held < self._count:
            self.held += 1
            self._ended.wait(30)


def test_a_local_folder_is_held_by_one_command(tmp_path):
    assert_held_once(Location.of(tmp_path / "new"))


@slow
def test_a_folder_in_a_bucket_is_held_by_one_command(store):
    assert_held_once(store)


@slow
def test_of_commands_that_start_together_one_gets_the_folder(store, store_proxy):
    assert not store.exists()
    all_have_read = threading.Barrier(3)
    store_proxy.rule = lambda request: all_have_read.wait(30) and None if request.command == "PUT" else None
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        tries = [pool.submit(stack.enter_context, locked(store)) for _ in range(3)]
        wait_for(lambda: any(each.done() for each in tries), 30)
        store_proxy.rule = lambda request: None
        all_have_read.abort()
        assert sorted(type(each.exception()).__name__ for each in tries) == ["InputError", "InputError", "NoneType"]


@slow
@only_s3
@pytest.mark.parametrize("left", [json.dumps({"holder": "other", "where": "an earlier release"}), "{damaged"])
def test_a_dead_commands_lease_runs_out(store, left):
    (store / LOCK).write(left.encode())
    began = time.monotonic()
    with locked(store) as check:
        assert check() is None and time.monotonic() - began >= lease.LEASE_SECONDS and holder(store) != "other"


@slow
@only_s3
def test_one_delayed_renewal_does_not_cost_the_lease(store, store_proxy):
    with locked(store) as check:
        store_proxy.rule = delay = Delay(store, count=1)
        wait_for(lambda: delay.held, 30)
        assert_refused(store)
        delay.end()
        assert_refused(store)
        check()


@slow
def test_late_renewals_never_give_a_folder_two_owners(store, store_proxy):
    with ExitStack() as first, ThreadPoolExecutor(1) as pool:
        check_first = first.enter_context(locked(store))
        store_proxy.rule = delay = Delay(store)
        wait_for(lambda: delay.held, 30)
        with locked(store) as check_second:
            second, checking = holder(store), pool.submit(check_first)
            delay.end()
            assert isinstance(checking.exception(30), RunError) and "took over" in str(checking.exception())
            first.close()
            check_second()
            assert holder(store) == second
            assert_refused(store)


@slow
@only_s3
def test_a_late_release_does_not_free_anothers_lease(store, store_proxy):
    with locked(store):
        store_proxy.rule = delay = Delay(store)
    with locked(store) as check:
        delay.end()
        assert_refused(store)
        assert delay.held and check() is None


@slow
@only_s3
def test_a_holder_pauses_during_an_outage_and_stops_only_after_a_long_one(store, store_proxy, monkeypatch):
    with locked(store) as check:
        store_proxy.rule = lambda request: "503"
        time.sleep(lease.LEASE_SECONDS)
        with monkeypatch.context() as patch, pytest.raises(RunError, match="could not be renewed"):
            patch.setattr(lease, "GIVE_UP_SECONDS", 0.1)
            check()
        store_proxy.rule = lambda request: None
        check()
        assert_refused(store)


@slow
def test_a_write_that_landed_but_lost_its_answer_is_not_taken_for_a_takeover(store, store_proxy):
    sent = set()

    def cut_each_first_attempt(request):
        if request.command == "PUT" and request.body not in sent:
            sent.add(request.body)
            return "cut"

    store_proxy.rule = cut_each_first_attempt
    with locked(store) as check:
        time.sleep(lease.LEASE_SECONDS)
        check()
    assert store_proxy.injected["cut"] > 2 and (store / LOCK).read_json()["released"]


@slow
@only_s3
def test_a_server_without_conditional_writes_gets_an_advisory_lock(store, store_proxy, caplog):
    refusal = (501, b"<Error><Code>NotImplemented</Code></Error>")
    store_proxy.rule = lambda request: refusal if "If-None-Match" in request.headers else None
    with locked(store):
        assert_refused(store)
    assert caplog.messages == ["s3://nli has no conditional writes, so its locks are only advisory."]
