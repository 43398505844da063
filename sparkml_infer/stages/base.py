"""The methods that every stage has, and the checks of their arguments."""

import functools
import logging
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyspark.ml import Model
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import Column, DataFrame, SparkSession
from typing_extensions import Self

from sparkml_infer.errors import ParamError
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.monitoring.report import ScoringReport, checked_baseline
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import checked
from sparkml_infer.scoring.model import ModelReference, ScoringRequest, tensor_name
from sparkml_infer.spark.destination import Destination
from sparkml_infer.spark.frames import score_frame
from sparkml_infer.spark.functions import column_function, register_function
from sparkml_infer.spark.outcomes import ScoringSummary
from sparkml_infer.spark.parquet.route import score_parquet, transform_parquet
from sparkml_infer.spark.profile import ProfileRequest, profile_frame
from sparkml_infer.spark.tables.job import TableJob
from sparkml_infer.spark.tables.route import open_table, score_table
from sparkml_infer.stages.description import Description, describe
from sparkml_infer.stages.fingerprint import stage_fingerprint
from sparkml_infer.stages.persistence import StageReader, StageWriter
from sparkml_infer.stages.shared_params import SharedParams
from sparkml_infer.stages.verification import Verification, verify
from sparkml_infer.tasks.raw import OutputTask

if TYPE_CHECKING:
    from pyspark.ml._typing import ParamMap

logger = logging.getLogger(__name__)

MOST_BINS = 10_000


class OnnxStage(SharedParams, Model, MLWritable, MLReadable[Any]):
    """The methods that every stage has. In the examples, `spark` is a running SparkSession."""

    def transform(self, dataset: DataFrame, params: "ParamMap | None" = None) -> DataFrame:
        """Append the model's results to a DataFrame, which may be a stream.

        Parameters
        ----------
        dataset : DataFrame
            The rows to score. Their columns pass through unchanged.
        params : dict, optional
            Params that override the stage's own for this call.

        Returns
        -------
        DataFrame
            The input with the result columns. Rows are scored when an action runs.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> df = spark.createDataFrame([(1,), (2,)], "rooms int")
        >>> stage.transform(df).collect()
        [Row(rooms=1, prediction=100.0), Row(rooms=2, prediction=250.0)]
        """
        _check_is_spark_frame(dataset)
        return super().transform(dataset, params)

    def describe(self, dataset: DataFrame | None = None) -> Description:
        """Show the model's inputs and outputs, with their Spark types and columns.

        Parameters
        ----------
        dataset : DataFrame, optional
            With it, the description also shows which columns are matched by name.

        Returns
        -------
        Description
            It prints as text, and shows as a table in a notebook.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> print(stage.describe())
        Model:  <DecisionTreeRegressor>...
        output  prediction...
        """
        request = self._request(None if dataset is None else lambda: dataset)
        return describe(
            self._pinned_model(), request, None if dataset is None else Columns.of(dataset)
        )

    def udf(self) -> Callable[..., Column]:
        """Make a function of columns, for use in DataFrame expressions.

        The function takes columns or their names. They are matched by name if they are the model's
        own columns in any order, keywords, or the fields of one struct. Other arguments count by
        position: in the order of `inputCols` if that is set, and otherwise in the model's order.
        Later changes to the stage do not affect the function. It cannot drop rows, so
        ``handleInvalid="skip"`` is refused.

        Returns
        -------
        callable
            It returns a Column. That is the stage's one result, or a struct of its result columns
            if there are several. Vectors come as arrays of double.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> df = spark.createDataFrame([(1,), (2,)], "rooms int")
        >>> df.withColumn("price", stage.udf()(df.rooms + 1)).first()
        Row(rooms=1, price=250.0)
        """
        return column_function(self._request())

    def register(self, spark: SparkSession, name: str) -> None:
        """Register the function of `udf` for use in Spark SQL.

        SQL does not show a function the names of its columns, so arguments count by position. To
        match them by name, give one struct, or from Spark 4.1 write ``name => value``.

        Parameters
        ----------
        spark : SparkSession
            The session in which the function is known.
        name : str
            The function's name in SQL. It replaces an earlier function of that name, but cannot be
            that of a built-in one.

        Returns
        -------
        None

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> stage.register(spark, "price")
        >>> spark.sql("SELECT price(2) AS price").first()
        Row(price=250.0)
        """
        register_function(spark, checked("name", check.name, name), self._request())

    def transformParquet(
        self,
        spark: SparkSession,
        path: str | os.PathLike[str],
        keepCols: Sequence[str] | None = None,
        *,
        where: str | Column | None = None,
    ) -> DataFrame:
        """Score Parquet files into a DataFrame, with the Python workers reading the files.

        The result equals ``transform(spark.read.parquet(path))``, and comes faster.

        Parameters
        ----------
        spark : SparkSession
            The session that runs the job.
        path : str or path
            One file, folder or pattern.
        keepCols : list of str, optional
            The input columns that stand before the results. By default all of them do.
        where : str or Column, optional
            A Spark SQL condition on the input. One on partition columns alone skips the other
            files. With any other condition, Spark reads the files, which is slower.

        Returns
        -------
        DataFrame
            The kept columns, and then the results.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> import tempfile
        >>> folder = tempfile.mkdtemp()
        >>> spark.sql("SELECT 2 AS rooms").write.parquet(f"{folder}/houses")
        >>> stage.transformParquet(spark, f"{folder}/houses").collect()
        [Row(rooms=2, prediction=250.0)]
        """
        source = _location("path", path)
        kept_names, condition = _kept_and_condition(keepCols, where)
        request = self._request(lambda: spark.read.parquet(source))
        return transform_parquet(spark, source, kept_names, condition, request)

    def scoreParquet(
        self,
        spark: SparkSession,
        path: str | os.PathLike[str],
        output: str | os.PathLike[str],
        keepCols: Sequence[str] | None = None,
        *,
        where: str | Column | None = None,
        overwrite: bool = False,
    ) -> ScoringSummary:
        """Score Parquet files into a new folder of Parquet files, at once.

        The Python workers both read and write, so this is the fastest way to score a table.

        Parameters
        ----------
        spark : SparkSession
            The session that runs the job.
        path : str or path
            One file, folder or pattern.
        output : str or path
            The folder for the results. It must not overlap the input.
        keepCols : list of str, optional
            The input columns that stand before the results. By default all of them do.
        where : str or Column, optional
            A Spark SQL condition on the input. One on partition columns alone skips the other
            files. With any other condition, Spark reads the files, which is slower.
        overwrite : bool, default False
            Whether to replace an earlier output, which stays until the new one is complete.
            Nothing else is replaced, and a run without results never replaces rows.

        Returns
        -------
        ScoringSummary
            The numbers of rows, and the time taken.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> import tempfile
        >>> folder = tempfile.mkdtemp()
        >>> spark.sql("SELECT 2 AS rooms").write.parquet(f"{folder}/houses")
        >>> stage.scoreParquet(spark, f"{folder}/houses", f"{folder}/priced").rows_scored
        1
        """
        start = time.perf_counter()
        source = _location("path", path)
        kept_names, condition = _kept_and_condition(keepCols, where)
        request = self._request(lambda: spark.read.parquet(source))
        target = _location("output", output)
        replaces = checked("overwrite", check.flag, overwrite)
        destination = Destination(spark, target, replaces, request.staging_dir)
        origin = self._pinned_model().origin
        outcome = score_parquet(spark, source, destination, kept_names, condition, request, origin)
        return ScoringSummary(outcome.scored, outcome.unscored, time.perf_counter() - start)

    def scoreTable(
        self,
        spark: SparkSession,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        keepCols: Sequence[str] | None = None,
        *,
        where: str | Column | None = None,
        partitionBy: str | Sequence[str] | None = None,
        keyCols: str | Sequence[str] | None = None,
        overwrite: bool = False,
    ) -> ScoringSummary:
        """Score a table into a table, at once: all of it, one night, or what has changed.

        The target also gets the column `scoredBy`, and with `keyCols` the column `scoredHash`.

        Parameters
        ----------
        spark : SparkSession
            The session that runs the job. It needs the packages of the tables' formats.
        source, target : str or path
            A name in the catalog, or a path, which has a slash. A new target at a path is Delta.
        keepCols : list of str, optional
            The input columns that stand before the results. By default all of them do.
        where : str or Column, optional
            A Spark SQL condition on the source. With `overwrite`, only the target's rows that meet
            it are replaced, so it may name only kept columns.
        partitionBy : str or list of str, optional
            The columns that a new target is partitioned by.
        keyCols : str or list of str, optional
            The columns that tell the rows apart. A row is then scored only if its key is new, or
            its inputs, the model or a Param that changes results has changed. No row is deleted.
        overwrite : bool, default False
            Whether to replace the rows of an existing target, in one commit. A run without results
            never replaces rows.

        Returns
        -------
        ScoringSummary
            The numbers of rows that this run scored, and the time taken.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> spark.sql("SELECT 2 AS rooms").write.saveAsTable("houses", mode="overwrite")
        >>> stage.scoreTable(spark, "houses", "prices", overwrite=True).rows_scored
        1
        """
        start = time.perf_counter()
        kept_names, condition = _kept_and_condition(keepCols, where)
        partitions = _names("partitionBy", partitionBy)
        keys = _names("keyCols", keyCols)
        replaces = checked("overwrite", check.flag, overwrite)
        location = _table("target", target)
        opened = open_table(spark, _table("source", source))
        request = self._request(lambda: opened.frame)
        job = self._table_job(request, kept_names, condition, partitions, keys, replaces)
        outcome = score_table(opened, location, job)
        return ScoringSummary(outcome.scored, outcome.unscored, time.perf_counter() - start)

    def profile(
        self,
        dataset: DataFrame,
        baseline: ScoringReport | None = None,
        *,
        tensors: Sequence[str] = (),
        weights: bool = False,
        bins: int = 1000,
    ) -> ScoringReport:
        """Score every row at once, and report on the rows, the time and the distributions.

        Invalid rows are counted, whatever `handleInvalid` says.

        Parameters
        ----------
        dataset : DataFrame
            The rows to score. It cannot be a stream. Result columns that it already has are not
            read, and the model scores its rows again.
        baseline : ScoringReport, optional
            An earlier report, to show the drift from. The histograms take its edges, which spares
            a second pass over a large input.
        tensors : list of str, optional
            Inner tensors of an ONNX model to count as well.
        weights : bool, default False
            Whether to count the weights of an ONNX model.
        bins : int, default 1000
            The number of bins in each histogram, at most 10,000.

        Returns
        -------
        ScoringReport

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> df = spark.createDataFrame([(1,), (2,)], "rooms int")
        >>> stage.profile(df).rows_scored
        2
        """
        _check_is_spark_frame(dataset)
        request = self._request(lambda: dataset)
        profile_request = _profile_request(self._pinned_model(), baseline, tensors, weights, bins)
        return profile_frame(dataset, request, profile_request)

    def verify(
        self, df: DataFrame, reference: Any, *, rows: int = 1000, tolerance: float = 1e-5
    ) -> Verification:
        """Score the first rows at once, and compare the results with those of a reference.

        Parameters
        ----------
        df : DataFrame
            The rows to compare on.
        reference : model or callable
            A fitted model, which its library runs on the driver. Or a function from a pandas
            DataFrame of the input columns to the expected probabilities, predictions or first
            output.
        rows : int, default 1000
            How many rows to compare.
        tolerance : float, default 1e-5
            The allowed difference. It is absolute for values up to 1, and relative above that.

        Returns
        -------
        Verification

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> df = spark.createDataFrame([(1,), (2,)], "rooms int")
        >>> stage.verify(df, tree).ok
        True
        """
        count = checked("rows", check.positive, rows)
        allowed = checked("tolerance", check.number, tolerance)
        if allowed < 0:
            raise ParamError(f"tolerance must be 0 or more, not {tolerance!r}.")
        _check_is_spark_frame(df)
        return verify(df, self._request(lambda: df), reference, count, allowed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the stage with its Params and its model, so that it needs the source no more.

        Parameters
        ----------
        path : str or path
            A new folder, on any file system that Spark writes to.

        Returns
        -------
        None

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> import tempfile
        >>> folder = tempfile.mkdtemp()
        >>> stage.save(f"{folder}/price")
        >>> OnnxRegressor.load(f"{folder}/price").getInputCol()
        'rooms'
        """
        self.write().save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Load a saved stage.

        Parameters
        ----------
        path : str or path
            The folder that `save` wrote.

        Returns
        -------
        The stage.

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> import tempfile
        >>> folder = tempfile.mkdtemp()
        >>> stage.save(f"{folder}/price")
        >>> OnnxRegressor.load(f"{folder}/price").getInputCol()
        'rooms'
        """
        stage: Self = cls.read().load(path)
        return stage

    def write(self) -> StageWriter:
        """Get a writer, which can also replace a saved stage.

        Returns
        -------
        MLWriter

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> import tempfile
        >>> folder = tempfile.mkdtemp()
        >>> stage.write().overwrite().save(folder)
        """
        return StageWriter(self)

    @classmethod
    def read(cls) -> StageReader:
        """Get the reader that `load` uses, for example to give it another session.

        Returns
        -------
        MLReader

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from sparkml_infer import OnnxRegressor
        >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
        >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
        >>> import tempfile
        >>> folder = tempfile.mkdtemp()
        >>> stage.save(f"{folder}/price")
        >>> OnnxRegressor.read().session(spark).load(f"{folder}/price").getInputCol()
        'rooms'
        """
        return StageReader(cls)

    def _table_job(
        self,
        request: ScoringRequest,
        keep: Sequence[str] | None,
        where: str | Column | None,
        partition_by: Sequence[str],
        keys: Sequence[str],
        overwrite: bool,
    ) -> TableJob:
        if keys and overwrite:
            raise ParamError(
                "keyCols brings a table up to date, and overwrite replaces its rows. Give only one."
            )
        if keys and request.handle_invalid == "skip":
            raise ParamError(
                "With keyCols a row without a result is recorded, so that it is not tried every "
                "time. Set handleInvalid='keep' in place of 'skip'."
            )
        return TableJob(
            request=request,
            scored_by=str(self.getModel()),
            fingerprint=stage_fingerprint(self, request),
            keep=keep,
            where=where,
            partition_by=partition_by,
            keys=keys,
            overwrite=overwrite,
            on_commit=functools.partial(logger.info, "Committed %d of %d new and changed rows."),
        )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return score_frame(dataset, self._request(lambda: dataset))


def _check_is_spark_frame(dataset: object) -> None:
    if not hasattr(type(dataset), "sparkSession"):
        raise ParamError(
            "A stage scores a Spark DataFrame, and not a "
            f"{type(dataset).__module__.partition('.')[0]} {type(dataset).__name__}. Convert it "
            "with spark.createDataFrame, or use load_model."
        )


def _kept_and_condition(
    keep: object, where: object
) -> tuple[list[str] | None, str | Column | None]:
    if not (where is None or isinstance(where, str | Column)):
        raise ParamError(f"where must be a Spark SQL condition, not {where!r}.")
    if keep is None:
        return None, where
    return checked("keepCols", check.names_or_empty, keep), where


def _names(name: str, value: object) -> list[str]:
    if value is None:
        return []
    return list(checked(name, check.names, [value] if isinstance(value, str) else value))


def _table(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(Path(value).absolute())
    if not (isinstance(value, str) and value.strip()):
        raise ParamError(f"{name} must be a table's name or path, not {value!r}.")
    return value


def _location(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        location = os.fspath(value)
    else:
        location = value
    if not (isinstance(location, str) and location.strip()):
        expected = "one file, folder or pattern"
        if name == "output":
            expected = "one folder"
        raise ParamError(f"{name} must be {expected}, not {value!r}.")
    return location


def _profile_request(
    pinned: ModelReference, baseline: object, tensors: object, weights: object, bins: object
) -> ProfileRequest:
    count = checked("bins", check.positive, bins)
    if count > MOST_BINS:
        raise ParamError(f"bins must be at most {MOST_BINS:,}, not {count:,}.")
    keys = checked("tensors", check.names_or_empty, tensors)
    names = dict.fromkeys(tensor_name(pinned.model, key) for key in keys)
    return ProfileRequest(
        model=str(pinned),
        baseline=None if baseline is None else checked_baseline(baseline),
        tensors=[OutputTask(name, name, "flat") for name in names],
        weights=pinned.model.read_weights() if checked("weights", check.flag, weights) else (),
        bins=count,
    )
