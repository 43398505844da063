"""Finding a Java that Spark can run on."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pyspark

from sparkml_infer.errors import SparkMLInferError

_INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get update && sudo apt-get install -y openjdk-{version}-jre-headless",
    "dnf": "sudo dnf install -y java-21-openjdk-headless",
    "yum": "sudo yum install -y java-17-openjdk-headless",
    "zypper": "sudo zypper install -y java-17-openjdk-headless",
    "pacman": "sudo pacman -S jre17-openjdk-headless",
    "apk": "sudo apk add openjdk17-jre-headless",
    "brew": "brew install --cask temurin@17",
    "winget": "winget install EclipseAdoptium.Temurin.17.JRE",
}


def java_version(home: str | None) -> int | None:
    """The major version of the Java in `home`, or else on the PATH, as Spark would pick it."""
    java = Path(home, "bin", "java") if home else "java"
    try:
        printed = subprocess.run([java, "-version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    found = re.search(r'version "(?:1\.)?(\d+)', printed.stderr)
    return int(found[1]) if found else None


def is_usable(version: int | None) -> bool:
    oldest = 8 if pyspark.__version__.startswith("3.") else 17
    return version is not None and version >= oldest


def fault() -> tuple[str, str] | None:
    """What is wrong with this machine's Java, and the fix."""
    home = os.environ.get("JAVA_HOME")
    version = java_version(home)
    if is_usable(version):
        return None
    place = f"JAVA_HOME ({home})" if home else "the PATH"
    found = "no Java" if version is None else f"Java {version}"
    return (
        f"Spark needs Java 17 or later, and {place} has {found}.",
        f"{'Correct or unset JAVA_HOME, or install' if home else 'Install'} it with:\n\n"
        f"    {install_command()}",
    )


def require_java() -> None:
    if found := fault():
        raise SparkMLInferError(" ".join(found))


def install_command() -> str:
    for manager, command in _INSTALL_COMMANDS.items():
        if shutil.which(manager):
            return command.format(version=_debian_java()) if manager == "apt-get" else command
    return "conda install -c conda-forge openjdk=17"


def _debian_java() -> int:
    """Debian has one Java for each release, and Ubuntu several."""
    release = platform.freedesktop_os_release()
    return 21 if release["ID"] == "debian" and int(release.get("VERSION_ID", 99)) >= 13 else 17
