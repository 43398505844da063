"""Fetch Maven packages into FOLDER/jars, with the resolver that Spark ships.

Usage: fetch_jars.py PACKAGES_FILE FOLDER
"""

import os
import re
import sys
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

# Spark's own settings would also ask a second repository.
ONLY_MAVEN_CENTRAL = """<ivysettings>
  <settings defaultResolver="central"/>
  <resolvers><ibiblio name="central" m2compatible="true"/></resolvers>
</ivysettings>
"""


def fetch(packages: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ivysettings.xml").write_text(ONLY_MAVEN_CENTRAL)
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.jars.packages": ",".join(packages),
        "spark.jars.ivy": str(folder),
        "spark.jars.ivySettings": str(folder / "ivysettings.xml"),
        "spark.ui.enabled": "false",
    }
    SparkSession.builder.master("local[1]").config(map={**settings}).getOrCreate().stop()
    # The jars stand before Spark's own on the class path, so they must not replace any of those.
    sparks_own = {artifact(jar.name) for jar in Path(pyspark.__file__).parent.glob("jars/*.jar")}
    for jar in folder.glob("jars/*.jar"):
        if artifact(jar.name.partition("_")[2]) in sparks_own:
            jar.unlink()


def artifact(file_name: str) -> str:
    return re.split(r"-\d", file_name)[0]


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text().splitlines()
    fetch(
        [line for line in lines if line and not line.startswith("#")], Path(sys.argv[2]).resolve()
    )
