"""What moved by more than chance, where runs have replicates."""

from collections.abc import Callable, Iterable, Iterator

from runs.core.comparison import display
from runs.core.comparison.evidence import Evidence
from runs.core.comparison.noise import sentences
from runs.core.comparison.noise.findings import Noise
from runs.core.comparison.verdict.phrases import NAMED, at_point, is_or_are, some
from runs.core.wording import counted


def results(evidence: Evidence) -> Iterator[str]:
    yield from _of_each_run(evidence, lambda noise: [sentences.what_changed(noise)])
    if evidence.is_single and (agreeing := evidence.noise[evidence.records[0].id].agreeing):
        yield f"{counted(agreeing, 'other result')} {'agrees' if agreeing == 1 else 'agree'} in every unit."
    yield from unjudged(evidence)


def changes(evidence: Evidence) -> Iterator[str]:
    return _of_each_run(evidence, lambda noise: [sentences.only_changes(noise)])


def doubts(evidence: Evidence) -> Iterator[str]:
    return _of_each_run(evidence, sentences.what_is_in_doubt)


def unjudged(evidence: Evidence) -> Iterator[str]:
    if not (moves := evidence.unjudged_moves):
        return
    keys = list(dict.fromkeys(move.value.key for move in moves))
    largest = moves[0]
    where = largest.value.key + at_point(largest.point)
    size = display.movement(largest.value.baseline, largest.value.other)
    subject = f"{counted(len(keys), 'result')} moved that {is_or_are(len(keys))}"
    text = f"{subject} not replicated, or not a finite number in every unit, so chance was not allowed for"
    if len(keys) == 1:
        yield f"{text}: {where}, {size}."
    else:
        yield f"{text} ({some(keys)}); the largest is {where}, {size}."


def _of_each_run(evidence: Evidence, worded: Callable[[Noise], Iterable[str]]) -> Iterator[str]:
    by_run = {run: " ".join(filter(None, worded(noise))) for run, noise in evidence.noise.items()}
    runs = [run for run, text in by_run.items() if text]
    if evidence.is_single:
        yield from (by_run[run] for run in runs)
        return
    # Runs that changed come first, so that none of them is cut for one that didn't.
    runs.sort(key=lambda run: not sentences.only_changes(evidence.noise[run]))
    for run in runs[:NAMED]:
        yield f"Run {run}: {by_run[run]}"
    if rest := runs[NAMED:]:
        changed = sum(bool(sentences.only_changes(evidence.noise[run])) for run in rest)
        yield f"Of {counted(len(rest), 'more run')}, {changed:,} changed by more than chance."
