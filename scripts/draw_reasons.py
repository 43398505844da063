"""Draw docs/guides/reasons.svg, from the model of the guide to tables."""

import re
from pathlib import Path

from matplotlib import pyplot

GUIDE = Path(__file__).parents[1] / "docs" / "guides" / "tables.md"


def main() -> None:
    until_picture = GUIDE.read_text().partition("(reasons.svg)")[0]
    names: dict = {}
    exec("".join(re.findall(r"```python\n(.*?)```", until_picture, re.DOTALL)), names)
    row = names["explained"].where("id = 3").first()
    reasons = row.why[::-1]
    values = [reason.contribution for reason in reasons]
    labels = [f"{reason.feature} = {row[reason.feature]}".removesuffix(".0") for reason in reasons]

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "reasons"})
    figure, axes = pyplot.subplots(figsize=(6.4, 2), layout="constrained")
    colours = ["#c2410c" if value > 0 else "#1d4ed8" for value in values]
    bars = axes.barh(labels, values, color=colours)
    axes.bar_label(bars, fmt="%+.1f", padding=3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.margins(x=0.15)
    axes.set_xlabel("Contribution to the log odds of leaving")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(GUIDE.with_name("reasons.svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
