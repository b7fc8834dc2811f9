"""Print the lower bounds in pyproject.toml as exact requirements, for `make lowest`."""

import re
import tomllib
from pathlib import Path

TESTED_EXTRAS = ("perceval", "plot", "torch")  # cuda's toolkit is a large download

text = (Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8")
project = tomllib.loads(text)["project"]
requirements = project["dependencies"]
for extra in TESTED_EXTRAS:
    requirements += project["optional-dependencies"][extra]
print(*(re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in requirements))
