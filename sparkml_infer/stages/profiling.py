"""Checking the arguments of `profile`."""

from sparkml_infer.errors import ParamError
from sparkml_infer.monitoring.report import checked_baseline
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.profile import ProfileRequest
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.outputs import output_request, tensor_name
from sparkml_infer.stages.params import checked

MOST_BINS = 10_000


def profile_request(
    model: ModelReference, baseline: object, tensors: object, weights: object, bins: object
) -> ProfileRequest:
    count = checked("bins", check.positive, bins)
    if count > MOST_BINS:
        raise ParamError(f"bins must be at most {MOST_BINS:,}, not {count:,}.")
    keys = checked("tensors", check.names_or_empty, tensors)
    names = dict.fromkeys(tensor_name(model.bundle, key) for key in keys)
    return ProfileRequest(
        model=str(model),
        baseline=None if baseline is None else checked_baseline(baseline),
        tensors=[output_request(model.bundle, name, name, "flat") for name in names],
        weights=checked("weights", check.flag, weights),
        bins=count,
    )
