"""What `lowtune doctor` prints."""

from dataclasses import asdict

from lowtune.cli.output import print_json, print_rows
from lowtune.session.doctor.findings import Checkup


def print_checkup(checkup: Checkup, as_json: bool) -> None:
    if as_json:
        print_json({"can_tune": checkup.can_tune, **asdict(checkup)})
        return
    for name, finding in checkup.checks.items():
        print(f"{finding.status:<8} {name:<10} {finding.detail}")
        if finding.cure:
            print(f"{'':<19} cure: {finding.cure}")
    print("\nFor a bug report, send all of this output. The machine:")
    print_rows({**checkup.facts})
