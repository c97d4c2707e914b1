"""Names what a photograph shows, with the model that resnet18.py wrote to FOLDER. It needs Pillow.

python examples/classify.py FOLDER PHOTO
"""

import sys
from pathlib import Path

import baton as bt
import numpy as np
from PIL import Image, ImageOps

folder, photo = Path(sys.argv[1]), ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")
pixels = np.asarray(ImageOps.fit(photo, (224, 224)), np.float32) / 255
image = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32).transpose(2, 0, 1)

model = bt.load(folder / "resnet18.onnx")
chances = bt.softmax(model.run({"image": image[None]})["logits"]).numpy()[0]
names = (folder / "classes.txt").read_text("utf-8").splitlines()
for label in np.argsort(-chances)[:5]:
    print(f"{chances[label]:6.1%}  {names[label]}")
