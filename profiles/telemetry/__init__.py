"""Clocks, power, temperature, throttling and processes, from the vendor's library. Nothing here changes a setting."""

from lowtune.profiles.telemetry.card import Card, NoTelemetry, other_processes
from lowtune.profiles.telemetry.finding import open_card
from lowtune.profiles.telemetry.flagging import flags
from lowtune.profiles.telemetry.watching import Watch, watch

__all__ = ["Card", "NoTelemetry", "Watch", "flags", "open_card", "other_processes", "watch"]
