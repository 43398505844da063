"""Checking the reading of a classifier against what it gave for made-up rows on the driver."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sparkml_infer.batching.arrays import Array, Mask
from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.graph.lineage import Origin
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.tasks.classification.head import ROUNDING, Classes, Scores

# A few made-up rows lie so far from any real one that float32 loses the model's arithmetic.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class TrialResults:
    """A classifier's label and scores for made-up rows.

    Either array is None if the model lacks that output, or took no made-up row.
    """

    label_name: str
    labels: Array | None
    scores: Array | None
    #: The rows of positive numbers. Only those can disprove the graph, since more models take them.
    plain: Mask
    is_paired: bool

    @classmethod
    def of(
        cls, probe_result: ProbeResult, label: OutputLayout | None, scores: Scores | None
    ) -> TrialResults:
        layouts = [*([label] if label else []), *(scores.layouts if scores else ())]
        samples = _samples(probe_result, layouts)
        name = label.name if label else ""
        is_paired = bool(scores and scores.paired)
        if not samples:
            return cls(name, None, None, np.empty(0, bool), is_paired)
        count = len(samples[layouts[0].name])
        plain = np.arange(count) < len(probe_result.samples[layouts[0].name])
        values = None
        if scores:
            values = scores.read(samples)
        is_finite = np.ones(count, bool)
        if values is not None:
            is_finite &= np.isfinite(values).all(axis=1)
        if not is_finite.any():
            return cls(name, None, None, np.empty(0, bool), is_paired)
        labels = None
        if label:
            labels = samples[name].reshape(count, -1)[is_finite]
        return cls(
            name, labels, None if values is None else values[is_finite], plain[is_finite], is_paired
        )

    @property
    def scores_text(self) -> str:
        if self.scores is None:
            return "the model took no trial rows, so this was not checked"
        text = (
            f"on {len(self.scores)} trial rows they range from {self.scores.min():.3g} to "
            f"{self.scores.max():.3g}"
        )
        if self.scores.shape[1] == 1 or not _in_range(self.scores):
            return text
        return f"{text} and {'sum' if self._sum_to_one() else 'do not sum'} to 1"

    def _sum_to_one(self) -> bool:
        assert self.scores is not None
        return bool(_sums_to_one(self.scores).mean() >= _NEARLY_ALL)

    def check_probabilities(self, name: str, *, sum_to_one: bool) -> None:
        """Check scores that the graph says are probabilities."""
        if self.scores is None or not self.plain.any():
            return
        scores = self.scores[self.plain]
        is_distribution = sum_to_one and scores.shape[1] > 1 and not self.is_paired
        if not _in_range(scores):
            observed = f"ranges from {scores.min():g} to {scores.max():g}"
        elif is_distribution and _sums_to_one(scores).mean() < 1 - _NEARLY_ALL:
            observed = f"sums to {np.median(scores.sum(axis=1)):g}"
        else:
            return
        raise ModelError(
            f"The output {name!r} was taken for probabilities, but {observed} on trial rows. "
            "Set scoreType to what it holds, or choose another output with modelOutput."
        )

    def are_probabilities(self, origin: Origin) -> bool:
        """Return whether scores are probabilities, where the graph does not say."""
        if self.scores is None:
            return origin.is_bounded and "Concat" in origin.steps
        counts_votes = origin.makers == {"Where"} and "Sum" in origin.steps  # As in hard voting.
        if counts_votes or not _in_range(self.scores):
            return False
        if self.scores.shape[1] > 1 and not self.is_paired:
            return self._sum_to_one() or (origin.is_bounded and "Clip" in origin.makers)
        # One logit may well stay between 0 and 1 on made-up rows, so the graph must allow no other.
        return origin.is_bounded or ("linear" not in origin.kinds and not self.plain.all())

    def check_labels_are_among(self, classes: Classes) -> None:
        seen_labels = []
        if self.labels is not None:
            seen_labels = self.labels[self.plain, 0].tolist()
        if strangers := [label for label in seen_labels if label not in classes.model_labels]:
            raise ModelError(
                f"On trial rows the model gave the label {strangers[0]!r}, which is not among the "
                f"classes {format_names(classes.model_labels)}. Set classes to all of them, in the "
                "order of the scores."
            )

    def label_fault(
        self, classes: Classes, has_own_rule: bool, multi_label: bool, negated: bool
    ) -> str | None:
        """Return what is wrong, if the label is not about the scores."""
        if self.labels is None:
            return None
        if multi_label:
            if set(self.labels[self.plain].ravel().tolist()) <= {0, 1}:
                return None
            return (
                f"The output {self.label_name!r} has several labels a row that are not all 0 or 1, "
                "so the model is not multi-label."
            )
        assert self.scores is not None
        positions = dict(zip(classes.model_labels, classes.positions, strict=True))
        chosen = np.array([positions.get(label, -1) for label in self.labels[:, 0].tolist()])
        scores = (-self.scores if negated else self.scores)[chosen >= 0]
        chosen = chosen[chosen >= 0]
        if scores.shape[1] <= 2 and len(set(chosen)) == 2:
            # Any threshold may divide two classes, but the second must lie above it.
            lead = scores[:, -1] - scores[:, :-1].sum(axis=1)
            in_order = lead[chosen == 1, np.newaxis] >= lead[chosen == 0]
            agrees = in_order.mean() >= (1 - _NEARLY_ALL if has_own_rule else _NEARLY_ALL)
        elif scores.shape[1] == 1 or not len(chosen):
            agrees = True
        else:
            chosen_scores = scores[np.arange(len(scores)), chosen]
            is_best = chosen_scores >= scores.max(axis=1) - 1e-6
            is_worst = (chosen_scores <= scores.min(axis=1)) & ~is_best
            is_reversed = len(set(chosen)) > 1 and is_worst.mean() >= _NEARLY_ALL
            if has_own_rule:
                agrees = not is_reversed
            else:
                agrees = is_best.mean() >= _NEARLY_ALL
        if agrees:
            return None
        return f"On trial rows the label {self.label_name!r} disagrees with the best score."


def runs_against(probe_result: ProbeResult, raw: Scores, scores: Scores) -> bool:
    """Return whether the probabilities fall where the raw scores rise."""
    samples = _samples(probe_result, [*raw.layouts, *scores.layouts])
    if not samples:
        return False
    first = raw.read(samples)
    second = scores.read(samples)
    axis = 0 if raw.width == 1 else 1
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.nansum(np.sign(np.diff(first, axis=axis) * np.diff(second, axis=axis))) < 0)


def _samples(probe_result: ProbeResult, layouts: list[OutputLayout]) -> Mapping[str, Array]:
    """Return the outputs for positive rows and then for the others, if every output has some."""
    parts = [
        part
        for part in (probe_result.samples, probe_result.signed_samples)
        if all(
            layout.name in part and part[layout.name].shape[1:] == layout.usual_shape
            for layout in layouts
        )
    ]
    if not parts or parts[0] is not probe_result.samples:
        return {}
    return {
        layout.name: np.concatenate([part[layout.name] for part in parts]) for layout in layouts
    }


def _in_range(scores: Array) -> bool:
    return bool((abs(scores - 0.5) <= 0.5 + ROUNDING).all())


def _sums_to_one(scores: Array) -> Mask:
    sums: Mask = abs(scores.sum(axis=1) - 1) <= 2 * ROUNDING
    return sums
