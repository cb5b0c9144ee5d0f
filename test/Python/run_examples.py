"""Runs the Python examples of each page that is named, as one script in the current folder."""

import re
import runpy
import sys
from pathlib import Path

for page in map(Path, sys.argv[1:]):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    # Those before the first import are TX.
    first = next(i for i, block in enumerate(blocks) if "import tcc" in block)
    script = Path(f"{page.stem}_examples.py")
    script.write_text("\n".join(blocks[first:]))
    runpy.run_path(str(script))
