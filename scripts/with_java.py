"""Run a command with a Java for Spark: the system's, or else one for this project alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from sparkml_infer.diagnosis.machine import is_usable_java, java_version, require_local_spark
from sparkml_infer.errors import SparkMLInferError

OWN_JAVA = Path(__file__).resolve().parent.parent / ".java"
OWN_JAVA_HOME = OWN_JAVA / "lib" / "jvm"


def install_own_java() -> None:
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if conda is not None:
        print(f"Installing Java into {OWN_JAVA}", file=sys.stderr)
        create = [conda, "create", "--yes", "--quiet", "--prefix", str(OWN_JAVA)]
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([*create, *channel, "openjdk=17"], check=False)


def main(command: list[str]) -> None:
    if not is_usable_java(java_version(os.environ.get("JAVA_HOME"))):
        if not OWN_JAVA_HOME.exists():
            install_own_java()
        if OWN_JAVA_HOME.exists():
            os.environ["JAVA_HOME"] = str(OWN_JAVA_HOME)
        try:
            require_local_spark()
        except SparkMLInferError as error:
            sys.exit(str(error))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
