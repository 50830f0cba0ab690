"""Change is told from chance: false alarms stay under alpha, and real shifts are found."""

import random

import numpy
import pytest
from scipy import stats

from runs.core import replicates
from runs.core.comparison.display import with_margin
from runs.core.comparison.noise import sentences
from runs.core.comparison.noise.judging import judge
from runs.core.comparison.noise.samples import KeySample, PointSample
from runs.core.comparison.values import EXACT, Tolerance

SHAPE = (10, 4, 8)  # keys, points, replicates
# The quick rounds only catch a gross fault. The figures of docs/noise.md come from the slow ones.
ROUNDS = [40, pytest.param(1000, marks=pytest.mark.slow)]

pytestmark = pytest.mark.filterwarnings("error")


def judged(before, after, alpha=0.05, tolerance=EXACT):
    def sample(key):
        sides = zip(numpy.asarray(before[key], float), numpy.asarray(after[key], float), strict=True)
        points = [
            PointSample({"x": str(x)}, dict(enumerate(old)), dict(enumerate(new)))
            for x, (old, new) in enumerate(sides)
        ]
        return KeySample(f"k{key}", points, tolerance)

    return judge([sample(key) for key in range(len(before))], alpha)


def twice(draw):
    return lambda random: (draw(random), draw(random))


def shared_seeds(random):
    shared = random.normal(size=SHAPE)
    return shared + 0.1 * random.normal(size=SHAPE), shared + 0.1 * random.normal(size=SHAPE)


def mirrored(random):
    shared = random.normal(size=SHAPE)
    return shared, -shared + 0.1 * random.normal(size=SHAPE)


UNCHANGED = {
    "normal": twice(lambda random: random.normal(size=SHAPE)),
    "log-normal": twice(lambda random: random.lognormal(size=SHAPE)),
    "heavy-tailed": twice(lambda random: random.standard_t(2, size=SHAPE)),
    "seeds shared by the runs": shared_seeds,
    "seeds shared by the points": twice(
        lambda random: random.normal(size=(10, 1, 8)) + 0.3 * random.normal(size=SHAPE)
    ),
    "mirrored": mirrored,
    "yes or no": twice(lambda random: random.integers(2, size=(3, 50, 3))),
    "4 replicates": twice(lambda random: random.normal(size=(10, 4, 4))),
    "2 replicates": twice(lambda random: random.normal(size=(5, 50, 2))),
}


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("kind", UNCHANGED)
def test_at_most_five_percent_of_unchanged_runs_raise_an_alarm(kind, rounds):
    random = numpy.random.default_rng(1)
    alarms = sum(judged(*UNCHANGED[kind](random)).verdict == "changed" for _ in range(rounds))
    print(f"{kind}: {alarms} of {rounds}")
    assert alarms <= max(0.05 * rounds, 4)


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize(("size", "where"), [(1.5, slice(None)), (4, 2)])
def test_a_shift_in_one_key_is_found_nine_times_in_ten(size, where, rounds):
    random = numpy.random.default_rng(2)
    found = 0
    for _ in range(rounds):
        before, after = UNCHANGED["normal"](random)
        after[0, where] += size
        found += judged(before, after).findings[0].verdict == "changed"
    print(f"{size} at {where}: {found} of {rounds}")
    assert found >= 0.9 * rounds


@pytest.mark.parametrize("shape", [(1, 1, 5), (1, 4, 4), (1, 4, 8)])
def test_the_shift_that_would_have_shown_does_show(shape):
    random = numpy.random.default_rng(3)
    quiet = [judged(random.normal(size=shape), random.normal(size=shape)).findings[0] for _ in range(60)]
    size = numpy.median([finding.sensitivity.absolute for finding in quiet if finding.sensitivity])
    verdicts = [
        judged(random.normal(size=shape), random.normal(size=shape) + size).verdict for _ in range(100)
    ]
    assert verdicts.count("changed") >= 80


def noisy(shape=(1, 4, 8), seed=4):
    return numpy.random.default_rng(seed).normal(100, 1, shape)


def test_the_interval_at_one_point_is_welchs():
    before = noisy((1, 1, 8))
    after = noisy((1, 1, 8), seed=5) + 5
    (finding,) = judged(before, after).findings
    low, high = stats.ttest_ind(after[0, 0], before[0, 0], equal_var=False).confidence_interval()
    assert finding.shift.size == pytest.approx((low + high) / 2)
    assert finding.shift.margin == pytest.approx((high - low) / 2)


def test_a_shift_everywhere_is_told_with_its_size_and_the_rest_with_what_would_have_shown():
    after = noisy(SHAPE, seed=6)
    after[0] += 5
    text = sentences.what_changed(judged(noisy(SHAPE), after))
    assert text.startswith("k0 rose by ")
    assert " at all 4 points; the other 9 results are within noise, where a shift of 1." in text


def test_a_shift_at_one_point_names_that_point():
    after = noisy(seed=5)
    after[0, 2] -= 8
    text = sentences.what_changed(judged(noisy(), after))
    assert text.startswith("k0 fell by ") and text.endswith(" at x=2.")


def test_shifts_that_cancel_over_the_points_are_found():
    after = noisy(seed=5) + numpy.array([3, -3, 3, -3])[:, None]
    assert "moved at 4 of 4 points" in sentences.what_changed(judged(noisy(), after))


def test_shared_seeds_show_a_shift_far_below_the_noise():
    after = noisy() + 0.01 + (noisy(seed=5) - 100) / 1000
    (finding,) = judged(noisy(), after).findings
    assert (finding.verdict, finding.paired) == ("changed", True)
    assert finding.shift.size == pytest.approx(0.01, rel=0.1)


def test_a_real_shift_that_is_within_its_tolerance_agrees():
    noise = judged(noisy(), noisy(seed=5) + 3, tolerance=Tolerance(rtol=0.1))
    assert noise.verdict == "consistent"
    assert sentences.what_changed(noise) == "k0 moved by more than chance, but within tolerance."


def test_wider_scatter_about_the_same_mean_is_a_change():
    noise = judged(noisy(), 100 + (noisy(seed=5) - 100) * 20)
    assert noise.verdict == "changed" and "scatters more" in sentences.what_changed(noise)


def test_one_replicate_that_blew_up_is_not_called_noise():
    after = noisy(seed=5)
    after[0, 1, 3] = 1e9
    noise = judged(noisy(), after)
    assert noise.verdict == "too_few"
    assert "at x=1" in " ".join(sentences.what_is_in_doubt(noise))


def test_too_few_replicates_say_how_many_would_do_and_that_many_do():
    noise = judged(noisy((1, 1, 2)), noisy((1, 1, 2), seed=5))
    assert noise.verdict == "too_few"
    shape = (1, 1, noise.replicates_needed)
    assert judged(noisy(shape), noisy(shape, seed=5)).verdict == "consistent"


def test_a_result_with_no_scatter_changes_by_any_amount():
    assert judged([[[0.1] * 3]], [[[0.1 + 1e-12] * 3]]).verdict == "changed"


@pytest.mark.parametrize("scale", [1e-300, 1e-20, 1e20, 1e300])
def test_the_size_of_the_numbers_makes_no_difference(scale):
    plain = judged(noisy(), noisy(seed=5) + 1).findings[0]
    scaled = judged(noisy() * scale, (noisy(seed=5) + 1) * scale).findings[0]
    assert scaled.p == pytest.approx(plain.p, rel=0.05)
    assert scaled.shift.margin / scale == pytest.approx(plain.shift.margin)


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [
        (0.3123, 0.041, "0.31 ± 0.04"),
        (0.3123, 0.0123, "0.312 ± 0.012"),
        (-4.0, 51, "0 ± 50"),
        (-12345.6, 450, "-12,300 ± 400"),
        (3.21e-9, 4e-11, "(3.21 ± 0.04)e-9"),
        (2.5, 0, "2.5"),
    ],
)
def test_a_value_is_rounded_to_its_margin(value, margin, text):
    assert with_margin(value, margin) == text


def test_a_points_interval_is_students():
    values = [1.0, 2.5, 2.0, 4.0]
    expected = stats.t.interval(0.95, 3, numpy.mean(values), stats.sem(values))
    assert replicates.estimate(values).interval == pytest.approx(expected)
    assert replicates.estimate([1.0]).interval is None
    assert numpy.isnan(replicates.estimate([1.0, float("nan")]).mean)


def test_runs_that_fit_only_by_chance_do_not_promise_the_paired_tests_sharpness():
    draw = random.Random(0)

    def point():
        return PointSample({}, *({n: draw.gauss(100, 1) for n in range(4)} for _ in range(2)))

    findings = [judge([KeySample("k", [point()])], 0.05).findings[0] for _ in range(100)]
    assert sum(finding.paired for finding in findings) < 20
