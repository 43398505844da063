"""The Params that choose a model's columns. Each kind of input adds its own in a subclass."""

from collections.abc import Mapping, Sequence

from sparkml_infer.inputs.binding import KindOptions, OneOrEach
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.variables import Variable
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Declared, DeclaredParams, Plain, accessors, declare


class InputParams(DeclaredParams):
    inputCol: Plain[str | None] = declare(check.name, "the column for a model with one input.")
    getInputCol, setInputCol = accessors(inputCol)
    inputCols: Declared[list[str] | None, Sequence[str]] = declare(
        check.names, "columns joined in order, for a model with one input."
    )
    _getInputCols, setInputCols = accessors(inputCols)
    inputs: Plain[Mapping[str, str | Sequence[str]] | None] = declare(
        check.dict_of(check.name_or_names),
        "{model input: column or [columns]}; other inputs are matched by name.",
    )
    getInputs, setInputs = accessors(inputs)
    fillNulls: Plain[OneOrEach] = declare(
        check.one_or_each, "a value, or {column or model input: value}, that stands in for null."
    )
    getFillNulls, setFillNulls = accessors(fillNulls)

    def _kind_options(self, configs: Configs) -> list[KindOptions]:
        """Return the options of each kind of input. An override adds to those of super()."""
        return []

    def _stand_ins(self, inputs: Sequence[Variable], configs: Configs) -> list[str]:
        """Return the Params that would have to stand in for configs that a model lacks."""
        return []
