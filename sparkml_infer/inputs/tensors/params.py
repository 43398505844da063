"""The Params of tensors."""

from sparkml_infer.inputs.binding import KindOptions, OneOrEach
from sparkml_infer.inputs.params import InputParams
from sparkml_infer.inputs.tensors.kind import TensorOptions
from sparkml_infer.model.configs import Configs
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Plain, accessors, declare


class TensorParams(InputParams):
    padValue: Plain[OneOrEach] = declare(
        check.one_or_each,
        "a value, or {model input: value}, to pad short rows with; if unset they are grouped.",
    )
    getPadValue, setPadValue = accessors(padValue)
    zeroAsMissing: Plain[bool] = declare(
        check.flag, "whether zeros reach the model as NaN.", default=False
    )
    getZeroAsMissing, setZeroAsMissing = accessors(zeroAsMissing)

    def _kind_options(self, configs: Configs) -> list[KindOptions]:
        options = TensorOptions(self.getPadValue(), self.getZeroAsMissing())
        return [options, *super()._kind_options(configs)]
