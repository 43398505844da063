"""What LightGBM, XGBoost and CatBoost share: their own library stands in for the tree engine."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from sparkml_infer.importers.base import Candidate, Reader
from sparkml_infer.importers.trees import TREE_ENGINE
from sparkml_infer.model.forest import Forest
from sparkml_infer.model.native import BoosterLibrary, Predictor
from sparkml_infer.storage import store


class BoosterReader(Reader):
    library: BoosterLibrary

    @abstractmethod
    def saved(self) -> bytes:
        """The library's own file, with just the trees that `predict` uses."""

    @abstractmethod
    def predictor(self) -> Predictor:
        """What its objective means."""

    @abstractmethod
    def forest(self) -> Forest: ...

    def ways(self) -> Iterator[Candidate]:
        file = store.put_bytes(self.saved(), f".{self.library}").name
        own = replace(self.predictor(), library=self.library, booster=file)
        yield Candidate(TREE_ENGINE, lambda: (own, self.forest()))
        title = f"{self.library} on the workers"
        yield Candidate(title, lambda: (own, None))
        yield Candidate(title, lambda: (replace(own, link="library"), None))
