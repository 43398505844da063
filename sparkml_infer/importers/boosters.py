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
        """Return the library's own file, with just the trees that `predict` uses."""

    @abstractmethod
    def predictor(self) -> Predictor:
        """Return a predictor with the link of the booster's objective."""

    @abstractmethod
    def forest(self) -> Forest: ...

    def candidates(self) -> Iterator[Candidate]:
        file = store.put_bytes(self.saved(), f".{self.library}").name
        predictor = replace(self.predictor(), library=self.library, booster=file)
        yield Candidate(TREE_ENGINE, lambda: (predictor, self.forest()))
        title = f"{self.library} on the workers"
        yield Candidate(title, lambda: (predictor, None))
        yield Candidate(title, lambda: (replace(predictor, link="library"), None))
