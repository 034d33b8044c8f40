from lowtune.profiles.rejections import rejections
from lowtune.profiles.runs import Finding, Trial
from lowtune.session.verdict import doubt_about_baseline


def trials(*rows):
    return [
        Trial(number=number, seconds=0, changes=changes, status=status, finding=finding)
        for number, (changes, status, finding) in enumerate([({}, "ok", None), *rows])
    ]


def wrong(changes, argument="Y", error=0.5, cause="differs", witness="7: 0.5"):
    return changes, "wrong", Finding(cause=cause, argument=argument, error=error, witness=witness)


def test_rejections_are_counted_by_cause_with_the_worst_of_each():
    history = trials(
        ({}, "compile_error", None),
        wrong({}, "Y", 0.1),
        wrong({}, "Z", 0.3),
        wrong({}, "Y", 0.2),
        wrong({}, "Y", float("inf"), "unwritten"),
    )
    assert [(each.cause, each.count, each.worst_error, each.argument, each.trial) for each in rejections(history)] == [
        ("differs", 3, 0.3, "Z", 3),
        ("compile_error", 1, None, None, 1),
        ("unwritten", 1, None, "Y", 5),
    ]


def test_the_baseline_is_doubted_when_unrelated_candidates_agree_against_it():
    changes = [{"num_warps": 2}, {"num_warps": 8}, {"vector_width": 32}]
    assert "3 candidates agree with each other on Y" in doubt_about_baseline(trials(*map(wrong, changes)))
    assert doubt_about_baseline(trials(*(wrong({**each, "BLOCK": 16}) for each in changes))) is None
    assert doubt_about_baseline(trials(*(wrong(each, witness=str(each)) for each in changes))) is None


def test_unrelated_refusals_are_counted_apart_with_the_settings_that_they_share():
    history = trials(({"num_warps": 8}, "ok", None))
    for changes, message in [
        ({"num_warps": 8, "num_stages": 5}, "needs 250000 bytes"),
        ({"num_warps": 8, "num_stages": 6, "tma": "on"}, "needs 300000 bytes"),
        ({"maxnreg": 24}, "maxnreg is too low"),
    ]:
        history.append(Trial(number=len(history), seconds=0, changes=changes, status="refused", message=message))
    assert [(each.count, each.message, each.shared) for each in rejections(history)] == [
        (2, "needs 250000 bytes", {"num_stages": [5, 6]}),
        (1, "maxnreg is too low", {"maxnreg": [24]}),
    ]
