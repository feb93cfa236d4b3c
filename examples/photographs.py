"""Learn real photographs in one pass, and see them come back from a few components.

The photographs ship with scikit-image. This runs two commands:

    streampca image camera.png brick.png grass.png --out output/grey
    streampca image astronaut.png chelsea.png coffee.png --out output/colour
"""

from pathlib import Path

import skimage.data

from streampca.cli import main

PHOTOGRAPHS = {"grey": ("camera", "brick", "grass"), "colour": ("astronaut", "chelsea", "coffee")}

for kind, names in PHOTOGRAPHS.items():
    files = [str(Path(skimage.data.__file__).with_name(f"{name}.png")) for name in names]
    if status := main(["image", *files, "--out", f"output/{kind}"]):
        raise SystemExit(status)
    print()
print(f"Start with {Path('output/grey/camera-sheet.png').resolve()}")
