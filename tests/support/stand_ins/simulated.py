"""A GPU in simulated time: a queue of work that draws known power, events, and a counter that moves in steps."""

from types import SimpleNamespace

import torch

from lowtune.profiles import energy


class Clock:
    """In place of the `time` module."""

    def __init__(self, now=0.0):
        self.now = now

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class SteppingCard:
    """Draws steady power, and is as slow to answer as NVML."""

    def __init__(self, clock, counted_watts, sensed_watts=None, step_seconds=0.1):
        self._clock, self._counted, self._sensed, self._step = clock, counted_watts, sensed_watts, step_seconds

    def joules(self):
        self._clock.sleep(0.004)
        return None if self._counted is None else 9e6 + self._clock.now // self._step * self._step * self._counted

    def watts(self):
        return self._sensed


class Gpu:
    def __init__(self, monkeypatch):
        self.clock, self.free_at, self.idle_seconds, self._spans = Clock(), 0.0, 0.0, []
        monkeypatch.setattr(energy, "time", self.clock)
        monkeypatch.setattr(energy, "ThreadPoolExecutor", lambda _: _Sensor(self))
        monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: _Event(self))
        monkeypatch.setattr(torch.cuda, "synchronize", lambda: self.wait_until(self.free_at))

    def work(self, seconds, watts):
        def enqueue():
            start = max(self.free_at, self.clock.now)
            self.idle_seconds += start - self.free_at
            self.free_at = start + seconds
            self._spans.append((start, self.free_at, watts))

        return enqueue

    def replay(self, count, launch_seconds, watts):
        return SimpleNamespace(count=count, run=self.work(count * launch_seconds, watts))

    def wait_until(self, moment):
        self.clock.now = max(self.clock.now, moment)

    def joules_between(self, first, last):
        return sum(watts * max(0, min(end, last) - max(start, first)) for start, end, watts in self._spans)


class _Event:
    def __init__(self, gpu):
        self._gpu = gpu

    def record(self):
        self.at = max(self._gpu.free_at, self._gpu.clock.now)

    def query(self):
        return self.at <= self._gpu.clock.now

    def synchronize(self):
        self._gpu.wait_until(self.at)

    def elapsed_time(self, end):
        assert max(self.at, end.at) <= self._gpu.clock.now, "CUDA refuses an event that has not happened"
        return 1000 * (end.at - self.at)


class _Sensor:
    """In place of the thread that reads the mean power."""

    def __init__(self, gpu):
        self._gpu = gpu

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return None

    def submit(self, function, card, seconds):
        self._start, self._end = self._gpu.clock.now, self._gpu.clock.now + seconds
        return self

    def done(self):
        return self._gpu.clock.now >= self._end

    def result(self):
        return self._gpu.joules_between(self._start, self._end) / (self._end - self._start)
