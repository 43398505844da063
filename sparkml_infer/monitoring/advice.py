"""Saying what limits a job, and what to try."""

from collections.abc import Sequence

from sparkml_infer.monitoring.measurements import PartitionTimes, seconds_of
from sparkml_infer.scoring.plan import ScoringPlan

_MUCH_PADDING = 0.25
_FEW_ROWS_A_BATCH = 16
#: A partition holds the job up if it takes this many times as long as the others do on average.
_SKEW = 3
#: Below this, spreading a partition out gains less than starting the tasks costs.
_LONG_SECONDS = 5


def bottleneck(partitions: Sequence[PartitionTimes], padding: float, plan: ScoringPlan) -> str:
    if not partitions:
        return "There were no rows, so nothing was timed."
    seconds = seconds_of(partitions)
    phase = max(seconds, key=seconds.__getitem__)
    share = f"{seconds[phase] / sum(seconds.values()):.0%} of the tasks' time"
    sentences = {
        "loading": f"Loading the model limits this job, with {share}: a worker does that once, so "
        "profile more rows, and keep spark.python.worker.reuse on.",
        "waiting": f"Spark limits this job, with {share} spent waiting for it to give rows and "
        f"take results: {_for_spark(plan)}.",
        "converting": f"Converting rows and results limits this job, with {share}: "
        f"{_for_batches(partitions, padding, plan) or plan.encoders[0].advice}.",
        "model": f"The model limits this job, with {share}: "
        f"{_for_batches(partitions, padding, plan) or _for_model(partitions, plan)}.",
    }
    return sentences[phase] + _of_skew(partitions)


def _for_spark(plan: ScoringPlan) -> str:
    if plan.decodes:
        return "look at the source and the steps before scoring, and join many small files"
    return (
        "use scoreParquet or transformParquet if the rows lie in Parquet, ask for fewer outputs, "
        "or speed up the steps before scoring"
    )


def _for_batches(partitions: Sequence[PartitionTimes], padding: float, plan: ScoringPlan) -> str:
    # On a GPU, text and images are padded on purpose, to keep to a few shapes.
    is_meant = plan.decodes and any(partition.device != "cpu" for partition in partitions)
    has_fixed_length = any(
        input_plan.holds_tokens and input_plan.row_shape[0] for input_plan in plan.inputs
    )
    if padding >= _MUCH_PADDING and (has_fixed_length or not is_meant):
        return (
            f"{padding:.0%} of the model's input is padding, so try a smaller batchSize, no "
            "padValue, or an export with dynamic axes"
        )
    rows = sum(partition.rows for partition in partitions)
    batches = sum(partition.batches for partition in partitions)
    if plan.decodes or batches <= len(partitions) or rows >= batches * _FEW_ROWS_A_BATCH:
        return ""
    small = f"a batch has only {rows / batches:.1f} rows on average, so"
    if plan.batch_size:
        return f"{small} unset batchSize, or export the model with a dynamic batch axis"
    is_ragged = any(
        None in input_plan.row_shape and input_plan.pad_value is None for input_plan in plan.inputs
    )
    if not is_ragged:
        return ""
    return f"{small} set padValue if the model ignores padding"


def _for_model(partitions: Sequence[PartitionTimes], plan: ScoringPlan) -> str:
    on_cpu = all(partition.device == "cpu" for partition in partitions)
    ideas = list(plan.speed_advice.get("cpu" if on_cpu else "cuda", ["more cores"]))
    if plan.has_tokens:
        ideas.append("a lower maxLength")
    return f"try {', '.join(ideas)} or a smaller model"


def _of_skew(partitions: Sequence[PartitionTimes]) -> str:
    times = {
        partition.partition: partition.waiting + partition.converting + partition.model
        for partition in partitions
    }
    slowest = max(times, key=times.__getitem__)
    longest = times.pop(slowest)
    if longest < _LONG_SECONDS or longest * len(times) < _SKEW * sum(times.values()):
        return ""
    if not times:
        return " All rows are in one partition, so repartition to use more than one task."
    return f" Partition {slowest} takes far longer than the others, so repartition evenly."
