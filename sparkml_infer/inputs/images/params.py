"""The Params of pictures."""

from collections.abc import Sequence
from typing import Any

from sparkml_infer.inputs.binding import KindOptions
from sparkml_infer.inputs.images.kind import ImageOptions
from sparkml_infer.inputs.params import InputParams
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.roles import ids_input
from sparkml_infer.model.variables import Variable
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Declared, LocalPath, accessors, declare
from sparkml_infer.sources.preprocessors import pin_image_config


class ImageParams(InputParams):
    pathRoot: Declared[str | None, LocalPath] = declare(
        check.root, "a folder or URI; the input column then holds paths of image files within it."
    )
    getPathRoot, setPathRoot = accessors(pathRoot)
    imageConfig: Declared[dict[str, Any] | None, Any] = declare(
        pin_image_config, "a dict, a config file or torchvision's transforms; else the model's own."
    )
    getImageConfig, setImageConfig = accessors(imageConfig)

    def _kind_options(self, configs: Configs) -> list[KindOptions]:
        options = ImageOptions(self.getImageConfig(), self.getPathRoot())
        return [options, *super()._kind_options(configs)]

    def _stand_ins(self, inputs: Sequence[Variable], configs: Configs) -> list[str]:
        needed = super()._stand_ins(inputs, configs)
        takes_pixels = any(len(variable.shape or ()) == 4 for variable in inputs)
        if takes_pixels and not ids_input(inputs) and configs.image_settings() is None:
            needed.append("imageConfig")
        return needed
