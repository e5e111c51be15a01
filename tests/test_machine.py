import os

import msgspec
import psutil

from dshlab.records.machine import Machine, this_machine


def test_a_system_with_no_load_average_records_none(monkeypatch):
    monkeypatch.delattr(os, "getloadavg", raising=False)
    monkeypatch.delattr(psutil, "getloadavg")
    machine = msgspec.json.decode(msgspec.json.encode(this_machine()), type=Machine)
    assert (machine.load_1min, machine.describe_load()) == (None, "load unknown")


def test_a_load_of_zero_is_known(monkeypatch):
    monkeypatch.setattr(os, "getloadavg", lambda: (0.0, 1.0, 2.0), raising=False)
    assert this_machine().describe_load() == "load 0.0 at the start"
