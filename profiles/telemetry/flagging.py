"""Words for a measurement that was throttled or shared."""

from lowtune.profiles.records import Telemetry


def flags(telemetry: Telemetry) -> list[str]:
    return [warning for warning in (_throttled(telemetry), _shared(telemetry)) if warning]


def _throttled(telemetry: Telemetry) -> str | None:
    if not telemetry.throttling:
        return None
    clock, most = telemetry.clock_mhz, telemetry.max_clock_mhz
    clocks = f", typically at {clock:.0f} of {most:.0f} MHz" if clock and most else ""
    return (
        f"the GPU was throttled by {' and '.join(telemetry.throttling)} while it was measured{clocks}; "
        "under a lighter load, times may differ"
    )


def _shared(telemetry: Telemetry) -> str | None:
    if not (count := telemetry.other_processes):
        return None
    who = "another process" if count == 1 else f"{count} other processes"
    return f"{who} had this GPU open while it was measured; any work of theirs is in the times and the energy"
