"""The arithmetic of calibration. Importing this needs the `quality` extra."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import betainc, betaincinv

from longwatch.quality.calibration import Accuracy, Bin, FieldMap

Floats = NDArray[np.float64]

_FOLDS = 5
_STEPS = 40
_SMALLEST_STEP = 20
_STARTS = (0.05, 1 / 3, 1.0)
_ERRORS_AT_START = 10
_STRAYS = 4


def interval(hits: float, trials: float) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval."""
    low = betaincinv(hits, trials - hits + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1
    return float(low), float(high)


def chance_of_at_least(hits: float, trials: float, rate: float) -> float:
    return float(betainc(hits, trials - hits + 1, rate)) if hits > 0 else 1.0


def accuracy(correct: int, labels: int) -> Accuracy:
    low, high = interval(correct, labels)
    return Accuracy(labels, round(correct / labels, 4), round(low, 4), round(high, 4))


def fit_field(confidences: list[float], verdicts: list[bool], target: float, assurance: float) -> FieldMap:
    stated, correct = np.array(confidences, dtype=float), np.array(verdicts, dtype=float)
    order = np.lexsort((correct, stated))  # The order of the rows must not change the result.
    stated, correct = stated[order], correct[order]
    edges, scores = _fit_map(stated, correct)
    # A good average must not carry rows that are plainly bad: those with over twice the allowed error.
    sound = [
        level
        for level in _proven_thresholds(stated, correct, target, 1 - assurance)
        if 1 - _apply(edges, scores, np.array([level]))[0] <= 2 * (1 - target)
    ]
    threshold = min(sound, default=None)
    approved = None if threshold is None else correct[stated >= threshold]
    return FieldMap(
        accuracy=accuracy(int(correct.sum()), len(correct)),
        edges=edges.tolist(),
        scores=scores.tolist(),
        threshold=threshold,
        approved=None if approved is None else accuracy(int(approved.sum()), len(approved)),
        stated=_bins(stated, correct),
        checked=_bins(_out_of_sample(stated, correct), correct) if len(stated) >= _FOLDS else [],
    )


def _steps(stated: Floats, smallest: int) -> list[int]:
    """Where rising confidences are cut into runs of at least `smallest`, counted from the top. Ties stay together."""
    size = max(smallest, len(stated) // _STEPS)
    starts, end = [], len(stated)
    while end > 0:
        end = int(np.searchsorted(stated, stated[end - size])) if end >= 2 * size else 0
        starts.append(end)
    return starts[::-1]


def _fit_map(stated: Floats, correct: Floats) -> tuple[Floats, Floats]:
    """Isotonic regression over runs of confidences."""
    starts = _steps(stated, _SMALLEST_STEP)
    sizes, hits = np.diff([*starts, len(stated)]), np.add.reduceat(correct, starts)
    # One imagined label at the field's own accuracy keeps a short run from claiming certainty.
    prior = (correct.sum() + 0.5) / (len(correct) + 1)
    scores = isotonic_regression((hits + prior) / (sizes + 1), weights=sizes + 1).x.round(4)
    rises = np.flatnonzero(np.diff(scores)) + 1
    return stated[np.array(starts)[rises]], scores[np.r_[0, rises]]


def _apply(edges: Floats, scores: Floats, stated: Floats) -> Floats:
    return scores[np.searchsorted(edges, stated, side="right")]


def _out_of_sample(stated: Floats, correct: Floats) -> Floats:
    folds = np.random.default_rng(0).permutation(len(stated)) % _FOLDS
    scores = np.empty_like(stated)
    for fold in range(_FOLDS):
        left_out = folds == fold
        scores[left_out] = _apply(*_fit_map(stated[~left_out], correct[~left_out]), stated[left_out])
    return scores


def _proven_thresholds(stated: Floats, correct: Floats, target: float, risk: float) -> list[float]:
    """Thresholds whose rows beat the target, with at most `risk` that any of them does not.

    This is the fallback procedure for ordered tests. The risk is divided among a few starting thresholds, chosen
    without looking at the verdicts. A test that passes hands its share to the next lower threshold.
    """
    total = len(stated)
    cuts = _steps(stated, _SMALLEST_STEP)[::-1]
    # A stray label or two at a very low confidence says nothing about such rows, so the lowest cut lies above them.
    cuts[-1] = int(np.searchsorted(stated, stated[min(_STRAYS, total - 1)]))
    fewest = math.ceil(round(_ERRORS_AT_START / (1 - target), 6))
    starts = [next((cut for cut in cuts if total - cut >= max(fewest, share * total)), cuts[-1]) for share in _STARTS]
    proven, allowed = [], 0.0
    for cut in cuts:
        allowed += risk * starts.count(cut) / len(starts)
        if allowed and chance_of_at_least(correct[cut:].sum(), total - cut, target) <= allowed:
            proven.append(float(stated[cut]))
        else:
            allowed = 0.0
    return proven


def _bins(scores: Floats, correct: Floats) -> list[Bin]:
    tenths = np.minimum((scores * 10).astype(int), 9)
    sizes, sums, hits = (np.bincount(tenths, weights).tolist() for weights in (None, scores, correct))
    return [
        Bin(tenth, size, round(sums[tenth] / size, 4), round(hits[tenth] / size, 4))
        for tenth, size in enumerate(sizes)
        if size
    ]
