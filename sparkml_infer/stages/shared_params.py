"""The Params that every stage has, and the scoring request that they make."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyspark.ml.param import Param
from pyspark.sql import DataFrame
from typing_extensions import Self

from sparkml_infer.engines.base import Device
from sparkml_infer.errors import ModelError, ParamError, format_names
from sparkml_infer.inputs.images.params import ImageParams
from sparkml_infer.inputs.registry import INPUT_KINDS
from sparkml_infer.inputs.tensors.params import TensorParams
from sparkml_infer.inputs.text.params import TextParams
from sparkml_infer.model.configs import BASE_MODELS, NOTE_PREFIX, Configs
from sparkml_infer.model.limits import KEYED_BYTES, MODEL_BYTES, Limits
from sparkml_infer.model_kinds.keyed import KeyedModel, models_in, with_each_model
from sparkml_infer.model_kinds.pinning import ModelSource, pin_model
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Declared, Plain, accessors, declare
from sparkml_infer.pyspark_internals import set_defaults, set_value
from sparkml_infer.redaction import redacted
from sparkml_infer.scoring.keyed_scorer import for_each_key
from sparkml_infer.scoring.model import (
    ModelReference,
    ScoringRequest,
    StageInputs,
    with_companions,
)
from sparkml_infer.sources.base_models import with_base_configs
from sparkml_infer.stages.param_groups import EngineParams, JobParams, OutputParams
from sparkml_infer.stages.persistence import risky_params
from sparkml_infer.tasks.base import Task

LIMITS = (
    MODEL_BYTES,
    KEYED_BYTES,
    *(limit for kind in reversed(INPUT_KINDS) for limit in kind.limits),
)


class SharedParams(TensorParams, TextParams, ImageParams, OutputParams, EngineParams, JobParams):
    model: Declared[ModelReference | None, ModelSource] = declare(
        pin_model,
        "a path, URI, bytes, fitted object or function, or {key: model}; it is pinned when set.",
    )
    getModel, setModel = accessors(model)

    keyCol: Plain[str | None] = declare(
        check.name, "with model={key: model}, the column that chooses each row's model."
    )
    getKeyCol, setKeyCol = accessors(keyCol)

    allowPickle: Plain[bool] = declare(
        check.flag,
        "whether a model may be loaded from a pickle, or from anything else that can run code.",
        default=False,
    )
    getAllowPickle, setAllowPickle = accessors(allowPickle)
    limits: Plain[Mapping[str, int] | None] = declare(
        check.limits(*(limit.key for limit in LIMITS)),
        f"{{limit: the most}}, for any of {format_names(limit.key for limit in LIMITS)}.",
    )
    getLimits, setLimits = accessors(limits)

    #: Loaded Params that could run code or write files, until the user sets them again.
    _unconfirmed = frozenset[str]()

    def setParams(self, **params: Any) -> Self:
        """Set several Params at once.

        Parameters
        ----------
        **params
            Values by the names of the Params. None unsets a Param.

        Returns
        -------
        The stage itself.

        Examples
        --------
        >>> from sparkml_infer import OnnxRegressor
        >>> OnnxRegressor().setParams(inputCol="rooms", batchSize=64).getBatchSize()
        64
        """
        self._check_names(params)
        if params.get("model") is not None:  # Its converter could not see the other Params.
            given_limits = params.get("limits", self.getLimits())
            limits = Limits.of(
                None if given_limits is None else self.limits.typeConverter(given_limits)
            )
            allows_pickle = params.get("allowPickle", self.getAllowPickle())
            is_allowed = allows_pickle is not None and self.allowPickle.typeConverter(allows_pickle)
            params["model"] = pin_model(params["model"], limits, is_allowed)
        super().setParams(**params)
        self._unconfirmed -= frozenset(params)
        return self

    def copy(self, extra: dict[Param[Any], Any] | None = None) -> Self:
        """Copy the stage. The copy shares the model's files.

        Parameters
        ----------
        extra : dict, optional
            Params that the copy has in place of the stage's own.

        Returns
        -------
        The copy.

        Examples
        --------
        >>> from sparkml_infer import OnnxRegressor
        >>> stage = OnnxRegressor(batchSize=64)
        >>> stage.copy({stage.batchSize: 8}).getBatchSize()
        8
        """
        copied = super().copy(extra)
        copied._unconfirmed -= {param.name for param in extra or () if param.parent == self.uid}
        return copied

    def getInputCols(self) -> list[str] | None:
        """Get inputCols. With no columns named, a model's MLflow signature supplies them."""
        if self.getInputCol():
            return self._getInputCols()
        return self._input_columns_of(self.getModel())

    def _input_columns_of(self, pinned: ModelReference | None) -> list[str] | None:
        if column := self.getInputCol():
            return [column]
        columns = self._getInputCols()
        named_columns = columns or self.getInputs()
        if not named_columns and pinned and pinned.signature and len(pinned.model.inputs) <= 1:
            return list(pinned.signature)
        if columns is None:
            return None
        return list(columns)

    def _restore(self, saved_defaults: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        set_defaults(self, {**saved_defaults, "allowPickle": False})
        # The release that saved the stage may have allowed credentials in pathRoot.
        path_root = redacted(params.get("pathRoot"))
        self.setParams(**{**params, "pathRoot": path_root, "allowPickle": None})
        self._unconfirmed = risky_params({**saved_defaults, **params})

    @abstractmethod
    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        """Return the tasks that this kind of stage runs, before those named in `outputs`."""

    def _pinned_model(self, rows: Callable[[], DataFrame] | None = None) -> ModelReference:
        """Return the model that scores `rows`, with any configs that it needs of its base model."""
        pinned = self.getModel()
        if pinned is None:
            raise ParamError("No model is set. Give model= a path, a URI, bytes or an object.")
        settled = with_each_model(pinned, lambda member: self._settled(member, rows))
        # Their configs are fetched only once.
        if any(BASE_MODELS in member.companions for member in models_in(pinned)):
            set_value(self, "model", settled)
        return settled

    def _settled(
        self, pinned: ModelReference, rows: Callable[[], DataFrame] | None
    ) -> ModelReference:
        stage = StageInputs(
            self._input_columns_of(pinned),
            self._named_inputs(),
            self.getImageConfig(),
            self.getEngine(),
            rows,
        )
        pinned = pinned.model.settled(pinned, stage)
        if BASE_MODELS not in pinned.companions:
            return pinned
        stand_ins = self._stand_ins(pinned.model.inputs, self._configs(pinned))
        if unset := [name for name in dict.fromkeys(stand_ins) if not self.isDefined(name)]:
            advice = f"Set {format_names(unset)}, as the model's makers state."
            companions = with_base_configs(pinned.companions, pinned.origin, advice)
            pinned = with_companions(pinned, companions)
        return pinned

    def _keep_earlier_defaults(self) -> None:
        """Score as release 0.2 did, so that a checkpoint of that release ends as it began."""
        pinned = self.getModel()
        assert pinned is not None
        files = pinned.companions.items()
        without_notes = {name: path for name, path in files if not name.startswith(NOTE_PREFIX)}
        set_value(self, "model", with_companions(pinned, without_notes))

    def _named_inputs(self) -> dict[str, Sequence[str]]:
        inputs = (self.getInputs() or {}).items()
        return {key: [columns] if isinstance(columns, str) else columns for key, columns in inputs}

    def _request(self, rows: Callable[[], DataFrame] | None = None) -> ScoringRequest:
        pinned = self._pinned_model(rows)
        self._check_is_confirmed()
        self._require_at_most_one("inputCol", "inputCols", "inputs")
        model = pinned.model
        key_column = self.getKeyCol()
        if isinstance(model, KeyedModel) and key_column is None:
            raise ParamError("model is a dict. Set keyCol to the column that holds its keys.")
        if not isinstance(model, KeyedModel) and key_column is not None:
            raise ParamError("keyCol is set, so model must be a dict with a model for each key.")
        if not all(path.exists() for path in model.paths):
            raise ModelError(
                f"The stage's copy of the model {pinned} is gone, or is on the machine that "
                "pickled the stage. Set model again, or move the stage with save() and load()."
            )
        Limits.of(self.getLimits()).check_model(model.size, pinned.origin)
        if not isinstance(model, KeyedModel):
            return self._request_for(pinned)
        members = for_each_key(self._request_for, model.members.items())
        return replace(next(iter(members.values())), key_column=key_column, members=members)

    def _request_for(self, pinned: ModelReference) -> ScoringRequest:
        model = pinned.model
        configs = self._configs(pinned)
        extra_tasks = self._extra_tasks(model)
        tasks = [*self._own_tasks(pinned), *extra_tasks]
        return ScoringRequest(
            model=model,
            stage_uid=self.uid,
            device=Device.parse(self.getDevice()),
            engine=self.getEngine(),
            shares_model=bool(self.getShareModel()),
            options=self._runtime_options(),
            locale=self.getLocale(),
            input_columns=self._input_columns_of(pinned),
            inputs=self._named_inputs(),
            signature=pinned.signature,
            configs=configs,
            kind_options=self._kind_options(configs),
            splitting=next(filter(None, (task.splitting for task in tasks)), None),
            limits=Limits.of(self.getLimits()),
            tasks=tasks,
            output_shapes=self._output_shapes(model),
            batch_size=self.getBatchSize(),
            fill_nulls=self.getFillNulls(),
            handle_invalid=self.getHandleInvalid(),
            error_column=self.getErrorCol(),
            transport=self.getTransport(),
            staging_dir=self.getStagingDir(),
            log_every=self.getLogEvery(),
            allows_pickle=self.getAllowPickle(),
        )

    def _check_is_confirmed(self) -> None:
        if pending := [name for name in sorted(self._unconfirmed) if self.isDefined(name)]:
            values = ", ".join(f"{name}={redacted(self.getOrDefault(name))!r}" for name in pending)
            raise ParamError(
                f"The stage was loaded with {values}. That may run a library, write files or call "
                f"a server, so it must be set again before use: check the value, then pass it to "
                "setParams."
            )

    def _configs(self, pinned: ModelReference) -> Configs:
        """Return the model's configs, with the user's tokenizer in place of its own."""
        configs = Configs(pinned.companions)
        tokenizer = self.getTokenizer()
        if tokenizer:
            return configs.with_tokenizer(tokenizer.companions)
        return configs
