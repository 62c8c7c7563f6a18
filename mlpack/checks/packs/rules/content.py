"""Do the packs hold each sequence of the source once, and in no order of length?"""

from __future__ import annotations

from mlpack.checks.engine.outcome import Outcome, Outcomes, broken, or_else, passed, skipped, warned
from mlpack.checks.engine.registry import check
from mlpack.checks.packs.audit_evidence import PACKS_PER_STEP, Audit
from mlpack.checks.packs.content import ContentComparison
from mlpack.checks.packs.inspection import Inspection
from mlpack.checks.packs.recount import Recount
from mlpack.checks.packs.rules.wording import SPLITTING_IS_NOT_LISTED, places, unreadable
from mlpack.checks.randomness.verdict import judge
from mlpack.common.errors import brief
from mlpack.common.wording import counted
from mlpack.sources.source import copies_among


@check("same_content")
def content_equals_the_source(audit: Audit) -> Outcomes:
    comparison = audit.comparison
    if audit.inspection.recount is None:
        yield unreadable(audit.inspection)
    elif comparison is None:
        yield skipped("the source is unknown: give --source")
    else:
        yield _judge_comparison(comparison)
        if comparison.split and not audit.inspection.recount.has_pieces:
            split = counted(comparison.split, "sequence")
            yield warned(f"{split} split, and compared as pieces. {SPLITTING_IS_NOT_LISTED}")
        for name in comparison.cut_columns:
            yield broken(f"the source has {name} beside its padding, which the packs have lost")
        if comparison.lost_columns:
            lost = brief(", ".join(comparison.lost_columns))
            yield warned(f"the packs lack the source's {lost}, which was not compared")


def _judge_comparison(comparison: ContentComparison) -> Outcome:
    kinds = {
        "missing": comparison.missing,
        "repeated": comparison.repeated,
        "altered or foreign": comparison.foreign,
    }
    faults = [f"{found.count:,} {kind} ({places(found)})" for kind, found in kinds.items() if found]
    if faults:
        in_packs = comparison.foreign.places + comparison.repeated.places
        path = in_packs[0].file if in_packs else None
        return broken(f"{counted(comparison.intact, 'sequence')} intact; {'; '.join(faults)}", path)
    message = f"all {comparison.intact:,} sequences of the source are there, once each and intact"
    if comparison.dropped:
        message += f"; {comparison.dropped:,} more were dropped, as disclosed"
    return passed(message)


@check("has_targets")
def some_token_is_a_target(inspection: Inspection) -> Outcomes:
    recount = inspection.recount
    if recount is None or recount.targets is None:
        return
    if recount.targets:
        yield passed(f"{recount.targets:,} of {recount.tokens:,} tokens are targets")
    else:
        yield broken("the labels and loss masks leave no token to train on")


@check("no_copies")
def no_shard_is_a_copy(audit: Audit) -> Outcomes:
    recount = audit.inspection.recount
    if recount is None:
        yield unreadable(audit.inspection)
        return
    if not recount.has_tokens:
        return
    found: list[Outcome] = []
    # A source may repeat itself. Tiny shards can then be alike, with no sequence once too often.
    if audit.repeated:
        found += _copied_shards(recount)
    if audit.repeated and audit.comparison is None:
        repeats = counted(audit.repeated.count, "sequence")
        found.append(
            warned(
                f"{repeats} repeat another ({places(audit.repeated)}); "
                "only --source can show if that is right"
            )
        )
    yield from or_else(found, passed("no shard is a copy of another"))


def _copied_shards(recount: Recount) -> Outcomes:
    for original, *copies in copies_among(recount.file_digests):
        for file in copies:
            yield broken(f"this shard holds the same sequences as {original.name}", file)


@check("no_source_copies")
def no_source_file_is_a_copy(audit: Audit) -> Outcomes:
    recount = audit.inspection.recount
    if audit.comparison is None or recount is None or not recount.has_tokens:
        return
    found = [
        broken(f"this file of the source holds the same sequences as {original.name}", file)
        for original, *copies in audit.comparison.source_copies
        for file in copies
    ]
    yield from or_else(found, passed("no file of the source is a copy of another"))


@check("stored_order")
def packs_are_not_sorted(audit: Audit, *, chance: float, rank_share: float) -> Outcomes:
    recount = audit.inspection.recount
    if recount is None:
        yield unreadable(audit.inspection)
        return
    if audit.stored_profile is None:
        yield skipped("too few packs to tell")
        return
    effects = audit.stored_profile.effects(None, rank_share)
    causes = "Usually packs or whole files are sorted by length or recipe"
    (outcome,) = judge(effects, chance, causes) if effects else [passed("all have one length")]
    steps = f"read in steps of {PACKS_PER_STEP * recount.order.stride} packs"
    yield outcome._replace(message=f"{steps}, {outcome.message}")
