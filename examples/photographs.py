"""Learn real photographs in one pass, and see them come back from a few components.

The photographs ship with scikit-image. This runs two commands:

    streampca image camera.png brick.png grass.png --out output/grey
    streampca image astronaut.png chelsea.png coffee.png --out output/colour
"""

from importlib.util import find_spec
from pathlib import Path

from streampca.cli import main

PHOTOGRAPHS = {"grey": ("camera", "brick", "grass"), "colour": ("astronaut", "chelsea", "coffee")}

# Only its files are used, so the package need not be imported, nor its dependencies installed.
if not (package := find_spec("skimage")):
    raise SystemExit("The photographs ship with scikit-image: pip install --no-deps scikit-image")
folder = Path(package.origin).with_name("data")

for kind, names in PHOTOGRAPHS.items():
    files = [str(folder / f"{name}.png") for name in names]
    if status := main(["image", *files, "--out", f"output/{kind}"]):
        raise SystemExit(status)
    print()
print(f"Start with {Path('output/grey/camera-sheet.png').resolve()}")
