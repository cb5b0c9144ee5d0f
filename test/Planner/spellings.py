# RUN: env TCC_CUDA_PATH=/nonexistent %python %s %build/lib/libtccrt.so 12
"""However a program is spelled, its plan has the same estimate within 10%, and beats fuse=0."""

import sys
from pathlib import Path

from Inputs.programs import SPELLINGS, Program, tccrt

library, failures = tccrt.Library(Path(sys.argv[1])), 0
for seed in range(int(sys.argv[2])):
    plain = Program(seed)
    time = plain.explain(library)["estimated_us"]
    if time > (unfused := plain.explain(library, ["fuse=0"])["estimated_us"]):
        print(f"seed {seed} takes {time:.0f} us, and {unfused:.0f} unfused:\n{plain.source()}")
        failures += 1
    for spellings in [*((spelling,) for spelling in SPELLINGS), SPELLINGS]:
        other = Program(seed, spellings)
        if abs((respelled := other.explain(library)["estimated_us"]) / time - 1) > 0.1:
            print(f"seed {seed} takes {time:.0f} us, and {respelled:.0f} with {spellings}:")
            print(other.source())
            failures += 1
sys.exit(failures != 0)
