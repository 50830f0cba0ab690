import pytest

from simweb_formats.child import Child, Limits
from simweb_formats.errors import Unreadable


def test_one_process_serves_many_calls_and_is_replaced_after_a_crash():
    with Child() as child:
        first = child.call("os:getpid")
        assert child.call("builtins:print", "noise") is None
        assert child.call("os:getpid") == first
        with pytest.raises(Unreadable, match="crashed"):
            child.call("os:abort")
        assert child.call("os:getpid") != first


def test_a_reader_is_held_to_its_limits():
    with Child(Limits(memory=2**28)) as child:
        with pytest.raises(Unreadable, match="more memory than is allowed"):
            child.call("builtins:bytearray", 2**29)
        with pytest.raises(Unreadable, match=r"took more than 0\.2 s"):
            child.call("time:sleep", 60, seconds=0.2)


def test_a_reader_has_none_of_its_parents_secrets(monkeypatch):
    monkeypatch.setenv("SIMWEB_TOKEN", "secret")
    with Child() as child:
        assert child.call("os:getenv", "SIMWEB_TOKEN") is None
