"""The bootstrap of several named statistics. One key gives them all the same resamples."""

from dataclasses import replace
from typing import Any

from gpuresample._statistics.named import Member

from .one_statistic import Call, bootstrap_one
from .result import BootstrapResult


def bootstrap_named(
    call: Call, members: list[Member], n_resamples: int, previous: Any
) -> tuple[BootstrapResult, list[str]]:
    earlier = (
        [None] * len(members)
        if previous is None
        else getattr(previous, "_parts", None) and previous._members
    )
    if not earlier or (previous is not None and list(previous._parts) != [x.name for x in members]):
        raise ValueError(
            "`bootstrap_result` must come from a dict with the same names, in the same order."
        )

    def run(
        own_call: Call, member: Member, count: int, start: Any
    ) -> tuple[BootstrapResult, list[str]]:
        with member.explaining():
            return bootstrap_one(own_call, member, count, start)

    found = [
        run(call, member, n_resamples, start)
        for member, start in zip(members, earlier, strict=True)
    ]
    total = max(result.n_resamples for result, _ in found)
    for place, (result, _) in enumerate(found):
        if result.n_resamples < total:  # it reached the tolerance before another did
            found[place] = run(
                replace(call, tolerance=None), members[place], total - result.n_resamples, result
            )
    named = list(zip(members, found, strict=True))
    messages = [f"{member.name!r}: {message}" for member, (_, own) in named for message in own]
    return BootstrapResult._joined({member.name: result for member, (result, _) in named}), messages
