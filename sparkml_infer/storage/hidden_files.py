"""Finding the files that Spark's readers pass over because a name starts with an underscore.

Spark means that rule for its own markers, but cameras and people name data that way too.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from pyspark.sql import SparkSession

from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.sessions import is_at_least
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import ListablePath
from sparkml_infer.storage.paths import whole_files

#: Names of files and folders that never hold input. Python and Java read this alike.
_NO_INPUT = (
    r"^\.|^_(SUCCESS|attempts|delta_log|spark_metadata|temporary|uncommitted)$"
    r"|^_(committed|started)_"
)
#: With this option, a reader of Spark 4.3 passes over only those.
SHOW_UNDERSCORES = {"ignoredpathsegmentregex": _NO_INPUT}
_DEEPEST_FOLDER_TRIED = 4


def can_show_underscores(spark: SparkSession) -> bool:
    return is_at_least(spark, 4, 3)


def underscored_files(spark: SparkSession, pattern: str, visible: Sequence[str]) -> list[str]:
    """Return the URIs, without escapes, of the files that Spark lists no row for.

    `visible` are the URIs that it does list. An older server of Spark Connect can only say whether
    a pattern matches, so there the result holds patterns.
    """
    if can_show_underscores(spark):
        all_files = whole_files(spark, pattern, SHOW_UNDERSCORES).inputFiles()
        return sorted(map(unquote, set(all_files) - set(visible)))
    if is_connect(spark):
        suffixes = {posixpath.splitext(uri)[1] for uri in visible} - {""}
        folders = [pattern + "/*" * depth for depth in range(_DEEPEST_FOLDER_TRIED + 1)]
        tried = (f"{folder}/_*{suffix}" for folder in folders for suffix in sorted(suffixes))
        return [hidden for hidden in tried if spark_path(spark, hidden).has_match()]
    from sparkml_infer.storage.hadoop import HadoopPath  # A thin client has no py4j.

    hidden_uris: list[str] = []
    for match in HadoopPath(spark, pattern).matches():
        entries = match.entries()
        if entries is None:  # Spark reads a hidden folder that it is given, but no hidden file.
            hidden_uris += _walk(match.parent, {match.name: False}, is_hidden=False)
        else:
            hidden_uris += _walk(match, entries, is_hidden=False)
    return sorted(hidden_uris)


def _walk(folder: ListablePath, entries: dict[str, bool], is_hidden: bool) -> Iterator[str]:
    for name, is_folder in entries.items():
        if re.search(_NO_INPUT, name):
            continue
        hides = is_hidden or (name.startswith("_") and "=" not in name)
        if is_folder:
            yield from _walk(folder / name, (folder / name).entries() or {}, hides)
        elif hides:
            yield (folder / name).qualified()
