"""The Params of texts."""

from collections.abc import Sequence
from typing import Any

from sparkml_infer.inputs.binding import KindOptions
from sparkml_infer.inputs.params import InputParams
from sparkml_infer.inputs.text.kind import TextOptions
from sparkml_infer.model.bundle import TokenizerReference
from sparkml_infer.model.configs import MODEL, SENTENCE_SETTINGS, TOKENIZER, Configs
from sparkml_infer.model.roles import ids_input
from sparkml_infer.model.variables import Variable
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Declared, Plain, accessors, declare
from sparkml_infer.sources.preprocessors import pin_tokenizer


class TextParams(InputParams):
    tokenizer: Declared[TokenizerReference | None, Any] = declare(
        pin_tokenizer, "a tokenizer.json, its folder or URI; else the model's own."
    )
    getTokenizer, setTokenizer = accessors(tokenizer)
    maxLength: Plain[int | None] = declare(
        check.positive, "the most tokens in a row; from the model's configs if unset."
    )
    getMaxLength, setMaxLength = accessors(maxLength)
    prompt: Plain[str | None] = declare(
        check.text, "text put before each text; from the model's configs if unset."
    )
    getPrompt, setPrompt = accessors(prompt)
    promptName: Plain[str | None] = declare(
        check.name, "in place of prompt, the name of one of the prompts in the model's config."
    )
    getPromptName, setPromptName = accessors(promptName)

    def _kind_options(self, configs: Configs) -> list[KindOptions]:
        prompt = self._prompt(configs)
        options = TextOptions(self.getMaxLength(), prompt, self._reads_past_positions())
        return [options, *super()._kind_options(configs)]

    def _stand_ins(self, inputs: Sequence[Variable], configs: Configs) -> list[str]:
        needed = super()._stand_ins(inputs, configs)
        if ids_input(inputs):
            files = {"tokenizer": TOKENIZER, "maxLength": MODEL}
            if self.getPromptName():
                files["prompt"] = SENTENCE_SETTINGS
            needed += [param for param, file in files.items() if file not in configs]
        return needed

    def _prompt(self, configs: Configs) -> str | None:
        """Return the text before each text, or None for the model's default prompt."""
        self._require_at_most_one("prompt", "promptName")
        name = self.getPromptName()
        if name is None:
            return self.getPrompt()
        return configs.named_prompt(name)

    def _reads_past_positions(self) -> bool:
        """Return whether this kind of stage reads a text as transformers does. See TextOptions."""
        return True
